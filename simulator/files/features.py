"""From a `Table` to a feature matrix: column selection, missing values and one-hot encoding."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files.columns import Column, Table, TextColumn, find_missing, match_labels
from simulator.files.diagnostics import find_exclusion_reason, format_count
from simulator.limits import require_memory

MAX_MAGNITUDE = 1e150  # Squares of larger values overflow when they are summed.
_MAX_DENSE_ONE_HOT_ELEMENTS = 1_000_000
_BLOCK_ELEMENTS = 2**16
_TARGET_NAMES = ("label", "target")
Categories = dict[str, list[str] | None]


@dataclass(frozen=True)
class Selection:
    """The settings that give columns their roles."""

    target: str | None
    columns: tuple[str, ...]
    without: tuple[str, ...]
    split_by: str | None
    player_ids: tuple[Any, ...] | None = None  # Each row's player, instead of `split_by`.


def select_matrix_columns(table: Table, selection: Selection) -> tuple[Any, Selection]:
    """Move the matrix's target and split_by columns into `table`; return its features' numbers."""

    def parse_number(name: str) -> int:
        match = re.fullmatch(r"[xX](\d{1,9})", name.strip())
        if match and int(match[1]) in table.matrix_numbers:
            return int(match[1])
        table.find_column(name)
        return -1

    moved_numbers = {
        parse_number(name) for name in (selection.target, selection.split_by) if name
    } - {-1}
    selected = [parse_number(name) for name in selection.columns]
    excluded = [*moved_numbers, *map(parse_number, selection.without), -1]
    for number in moved_numbers:
        column = table.matrix[:, [number - table.matrix_numbers.start]]
        table.names.append(f"x{number}")
        table.columns.append(np.ravel(column.toarray() if hasattr(column, "toarray") else column))
    numbers: Any = table.matrix_numbers
    if selected or max(excluded) >= 0:
        numbers = np.array(selected) if selected else np.arange(numbers.start, numbers.stop)
        if not len(numbers := numbers[~np.isin(numbers, excluded)]):
            raise InputError(f"columns= and without= leave {table.source} no feature.")
        table.matrix = table.matrix[:, numbers - table.matrix_numbers.start]
    return numbers, replace(selection, target=selection.target or "y", columns=(), without=())


def select_columns(table: Table, selection: Selection) -> tuple[dict[int, Column], int, int | None]:
    """Return the parsed feature columns by index, and the indices of the target and the groups."""
    names, group_name = table.names, selection.split_by or table.group_name
    group_index = None if group_name is None else table.find_column(group_name)
    unused_names = filter(None, (*selection.without, table.group_name, group_name))
    unused = set(map(table.find_column, unused_names))
    last = next((index for index in reversed(range(len(names))) if index not in unused), 0)
    target = table.find_column(selection.target or names[last])
    selected = [table.find_column(name) for name in selection.columns]
    if target in selected or len(set(selected)) < len(selected):
        raise InputError(
            f"columns= repeats a name, or has the target {names[target]!r}, which cannot also be a "
            "feature. Remove it, or name another target with target=."
        )
    indices = [i for i in selected or range(len(names)) if i != target and i not in unused]
    if table.matrix is not None:
        return {}, target, group_index
    named_targets = [names[i] for i in (target, *indices) if names[i].lower() in _TARGET_NAMES]
    if named_targets and not (selection.target or selected or names[target] in named_targets):
        raise InputError(
            f"{table.source}: the target may be {named_targets[0]!r} or the last column, "
            f"{names[target]!r}. Name it with target=."
        )
    if not indices:
        raise InputError(
            f"{table.source} needs a target and a feature, but its columns are: "
            f"{', '.join(names[:10])[:200]}. If those are several columns, set separator=."
        )
    for index in indices if len(set(names)) < len(names) else ():
        table.find_column(names[index])  # Rejects a duplicate name.
    if selected:
        return {index: table.parse_column(index) for index in indices}, target, group_index
    return omit_identifiers(table, indices), target, group_index


def omit_identifiers(table: Table, indices: list[int]) -> dict[int, Column]:
    """Parse the columns `indices`, and omit identifiers and dates unless nothing else is left."""
    columns = {index: table.parse_column(index) for index in indices}
    reasons = {
        index: reason
        for index, column in columns.items()
        if (reason := find_exclusion_reason(table.names[index], column, index == 0))
    }
    for index, reason in reasons.items() if len(reasons) < len(columns) else ():
        table.omitted.append(f"{table.names[index]!r} ({reason}; columns= includes it)")
        del columns[index]
    return columns


def parse_target(table: Table, index: int) -> Column:
    """Parse the target column, in which a dash is a missing label unless + is a label too."""
    target = table.parse_column(index)
    if isinstance(target, TextColumn) and "+" not in target.labels:
        labels = [label if label.strip("-–—.") else "" for label in target.labels]
        return TextColumn.create(labels, target.codes)
    return target


def find_complete_rows(
    table: Table, columns: dict[int, Column], numbers: Any = (), limit: float = MAX_MAGNITUDE
) -> tuple[Array, dict[str, int]]:
    """Return the mask of rows without a missing value, and the count of those in each column."""
    row_count = len(table.columns[0]) if table.columns else table.matrix.shape[0]
    is_complete, counts = np.ones(row_count, bool), {}
    problem = f"is infinite or beyond ±{limit:.3g}. Correct it, or mark it as missing."
    for index, column in columns.items():
        if not isinstance(column, TextColumn):
            if -limit <= column.min() and column.max() <= limit:
                continue
            if np.fmin.reduce(column) < -limit or np.fmax.reduce(column) > limit:
                raise table.create_error(abs(column) > limit, index, problem)
        if count := np.count_nonzero(is_missing := find_missing(column)):
            is_complete &= ~is_missing
            counts[table.names[index]] = int(count)
    if len(numbers):
        matrix, is_dense = table.matrix, isinstance(table.matrix, np.ndarray)
        values = matrix.ravel() if is_dense else matrix.data
        if not -limit <= float(values.min(initial=0)) <= float(values.max(initial=0)) <= limit:
            entries = np.flatnonzero(~np.isfinite(values) | (abs(values) > np.float64(limit)))
            rows, indices = np.divmod(entries, len(numbers))
            if not is_dense:
                rows = np.searchsorted(matrix.indptr, entries, "right") - 1
                indices = matrix.indices[entries]
            for i in np.flatnonzero(~np.isnan(values[entries]))[:1]:
                location = f"{table.format_location(rows[i])}, column 'x{numbers[indices[i]]}'"
                raise InputError(f"{location}: {values[entries[i]]} {problem}")
            is_complete[rows] = False
    if not is_complete.any():
        raise InputError(
            f"{table.source} has no row left without a missing value; most are in "
            f"{max(counts, key=counts.__getitem__, default='X')!r}. Select others with columns=."
        )
    return is_complete, counts


def encode_columns(
    table: Table, features: dict[int, Column], rows: Array, expected: Categories | None
) -> tuple[Any, Categories]:
    """Return the matrix of `rows` and its categories, which for test data are `expected`."""
    categories: Categories = {}
    columns = []
    names = expected or [table.names[index] for index in features]
    for name, (index, column) in zip(names, features.items(), strict=True):
        if isinstance(column, TextColumn):
            if expected and expected[name] is None:
                raise table.create_error(~find_missing(column), index, "is not a number.")
            column = column[rows]
            if expected and (labels := expected[name]):
                codes = match_labels(column.labels, labels)
                column = TextColumn(labels, np.array(codes)[column.codes])
                if count := np.count_nonzero(column.codes == len(labels)):
                    table.omitted.append(
                        f"{format_count(count, 'value')} of {name!r} (not in the training data)"
                    )
        categories[name] = column.labels if isinstance(column, TextColumn) else None
        columns.append(column)
    return assemble_matrix(columns, rows), categories


def assemble_matrix(columns: list[Column], rows: Array) -> Any:
    """One-hot encode text columns, already filtered by the mask `rows`, beside numeric ones."""
    widths = [len(column.labels) if isinstance(column, TextColumn) else 1 for column in columns]
    offsets, shape = np.cumsum(widths) - widths, (int(rows.sum()), sum(widths))
    is_dense = 3 * len(columns) >= shape[1] or shape[0] * shape[1] <= _MAX_DENSE_ONE_HOT_ELEMENTS
    if not is_dense:
        from scipy.sparse import csr_array

        values = np.ones((shape[0], len(columns)))
        indices = np.tile(offsets, (shape[0], 1))
        for index, column in enumerate(columns):
            if isinstance(column, TextColumn):  # A code past the labels is an unknown category.
                values[:, index] = column.codes < widths[index]
                indices[:, index] += np.minimum(column.codes, widths[index] - 1)
            else:
                values[:, index] = column[rows]
        starts = np.arange(shape[0] + 1) * len(columns)
        return csr_array((values.ravel(), indices.ravel(), starts), shape=shape)
    require_memory(8 * shape[0] * shape[1], f"A matrix of shape {shape}", "Use fewer columns=.")
    matrix, step, start = np.empty(shape), max(256, _BLOCK_ELEMENTS // shape[1]), 0
    for first in range(0, len(rows), step):  # A transposed block stays in the CPU cache.
        kept = np.flatnonzero(rows[first : first + step])
        block, end = np.empty((shape[1], len(kept))), start + len(kept)
        for column, offset, width in zip(columns, offsets, widths, strict=True):
            if isinstance(column, TextColumn):
                codes = np.arange(width, dtype=column.codes.dtype)
                block[offset : offset + width] = column.codes[start:end] == codes[:, None]
            else:
                part = column[first : first + step]
                block[offset] = part if len(kept) == len(part) else part[kept]
        matrix[start:end], start = block.T, end
    return matrix


def normalize_matrix(matrix: Any) -> Any:
    """Return a C-ordered float64 array, or a sorted read-only CSR matrix if under 1/3 full."""
    if not isinstance(matrix, np.ndarray) and 3 * matrix.nnz >= matrix.shape[0] * matrix.shape[1]:
        matrix = matrix.toarray()
    if isinstance(matrix, np.ndarray):
        return np.ascontiguousarray(matrix, dtype=float)
    matrix.sum_duplicates()
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix
