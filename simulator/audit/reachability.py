"""Finds the objects that a protocol's own code can reach, without running it."""

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from simulator.config.user_code import is_user_file
from simulator.core.task import Task
from simulator.tasks.data_source import DataSource

# Class attributes that configure the experiment. They may legitimately hold the data.
CONFIGURATION_NAMES = ("task", "defaults")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_MAX_CONTAINER_ITEMS = 1000
_TRAVERSED_PACKAGES = ("simulator", "protocols", "scipy")


def find_reachable_objects(root: object) -> list[Any]:
    """Return `root` and what its fields, classes, functions, closures and globals refer to.

    Library code and tasks are returned but not entered.
    """
    found: dict[int, Any] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) not in found:
            found[id(value)] = value
            pending.extend(_get_referents(value))
    return list(found.values())


def is_user_function(value: object) -> bool:
    return isinstance(value, FunctionType) and is_user_code(value.__code__)


def is_user_code(code: CodeType) -> bool:
    return _is_user_file(code.co_filename)


def is_user_definition(value: object) -> bool:
    """Whether a class or a module is defined in user code."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or (file is not None and _is_user_file(file))


def is_task_code(value: object) -> bool:
    """Whether `value` is a task or a source, or the class of one."""
    return issubclass(value if isinstance(value, type) else type(value), Task | DataSource)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of the functions and classes nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


_is_user_file = functools.lru_cache(maxsize=1024)(is_user_file)


def _get_referents(value: Any) -> Iterable[Any]:
    if is_task_code(value) or isinstance(value, ModuleType):
        return ()
    if isinstance(value, type):
        members = (vars(base).items() for base in value.__mro__ if is_user_definition(base))
        return [v for items in members for name, v in items if name not in CONFIGURATION_NAMES]
    if isinstance(value, FunctionType):
        return _get_function_referents(value)
    if isinstance(value, dict | list | tuple | set | frozenset):
        items = value.values() if isinstance(value, dict) else value
        return [item for item, _ in zip(items, range(_MAX_CONTAINER_ITEMS), strict=False)]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return value.__func__, getattr(value, "__self__", None)
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    cls, attributes = type(value), getattr(value, "__dict__", {})
    is_traversed = cls.__module__.split(".")[0] in _TRAVERSED_PACKAGES or is_user_definition(cls)
    if is_traversed or isinstance(value, SimpleNamespace | functools.cached_property):
        return cls, *attributes.values()
    return (attributes.get("__wrapped__"),)  # Of functools.cache or numba.njit.


def _get_function_referents(function: FunctionType) -> Iterator[Any]:
    yield from vars(function).values()
    if not is_user_function(function):
        return
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has not been assigned.
            continue
    for code in walk_code(function.__code__):
        loaded = imported = None
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                loaded = function.__globals__.get(name)
            elif operation in ATTRIBUTE_LOADS and isinstance(loaded, ModuleType):
                loaded = _get_module_member(loaded, name)
            elif operation == "IMPORT_NAME":
                loaded = imported = sys.modules.get(name)
            elif operation == "IMPORT_FROM" and imported is not None:
                loaded = _get_module_member(imported, name)
            elif operation != "EXTENDED_ARG":
                loaded = None
            yield loaded


def _get_module_member(module: ModuleType, name: str) -> Any:
    """Return an attribute of a module. Lazy attributes are loaded only for bittally's own."""
    if module.__name__.split(".")[0] == "simulator":
        return getattr(module, name, None)
    return vars(module).get(name)
