"""Detection of a delimited file's separator, title lines and header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from simulator.errors import InputError
from simulator.files.columns import MISSING, is_number, parse_number
from simulator.files.paths import InputFile

SPACES = " "
LAST_SPACE = "last space"  # Two cells to a line, of which the first may contain spaces.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
_SAMPLE_LINES = 200
_YEARS = range(1800, 2101)
_SPACED_CELL = re.compile(r'"((?:[^"\\]|\\.|"")*)"(?!\S)|(\S+)')
_SPACED_NUMBERS = re.compile(r"[-+.\d]+(\s\s+[-+.\d]+|\s[-+\d]*\.\d+)(\s+[-+.\d]+)*")
Row = tuple[int, list[str]]  # A line number and the cells on that line.


@dataclass(frozen=True)
class Layout:
    """A dialect, the most frequent cell count of a row, and the first rows that are not blank."""

    file: InputFile
    separator: str
    quote: str = '"'
    width: int = 1
    rows: list[Row] = field(default_factory=list)

    def is_numeric(self, index: int) -> bool:
        cells = [row[index] for _, row in self.rows if len(row) == self.width]
        count = sum(map(is_number, cells))
        return count > 0 and 2 * count >= len(self.rows) - 1 - sum(c in MISSING for c in cells)

    def split_lines(self, lines: Iterable[str], start: int, strict: bool = True) -> Iterator[Row]:
        """Yield the rows that are not blank. `start` is the number of the first line."""
        if self.separator in (SPACES, LAST_SPACE):
            for number, line in enumerate(lines, start):
                cells = line.rsplit(None, 1 if self.separator == LAST_SPACE else -1)
                if '"' in line and self.separator == SPACES:
                    cells = [quoted or plain for quoted, plain in _SPACED_CELL.findall(line)]
                if cells:
                    yield number, cells
            return
        lines = (line.rstrip(" \n") + "\n" for line in lines)
        reader = csv.reader(
            self._escape_literal_quotes(lines) if self.separator in "\t|" else lines,
            delimiter=self.separator,
            quotechar=self.quote,
            skipinitialspace=True,
            strict=strict,
        )
        number = start
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield number, cells
                number = reader.line_num + start
        except csv.Error as error:
            if strict:
                raise InputError(
                    f"{self.file}, line {number}: a quotation mark is unmatched or a cell is too "
                    f"long ({error}). Close the quotation, and double any quotation mark in it."
                ) from None

    def _escape_literal_quotes(self, lines: Iterable[str]) -> Iterator[str]:
        """TSV writers rarely quote, so an unpaired quote between complete rows is a character."""
        sep = re.escape(self.separator)
        unpaired = re.compile(f'(?<![^{sep}])(?!"([^"{sep}]|"")*"[{sep}\n])"[^{sep}\n]*')
        for line, following in itertools.pairwise(itertools.chain(lines, ["\n"])):
            if '"' in line and line.count(self.separator) == self.width - 1 > 0:
                is_complete = following == "\n" or following.count(self.separator) == self.width - 1
                if is_complete:
                    line = unpaired.sub(lambda m: '"' + m[0].replace('"', '""') + '"', line)
            yield line


def read_sample(file: InputFile) -> list[str]:
    """Return the leading blank lines and the 200 lines after them."""
    with file.open_text() as text:
        for index, line in enumerate(text):
            if line.strip():
                return ["\n"] * index + [line, *itertools.islice(text, _SAMPLE_LINES - 1)]
    raise InputError(f"{file} is empty.")


def find_layout(file: InputFile, spaces: str = SPACES) -> Layout:
    """Select the separator that gives most rows one width; `spaces` is tried last."""
    lines = read_sample(file)
    is_single_quoted = 2 * sum(bool(re.search(r"(^|[,;\t])'[^']*'[,;\t\n]", s)) for s in lines)
    quote = "'" if is_single_quoted > len(lines) else '"'

    def try_separator(separator: str) -> tuple[int, Layout]:
        width = Counter(line.count(separator) + 1 for line in reversed(lines)).most_common(1)[0][0]
        split = Layout(file, separator, quote, width).split_lines(lines, 1, strict=False)
        rows = [(number, [cell.strip() for cell in cells]) for number, cells in split]
        # Later rows break a tie, since titles come first.
        widths = Counter(len(cells) for _, cells in rows[::-1] if not cells[0].startswith("#"))
        width, count = (widths.most_common(1) or [(len(rows[-1][1]) if rows else 1, 0)])[0]
        return count if width > 1 else -1, Layout(file, separator, quote, width, rows)

    if requested := file.options.separator:
        separator = _SEPARATOR_NAMES.get(requested.lower(), requested)
        if len(separator) != 1 or separator in "\"'\r\n":
            raise InputError(
                f"{file.options.prefix}separator must be one character other than a quote, or tab, "
                f"space, comma or semicolon; got {requested!r}."
            )
        return try_separator(spaces if separator == SPACES else separator)[1]
    count, layout = max(map(try_separator, "\t;,|"), key=lambda result: result[0])
    spaced_count, spaced = try_separator(spaces)
    if count < 0:
        is_table = any(map(spaced.is_numeric, range(spaced.width))) or '" "' in lines[0]
        is_table |= spaced_count == len(spaced.rows) and file.options.header is not None
        return spaced if is_table else try_separator(",")[1]
    spaced_rows = [row for row in layout.rows if any(map(_SPACED_NUMBERS.fullmatch, row[1]))]
    if 2 * len(spaced_rows) > len(layout.rows) and spaced_count >= count:
        raise InputError(
            f"{file}, line {spaced_rows[0][0]}: both spaces and {layout.separator!r} separate "
            f"cells. Select one with {file.options.prefix}separator=space or separator=tab."
        )
    return layout


def find_header(layout: Layout) -> tuple[Row | None, int]:
    """Return the header row, if any, and the number of the first line of data."""
    rows, options = layout.rows, layout.file.options
    title_count = 0
    while title_count + 1 < len(rows) and _is_title(
        rows[title_count], rows[title_count + 1], layout.width
    ):
        title_count += 1
    if title_count + 2 < len(rows) and _is_dated_title(
        *(cells for _, cells in rows[title_count : title_count + 3])
    ):
        title_count += 1
    if not rows:
        return None, 1
    number, cells = rows[title_count]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(rows[title_count], replace(layout, rows=rows[title_count + 1 :]))
    if has_header:
        header = [cells[0].removeprefix("# "), *cells[1:]]
        return (number, header), number + 1 + "".join(cells).count("\n")
    # Without a header, only lines that cannot be data are skipped.
    for title_number, title in rows[:title_count]:
        if title[0].startswith(("#", "sep=")):
            continue
        tokens = re.split(r"[\s,;|]+", title[0])
        has_numbers = any(map(is_number, title if len(tokens) < layout.width else tokens))
        if has_numbers or any(title[1:]):
            return None, title_number
        is_adjacent = layout.width == 2 and title_number + 1 == number
        if is_adjacent and cells[0] == "1" and layout.file.head.startswith(b'"'):
            return (title_number, title), number  # R's write.table of one column.
        if is_adjacent and layout.separator == ",":
            raise InputError(
                f"{layout.file}, line {title_number}: {title[0]!r} may be a title above two columns"
                f", or the header of one with decimal commas. Delete the title, or set "
                f"{options.prefix}separator=semicolon for one column."
            )
    return None, number


def _is_title(row: Row, following: Row, width: int) -> bool:
    (number, cells), (next_number, next_cells) = row, following
    names_follow = not any(map(is_number, next_cells))
    if cells[0].startswith(("#", "sep=")):
        return len(cells) != width or names_follow
    filled = sum(map(bool, cells))
    # A blank line ends a title, but may also follow the header of a table of text.
    is_separated = next_number > number + 1 and names_follow
    if is_separated and (len(cells) != width or filled < sum(map(bool, next_cells))):
        return True
    return bool(cells[0]) and 2 * filled <= width and (filled == 1 or names_follow)


def _is_dated_title(first: list[str], second: list[str], third: list[str]) -> bool:
    """Such as "Wine, red, 2024": as wide as the table, but a header and then numbers follow."""
    is_header = all(cell not in MISSING and not is_number(cell) for cell in second)
    is_dated = sum(map(is_number, first)) == 1 and not is_number(first[0])
    return is_dated and is_header and sum(map(is_number, third)) > 1


def _is_header(row: Row, body: Layout) -> bool:
    """Compare the first row with the rows of `body`. Raise if both readings are plausible."""
    (number, cells), options = row, body.file.options
    body_rows = [other for _, other in body.rows if len(other) == len(cells)]
    numbers = [cell for cell in cells if is_number(cell)]
    words = [i for i, cell in enumerate(cells) if cell not in MISSING and not is_number(cell)]
    if {name.casefold() for name in options.column_names} & {c.casefold() for c in cells}:
        return True
    if len(cells) != body.width or not body_rows:
        return bool(words) and not numbers
    columns = list(zip(*body_rows, strict=True))
    over_numbers = [index for index in words if body.is_numeric(index)]
    start = int(numbers[0]) if numbers and numbers[0].isdecimal() else 0
    is_range = len(numbers) > 1 and numbers == [str(start + i) for i in range(len(numbers))]
    if len(over_numbers) > len(numbers) or (is_range and words and (over_numbers or start > 1900)):
        return True
    if is_range and not start and not words and len(body_rows) > 2:  # As pandas names columns.
        has_fractions = all("." in cell or "e" in cell for other in body_rows for cell in other[:2])
        if has_fractions or (not cells[0] and body_rows[0][0] == "0"):
            return True
    if numbers:
        if not over_numbers and not _has_numeric_names(cells, columns):
            return False
    elif not words:
        return False
    else:
        others = [[cell.lower() for cell in other] for other in body_rows if other != cells]
        if others and all(any(other[i] == cells[i].lower() for other in others) for i in words):
            return False
        # The Good-Turing estimate of the probability that a row of data has only new values.
        probability = 1.0
        for index in words:
            probability *= list(Counter(columns[index]).values()).count(1) / len(body_rows)
        if probability < 0.05 and not any(cells[i] in columns[i] for i in words):
            return True
    raise InputError(
        f"{body.file}, line {number}: {', '.join(cells)[:80]!r} may be a header or a row of data. "
        f"Set {options.prefix}header=true or {options.prefix}header=false."
    )


def _has_numeric_names(cells: list[str], columns: list[tuple[str, ...]]) -> bool:
    """Return whether the numbers among `cells` may be names, such as years or wavelengths."""
    values, is_outlier, is_only_integer, is_year = [], True, True, True
    for cell, column in zip(cells, columns, strict=True):
        if is_number(cell):
            value, *rest = [parse_number(c) for c in (cell, *column) if is_number(c)]
            if not rest:
                return len(column) > 1 and not set(column) <= set(MISSING)
            values.append(value)
            span = max(rest) - min(rest)
            is_outlier &= (
                len(rest) > 2 and not min(rest) - 2 * span <= value <= max(rest) + 2 * span
            )
            is_year &= value in _YEARS and not all(other in _YEARS for other in rest)
            is_only_integer &= cell.isdecimal() and not any(map(str.isdecimal, column))
    is_monotonic = len(values) > 1 and sorted(set(values)) in (values, values[::-1])
    is_range = all(b - a == 1 for a, b in itertools.pairwise(values))
    is_range &= len(values) > 4 or values[:3] == [0, 1, 2]
    return is_range or (is_monotonic and (is_outlier or is_only_integer or is_year))
