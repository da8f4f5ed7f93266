"""Compiled functions are never stale, and run whether or not their cache can be written."""

import errno
import importlib
import os
import sys
import tempfile

import numba
import pytest
from numba.core import caching

from simulator import jit_compile
from simulator.config import user_code

SOURCE = """
from numba import njit
from simulator import jit_compile
import jit_helper

@{decorator}
def get_width():
    return jit_helper.WIDTH
"""
DECORATORS = ["jit_compile", "njit(cache=True)"]


@pytest.fixture
def import_function(tmp_path, monkeypatch):
    """Imports `get_width` afresh with the given helper module, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(
        sys, "meta_path", [f for f in sys.meta_path if f is not user_code._importer]
    )
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def import_again(helper_text, decorator="jit_compile", by_reference=False):
        (tmp_path / "jit_helper.py").write_text(helper_text)
        (tmp_path / "jit_strategy.py").write_text(SOURCE.format(decorator=decorator))
        for name in [*user_code._importer.sources, "jit_helper", "jit_strategy"]:
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        if by_reference:
            return user_code.load_class(f"{tmp_path}/jit_strategy.py:get_width")
        return importlib.import_module("jit_strategy").get_width

    return import_again


def call_and_count_hits(function):
    return function(), function.stats.cache_hits.total()


@pytest.mark.parametrize("by_reference", [False, True])
@pytest.mark.parametrize("decorator", DECORATORS)
def test_cache_is_used_until_helper_is_edited(import_function, decorator, by_reference):
    results = [
        call_and_count_hits(import_function(f"WIDTH = {width}", decorator, by_reference))
        for width in (8, 8, 9)
    ]
    assert results == [(8, 0), (8, 1), (9, 0)]


def test_constant_read_at_import_time_is_not_stale(import_function, monkeypatch):
    for width in (8, 9):
        monkeypatch.setenv("WIDTH", str(width))
        assert import_function("import os\nWIDTH = int(os.environ['WIDTH'])")() == width


def test_change_to_called_function_invalidates_caller(tmp_path):
    (tmp_path / "caller.py").write_text("def call():\n    return callee()\n")
    code = compile((tmp_path / "caller.py").read_text(), tmp_path / "caller.py", "exec")
    results = []
    for callee in ("lambda: 8", "lambda: 8", "lambda: 9"):
        variables = {"__name__": "__main__", "callee": numba.njit(eval(callee))}
        exec(code, variables)
        results.append(call_and_count_hits(jit_compile(variables["call"])))
    assert results == [(8, 0), (8, 1), (9, 0)]


def test_full_disk_neither_fails_nor_revives_old_code(import_function, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert import_function("WIDTH = 8")() == 8
    # The small index is still written, and then names the data file of the previous version.
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", raise_disk_full)
    assert [import_function("WIDTH = 9")() for _ in range(2)] == [9, 9]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_file_is_replaced(import_function, tmp_path, pattern):
    import_function("WIDTH = 8")()
    [file] = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:40])
    results = [call_and_count_hits(import_function("WIDTH = 8")) for _ in range(2)]
    assert results == [(8, 0), (8, 1)]


@pytest.fixture
def fallback_directory(tmp_path, monkeypatch):
    """Makes Numba's directories unusable, even for root, by putting files at their paths."""
    if sys.platform == "win32":
        pytest.skip("the fallback directory needs POSIX ownership")
    (tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"bittally-numba-{os.getuid()}"


@pytest.mark.parametrize("decorator", DECORATORS)
def test_read_only_install_uses_private_directory(import_function, fallback_directory, decorator):
    results = [call_and_count_hits(import_function("WIDTH = 8", decorator)) for _ in range(2)]
    assert results == [(8, 0), (8, 1)]
    assert fallback_directory.stat().st_mode & 0o777 == 0o700


def test_directory_that_others_can_write_is_not_used(import_function, fallback_directory):
    fallback_directory.mkdir()
    fallback_directory.chmod(0o777)
    assert import_function("WIDTH = 8")() == 8
    assert list(fallback_directory.iterdir()) == []


def test_function_without_source_file_is_compiled():
    assert jit_compile(eval("lambda: 7"))() == 7


def test_cache_option_works_on_node_without_source_file(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    text = b"import numba\nget_width = numba.njit(cache=True)(lambda: 8)"
    user_code.install_sources({"jit_remote": user_code.SourceFile(f"{tmp_path}/absent.py", text)})
    assert importlib.import_module("jit_remote").get_width() == 8
