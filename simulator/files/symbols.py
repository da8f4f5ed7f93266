"""An empirical distribution: from a list of counts, a text, a column or an array."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError, format_suggestion
from simulator.files.columns import (
    MISSING,
    ReadOnlyResult,
    Table,
    TextColumn,
    factorize,
    find_missing,
    is_number,
    parse_number,
)
from simulator.files.delimited import ends_with_summary, read_delimited
from simulator.files.diagnostics import format_count, is_row_number, summarize_input
from simulator.files.formats import detect_format, read_table
from simulator.files.layout import LAST_SPACE, SPACES, find_layout, read_sample
from simulator.files.libsvm import is_libsvm
from simulator.files.objects import convert_table, is_frame
from simulator.files.paths import InputFile, ReadOptions, is_path, read_cached
from simulator.files.tokenizer import read_documents

FORMATS = ("auto", "counts", "lines", "text", "table")
_COUNT_NAME = re.compile(r"(?i)(.*[\W_])?(n|counts?|freq\w*|prob\w*|occurrences)")
# Probabilities in a file are often rounded to a few digits.
_SUM_TOLERANCE = 1e-3
# A column of fractions with a larger sum holds observations.
_MAX_SUM = 1.1


@dataclass(frozen=True, eq=False)
class Symbols(ReadOnlyResult):
    """Distinct `symbols` in sorted order, with their int64 `counts` or float64 weights.

    `sequence` holds the observations in their original order, as indices into `symbols`. It is
    None for a list of counts. `has_labels` is false for a list of probabilities without symbols,
    whose `symbols` are its indices. All arrays are read-only.
    """

    symbols: Array
    counts: Array
    sequence: Array | None
    dropped_rows: int
    summary: dict[str, Any] = field(default_factory=dict)
    has_labels: bool = True


def load_symbols(
    data: Any,
    *,
    column: str | None = None,
    count_column: str | None = None,
    format: str = "auto",
    **options: Any,
) -> Symbols:
    """Load symbols and their counts.

    Args:
        data: A file, the bundled `alice`, a DataFrame or a sequence of observations.
        column: The column that holds the symbols.
        count_column: The column that holds each row's count or weight.
        format: `auto`, `counts`, `lines`, `text` or `table`.
        options: `header`, `separator` and `encoding`; each is detected by default.

    Returns:
        The symbols in sorted order, since a protocol could exploit an order by frequency.

    >>> loaded = load_symbols(["b", "a", None, "b"])
    >>> loaded.symbols.tolist(), loaded.counts.tolist(), loaded.dropped_rows
    (['a', 'b'], [1, 2], 1)
    """
    if format not in FORMATS:
        raise InputError(
            f"There is no format {format!r}. {format_suggestion(str(format), FORMATS)}"
        )
    names = tuple(str(name) for name in (column, count_column) if name is not None)
    if format in ("text", "lines") and (names or not is_path(data)):
        raise InputError(f"format={format} reads a file without columns. Give only its path.")
    if is_path(data):
        read_options = ReadOptions(**options, column_names=names, keep_text=True)
        return read_cached(_read_symbols, data, read_options, column, count_column, format)
    table = convert_table(data)
    if not is_frame(data) and np.ndim(data) == 1 and not names:
        return _count_observations(table, 0, [""])  # In Python data, "NA" is a word.
    return _select_reading(table, column, count_column, format, may_be_counts=False)


def _read_symbols(
    path: Path, options: ReadOptions, column: str | None, count_column: str | None, format: str
) -> Symbols:
    file = InputFile(path, options)
    if format not in ("text", "lines"):
        if path.is_dir() or (detected := detect_format(file)) or is_libsvm(file):
            may_be_counts = not path.is_dir() and bool(detected) and file.head[:4] != b"PAR1"
            table = read_table(path, options)
            return _select_reading(table, column, count_column, format, may_be_counts)
        layout = find_layout(file)
        # A symbol may contain spaces, but several columns of numbers are a table.
        if layout.width == 1 or (layout.separator == SPACES and not layout.is_numeric(-2)):
            pairs = find_layout(file, LAST_SPACE)
            layout = pairs if pairs.width == 2 and pairs.is_numeric(1) else layout
        is_table = bool(format != "auto" or options.column_names or options.separator)
        is_table = is_table or any(suffix.lower() in (".csv", ".tsv") for suffix in path.suffixes)
        if is_table or any(map(layout.is_numeric, range(layout.width))):
            return _select_reading(read_delimited(layout), column, count_column, format, True)
        lines = [line.strip() for line in read_sample(file) if line.strip()]
        word_count = max(len(line.split()) for line in lines)
        if 1 < word_count <= 4 and 2 * len(set(lines)) <= len(lines):
            raise InputError(
                f"{file}: lines such as {lines[0][:60]!r} repeat, so each may be one observation. "
                "Set source.format=lines, or source.format=text to count the words."
            )
    if format == "lines" or (format == "auto" and word_count == 1):
        with file.open_text() as text:
            cells = TextColumn.create([s for s in text if s.strip()][bool(options.header) :])
        # As words, A+ would lose its sign, and AA and Aa would merge.
        words = {label.lower() for label in cells.labels if label.isalpha()}
        if format == "lines" or options.header or len(words) < len(cells.merge_spellings().labels):
            details = {"format": "lines", "encoding": file.encoding, "header": bool(options.header)}
            return _count_observations(Table(str(file), ["x1"], [cells], details), 0)
    documents = read_documents(path, options)
    counts = np.bincount(documents.words)
    return Symbols(documents.vocabulary, counts, documents.words, 0, documents.summary)


def _select_reading(
    table: Table, column: str | None, count_column: str | None, format: str, may_be_counts: bool
) -> Symbols:
    """Read `table` as counts or as observations. If `may_be_counts`, two columns may be counts."""
    indices, names = range(len(table.names)), table.names
    index = None if column is None else table.find_column(column)
    count_index = None if count_column is None else table.find_column(count_column)
    numeric = [i for i in indices if _is_numeric(table.columns[i])]
    is_auto = format == "auto" and count_index is None
    has_counts = format == "counts" or (is_auto and may_be_counts and numeric and index is None)
    if count_index is None and has_counts and len(names) == 2:
        named_counts = find_count_columns(table)
        count_index = (named_counts or numeric or [1])[-1] if index is None else 1 - index
        weights = table.parse_numbers(count_index)
        is_rank = len(weights) > 2 + count_index and is_row_number(weights)
        is_ambiguous = (is_rank or len(numeric) == 2) and abs(weights.sum() - 1) > _SUM_TOLERANCE
        if is_auto and is_ambiguous and not named_counts:
            raise table.create_error(
                0,
                count_index,
                "may be a count, a rank or an observation. Name a column of counts with "
                f"source.count_column=, or of observations with source.column=. "
                f"The columns are {' and '.join(names)}.",
            )
    if index is None:
        candidates = [i for i in indices if i != count_index]
        if count_index is not None:
            candidates = [i for i in candidates if i not in numeric] or candidates
        if len(candidates) != 1 or table.matrix is not None:
            raise InputError(
                f"{table.source} is a {table.details.get('format', 'data')} table with several "
                f"columns ({', '.join(names[:20])}). Name the symbols with source.column= and any "
                "counts with source.count_column=, or count its words with source.format=text."
            )
        index = candidates[0]
    if count_index is not None:
        return _sum_counts(table, index, count_index, allow_repeats=not is_auto)
    if format == "counts":
        raise InputError(f"{table.source} needs two columns, or source.count_column=.")
    if is_auto and index in numeric and (probabilities := _read_probabilities(table, index)):
        return probabilities
    symbols = _count_observations(table, index)
    named_counts = [i for i in find_count_columns(table) if i != index]
    if is_auto and named_counts and symbols.counts.max() == 1:
        raise InputError(
            f"{table.source}: no value of {names[index]!r} repeats, so "
            f"{names[named_counts[0]]!r} may hold its counts. Set source.count_column=, or "
            "source.format=table to count rows."
        )
    return symbols


def _read_probabilities(table: Table, index: int) -> Symbols | None:
    """Read a column of probabilities; return None if its numbers are observations."""
    if isinstance(values := table.columns[index], TextColumn):
        values = values.map_labels(lambda c: parse_number(c) if is_number(c) else np.nan, float)
    is_finite = np.isfinite(values)
    fractions = values[is_finite]
    if not (
        0 < (total := fractions.sum()) <= _MAX_SUM and ((fractions >= 0) & (fractions < 1)).all()
    ):
        return None
    remedy = "Correct it, or set source.format=table if the column holds observations."
    if not is_finite.all():
        raise table.create_error(~is_finite, index, f"is not a probability. {remedy}")
    if abs(total - 1) > _SUM_TOLERANCE:
        raise InputError(f"The probabilities in {table.source} add up to {total:g}. {remedy}")
    content = f"the probabilities of {format_count(len(values), 'element')}"
    summary = summarize_input(table, content, 0, rows=len(values), symbols=len(values))
    return Symbols(np.arange(len(values)), values, None, 0, summary, has_labels=False)


def find_count_columns(table: Table) -> list[int]:
    """Return the indices of the numeric columns whose names suggest counts."""
    columns = enumerate(zip(table.names, table.columns, strict=True))
    return [i for i, (name, cells) in columns if _COUNT_NAME.fullmatch(name) and _is_numeric(cells)]


def parse_counts(table: Table, count_index: int) -> Array:
    """Return a column of counts or weights, with NaN for missing values."""
    counts = table.parse_numbers(count_index)
    if (counts < 0).any():
        raise table.create_error(counts < 0, count_index, "is negative. A count is 0 or more.")
    return counts


def _is_numeric(column: Any) -> bool:
    if not isinstance(column, TextColumn):
        return True
    cells = [cell for code in column.codes[:200] if (cell := column.labels[code]) not in MISSING]
    return 2 * sum(map(is_number, cells)) > len(cells)


def reject_total_row(table: Table, index: int, counts: Array) -> None:
    """Raise `InputError` if column `index` labels the last of `counts` as their total."""
    if ends_with_summary(table.columns[index]) and np.isclose(counts[-1], np.nansum(counts[:-1])):
        raise table.create_error(len(counts) - 1, index, "is the sum of the others. Delete it.")


def _count_observations(table: Table, index: int, markers: Any = MISSING) -> Symbols:
    is_present = ~find_missing(table.columns[index], markers)
    if not is_present.any():
        raise InputError(f"{table.source} has no values in column {table.names[index]!r}.")
    symbols, codes = factorize(table.columns[index][is_present])
    content = f"{format_count(len(codes), 'observation')} in column {table.names[index]!r}"
    result = _create_symbols(table, content, symbols, np.bincount(codes), is_present)
    return replace(result, sequence=codes)


def _sum_counts(table: Table, index: int, count_index: int, allow_repeats: bool) -> Symbols:
    weights, column = parse_counts(table, count_index), table.columns[index]
    reject_total_row(table, index, weights)
    is_present = ~np.isnan(weights) & ~find_missing(column, [""])
    symbols, codes = factorize(column[is_present])
    if len(symbols) < len(codes) and not allow_repeats:
        raise table.create_error(
            np.flatnonzero(is_present)[np.argmax(np.bincount(codes)[codes] > 1)],
            index,
            "appears more than once, so this may be counts or observations. Sum the counts with "
            "source.format=counts, or name the observations with source.column=.",
        )
    counts = np.bincount(codes, weights[is_present], len(symbols))
    if not 0 < (total := counts.sum()) < np.inf:
        raise InputError(f"The counts in {table.source} add up to {total:g}. Give positive ones.")
    counts = counts.astype(np.int64) if total < 2**53 and (counts % 1 == 0).all() else counts
    content = f"counts in column {table.names[count_index]!r} of {table.names[index]!r}"
    return _create_symbols(table, content, symbols, counts, is_present)


def _create_symbols(
    table: Table, content: str, symbols: Array, counts: Array, rows: Array
) -> Symbols:
    row_count, symbol_count = int(rows.sum()), len(symbols)
    content += f", {format_count(symbol_count, 'symbol')}"
    dropped_count = len(rows) - row_count
    summary = summarize_input(table, content, dropped_count, rows=row_count, symbols=symbol_count)
    return Symbols(symbols, counts, None, dropped_count, summary)
