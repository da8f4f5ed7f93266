"""Features and a target, or a plain matrix, from a path, a bundled set or a Python object."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files import features as encoder
from simulator.files.columns import (
    Column,
    NumberedNames,
    ReadOnlyResult,
    Table,
    TextColumn,
    convert_to_text,
    factorize,
    match_labels,
)
from simulator.files.diagnostics import (
    describe_empty_groups,
    describe_encoding,
    format_count,
    summarize_input,
)
from simulator.files.formats import read_table
from simulator.files.objects import (
    PLAYER_COLUMN,
    align_matrix,
    convert_array,
    convert_column,
    convert_data,
    convert_table,
)
from simulator.files.paths import SCIKIT_SETS, ReadOptions, get_bundled_name, is_path, read_cached
from simulator.limits import require_memory

_DEFAULT_TARGETS = {"longley": "y", "penguins": "body_mass_g"}
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Dataset(ReadOnlyResult):
    """Rows to learn from. All arrays are read-only.

    `features` is a C-ordered float64 array, or a `csr_array` with sorted indices. `target` is
    float64, or strings for a text column. `groups` names each row's player, and `complete` marks
    the input rows kept. `categories` maps each feature column to its labels, or None if numeric.
    """

    features: Any
    feature_names: Sequence[str]
    target: Array
    target_name: str
    groups: Array | None
    dropped_rows: int
    complete: Array
    notes: tuple[str, ...] = ()
    summary: dict[str, Any] = field(default_factory=dict)
    categories: dict[str, list[str] | None] = field(default_factory=dict)
    matrix_numbers: range = range(0)


@dataclass(frozen=True, eq=False)
class Matrix(ReadOnlyResult):
    """Read-only float64 `values` with column `names`. `complete` marks the input rows kept."""

    values: Array
    names: Sequence[str]
    dropped_rows: int
    complete: Array
    summary: dict[str, Any] = field(default_factory=dict)


def load_dataset(
    data: Any,
    *,
    target: str | None = None,
    columns: Iterable[str] = (),
    without: Iterable[str] = (),
    split_by: Any = None,
    training: Dataset | None = None,
    **options: Any,
) -> Dataset:
    """Load features and a target.

    Args:
        data: A file, directory, bundled name, DataFrame, pair (X, y), or list of pairs.
        target: The column to predict; by default the last.
        columns: The features; by default all others except identifiers and dates.
        without: Columns to omit.
        split_by: The column that names each row's player, or an array of player ids.
        training: For test data, the data set whose columns and categories it must have.
        options: `header`, `separator` and `encoding`; each is detected by default.

    Returns:
        The rows that have no missing value in a selected column.

    >>> penguins = load_dataset("penguins", target="sex", columns=["body_mass_g", "island"])
    >>> penguins.feature_names, penguins.dropped_rows
    (('body_mass_g', 'island=Biscoe', 'island=Dream', 'island=Torgersen'), 11)
    """
    target = _DEFAULT_TARGETS.get(get_bundled_name(data) or "") if target is None else target
    if np.ndim(split_by) > 1:
        raise InputError(f"split_by needs one player id per row; got shape {np.shape(split_by)}.")
    player_ids = tuple(convert_array(split_by).tolist()) if np.ndim(split_by) else None
    group_name = None if split_by is None or player_ids is not None else str(split_by)
    target = None if target is None else str(target)
    columns, without = _convert_names(columns), _convert_names(without)
    selection = encoder.Selection(target, columns, without, group_name, player_ids)
    names = [target, group_name, *columns, *without]
    names += [training.target_name] if training and training.summary.get("header") else []
    read_options = ReadOptions(
        **options, column_names=tuple(filter(None, names)), is_test=training is not None
    )
    return _load_table(_build_dataset, data, read_options, selection, training)


def load_matrix(
    data: Any,
    *,
    columns: Iterable[str] = (),
    without: Iterable[str] = (),
    omit_identifiers: bool = False,
    **options: Any,
) -> Matrix:
    """Load a table of numbers, in which yes and no are 1 and 0.

    Args:
        data: A file, bundled name, DataFrame or array.
        columns: The columns to load; by default all others.
        without: Columns to omit.
        omit_identifiers: Also omit identifiers and dates, unless `columns` is given.
        options: `header`, `separator` and `encoding`; each is detected by default.

    Returns:
        The rows that have no missing value in a selected column.

    >>> load_matrix([[1, 2], [3, None], [5, 6]], columns=["x2"]).values.tolist()
    [[2.0], [6.0]]
    """
    selected, excluded = _convert_names(columns), _convert_names(without)
    arguments, keep_matrix = (selected, excluded, omit_identifiers), not (selected or excluded)
    if not is_path(data):
        return _build_matrix(convert_table(data, keep_matrix=keep_matrix), *arguments)
    read_options = ReadOptions(**options, column_names=selected + excluded, keep_matrix=keep_matrix)
    return _load_table(_build_matrix, data, read_options, *arguments)


def _load_table(
    build: Callable[..., _Result], data: Any, options: ReadOptions, *args: Any
) -> _Result:
    """Return `build(table, *args)` for the table in `data`, cached if that is a file."""
    if (name := get_bundled_name(data)) in SCIKIT_SETS:
        import sklearn.datasets

        bunch = getattr(sklearn.datasets, f"load_{name}")()
        names = [*map(str, bunch.feature_names), "target"]
        return build(Table(str(name), names, [*bunch.data.T, bunch.target]), *args)
    if is_path(data):
        return cast(_Result, read_cached(_read_and_build, data, build, options, *args))
    return build(convert_data(data), *args)


def _read_and_build(path: Path, build: Callable[..., _Result], options: Any, *args: Any) -> _Result:
    return build(read_table(path, options), *args)


def _convert_names(columns: Iterable[str]) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) and columns else tuple(map(str, columns))


def _build_matrix(
    table: Table, selected: tuple[str, ...], excluded: tuple[str, ...], omit_identifiers: bool
) -> Matrix:
    has_label = bool(table.names) and (table.matrix is not None or table.source in SCIKIT_SETS)
    default_count = len(table.names) - has_label - bool(table.group_name)
    table.omitted += [f"{name!r} (label)" for name in table.names[default_count:] if not selected]
    names: Sequence[str] = NumberedNames(table.matrix_numbers)
    if table.matrix is not None and not (selected or excluded):
        description = f"{table.source}, of shape {table.matrix.shape},"
        require_memory(8 * math.prod(table.matrix.shape), description, "Give a smaller matrix.")
        rows, _ = encoder.find_complete_rows(table, {}, table.matrix_numbers, sys.float_info.max)
        values = np.ascontiguousarray(convert_array(table.matrix)[rows], np.float64)
        names = names if len(names) > 10**4 else names[:]
    else:
        if table.matrix is not None:
            if len(names) > 10**4:
                raise InputError(
                    f"{table.source} has over 10,000 features, too many to select from."
                )
            table.names[:0], table.columns[:0] = names, convert_array(table.matrix).T
            default_count += len(names)
        indices = [table.find_column(name) for name in selected] or list(range(default_count))
        excluded_indices = set(map(table.find_column, excluded))
        if not (indices := [index for index in indices if index not in excluded_indices]):
            raise InputError(f"columns= and without= leave {table.source} no column.")
        if omit_identifiers and not selected:
            indices = list(encoder.omit_identifiers(table, indices))
        parsed: dict[int, Column] = {index: table.parse_numbers(index) for index in indices}
        rows, _ = encoder.find_complete_rows(table, parsed, limit=sys.float_info.max)
        values = encoder.assemble_matrix(list(parsed.values()), rows)
        names = tuple(table.names[index] for index in parsed)
    dropped_count = int((~rows).sum())
    content = f"{format_count(len(values), 'row')}, {format_count(len(names), 'column')}"
    summary = summarize_input(table, content, dropped_count, rows=len(values), features=len(names))
    return Matrix(values, names, dropped_count, rows, summary)


def _build_dataset(table: Table, selection: encoder.Selection, training: Dataset | None) -> Dataset:
    numbers: Any = ()
    if selection.player_ids is not None:
        if len(selection.player_ids) != (row_count := len(table.columns[0])) or table.group_name:
            raise InputError(f"split_by needs {row_count:,} player ids, for data without players.")
        table.names.append(PLAYER_COLUMN)
        table.columns.append(convert_column(selection.player_ids))
        table.group_name = PLAYER_COLUMN
    if training is not None:
        selection = _align_test_table(table, selection, training)
    if table.matrix is not None:
        numbers, selection = encoder.select_matrix_columns(table, selection)
    features, target_index, group_index = encoder.select_columns(table, selection)
    target, target_name = encoder.parse_target(table, target_index), table.names[target_index]
    used_columns = {} if group_index is None else {group_index: table.columns[group_index]}
    used_columns |= features | {target_index: target}
    rows, missing = encoder.find_complete_rows(table, used_columns, numbers)
    dropped_count = len(rows) - int(np.count_nonzero(rows))
    row_selector: Any = rows if dropped_count else slice(None)
    if table.matrix is None:
        expected = training.categories if training else None
        matrix, categories = encoder.encode_columns(table, features, rows, expected)
        suffixes = {n: [f"={c}" for c in labels or ()] or [""] for n, labels in categories.items()}
        names: Sequence[str] = tuple(name + s for name in suffixes for s in suffixes[name])
    else:
        matrix, categories = table.matrix[rows] if dropped_count else table.matrix, {}
        names = NumberedNames(numbers) if len(numbers) > 10**4 else NumberedNames(numbers)[:]
    target = target[row_selector]
    if isinstance(target, TextColumn):
        classes = list(map(str, np.unique(training.target))) if training else []
        indices = zip(match_labels(target.labels, classes), target.labels, strict=True)
        target = np.array([[*classes, label][index] for index, label in indices])[target.codes]
    shape = {"rows": matrix.shape[0], "features": matrix.shape[1], "target": target_name}
    content = f"{format_count(matrix.shape[0], 'row')}, {format_count(matrix.shape[1], 'feature')}"
    content += f", target {target_name!r}"
    notes, groups = describe_encoding(categories, missing, dropped_count), None
    if group_index is not None:
        column = table.columns[group_index]
        if isinstance(column, TextColumn) and selection.split_by:
            column = column.merge_spellings()
        players, codes = factorize(column[row_selector])
        groups = np.array(players.tolist())[codes]
        content += f", {format_count(len(players), 'player')}"
        if dropped_count:
            notes += describe_empty_groups(table.names[group_index], column, rows)
    summary = summarize_input(table, content, dropped_count, **shape, missing=missing)
    return Dataset(
        features=encoder.normalize_matrix(matrix),
        feature_names=names,
        target=target,
        target_name=target_name,
        groups=groups,
        dropped_rows=dropped_count,
        complete=rows,
        notes=tuple(notes),
        summary=summary,
        categories=categories,
        matrix_numbers=table.matrix_numbers,
    )


def _align_test_table(
    table: Table, selection: encoder.Selection, training: Dataset
) -> encoder.Selection:
    """Give `table` the training matrix's width or column types, and return what to select."""
    numbers = training.matrix_numbers
    if 0 < numbers.stop < table.matrix_numbers.stop:
        table.omitted.append(f"features after x{numbers[-1]} (not in the training data)")
    table.matrix = align_matrix(table, numbers, training.summary["source"])
    table.matrix_numbers = numbers
    if numbers:
        return replace(selection, target=training.target_name)
    for index in map(table.find_column, filter(training.categories.get, training.categories)):
        table.columns[index] = replace(convert_to_text(table.columns[index]), is_categorical=True)
    return encoder.Selection(training.target_name, tuple(training.categories), (), None)
