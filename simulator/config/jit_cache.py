"""Numba's disk cache, with invalidation by dependencies and without a need for a writable install.

Numba invalidates a cached function only when its own file changes, although the machine code also
contains the constants and the functions that it uses from other files. Importing this module
registers a locator that also corrects `numba.njit(cache=True)` in user files.
"""

import contextlib
import hashlib
import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

from simulator.config.source_files import (
    SOURCES_DIGEST,
    compute_sources_digest,
    find_imported_sources,
    find_module_sources,
    is_installed_file,
)

_MIN_FREE_BYTES = 2**20
_CONSTANT_TYPES = (int, float, complex, str, bytes, np.generic, np.dtype, type(None))


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache `dispatcher` on disk if its source is a file and some directory is writable."""
    function = getattr(dispatcher, "py_func", None)  # NUMBA_DISABLE_JIT leaves a plain function.
    if function is not None:
        with contextlib.suppress(RuntimeError):  # Numba's error if `from_function` returns None.
            dispatcher._cache = _FunctionCache(function)


def _generate_cache_directories(source_file: str) -> Iterator[Path]:
    """Numba's directories in Numba's order, then a private one in the temporary directory."""
    subdirectory = caching._CacheLocator.get_suitable_cache_subpath(source_file)
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, subdirectory)
    if os.path.isfile(source_file):
        yield Path(source_file).with_name("__pycache__")
    user_cache_directory = Path(AppDirs("numba", appauthor=False).user_cache_dir)
    if user_cache_directory.is_absolute():  # Without a home directory, "~" is not expanded.
        yield user_cache_directory / subdirectory
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            directory = Path(tempfile.gettempdir(), f"bittally-numba-{os.getuid()}")
            directory.mkdir(mode=0o700, exist_ok=True)
            # Cache files are executed, so no other user may have been able to write them.
            status = directory.lstat()
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
            if is_private and stat.S_ISDIR(status.st_mode):
                yield directory / subdirectory


def _compute_source_stamp(function: FunctionType) -> tuple[str, ...]:
    """The module name, and digests of its text and of the user modules that it imports."""
    module_name, file_name = function.__module__, function.__code__.co_filename
    if SOURCES_DIGEST in function.__globals__:
        return module_name, function.__globals__[SOURCES_DIGEST]
    path = Path(file_name).absolute()
    file_digest = hashlib.sha256(path.read_bytes()).hexdigest()
    if is_installed_file(file_name):
        return module_name, file_digest
    if module_name == "__main__":
        return (
            module_name,
            file_digest,
            compute_sources_digest(find_imported_sources(path, path.parent)),
        )
    return (
        module_name,
        file_digest,
        compute_sources_digest(find_module_sources(module_name, file_name)),
    )


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Tells Numba the cache directory of a function, and the stamp that invalidates its cache."""

    def __init__(self, function: FunctionType, directory: Path, stamp: tuple[str, ...]) -> None:
        self._py_file = function.__code__.co_filename
        self._line_number = function.__code__.co_firstlineno
        self._directory, self._stamp = directory, stamp

    def get_cache_path(self) -> str:
        return str(self._directory)

    def get_source_stamp(self) -> tuple[str, ...]:
        return self._stamp

    def get_disambiguator(self) -> str:
        return str(self._line_number)

    @classmethod
    def from_function(cls, function: FunctionType, source_file: str) -> Self | None:
        try:
            stamp = _compute_source_stamp(function)
        except (OSError, SyntaxError, ImportError):  # Such as a notebook cell, which has no file.
            return None
        for directory in _generate_cache_directories(source_file):
            locator = cls(function, directory, stamp)
            with contextlib.suppress(OSError):
                locator.ensure_cache_path()
                return locator
        return None


class _UserCodeLocator(_Locator):
    """Applies to `cache=True` in user files, and leaves libraries to Numba's own locators."""

    def ensure_cache_path(self) -> None:
        """Also reject a full disk, since Numba's own cache does not tolerate a failed write."""
        super().ensure_cache_path()
        with tempfile.TemporaryFile(dir=self._directory) as file:
            file.write(bytes(_MIN_FREE_BYTES))

    @classmethod
    def from_function(cls, function: FunctionType, source_file: str) -> Self | None:
        if SOURCES_DIGEST not in function.__globals__ and is_installed_file(source_file):
            return None
        return super().from_function(function, source_file)


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _VerifiedCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Stores the key with the code.

    Numba writes the index before the data file, so after a full disk or a race between processes
    the index can name a data file that holds other code.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._version, self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        is_valid = entry is not None and entry[:3] == (self._version, self._source_stamp, key)
        return entry[3] if is_valid else None


class _FunctionCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that is keyed by the function's globals, and treats I/O failures as misses."""

    _impl_class = _CacheImplementation

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        dependencies = repr(list(_describe_dependency(self._py_func, (), set())))
        return super()._index_key(signature, codegen), hashlib.sha256(
            dependencies.encode()
        ).digest()

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # The base method imports and registers all of Numba's compiler, which takes 0.2 s. Cached
        # machine code links only to the runtime, and to symbols that importing `hashing` defines.
        from numba.cpython import hashing  # noqa: F401

        rtsys.initialize(target_context)
        try:
            return self._load_overload(signature, target_context)
        except Exception:  # Unpickling a damaged file can raise any exception.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        # The function is compiled by now, so a failure here costs only a later recompilation.
        with contextlib.suppress(Exception):
            super().save_overload(signature, data)


def _describe_dependency(value: Any, names: tuple[str, ...], visited: set[Any]) -> Iterator[Any]:
    """What Numba compiles into a function that uses `value` and its attributes `names`."""
    value = getattr(value, "py_func", value) if callable(value) else value
    if isinstance(value, _CONSTANT_TYPES):
        yield value
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, tuple):
        yield [list(_describe_dependency(item, names, visited)) for item in value]
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, *_describe_dependency(value.co_consts, (), visited)
    elif isinstance(value, FunctionType) and value not in visited:
        visited.add(value)
        names = tuple(_get_referenced_names(value.__code__))
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        variables = tuple(value.__globals__.get(name) for name in names)
        parts = value.__code__, value.__defaults__, cells, variables
        yield from _describe_dependency(parts, names, visited)
    elif inspect.ismodule(value) and (value, names) not in visited and not _is_numba_builtin(value):
        visited.add((value, names))
        yield from _describe_dependency(tuple(map(vars(value).get, names)), names, visited)


def _is_numba_builtin(module: ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    return package in ("numba", "llvmlite", "numpy") or package in sys.stdlib_module_names


def _get_referenced_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _get_referenced_names(constant)


caching.CacheImpl._locator_classes.insert(0, _UserCodeLocator)
