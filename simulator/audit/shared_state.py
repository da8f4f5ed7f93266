"""Finds variables that one end of the links modifies and the code of the other end reads.

Each end is replayed in its own process, where `monitor_state` records its `StateAccesses`. The
variable is reported even if no message or answer of the run depends on it.
"""

import contextlib
import dis
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any

from simulator.audit.reachability import (
    ATTRIBUTE_LOADS,
    find_reachable_objects,
    is_user_code,
    is_user_definition,
    is_user_function,
    walk_code,
)
from simulator.audit.state_snapshot import Entries, Variable, snapshot_variables
from simulator.config.settings import Settings
from simulator.core.protocol import Protocol
from simulator.core.task import View

# Tracing stops after this many calls. Functions first called later are found by their names.
_MAX_TRACED_CALLS = 100_000
_STORES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR")
_MUTATORS = ("add", "append", "clear", "extend", "insert", "update")


@dataclass
class StateAccesses:
    """The accesses of one end to the variables of user code.

    Attributes:
        writes: The entries of each variable that were added or modified.
        readers: For each identifier, the qualified names of the functions that read it.
        function_names: The user functions that this end runs, or can call.
        hook_names: The user functions that library code called with data, in order of first call.
    """

    writes: dict[Variable, Entries] = field(default_factory=dict)
    readers: dict[str, set[str]] = field(default_factory=dict)
    function_names: set[str] = field(default_factory=set)
    hook_names: list[str] = field(default_factory=list)


@contextlib.contextmanager
def monitor_state(
    protocol: Protocol, entry_names: Collection[str], accesses: StateAccesses
) -> Iterator[None]:
    """Record in `accesses` what the block writes and can read, even if it raises.

    Args:
        entry_names: The methods that belong to this end, even if no call of them is traced.
    """
    objects = find_reachable_objects(protocol)
    functions = [value for value in objects if is_user_function(value)]
    if not any(is_user_definition(value) for value in objects if isinstance(value, type)):
        yield
        return
    # Dunder methods include those that `dataclasses` generates.
    functions = [function for function in functions if not function.__name__.startswith("__")]
    uncalled_code = {id(function.__code__) for function in functions}
    roots = [function.__code__ for function in functions if function.__name__ in entry_names]
    before, previous_tracer = snapshot_variables(objects), sys.gettrace()
    call_count = module_count = 0

    def record_call(frame: FrameType, event: str, argument: Any) -> None:
        nonlocal call_count, module_count
        if id(frame.f_code) in uncalled_code:
            uncalled_code.remove(id(frame.f_code))
            roots.append(frame.f_code)
            if _is_data_hook(frame):
                accesses.hook_names.append(_get_function_name(frame.f_code))
        # An import restarts the count, so that loading a library does not exhaust it.
        call_count = call_count + 1 if module_count == len(sys.modules) else 0
        module_count = len(sys.modules)
        if call_count > _MAX_TRACED_CALLS:
            sys.settrace(previous_tracer)

    sys.settrace(record_call)
    try:
        yield
    finally:
        sys.settrace(previous_tracer)
        for variable, entries in snapshot_variables(objects).items():
            if changed_entries := dict(entries.items() - before.get(variable, {}).items()):
                accesses.writes[variable] = changed_entries
        for code in _find_callable_code(roots, functions, protocol.get_declared_steps()):
            accesses.function_names.add(_get_function_name(code))
            for identifier in _find_read_identifiers(code):
                accesses.readers.setdefault(identifier, set()).add(_get_function_name(code))


def _get_function_name(code: CodeType) -> str:
    """Return the qualified name; for a comprehension or lambda, that of the enclosing function."""
    return code.co_qualname.split(".<locals>.<")[0]


def _is_data_hook(frame: FrameType) -> bool:
    """Whether library code is calling a user function with more than settings and scalars."""
    if frame.f_back is None or is_user_code(frame.f_back.f_code):
        return False
    arguments = frame.f_locals.values()
    return not all(isinstance(value, Settings | View | int | float | str) for value in arguments)


def _find_callable_code(
    roots: Iterable[CodeType], functions: list[FunctionType], step_names: Iterable[str]
) -> set[CodeType]:
    """Return `roots` and the functions that they name. Naming a step does not call it."""
    code_by_name = defaultdict(list)
    for function in functions:
        code_by_name[function.__name__].append(function.__code__)
    for name in step_names:
        code_by_name.pop(name, None)
    found, pending = set(), list(roots)
    while pending:
        for code in walk_code(pending.pop()):
            if code not in found:
                found.add(code)
                names = (name.lstrip(".") for name in _find_read_identifiers(code))
                pending += [callee for name in names for callee in code_by_name.get(name, ())]
    return found


def _find_read_identifiers(code: CodeType) -> Iterator[str]:
    """Yield the variables and ".attributes" that `code` loads other than to modify them."""
    instructions = list(dis.get_instructions(code))
    # All instructions of a target such as `self.log[key]` start at the same source position.
    target_positions = {
        _get_start_position(instruction)
        for instruction in instructions
        if instruction.opname in _STORES
        or (instruction.opname in ATTRIBUTE_LOADS and instruction.argval in _MUTATORS)
    }
    # Attributes of `task`, `player` or `inbox` may be named like a variable of the protocol.
    api_arguments = set(code.co_varnames[: code.co_argcount]) - {"self", "cls"}
    receiver = None
    for instruction in instructions:
        operation, value = instruction.opname, instruction.argval
        names = value if isinstance(value, tuple) and "FAST" in operation else (value,)
        if _get_start_position(instruction) not in target_positions:
            if operation in ATTRIBUTE_LOADS:
                if receiver not in api_arguments:
                    yield f".{value}"
            elif operation in ("LOAD_GLOBAL", "LOAD_DEREF"):
                yield value
            elif "LOAD_FAST" in operation:
                yield from (f"{code.co_qualname}:{name}" for name in names)
            elif operation == "LOAD_CONST" and isinstance(value, str) and _is_reflective(code):
                yield f".{value}"
        receiver = names[-1] if "LOAD_FAST" in operation else None


def _get_start_position(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    positions = instruction.positions or dis.Positions()
    return positions.lineno, positions.col_offset


def _is_reflective(code: CodeType) -> bool:
    return not {"getattr", "globals", "hasattr", "vars"}.isdisjoint(code.co_names)


def find_shared_variable(
    writer_runs: Sequence[StateAccesses], reader_runs: Sequence[StateAccesses]
) -> tuple[str, str] | None:
    """Return a variable that carries data between the ends, and a function that reads it.

    Args:
        writer_runs, reader_runs: The accesses of each end, in the same runs on different data.
    """
    for writer, reader in zip(writer_runs, reader_runs, strict=True):
        for variable, entries in sorted(writer.writes.items()):
            readers = {f for name in variable.identifiers for f in reader.readers.get(name, ())}
            depends_on_data = any(run.writes.get(variable) != entries for run in writer_runs)
            if not (readers and depends_on_data):
                continue
            # Both ends may fill a cache or a scratch buffer: in one helper, or with equal values.
            own_entries = reader.writes.get(variable, {})
            agreements = [own_entries[key] == entries[key] for key in own_entries.keys() & entries]
            is_cache = readers <= writer.function_names or (agreements and all(agreements))
            if not (own_entries and is_cache):
                return variable.label, min(readers - writer.function_names or readers)
    return None
