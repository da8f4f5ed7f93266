"""Hashes the globals, attributes, closure cells and default arguments of a protocol's user code."""

import contextlib
import inspect
import os
from collections import deque
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from simulator.audit.reachability import (
    CONFIGURATION_NAMES,
    is_task_code,
    is_user_definition,
    is_user_function,
)
from simulator.config.settings import Settings

# The digest of each item of a mapping by the digest of its key. Other values have one entry.
Entries = dict[bytes, bytes]
_MAX_DEPTH = 6
_SCALAR_TYPES = (int, float, complex, str, bytes, bytearray, np.generic, type(None))


class Variable(NamedTuple):
    """A variable that outlives a call.

    Attributes:
        label: Its name in a report.
        identifiers: How code refers to it: "name", ".attribute" or "function:argument".
    """

    label: str
    identifiers: tuple[str, ...]


def snapshot_variables(objects: list[Any]) -> dict[Variable, Entries]:
    """Hash the variables of the user functions, classes, modules and parts among `objects`."""
    variables = {Variable("os.environ", (".environ", ".getenv", "environ", "getenv")): [os.environ]}
    for owner in objects:
        for variable, value in _iterate_variables(owner):
            values = variables.setdefault(variable, [])
            if not any(value is other for other in values):
                values.append(value)
    return {variable: _hash_entries(values) for variable, values in variables.items()}


def _iterate_variables(owner: Any) -> Iterator[tuple[Variable, Any]]:
    if is_task_code(owner):
        return
    if is_user_function(owner):
        yield from _iterate_function_variables(owner)
    elif inspect.ismodule(owner) and is_user_definition(owner):
        yield from _iterate_globals(vars(owner))
    elif isinstance(owner, type):
        for base in filter(is_user_definition, owner.__mro__):
            yield from _iterate_attributes(base.__name__, base)
    elif isinstance(owner, Settings) or is_user_definition(type(owner)):
        yield from _iterate_attributes(type(owner).__name__, owner)


def _iterate_globals(namespace: Mapping[str, Any]) -> Iterator[tuple[Variable, Any]]:
    for name, value in namespace.items():
        if not name.startswith("__"):
            yield Variable(f"the global {name}", (name, f".{name}")), value


def _iterate_attributes(owner_name: str, owner: Any) -> Iterator[tuple[Variable, Any]]:
    for name, value in getattr(owner, "__dict__", {}).items():
        if not name.startswith("__") and name not in CONFIGURATION_NAMES:
            yield Variable(f"the attribute {owner_name}.{name}", (f".{name}",)), value


def _iterate_function_variables(function: FunctionType) -> Iterator[tuple[Variable, Any]]:
    code = function.__code__
    yield from _iterate_globals(function.__globals__)
    yield from _iterate_attributes(function.__name__, function)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has not been assigned.
            yield Variable(f"the closure variable {name}", (name,)), cell.cell_contents
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        if parameter.default is not parameter.empty:
            label = f"the default of {name} in {code.co_qualname}"
            yield Variable(label, (f"{code.co_qualname}:{name}",)), parameter.default


def _hash_entries(values: list[Any]) -> Entries:
    if len(values) == 1 and isinstance(values[0], Mapping):
        return {_hash_value(key): _hash_value(item) for key, item in values[0].items()}
    return {b"": _hash_value(values)}


def _hash_value(value: Any, depth: int = 0) -> bytes:
    """Hash the contents of `value`, equally in every process. Library objects count as constant."""
    if isinstance(value, _SCALAR_TYPES):
        content = (hex(value) if type(value) is int else repr(value)).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        content = value.tobytes()
    else:
        items = _get_items(value) if depth < _MAX_DEPTH else ()
        digests = [_hash_value(item, depth + 1) for item in items]
        content = b"".join(sorted(digests) if isinstance(value, set | frozenset) else digests)
    return blake2b(content, digest_size=8).digest()


def _get_items(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, np.ndarray):
        return value.flat
    # The attributes of a part are variables of their own.
    is_record = is_user_definition(type(value)) and not isinstance(value, Settings)
    if is_record or isinstance(value, SimpleNamespace):
        return getattr(value, "__dict__", {}).values()
    return ()
