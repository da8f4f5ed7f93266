"""The rule that a protocol gets data only through the API: no files, copies or internals."""

import dis
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from simulator import files
from simulator.audit.file_monitor import FileAccesses, is_bundled
from simulator.audit.reachability import (
    ATTRIBUTE_LOADS,
    find_reachable_objects,
    is_user_definition,
    is_user_function,
    walk_code,
)
from simulator.audit.taint import find_tainted_names
from simulator.codes import Reader, Writer
from simulator.config.settings import Settings
from simulator.core.player import Player
from simulator.engines.base import Job, iterate_classes
from simulator.randomness import Coins
from simulator.tasks.optimization.shard import Shard
from simulator.tasks.optimization.shards import Shards

_SETUP_HINT = "Let the players send what is needed, in a step declared setup=True."
_DATA_CLASSES = (files.Dataset, files.Documents, files.Matrix, files.Symbols)
_SIMULATION_FUNCTIONS = ("configure", "cost", "run", "sweep")
_SECRET_COIN_PURPOSES = {"data", "dropout", "private", "referee", "truth"}
_REFLECTION_NAMES = {"__dict__", "__setattr__", "getattr", "setattr", "vars"}
_NAMED_TUPLE_MEMBERS = {"_asdict", "_fields", "_make", "_replace"}
# A smaller array could equal one of the truth's by coincidence.
_MIN_COMPARED_SIZE = 100


def find_reference_violation(job: Job) -> str | None:
    """Inspect what the protocol's code refers to, before it runs."""
    objects = find_reachable_objects(job.run_context.protocol)
    functions = [value for value in objects if is_user_function(value)]
    for value in objects:
        if _is_data_accessor(value):
            return (
                f"The protocol calls {value.__name__}, which gives it uncounted data. {_SETUP_HINT}"
            )
    if _holds_data(objects, job.truth):
        return f"The protocol holds the data in a global, a closure or an attribute. {_SETUP_HINT}"
    for function in functions:
        for code in walk_code(function.__code__):
            if Coins.from_seed.__name__ in code.co_names and _SECRET_COIN_PURPOSES & set(
                code.co_consts
            ):
                return (
                    f"{code.co_name} rebuilds secret coins with Coins.from_seed. Use task.coins or "
                    "player.public for coins that both ends know."
                )
    for function_name, attribute in _find_private_attributes(objects, functions):
        return (
            f"{function_name} uses {attribute}, a private attribute of bittally's objects, which "
            "bypasses the accounting. Use the documented API only."
        )
    return None


def _is_data_accessor(value: object) -> bool:
    if not isinstance(value, FunctionType) or not value.__module__:
        return False
    if value.__module__.startswith(f"{files.__name__}."):
        return value.__name__.startswith("load_")
    return value.__module__.startswith("simulator.") and value.__name__ in _SIMULATION_FUNCTIONS


def _holds_data(objects: list[Any], truth: object) -> bool:
    if any(isinstance(value, _DATA_CLASSES) for value in objects):
        return True
    held_arrays = list(_select_float_arrays(objects))
    return bool(held_arrays) and any(
        held.size == secret.size and np.array_equal(np.sort(held, None), np.sort(secret, None))
        for secret in _select_float_arrays(find_reachable_objects(truth))
        for held in held_arrays
    )


def _select_float_arrays(objects: Iterable[Any]) -> Iterator[Any]:
    for value in objects:
        is_float_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if is_float_array and value.size >= _MIN_COMPARED_SIZE and value.min() < value.max():
            yield value


def _find_private_attributes(
    objects: list[Any], functions: list[FunctionType]
) -> Iterator[tuple[str, str]]:
    """Yield (function, attribute) for each private name of bittally that is used on an object."""
    user_classes = [v for v in objects if isinstance(v, type) and is_user_definition(v)]
    own_names = _NAMED_TUPLE_MEMBERS.union(*map(dir, user_classes))
    own_names |= {getattr(function, "__name__", "") for function in functions}
    uses = []
    for code in (code for function in functions for code in walk_code(function.__code__)):
        receiver, is_reflective = None, not _REFLECTION_NAMES.isdisjoint(code.co_names)
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            is_attribute = instruction.opname in (*ATTRIBUTE_LOADS, "STORE_ATTR")
            if is_attribute and receiver in ("self", "cls"):
                own_names.add(name)
            elif is_attribute or (
                is_reflective and instruction.opname == "LOAD_CONST" and isinstance(name, str)
            ):
                uses.append((code.co_name, name))
            # From Python 3.13, one instruction may load two local variables.
            receiver = name[-1] if isinstance(name, tuple) and name else name
    for function_name, name in uses:
        if name.startswith("_") and name not in own_names and name in _read_private_names():
            yield function_name, name


@cache
def _read_private_names() -> frozenset[str]:
    """The private attributes of the objects that steps, referees and codes are given."""
    paths = [
        *Path(inspect.getfile(Player)).parent.rglob("*.py"),
        *(Path(inspect.getfile(cls)) for cls in (Reader, Writer, Coins, Shard, Shards)),
    ]
    texts = [path.read_text("utf-8") for path in paths]
    return frozenset(re.findall(r"\.(_[a-z]\w*)", "\n".join(texts)))


def find_file_violation(
    job: Job,
    player_accesses: list[FileAccesses],
    referee_accesses: list[FileAccesses],
    start_time_ns: int,
) -> str | None:
    """Judge the files read in the replays. Only a file named by a protocol setting is public.

    Args:
        start_time_ns: A file modified since this time was written by a run, even if the replays
            failed before they wrote it.
    """
    accesses = [*player_accesses, *referee_accesses]
    written = {path for access in accesses for path in access.writes}
    written |= {
        path
        for access in accesses
        for path in (*access.reads, *access.import_reads)
        if os.path.isfile(path) and os.stat(path).st_mtime_ns > start_time_ns
    }
    data_paths = _find_setting_paths(job.task)
    public_paths = _find_setting_paths(job.run_context.protocol) - data_paths - written
    public_paths = {path for path in public_paths if not is_bundled(path)}
    for reader, own_accesses in (("The referee", referee_accesses), ("A player", player_accesses)):
        for path in sorted({path for a in own_accesses for path in a.reads} - public_paths):
            if path in written:
                return (
                    f"{reader} reads {path}, which the run writes, so it carries uncounted data "
                    "from the other end or from an earlier run. Start each run without it, and "
                    "send what is needed in messages."
                )
            if path in data_paths or is_bundled(path):
                return f"{reader} reads the data file {path}. {_SETUP_HINT}"
            return (
                f"{reader} reads {path}, whose bits are not counted. If it was computed from the "
                "data, let the players send it in a step declared setup=True. Otherwise make its "
                "path a setting of the protocol."
            )
    reading_lines = {
        location
        for access in accesses
        for path, locations in access.import_reads.items()
        if path not in public_paths
        for location in locations
    }
    return _find_import_violation(job.run_context.protocol, reading_lines)


def _find_setting_paths(settings: Settings) -> set[str]:
    values = settings.flatten_values().values()
    paths = (os.path.expanduser(v) for v in values if isinstance(v, str | os.PathLike))
    return {os.path.realpath(path) for path in paths if os.path.isfile(path)}


def _find_import_violation(protocol: Settings, reading_lines: set[tuple[str, int]]) -> str | None:
    classes = {base for cls in iterate_classes(protocol) for base in cls.__mro__}
    for cls in sorted(filter(is_user_definition, classes), key=lambda cls: cls.__qualname__):
        namespace = vars(sys.modules[cls.__module__])
        path = namespace.get("__file__")
        if path is None or not path.endswith(".py") or not os.path.isfile(path):
            continue
        lines = {line for file, line in reading_lines if file == path}
        tainted = find_tainted_names(Path(path).read_bytes(), namespace, lines, _is_data_accessor)
        if cls.__qualname__ in tainted:
            return (
                f"{cls.__name__} uses values computed from the data that {path} reads in line "
                f"{tainted[cls.__qualname__]}. {_SETUP_HINT}"
            )
    return None
