"""Delimited text, as the `csv` module reads it.

pandas gives the same columns faster for a large regular file, but takes 0.2 s to import.
"""

import ctypes
import itertools
import re
import sys
from collections.abc import Iterator

import numpy as np

from simulator.errors import InputError
from simulator.files.columns import (
    MISSING,
    Column,
    NumberedNames,
    Table,
    TextColumn,
    factorize,
    find_decimal_marks,
    find_missing,
    is_number,
)
from simulator.files.diagnostics import format_count
from simulator.files.layout import LAST_SPACE, SPACES, Layout, find_header, read_sample
from simulator.files.paths import HEAD_BYTES

_WORD = re.compile(r"(?!true$|false$)[^\W\d]", re.IGNORECASE)
_SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "mean", "average", "summe", "gesamt")


def read_delimited(layout: Layout, declared: tuple[list[str], int] | None = None) -> Table:
    """Read every row. `declared` gives the column names and first line if the format has them."""
    file, width = layout.file, layout.width
    header_row, first_line = ((0, declared[0]), declared[1]) if declared else find_header(layout)
    header = None if header_row is None else header_row[1]
    sample = [cells for number, cells in layout.rows if number >= first_line]
    if header is not None:
        # R's write.table gives the column of row names no header cell.
        has_row_names = sample and all(len(row) == len(header) + 1 and row[-1] for row in sample)
        is_quoted = has_row_names and read_sample(file)[first_line - 1].startswith('"')
        if has_row_names and (is_quoted or layout.separator != "," or not is_number(sample[0][0])):
            header = ["", *header]
        width = max((index for index, name in enumerate(header) if name), default=0) + 1
    repeated_headers: list[int] = []

    def iterate_rows() -> Iterator[tuple[int, list[str]]]:
        repeated_headers.clear()
        with file.open_text(first_line) as text:
            for number, cells in layout.split_lines(text, first_line):
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    raise InputError(
                        f"{file}, line {number}: {len(cells)} cells, starting {cells[0][:60]!r}, "
                        f"in a table of {width} columns. This is an unsupported layout: delete any "
                        "preamble, use one separator (separator=space accepts runs of tabs), give "
                        "each row one cell per column, and quote cells that contain the separator."
                    )
                if header and _is_repeated_header(cells, header):
                    repeated_headers.append(number)
                else:
                    yield number, cells[:width]

    def locate_row(row: int) -> str:
        return f"{file}, line {next(itertools.islice(iterate_rows(), row, None))[0]}"

    columns = None
    if len(file.head) >= HEAD_BYTES and layout.separator != LAST_SPACE and width == layout.width:
        columns = _parse_with_pandas(layout, first_line, sample)
    if columns and _may_have_irregular_rows(layout, first_line, columns, header):
        row_count = sum(layout.quote not in "".join(cells) for _, cells in iterate_rows())
        columns = columns if row_count == len(columns[0]) else None
    if columns is None:
        cells = list(itertools.chain.from_iterable(row for _, row in iterate_rows()))
        columns = [TextColumn.create(cells[index::width]) for index in range(width)]
    if not len(columns[0]):
        raise InputError(f"{file} has no rows of data.")
    format_name = {",": "CSV", ";": "CSV", "\t": "TSV"}.get(layout.separator, "delimited text")
    details = {"format": format_name, "encoding": file.encoding, "separator": layout.separator}
    table = Table(str(file), [], [], details | {"header": bool(header)}, locate_row=locate_row)
    start = header_row[0] if header_row else first_line
    if not declared and (count := sum(number < start for number, _ in layout.rows)):
        table.omitted.append(f"{format_count(count, 'title line')}")
    if repeated_headers:
        table.omitted.append(f"{format_count(len(repeated_headers), 'repeated header')}")
    names = TextColumn.create((header or NumberedNames(range(1, width + 1)))[:width])
    for index, (code, column) in enumerate(zip(names.codes, columns, strict=True)):
        name = names.labels[code]
        if not (header and name) and isinstance(column, TextColumn) and column.labels == [""]:
            continue
        if name:
            table.names.append(name)
            table.columns.append(column)
        elif index == 0 and len(factorize(column)[0]) == len(column):
            table.omitted.append("the unnamed column of row labels")
        else:
            raise InputError(f"{file}: column {index + 1} has values but no name in the header.")
    if not file.options.keep_text and ends_with_summary(table.columns[0]):
        raise table.create_error(len(columns[0]) - 1, 0, "looks like a row of totals. Delete it.")
    return table


def _is_repeated_header(cells: list[str], header: list[str]) -> bool:
    if cells[0].strip("\ufeff ") != header[0] or not any(header[1:]) or is_number(header[-1]):
        return False
    return [cell.strip() for cell in cells[1:]] == header[1:]


def ends_with_summary(column: Column) -> bool:
    """Return whether the last row, and no other, has a label such as Total."""
    if not isinstance(column, TextColumn):
        return False
    is_summary = column.labels[column.codes[-1]].lower().rstrip(":") in _SUMMARY_LABELS
    return is_summary and np.count_nonzero(column.codes == column.codes[-1]) == 1


def _parse_with_pandas(
    layout: Layout, first_line: int, sample: list[list[str]]
) -> list[Column] | None:
    """Return columns typed as in `sample`, or None if pandas rejects a row or a number."""
    import pandas

    file = layout.file
    marks = find_decimal_marks(itertools.chain.from_iterable(sample))
    decimal, thousands = (",", ".") if layout.separator == ";" and "." not in marks else (".", ",")
    dtypes = {}
    for index, column in zip(range(layout.width), zip(*sample, strict=False), strict=False):
        cells = [cell for cell in column if cell not in MISSING]
        # float64 merges integers of over 15 digits, and "category" converts numbers and booleans.
        is_float = all(is_number(cell) and thousands not in cell for cell in cells)
        is_float &= not any(cell.isdecimal() and len(cell) > 15 for cell in cells)
        if is_float and cells and not file.options.keep_text:
            dtypes[index] = "float64"
        else:
            dtypes[index] = "category" if any(map(_WORD.match, cells)) else "object"
    is_exact_by_default = tuple(map(int, pandas.__version__.split(".")[:2])) >= (3, 1)
    with file.open_text(first_line) as text:
        # pandas parses a path in several threads, but its `skiprows` would pair quotes in titles.
        use_path = file.encoding == "utf-8" and first_line <= 2 and file.is_uncompressed
        try:
            frame = pandas.read_csv(
                file.path.resolve() if use_path else text,
                skiprows=first_line - 1 if use_path else 0,
                compression=None,
                sep=r"\s+" if layout.separator == SPACES else layout.separator,
                quotechar=layout.quote,
                decimal=decimal,
                header=None,
                skipinitialspace=f"{layout.separator} ".encode() in file.head,  # 60% slower.
                dtype=dtypes,
                keep_default_na=False,
                na_values={index: MISSING for index in dtypes if dtypes[index] == "float64"},
                **({} if is_exact_by_default else {"float_precision": "round_trip"}),
            )
        except (ValueError, TypeError):  # TypeError: chunks have categories of different types.
            return None
    if sys.platform == "linux" and (trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim_heap(0)  # glibc retains the threads' freed buffers, which are as large as the frame.
    columns: list[Column] = []
    for _, series in frame.items():
        if series.dtype == float:
            columns.append(series.to_numpy())
            continue
        categorical = pandas.Categorical(series.array)
        labels = categorical.categories.tolist()
        if not all(isinstance(s, str) and not s.startswith(f" {layout.quote}") for s in labels):
            return None
        columns.append(TextColumn.create(labels, categorical.codes))
    return columns if len(columns) == layout.width else None


def _may_have_irregular_rows(
    layout: Layout, first_line: int, columns: list[Column], header: list[str] | None
) -> bool:
    """pandas pads short rows, keeps empty rows and repeated headers, and ignores stray quotes."""
    labels = [column.labels for column in columns if isinstance(column, TextColumn)]
    if header and len(labels) == len(columns) and header[0] in labels[0]:
        return True
    if any("\n" in label for label in itertools.chain(*labels)):
        return True
    may_be_padded = find_missing(columns[-1], [""]).any()
    has_literal_quotes = layout.separator in "\t| "
    separator_count = 0
    with layout.file.open_text(first_line) as text:
        while (may_be_padded or has_literal_quotes) and (block := text.read(2**18)):
            if has_literal_quotes and layout.quote in block:
                return True
            separator_count += block.count(layout.separator) if may_be_padded else 0
    return bool(may_be_padded) and bool(
        layout.separator == SPACES
        or separator_count != len(columns[0]) * (len(columns) - 1)
        or np.all([find_missing(column, [""]) for column in columns], axis=0).any()
    )
