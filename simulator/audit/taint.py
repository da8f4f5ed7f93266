"""Traces which top-level names of a module are computed from data that it read on import."""

import ast
import dis
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from simulator.audit.reachability import CONFIGURATION_NAMES, is_task_code, walk_code

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def find_tainted_names(
    source: bytes,
    namespace: Mapping[str, Any],
    reading_lines: Collection[int],
    is_data_accessor: Callable[[object], bool],
) -> dict[str, int]:
    """Return the global names that depend on the data, each with the line where those were read.

    Args:
        namespace: The globals of the imported module.
        reading_lines: The lines that were running when a file was read.
        is_data_accessor: Whether calling a global counts as reading the data.
    """
    tainted: dict[str, int] = {}
    dependencies = []
    for statement in _flatten_statements(ast.parse(source)):
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            continue
        loaded, stored = _find_global_names(statement)
        stored = {name for name in stored if not is_task_code(namespace.get(name))}
        dependencies.append((loaded, stored))
        lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        if any(line in lines for line in reading_lines) or any(
            is_data_accessor(namespace.get(name)) for name in loaded
        ):
            tainted |= dict.fromkeys(stored, statement.lineno)
    # A function may use a global that is assigned below it, so iterate to a fixed point.
    previous_count = 0
    while len(tainted) > previous_count:
        previous_count = len(tainted)
        for loaded, stored in dependencies:
            if origins := [tainted[name] for name in loaded if name in tainted]:
                tainted = dict.fromkeys(stored, min(origins)) | tainted
    return tainted


def _flatten_statements(parent: ast.AST) -> Iterator[ast.stmt]:
    """Yield the top-level statements, and those inside a branch or beside a class definition."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _DEFINITIONS):
            yield node
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler) or any(
            isinstance(inner, ast.ClassDef) for inner in ast.walk(node)
        ):
            yield from _flatten_statements(node)
        elif isinstance(node, ast.stmt) and not isinstance(node, ast.Break | ast.Continue):
            yield node


def _find_global_names(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """Return the globals that a top-level statement loads, and those that it assigns or mutates."""
    if isinstance(statement, ast.ClassDef):
        statement.body = [item for item in statement.body if not _is_configuration(item)] or [
            ast.copy_location(ast.Pass(), statement)
        ]
    module_code = compile(ast.Module([statement], []), "<statement>", "exec", dont_inherit=True)
    loaded, stored = set(), set()
    for code in walk_code(module_code):
        for instruction in dis.get_instructions(code):
            operation = instruction.opname
            if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                loaded.add(instruction.argval)
            elif operation == "STORE_GLOBAL" or (operation == "STORE_NAME" and code is module_code):
                stored.add(instruction.argval)
    if not isinstance(statement, _DEFINITIONS):
        for node in ast.walk(statement):
            match node:
                case (
                    ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
                    | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                ):
                    stored.add(name)
    return loaded, stored


def _is_configuration(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return False
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    names = {node.id for t in targets for node in ast.walk(t) if isinstance(node, ast.Name)}
    return names <= set(CONFIGURATION_NAMES)
