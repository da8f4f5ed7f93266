import errno
import os

import pytest

from simulator import InputError
from simulator.storage.atomic_write import open_atomically, write_atomically


def test_failed_write_keeps_earlier_file_and_names_it(tmp_path):
    path = tmp_path / "result.json"
    path.write_bytes(b"earlier")
    with (
        pytest.raises(InputError, match=r"Cannot write .*result\.json: No space left"),
        open_atomically(path) as file,
    ):
        file.write(b"truncated")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_overlapping_writers_do_not_share_a_temporary_file(tmp_path):
    path = tmp_path / ("long" * 63)
    with open_atomically(path) as outer_file:
        outer_file.write(b"outer")
        write_atomically(path, b"inner")
        assert path.read_bytes() == b"inner"
    assert path.read_bytes() == b"outer"
    assert list(tmp_path.iterdir()) == [path]


def test_symbolic_link_and_permissions_are_preserved(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"earlier")
    target.chmod(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_pipe_is_written_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"text")
        assert reader.read() == b"text"
    assert pipe.is_fifo()


@pytest.mark.parametrize("name", ["missing/file", "."])
def test_invalid_path_is_an_input_error(tmp_path, name):
    with pytest.raises(InputError, match="Cannot write"):
        write_atomically(tmp_path / name, b"text")
