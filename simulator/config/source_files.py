"""Distinguishes user code from installed code, and finds the modules that a user file imports."""

import ast
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

# The attribute of a module loaded from `Sources` that holds the digest of those sources.
SOURCES_DIGEST = "__bittally_sources__"
_OWN_PACKAGES = ("simulator", "protocols")
_SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class SourceFile:
    path: str
    text: bytes
    given_path: str | None = None


Sources = dict[str, SourceFile]  # By module name.


def is_installed_file(path: str) -> bool:
    """Whether a file belongs to Python, to bittally or to an installed distribution.

    A distribution is recognised in any `sys.path` entry, so also through PYTHONPATH or a .pth
    file. An editable install lists no source files, so its code counts as user code.
    """
    if path.startswith("<"):
        return path.startswith("<frozen")
    file = Path(os.path.realpath(path))
    if not _SITE_DIRECTORY_NAMES.isdisjoint(file.parts):
        return True
    if any(map(file.is_relative_to, _get_builtin_directories())):
        return True
    file = Path(os.path.abspath(path))
    return any(
        _is_listed_by_distribution(file, directory)
        for directory in _get_search_path()
        if file.is_relative_to(directory)
    )


@cache
def _get_builtin_directories() -> list[Path]:
    root = Path(__file__).resolve().parents[2]
    return [Path(sysconfig.get_path("stdlib")).resolve(), *(root / name for name in _OWN_PACKAGES)]


def _get_search_path() -> list[Path]:
    return [Path(os.path.abspath(entry)) for entry in sys.path]


def _is_listed_by_distribution(file: Path, directory: Path) -> bool:
    try:
        listing = _read_file_listings(directory, directory.stat().st_mtime_ns)
    except OSError:
        return False
    name = os.fsencode(file.relative_to(directory).as_posix())
    return b"\n%s," % name in listing or b"\n../%s\n" % name in listing


@lru_cache(maxsize=256)
def _read_file_listings(directory: Path, modification_time: int) -> bytes:
    """The concatenated file lists of the distributions in `directory`.

    `importlib.metadata` would also return the SOURCES.txt of a project under development.
    """
    files = [
        *directory.glob("*.dist-info/RECORD"),
        *directory.glob("*.egg-info/installed-files.txt"),
    ]
    listing = b"".join(b"\n" + file.read_bytes() for file in files)
    return listing.replace(b"\r\n", b"\n").replace(b"\\", b"/")  # As written on Windows.


def find_module_sources(module_name: str, file_name: str) -> Sources:
    """A module imported from `file_name`, its packages, and the user modules that it imports."""
    path = Path(os.path.abspath(file_name))
    root = path.parents[module_name.count(".") + (path.name == "__init__.py")]
    return find_imported_sources(path, root) | _locate_module(module_name, root)


def find_imported_sources(path: Path, root: Path) -> Sources:
    """The user modules under `root` that `path` imports, transitively and inside functions too."""
    sources: Sources = {}
    pending_files = [path]
    while pending_files:
        file = pending_files.pop()
        for name in _parse_imported_names(file, ".".join(file.parent.relative_to(root).parts)):
            for module_name, source in _locate_module(name, root).items():
                if sources.setdefault(module_name, source) is source and source.text:
                    pending_files.append(Path(source.path))
    return sources


def _parse_imported_names(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes(), str(file))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _locate_module(name: str, root: Path) -> Sources:
    """The longest prefix of a dotted name that is a user module under `root`, with its packages."""
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] in _OWN_PACKAGES:
        return {}
    chain: Sources = {}
    located: Sources = {}
    for depth in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:depth])
        package, module = stem / "__init__.py", stem.parent / f"{stem.name}.py"
        file = module if module.is_file() and not package.is_file() else package
        # A directory without __init__.py is a namespace package if it contains a module.
        exists = file.is_file()
        if exists and root in _get_search_path() and is_installed_file(str(file)):
            return {}  # A library installed beside the strategy, as by `pip install --target .`.
        chain[".".join(parts[:depth])] = SourceFile(str(file), file.read_bytes() if exists else b"")
        located = dict(chain) if exists else located
    return located


def compute_sources_digest(sources: Sources, *labels: str) -> str:
    """A hash of `labels` and of the modules' text. Paths and module names do not affect it."""
    texts = sorted(file.text for file in sources.values())
    return hashlib.sha256(repr((texts, labels)).encode()).hexdigest()
