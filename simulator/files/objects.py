"""A `Table` from a DataFrame, an array, a pair (X, y), or one of those for each player."""

import bisect
import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files.columns import Column, NumberedNames, Table, TextColumn, convert_to_text

PLAYER_COLUMN = "(player)"


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def convert_array(data: Any) -> Array:
    """Return any array-like as an array, with masked entries as None and mixed lists as objects."""
    if hasattr(data, "filled"):  # A masked array; importing numpy.ma to test it takes 10 ms.
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    try:
        array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
    except ValueError:
        raise InputError(
            "The rows of the data differ in length. Give rows of equal length."
        ) from None
    if array.dtype.kind == "c":
        raise InputError("The data have a complex dtype. Give real numbers.")
    # NumPy rounds a sequence of integers to float64 if only some of them fit in int64.
    is_rounded = array.dtype.kind == "f" and isinstance(data, Sequence) and array.size > 0
    is_rounded = is_rounded and all(isinstance(value, Integral) for value in data)
    is_coerced = is_rounded or (array.dtype.kind == "U" and array is not data)
    return np.asarray(data, object) if is_coerced else array


def convert_column(data: Any) -> Column:
    is_categorical = str(getattr(data, "dtype", "")) == "category"
    array = convert_array(data.astype(object) if is_categorical else data)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "US":
        return TextColumn.create(array.astype(str).tolist())
    import pandas

    try:
        codes, values = pandas.factorize(array)
    except TypeError:  # Lists and dictionaries are unhashable.
        return TextColumn.create(["" if cell is None else str(cell) for cell in array])
    return TextColumn.create(
        [*map(str, values), *[""] * bool((codes < 0).any())], codes, is_categorical
    )


def convert_table(data: Any, source: str | None = None, keep_matrix: bool = False) -> Table:
    """Convert a DataFrame, a structured array, or an array with one row for each record.

    With `keep_matrix`, a non-empty numeric matrix becomes the table's `matrix`, with no columns.
    """
    if is_frame(data):
        names, columns = [str(n).strip() for n in data.columns], [c for _, c in data.items()]
    elif (array := convert_array(data)).dtype.names:
        names, columns = list(array.dtype.names), [array[name] for name in array.dtype.names]
    elif keep_matrix and array.ndim == 2 and array.size and array.dtype.kind in "biuf":
        numbers = range(1, array.shape[1] + 1)
        return Table(source or "The array", [], [], matrix=array, matrix_numbers=numbers)
    elif array.ndim in (1, 2):
        columns = list(np.atleast_2d(array.T))
        names = list(NumberedNames(range(1, len(columns) + 1)))
    else:
        raise InputError(
            f"{source or type(data).__name__} has {array.ndim} dimensions. Give a path, a "
            "DataFrame, a two-dimensional array, or features with their labels."
        )
    source = source or ("The DataFrame" if is_frame(data) else "The array")
    if not columns or not len(columns[0]):
        raise InputError(f"{source} is empty.")
    return Table(source, names, [convert_column(column) for column in columns])


def convert_pair(features: Any, labels: Any, source: str = "(X, y)") -> Table:
    """Convert features and labels. Each row of X is flattened, so X may hold images."""
    is_sparse = hasattr(features, "tocsr")
    features = features if is_sparse or is_frame(features) else convert_array(features)
    shape = (targets := convert_array(labels)).shape
    if (
        not features.shape
        or 0 in features.shape
        or shape not in ((n := features.shape[0],), (n, 1))
    ):
        raise InputError(
            f"{source}: X has shape {features.shape} and y has shape {shape}. "
            "Give a non-empty X, and in y one value for each of its rows."
        )
    column = convert_column(labels if hasattr(labels, "cat") else targets.ravel())
    details = {"row_shape": list(features.shape[1:])} if len(features.shape) > 2 else {}
    if is_frame(features):
        is_reordered = hasattr(labels, "iloc") and not features.index.equals(labels.index)
        if is_reordered and set(features.index) == set(labels.index):
            raise InputError("X and y list their rows in different orders. Use y.loc[X.index].")
    else:
        features = features.reshape(len(targets), -1)
    if is_frame(features) or features.dtype.kind not in "biuf":
        table = convert_table(features, source)
        table.names.append(str(getattr(labels, "name", None) or "y"))
        table.columns.append(column)
        return table
    if is_sparse:
        from scipy.sparse import csr_array

        features = csr_array(features, dtype=float, copy=True)
    numbers = range(1, features.shape[1] + 1)
    return Table(source, ["y"], [column], details, matrix=features, matrix_numbers=numbers)


def convert_data(data: Any) -> Table:
    """Convert a list of pairs (X, y), one for each player; a single pair; or a table."""
    if not isinstance(data, tuple | list) or not data:
        return convert_table(data)
    if all(isinstance(p, tuple | list) and len(p) == 2 and np.ndim(p[0]) for p in data):
        tables = [convert_pair(x, y, f"(X, y) of player {i}") for i, (x, y) in enumerate(data)]
        return concatenate_tables(tables, list(range(len(tables))), "The list of (X, y)")
    return convert_pair(*data) if len(data) == 2 else convert_table(data)


def align_matrix(table: Table, numbers: range, other: str) -> Any:
    """Return the matrix with the columns `numbers` of `other`. Sparse formats may omit columns."""
    table_numbers = table.matrix_numbers
    if table_numbers == numbers:
        return table.matrix
    is_sparse = table.details.get("format") == "LIBSVM" or hasattr(table.matrix, "tocsr")
    if not is_sparse or not numbers:
        raise InputError(f"{table.source} does not have the features or the format of {other}.")
    from scipy.sparse import csr_array

    matrix = csr_array(table.matrix)
    shape = matrix.shape[0], max(table_numbers.stop, numbers.stop)
    shifted = csr_array((matrix.data, matrix.indices + table_numbers.start, matrix.indptr), shape)
    return shifted[:, numbers.start : numbers.stop]


def concatenate_tables(tables: list[Table], players: list[Any], source: str) -> Table:
    """Stack one table for each of `players`, matching columns by name."""
    first, sizes = tables[0], [len(table.columns[0]) for table in tables]
    for table, player, size in zip(tables, players, sizes, strict=True):
        if table.group_name is None:
            table.names.append(PLAYER_COLUMN)
            table.columns.append(convert_column(np.full(size, player)))
        if sorted(map(str.casefold, table.names)) != sorted(map(str.casefold, first.names)):
            raise InputError(f"{table.source} does not have the columns of {first.source}.")
    starts = [0, *itertools.accumulate(sizes)]
    merged = Table(source, first.names, [], first.details, group_name=PLAYER_COLUMN)
    merged.omitted = [f"{item} of {table.source}" for table in tables for item in table.omitted]
    locators = [table.locate_row or Table(table.source, [], []).format_location for table in tables]
    merged.locate_row = lambda row: locators[i := bisect.bisect(starts, row) - 1](row - starts[i])
    for name in first.names:
        parts: list[Any] = [table.columns[table.find_column(name)] for table in tables]
        if not any(isinstance(part, TextColumn) for part in parts):
            merged.columns.append(np.concatenate(parts))
            continue
        texts, labels, codes = list(map(convert_to_text, parts)), list[str](), []
        for text in texts:
            codes.append(text.codes.astype(np.int64) + len(labels))
            labels += text.labels
        merged.columns.append(
            TextColumn.create(labels, np.concatenate(codes), texts[0].is_categorical)
        )
    ranges = [table.matrix_numbers for table in tables]
    merged.matrix_numbers = range(min(r.start for r in ranges), max(r.stop for r in ranges))
    matrices = [align_matrix(table, merged.matrix_numbers, "the others") for table in tables]
    if any(hasattr(matrix, "tocsr") for matrix in matrices):
        from scipy import sparse

        merged.matrix = sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    elif merged.matrix_numbers:
        merged.matrix = np.concatenate(matrices)
    return merged
