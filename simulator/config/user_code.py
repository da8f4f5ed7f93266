"""Loads users' strategy files, and serialises them with their helpers for other processes."""

import functools
import importlib
import importlib.abc
import importlib.util
import inspect
import io
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from simulator.config.source_files import (
    SOURCES_DIGEST,
    SourceFile,
    find_imported_sources,
    find_module_sources,
    is_installed_file,
)
from simulator.config.source_files import Sources as Sources
from simulator.config.source_files import compute_sources_digest as compute_sources_digest
from simulator.errors import InputError, format_suggestion

# The attribute of a loaded module that holds its path as the user wrote it.
GIVEN_PATH = "__bittally_path__"
_MODULE_PREFIX = "bittally_user_"
_MAX_TRACEBACK_FRAMES = 4
CACHED_FUNCTION_TYPE: Any = type(functools.cache(len))


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports user modules from the text that was read, so the executed code is the hashed code."""

    def __init__(self) -> None:
        self.sources: Sources = {}
        self.digests: dict[str, str] = {}  # Of the sources that each module was installed with.

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname not in self.sources:
            return None
        return importlib.util.spec_from_loader(fullname, self)

    def get_filename(self, fullname: str | None = None) -> str:
        return self.sources[str(fullname)].path

    def get_data(self, path: str) -> bytes:
        return next(file.text for file in reversed(self.sources.values()) if file.path == path)

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        setattr(module, GIVEN_PATH, source.given_path)
        setattr(module, SOURCES_DIGEST, self.digests[module.__name__])
        if b"numba" in source.text:
            import simulator.config.jit_cache  # noqa: F401 - registers the locator for njit(cache=True)
        super().exec_module(module)


_importer = _Importer()
_import_lock = threading.RLock()
_bundles: dict[str, Sources] = {}  # For each loaded file's module: itself and its helper modules.


def install_sources(sources: Sources) -> None:
    """Make `sources` importable, and unload modules that were imported from a different text."""
    with _import_lock:
        if _importer not in sys.meta_path:
            sys.meta_path.insert(0, _importer)
        if any(_importer.sources.get(name) != file for name, file in sources.items()):
            # An unchanged module may hold names from a changed one, so all are imported again.
            for name in sources:
                sys.modules.pop(name, None)
        _importer.sources |= sources
        _importer.digests |= dict.fromkeys(sources, compute_sources_digest(sources))


def load_class(reference: str) -> Any:
    """The class named by `file.py:Class`. The file can import modules from its directory."""
    given_path, colon, class_name = reference.rpartition(":")
    if not colon or not given_path.endswith(".py"):
        raise InputError(f"Name the class too, as in {reference}:MyStrategy.")
    path = Path(os.path.expanduser(given_path)).resolve()
    if not path.is_file():
        raise InputError(f"No such file: {given_path}")
    try:
        main = SourceFile(str(path), path.read_bytes(), given_path)
        helpers = find_imported_sources(path, path.parent)
        name = (
            _MODULE_PREFIX
            + compute_sources_digest({"": main} | helpers, given_path, str(path))[:16]
        )
        with _import_lock:
            _bundles[name] = helpers | {name: main}
            install_sources(_bundles[name])
            module = importlib.import_module(name)
    except Exception as error:
        raise InputError(f"Could not load {given_path}: {format_exception(error)}") from error
    if not hasattr(module, class_name):
        classes = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == name]
        raise InputError(
            f"{given_path} has no class {class_name!r}. {format_suggestion(class_name, classes)}"
        )
    return getattr(module, class_name)


def is_user_file(path: str) -> bool:
    """Whether a file is user code, as opposed to Python's, bittally's or a library's."""
    return not is_installed_file(path)


def collect_sources(classes: Iterable[type]) -> Sources:
    """The user modules that `classes` need. Classes of `__main__` are pickled by value instead.

    Raises:
        InputError: If two of the classes import different files under one module name.
    """
    sources: Sources = {}
    for name in sorted({base.__module__ for cls in classes for base in cls.__mro__}):
        required = _get_script_sources() if name == "__main__" else _get_module_sources(name)
        for module_name, file in required.items():
            other = sources.get(module_name, file)
            if other.path != file.path and other.text != file.text:
                raise InputError(
                    f"{other.path} and {file.path} are both imported as {module_name!r}, and a "
                    "process can hold only one module of that name. Rename one of the files."
                )
        sources |= required
    return sources


def _get_script_sources() -> Sources:
    script = sys.modules["__main__"]
    sources: Sources = {}
    for module in {inspect.getmodule(value) for value in vars(script).values()} - {None, script}:
        sources |= _get_module_sources(getattr(module, "__name__", ""))
    return sources


def _get_module_sources(name: str) -> Sources:
    if name in _bundles:
        return _bundles[name]
    if name in _importer.sources:
        return next((b for b in reversed(_bundles.values()) if name in b), _importer.sources)
    file = getattr(sys.modules.get(name), "__file__", None)
    # A module in a zip archive has no file of its own.
    if not file or not file.endswith(".py") or is_installed_file(file) or not os.path.isfile(file):
        return {}
    return find_module_sources(name, file)


def serialize_value(value: Any) -> bytes:
    """`cloudpickle.dumps`, extended to `functools.lru_cache` functions that cannot be imported."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CACHED_FUNCTION_TYPE) and (
                value.__module__ == "__main__" or "<locals>" in value.__qualname__
            ):
                return _make_cached_function, (value.__wrapped__, dict(value.cache_parameters()))
            return super().reducer_override(value)

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def _make_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


@dataclass(frozen=True)
class SerializedPayload:
    """A pickled value and the user modules it needs, for a process without access to our files."""

    sources: Sources
    pickled: bytes

    @classmethod
    def from_value(cls, value: Any, sources: Sources) -> "SerializedPayload":
        return cls(sources, serialize_value(value))

    def open(self) -> Any:
        import cloudpickle

        install_sources(self.sources)
        return cloudpickle.loads(self.pickled)


def format_exception(error: BaseException) -> str:
    """Format an exception with the traceback frames that are in user code."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if is_user_file(frame.filename)] or frames[-1:]
    lines = traceback.format_exception_only(error)
    if not isinstance(error, SyntaxError):
        lines += traceback.format_list(user_frames[-_MAX_TRACEBACK_FRAMES:])
    return "".join(lines).rstrip()
