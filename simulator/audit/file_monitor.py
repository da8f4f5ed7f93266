"""Records the files that a protocol accesses in a worker process, through an audit hook.

An audit hook cannot be removed, so this is used only in processes that `check` starts and ends.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from simulator.config import source_files
from simulator.config.user_code import is_user_file
from simulator.core.player_runtime import PlayerRuntime
from simulator.files.paths import BUNDLED_DIRECTORY

_READ_EVENTS = ("os.listdir", "os.scandir", "sqlite3.connect")
_LOADER_MODULES = (
    "_frozen_importlib",
    "importlib",
    "numba",
    source_files.__name__,
    "threadpoolctl",
)
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".nbi", ".nbc")
_SYSTEM_DIRECTORIES = (
    "/proc/",
    "/sys/",
    "/dev/urandom",
    "/dev/null",
    "/etc/",
    "/usr/share/zoneinfo",
)
_BUNDLED_DIRECTORIES = (
    os.path.join(os.path.realpath(BUNDLED_DIRECTORY), ""),
    os.path.join("sklearn", "datasets", "data", ""),
)


@dataclass
class FileAccesses:
    """Resolved paths, apart from those of Python and its libraries.

    Attributes:
        import_reads: For each path read during an import, the (source file, line) of the
            top-level statements that were running.
    """

    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    import_reads: dict[str, set[tuple[str, int]]] = field(default_factory=dict)


_active: list[FileAccesses] = []


@contextlib.contextmanager
def monitor_files() -> Iterator[FileAccesses]:
    """Record the file accesses of the block, except those of the task's `deal`."""
    _install_hook()
    _active.append(FileAccesses())
    try:
        yield _active[-1]
    finally:
        _active.clear()


def is_bundled(path: str) -> bool:
    """Whether `path` is the file of a data set that `data=` or `source=` can name."""
    return any(directory in path for directory in _BUNDLED_DIRECTORIES)


@cache
def _install_hook() -> None:
    sys.addaudithook(_handle_event)


def _handle_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active or not (event == "open" or event in _READ_EVENTS):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike) or arguments[0] == ":memory:":
        return
    accesses = _active.pop()  # Classifying a path may open files itself.
    try:
        access_mode = arguments[2] & (os.O_WRONLY | os.O_RDWR) if event == "open" else os.O_RDONLY
        _record_access(accesses, os.fsdecode(arguments[0]), access_mode, sys._getframe(1))
    finally:
        _active.append(accesses)


def _record_access(
    accesses: FileAccesses, path: str, access_mode: int, frame: FrameType | None
) -> None:
    if path.endswith(_CODE_SUFFIXES) or path.startswith(_SYSTEM_DIRECTORIES):
        return
    path = os.path.realpath(path)
    is_data = is_bundled(path)
    if not is_data and not is_user_file(path):
        return
    import_lines, has_user_frame = set(), False
    while frame is not None:
        code = frame.f_code
        if code is PlayerRuntime.load_block_data.__code__:
            return
        if is_user_file(code.co_filename):
            has_user_frame = True
            if code.co_name == "<module>":
                import_lines.add((code.co_filename, frame.f_lineno))
        elif not (is_data or has_user_frame) and _is_loader(frame):
            return
        frame = frame.f_back
    if access_mode != os.O_RDONLY:
        accesses.writes.add(path)
    if access_mode != os.O_WRONLY:
        if import_lines:
            accesses.import_reads.setdefault(path, set()).update(import_lines)
        else:
            accesses.reads.add(path)


def _is_loader(frame: FrameType) -> bool:
    """Whether the frame locates, imports or compiles code, which reads caches and metadata."""
    return str(frame.f_globals.get("__name__")).startswith(_LOADER_MODULES)
