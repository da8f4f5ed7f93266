"""The `Table` that every reader returns, and the rules that give its text a type."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simulator.arrays import Array, make_read_only_view
from simulator.errors import InputError, format_suggestion

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
MISSING = ("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "?", *_SPREADSHEET_ERRORS)
_BOOLEAN_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
# Thousands separators, currency signs, percentages and negatives in parentheses.
_FORMATTED_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s?-?\d(\d|[.,'’\s](?=\d))*\s?[$€£¥%)-]?")
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\s?([^\W\d_]+|°\w?)")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
DATE = re.compile(
    r"\d{8}T\d{4,6}Z?|(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\1\d\d(?:\d\d)?|(?:19|20)\d\d-[01]\d"
    r"|(?:\d\d?[- ])?(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[- ](?:\d\d?,? )?"
    r"\d\d(?:\d\d)?)[ T]?)?(?:\d\d?:\d\d[\d:.+\-]* ?(?:[AP]M|Z|UTC|GMT)?)?",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a plain number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def parse_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))


def normalize_label(label: str) -> str:
    """Return one key for Male, male, MALE and "Male.", but different keys for AA and Aa."""
    if label in MISSING:
        return f" {label}"
    text = unicodedata.normalize("NFKC", label).removesuffix(".")
    is_word = len(set(filter(str.isalpha, lower := text.lower()))) > 1
    return lower if is_word and text in (text.upper(), text.title(), text.capitalize()) else text


def match_labels(labels: list[str], known: list[str]) -> list[int]:
    """Return the index in `known` of each label or of another spelling, or else `len(known)`."""
    indices = {normalize_label(label): index for index, label in enumerate(known)}
    exact = {label: index for index, label in enumerate(known)}
    return [exact.get(c, indices.get(normalize_label(c), len(known))) for c in labels]


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that `cells` use in a way that cannot mean thousands."""
    text = "".join(cell for cell in cells if is_number(cell) and not _THOUSANDS.fullmatch(cell))
    return {mark for mark in ".," if mark in text}


class ReadOnlyResult:
    """Replaces a dataclass's arrays with read-only views, since callers share cached results."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                object.__setattr__(self, name, make_read_only_view(value))


@dataclass(frozen=True)
class NumberedNames(Sequence[str]):
    """The names x<number> of a matrix's columns, formatted on access."""

    numbers: Any  # A range or an integer array.

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        selected = self.numbers[index]
        return tuple(f"x{n}" for n in selected) if isinstance(index, slice) else f"x{selected}"


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Row i holds `labels[codes[i]]`. The labels are distinct and sorted; "" is an empty cell."""

    labels: list[str]
    codes: Array
    is_categorical: bool = False  # The file or DataFrame declares the labels to be categories.

    @classmethod
    def create(
        cls, cells: Sequence[str], codes: Any = None, is_categorical: bool = False
    ) -> "TextColumn":
        """Encode `cells`, or `cells[codes]`, without surrounding spaces and in NFC form."""
        normalized = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in set(cells)}
        labels = sorted(set(normalized.values()))
        indices = {label: index for index, label in enumerate(labels)}
        mapping = np.array([indices[normalized[c]] for c in cells], np.min_scalar_type(len(labels)))
        return cls(labels, mapping if codes is None else mapping[codes], is_categorical)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "TextColumn":
        """Select rows, and remove the labels that they do not use."""
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.labels)) > 0
        labels = [label for label, used in zip(self.labels, is_used, strict=True) if used]
        mapping = (np.cumsum(is_used) - 1).astype(codes.dtype)
        return TextColumn(labels, codes if is_used.all() else mapping[codes], self.is_categorical)

    def map_labels(self, function: Callable[[str], Any], dtype: Any = bool) -> Array:
        return np.array([function(label) for label in self.labels], dtype).take(self.codes)

    def merge_spellings(self) -> "TextColumn":
        """Give the labels that have one `normalize_label` key their most frequent spelling."""
        keys = list(map(normalize_label, self.labels))
        if self.is_categorical or len(set(keys)) == len(keys):
            return self
        order = np.argsort(-np.bincount(self.codes), kind="stable")
        spellings = {keys[index]: self.labels[index] for index in order[::-1]}
        return TextColumn.create([spellings[key] for key in keys], self.codes)


Column = Array | TextColumn


def find_missing(column: Column, markers: Sequence[str] = MISSING) -> Array:
    if isinstance(column, TextColumn):
        return column.map_labels(markers.__contains__)
    return np.asarray(column != column)


def convert_to_text(column: Column) -> TextColumn:
    if isinstance(column, TextColumn):
        return column
    values, codes = np.unique(column, return_inverse=True)
    labels = ["" if value != value else str(value).removesuffix(".0") for value in values.tolist()]
    return TextColumn.create(labels, codes)


def factorize(column: Column) -> tuple[Array, Array]:
    """Return the sorted distinct values and each row's index. Text becomes numbers if lossless.

    >>> factorize(TextColumn.create(["10", "9", "10"]))
    (array([ 9, 10]), array([1, 0, 1]))
    """
    if not isinstance(column, TextColumn):
        is_integral = column.dtype.kind == "f" and ((column % 1 == 0) & (abs(column) < 2**53)).all()
        return np.unique(column.astype(np.int64) if is_integral else column, return_inverse=True)
    for dtype in (int, np.uint64, float) if all(map(is_number, column.labels)) else ():
        try:
            values, order = np.unique(np.array(column.labels).astype(dtype), return_inverse=True)
        except (ValueError, OverflowError):
            continue
        if len(values) == len(order):
            return values, order[column.codes]
    return np.array(column.labels, object), column.codes.astype(np.int64)


@dataclass(eq=False)
class Table:
    """Named columns, optionally beside a numeric `matrix` that is too wide to split by column."""

    source: str
    names: list[str]
    columns: list[Column]
    details: dict[str, Any] = field(default_factory=dict)  # The format, encoding, separator...
    omitted: list[str] = field(default_factory=list)  # What the reader did not load.
    locate_row: Callable[[int], str] | None = None
    matrix: Any = None
    matrix_numbers: range = range(0)
    group_name: str | None = None  # The column that the format reserves for each row's player.

    def find_column(self, name: object) -> int:
        """Return the index of a column, ignoring letter case and surrounding spaces."""
        key = unicodedata.normalize("NFC", str(name).strip())
        matches = [i for i, known in enumerate(self.names) if known == key] or [
            i for i, known in enumerate(self.names) if known.casefold() == key.casefold()
        ]
        if not matches:
            known = [*NumberedNames(self.matrix_numbers)[:30], *map(str.lower, self.names[:10_000])]
            hint = "Join several names with +." if "," in key else format_suggestion(key, known)
            raise InputError(f"{self.source} has no column {key!r}. {hint}")
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns called {key!r} in its header."
            )
        return matches[0]

    def format_location(self, row: int) -> str:
        return self.locate_row(row) if self.locate_row else f"{self.source}, row {row + 1}"

    def create_error(self, row: Any, index: int, problem: str) -> InputError:
        """Return an error about the cell of column `index` in `row`, or in a mask's first row."""
        row = int(np.argmax(row)) if np.ndim(row) else int(row)
        cell = convert_to_text(self.columns[index][row : row + 1]).labels[0]
        location = f"{self.format_location(row)}, column {self.names[index]!r}"
        return InputError(f"{location}: {cell[:60]!r} {problem}")

    def parse_numbers(self, index: int) -> Array:
        """Return a column as float64, with NaN for missing values, and yes and no as 1 and 0."""
        if isinstance(values := self.parse_column(index, _BOOLEAN_PAIRS), TextColumn):
            raise self.create_error(~find_missing(values), index, "is not a number.")
        return values

    def parse_column(self, index: int, booleans: Sequence[Any] = _BOOLEAN_PAIRS[:1]) -> Column:
        """Return a column as float64 with NaN for missing values, or as text if not numeric."""
        column = self.columns[index]
        if not isinstance(column, TextColumn):
            return column.astype(float, copy=False)
        cells = [label for label in column.labels if label not in MISSING]
        for pair in booleans if not column.is_categorical or len(booleans) > 1 else ():
            if all(cell.lower() in pair for cell in cells):
                values = {cell: float(pair.index(cell.lower())) for cell in cells}
                return column.map_labels(lambda label: values.get(label, np.nan), float)  # noqa: B023
        if column.is_categorical:
            return column
        if not all(map(is_number, cells)):
            self._reject_damaged_numbers(index, column, cells)
            return column.merge_spellings()
        self._reject_ambiguous_marks(index, column, cells)
        values = {cell: parse_number(cell) for cell in cells}
        return column.map_labels(lambda label: values.get(label, np.nan), float)

    def _reject_damaged_numbers(self, index: int, column: TextColumn, cells: list[str]) -> None:
        numeric = {c for c in cells if is_number(c) or _FORMATTED_NUMBER.fullmatch(c)}
        numeric = {cell for cell in numeric if not DATE.fullmatch(cell)}
        units = [_WITH_UNIT.fullmatch(cell) for cell in cells if cell not in numeric]
        numeric_count = column.map_labels(numeric.__contains__).sum() if numeric else 0
        if (
            2 * len(numeric) > len(cells)
            or (numeric and 2 * numeric_count >= (~find_missing(column)).sum())
            or (all(units) and len({unit[1] for unit in units if unit}) == 1)
        ):
            raise self.create_error(
                column.map_labels(lambda label: label not in MISSING and not is_number(label)),
                index,
                "is not a plain number, in a column of numbers. Remove words, units and thousands "
                "separators, empty the cell, or omit the column with without= or columns=.",
            )

    def _reject_ambiguous_marks(self, index: int, column: TextColumn, cells: list[str]) -> None:
        """1,234 and 1.234 are decimals only where the rest of the table implies it."""
        separator = self.details.get("separator")
        for mark, other in (",.", ".,"):
            marked = {cell for cell in cells if mark in cell}
            is_default = mark == ("," if separator == ";" else ".")
            if not marked or not all(map(_THOUSANDS.fullmatch, marked)):
                continue
            if is_default and separator in (None, ",") and other not in "".join(cells):
                continue
            texts = (c for c in self.columns if isinstance(c, TextColumn))
            marks = find_decimal_marks(c.labels[code] for c in texts for code in c.codes[:1000])
            if other in marks or not (is_default or mark in marks):
                raise self.create_error(
                    column.map_labels(marked.__contains__),
                    index,
                    f"is ambiguous: {mark!r} may mark decimals or thousands. Save the table with "
                    "commas between cells, decimal points and no thousands separators.",
                )
