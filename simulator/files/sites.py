"""A table of observations whose rows belong to sites."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files.columns import (
    MISSING,
    Column,
    ReadOnlyResult,
    Table,
    TextColumn,
    factorize,
    find_missing,
)
from simulator.files.diagnostics import describe_empty_groups, format_count, summarize_input
from simulator.files.formats import read_table
from simulator.files.objects import convert_column, convert_table, is_frame
from simulator.files.paths import ReadOptions, is_path, read_cached
from simulator.files.symbols import Symbols, find_count_columns, parse_counts, reject_total_row

# The value of `split_by` that makes each file of a directory a site.
FILE_COLUMN = "file"


@dataclass(frozen=True, eq=False)
class Sites(ReadOnlyResult):
    """The rows of a table that have a site and a symbol.

    Attributes:
        pooled: The symbols, and their counts over all sites.
        names: The distinct sites, in sorted order.
        site_indices, symbol_indices, counts: For each row, its index in `names`, its index in
            `pooled.symbols`, and the number of observations that it represents.
        notes: Warnings about sites that have no row left.
    """

    pooled: Symbols
    names: Array
    site_indices: Array
    symbol_indices: Array
    counts: Array
    notes: tuple[str, ...]


def load_sites(
    data: Any,
    split_by: Any,
    *,
    column: str | None = None,
    count_column: str | None = None,
    format: str = "auto",
    **options: Any,
) -> Sites:
    """Load observations and the site of each.

    >>> sites = load_sites(["b", "a", "b"], split_by=["north", "south", "south"])
    >>> sites.names.tolist(), sites.pooled.counts.tolist()
    (['north', 'south'], [1, 2])

    Args:
        data: A table file, a directory of such files, a DataFrame or a sequence of observations.
        split_by: The column that names each row's site, `file` for a directory, or a sequence
            with the site of each row.
        column: The column that holds the symbols; by default the only other column.
        count_column: The column that holds each row's count; by default each row counts once.
        format: `auto`, `table` or, with `count_column`, `counts`.
        options: `header`, `separator` and `encoding`; each is detected by default.

    Returns:
        The rows that have a site, a symbol and a count.
    """
    if format in ("text", "lines") or (format == "counts" and count_column is None):
        raise InputError(
            f"split_by needs a table, not source.format={format}. Name the symbols with "
            "source.column= and any counts with source.count_column=."
        )
    if np.ndim(split_by) > 1:
        raise InputError(f"split_by needs one site per row; got shape {np.shape(split_by)}.")
    site_key = tuple(np.asarray(split_by, object)) if np.ndim(split_by) else str(split_by)
    arguments = site_key, column, count_column, format
    if is_path(data):
        names = tuple(name for name in arguments[:3] if isinstance(name, str))
        read_options = ReadOptions(**options, column_names=names, keep_text=True)
        return read_cached(_read_sites, data, read_options, *arguments)
    table = convert_table(data)
    # In a Python sequence, "NA" is a word.
    return _build_sites(table, MISSING if is_frame(data) else [""], *arguments)


def _read_sites(path: Path, options: ReadOptions, *arguments: Any) -> Sites:
    return _build_sites(read_table(path, options), MISSING, *arguments)


def _build_sites(
    table: Table,
    missing_markers: Any,
    split_by: str | tuple[Any, ...],
    column: str | None,
    count_column: str | None,
    format: str,
) -> Sites:
    site_index, site_column = _select_site_column(table, split_by)
    count_index = None if count_column is None else table.find_column(count_column)
    index = _select_symbol_column(table, column, {site_index, count_index})
    counts = np.ones(len(site_column)) if count_index is None else _parse_counts(table, count_index)
    for label_index in (index, site_index) if count_index is not None else ():
        if label_index is not None:
            reject_total_row(table, label_index, counts)
    # NA may be the name of a site, and is a word in a list of counts.
    is_complete = ~(
        find_missing(site_column, [""])
        | find_missing(table.columns[index], missing_markers if count_index is None else [""])
        | np.isnan(counts)
    )
    if not counts[is_complete].any():
        raise InputError(f"{table.source} has no observation with both a site and a symbol.")
    counts = counts[is_complete].astype(np.int64)
    names, site_indices = factorize(site_column[is_complete])
    symbols, symbol_indices = factorize(table.columns[index][is_complete])
    if count_index is None and format == "auto":
        for candidate in set(find_count_columns(table)) - {index, site_index}:
            if len(np.unique(site_indices * len(symbols) + symbol_indices)) == len(counts):
                raise InputError(
                    f"{table.source}: no site repeats a value of {table.names[index]!r}, so "
                    f"{table.names[candidate]!r} may hold its counts. Set source.count_column=, "
                    "or source.format=table to count rows."
                )
    sizes, dropped_count = np.bincount(site_indices, counts), int((~is_complete).sum())
    content = (
        f"{format_count(counts.sum(), 'observation')} in column {table.names[index]!r}, "
        f"{format_count(len(symbols), 'symbol')}, {format_count(len(names), 'site')} of "
        f"{sizes.min():,.0f} to {sizes.max():,.0f} observations"
    )
    summary = summarize_input(
        table, content, dropped_count, rows=len(counts), symbols=len(symbols), sites=len(names)
    )
    pooled_counts = np.bincount(symbol_indices, counts).astype(np.int64)
    pooled = Symbols(symbols, pooled_counts, None, dropped_count, summary)
    notes = describe_empty_groups("site", site_column, is_complete) if dropped_count else []
    return Sites(pooled, names, site_indices, symbol_indices, counts, tuple(notes))


def _select_site_column(table: Table, split_by: str | tuple[Any, ...]) -> tuple[int | None, Column]:
    """Return the index of the column of sites, or None if it is not in `table`, and its values."""
    if isinstance(split_by, tuple):
        if len(split_by) != (row_count := len(table.columns[0])):
            raise InputError(f"split_by needs {row_count:,} sites; got {len(split_by):,}.")
        index, column = None, convert_column(split_by)
    elif table.group_name and split_by == FILE_COLUMN and FILE_COLUMN not in table.names:
        index = table.find_column(table.group_name)
        return index, table.columns[index]
    else:
        index = table.find_column(split_by)
        column = table.columns[index]
    return index, column.merge_spellings() if isinstance(column, TextColumn) else column


def _select_symbol_column(table: Table, column: str | None, excluded: set[int | None]) -> int:
    if column is not None:
        return table.find_column(column)
    names = table.names
    candidates = [
        i for i, name in enumerate(names) if i not in excluded and name != table.group_name
    ]
    if len(candidates) != 1 or table.matrix is not None:
        raise InputError(
            f"{table.source} has the columns {', '.join(names[:20])}. Name the symbols with "
            "source.column= and any counts with source.count_column=."
        )
    return candidates[0]


def _parse_counts(table: Table, count_index: int) -> Array:
    counts = parse_counts(table, count_index)
    if (is_invalid := (counts >= 2**53) | (np.floor(counts) < counts)).any():
        raise table.create_error(
            is_invalid, count_index, "is not an integer below 2^53, which split_by needs."
        )
    return counts
