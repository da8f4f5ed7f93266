"""Names of protocols, tasks and parts. The built-in ones are ordinary entry points."""

import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from simulator.config import user_code
from simulator.errors import InputError, format_suggestion


@cache
def _get_entry_points() -> Any:
    return metadata.entry_points()


@cache
def _get_entries(kind: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in _get_entry_points().select(group=f"bittally.{kind}s")}


def get_kinds() -> list[str]:
    """Return the kinds of part that have entry points, protocols first."""
    groups = [group for group in _get_entry_points().groups if group.startswith("bittally.")]
    kind_names = sorted(group.removeprefix("bittally.").removesuffix("s") for group in groups)
    return sorted(kind_names, key=lambda kind: (kind != "protocol", kind != "task"))


def get_names(kind: str) -> list[str]:
    """The installed names of one kind, such as protocol, task, source or compressor."""
    return list(_get_entries(kind))


def is_file_reference(name: str) -> bool:
    """Whether the name has the form `file.py:Class`, or was meant to."""
    return ".py:" in name or name.endswith(".py")


def load_class(kind: str, name: str) -> Any:
    """Load the object for an installed name or `file.py:Class`."""
    if is_file_reference(name):
        try:
            return user_code.load_class(name)
        except InputError as error:
            _reject_shadowing_module(error.__cause__, Path(name.rpartition(":")[0]).parent)
            raise
    entries = _get_entries(kind)
    if name.lower() not in entries and name not in entries:
        hint = format_suggestion(name, entries)
        if other_kinds := [other for other in get_kinds() if name in _get_entries(other)]:
            hint = f"That name belongs to the {other_kinds[0]}s. {hint}"
        raise InputError(f"Unknown {kind} {name!r}. {hint}")
    try:
        return entries[name if name in entries else name.lower()].load()
    except Exception as error:
        for directory in sys.path:
            _reject_shadowing_module(error, Path(directory))
        raise InputError(f"Could not load {name}: {user_code.format_exception(error)}") from error


def _reject_shadowing_module(error: BaseException | None, directory: Path) -> None:
    """Raise if `error` concerns one of bittally's packages and `directory` has its own module."""
    if isinstance(error, AttributeError):
        module_name = getattr(error.obj, "__name__", None)
    else:
        module_name = error.name if isinstance(error, ImportError) else None
    package, directory = str(module_name).split(".")[0], directory.expanduser().resolve()
    if package in ("simulator", "protocols") and directory != Path(__file__).resolve().parents[2]:
        for path in (directory / f"{package}.py", directory / package / "__init__.py"):
            if path.is_file():
                module = path.parent if path.name == "__init__.py" else path
                raise InputError(
                    f"{module} has the same name as bittally's package {package!r}, and only one "
                    f"of them can be imported: rename it, for example to my_{module.name}."
                ) from None


def get_class_name(kind: str, cls: type) -> str:
    """The name that `load_class` takes for this class; its bare name if it has no file."""
    for name, entry in _get_entries(kind).items():
        # An entry may name a package that exports the class from one of its modules.
        if getattr(sys.modules.get(entry.module), entry.attr or "", None) is cls:
            return name
    module = sys.modules.get(cls.__module__)
    path = getattr(module, user_code.GIVEN_PATH, None)
    return f"{path}:{cls.__qualname__}" if path else cls.__name__
