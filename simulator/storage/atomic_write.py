"""Atomic replacement of output files: a path holds its earlier contents or all of the new ones."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from simulator.errors import InputError

# File names are limited to 255 bytes, and a character takes up to 4.
_MAX_PREFIX_LENGTH = 48


def make_write_error(path: str | os.PathLike[str], error: Exception) -> InputError:
    """The error for a failed write to `path`."""
    reason = str(getattr(error, "strerror", None) or error).rstrip(".")
    return InputError(f"Cannot write {path}: {reason}.")


@contextlib.contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file, and rename it to `path` if the block raises nothing.

    Each call has its own temporary file, so the last of several simultaneous writers wins. A
    symbolic link is followed, and an existing file keeps its permissions. The temporary file is
    always removed. An `OSError` becomes an `InputError` that names `path`.
    """
    target = Path(os.path.realpath(path))
    temporary_name = f".{target.name[:_MAX_PREFIX_LENGTH]}.{secrets.token_hex(6)}.tmp"
    temporary_path = target.parent / temporary_name
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)  # A device or a pipe, such as /dev/stdout, must not be replaced.
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only.")
        temporary_path.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield temporary_path
            # Some file systems report a full disk only when the data are flushed.
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            os.replace(temporary_path, target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise make_write_error(path, error) from error


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """`replace_atomically`, with the temporary file opened for binary writing."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        yield file


def write_atomically(path: str | os.PathLike[str], contents: bytes) -> None:
    """Replace `path` with `contents`; see `replace_atomically`."""
    with open_atomically(path) as file:
        file.write(contents)
