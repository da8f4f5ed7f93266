"""Columns that are not features, and the summary of what was read."""

import re
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.files.columns import (
    DATE,
    MISSING,
    Column,
    Table,
    TextColumn,
    convert_to_text,
    find_missing,
)

_MIN_IDENTIFIER_ROWS = 20  # In fewer rows, a column of categories may have no repeats.
_MIN_DISTINCT_FRACTION = 0.9  # Published identifier columns often have a few duplicates.
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?id|idx|index|row(.?names?)?|no\.?|#|unnamed: 0[.\d]*)|.*[a-z]I[Dd]"
)
_VARIABLE_NAME = re.compile(r"[xtn]|(?i:time|hour|day|week|month|year|age|step|dose|period).*")


def format_count(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_row_number(column: Column) -> bool:
    """Return whether the column counts up from 0 or 1."""
    if isinstance(column, TextColumn) or column[0] not in (0, 1):
        return False
    return bool(column[-1] - column[0] == len(column) - 1 and (np.diff(column) == 1).all())


def find_exclusion_reason(name: str, column: Column, is_first: bool) -> str | None:
    """Return why a column is not a feature by default, or None if it is one."""
    if isinstance(column, TextColumn):
        labels = [label for label in column.labels if label not in MISSING]
        if column.is_categorical:
            return None
        if all(map(DATE.fullmatch, labels)):
            return "dates"
        is_long = len(labels) >= _MIN_IDENTIFIER_ROWS
        is_identifier = (
            is_long and len(labels) >= _MIN_DISTINCT_FRACTION * (~find_missing(column)).sum()
        )
    elif _IDENTIFIER_NAME.fullmatch(name):
        distinct_count = len(np.unique(column[column % 1 == 0]))
        is_identifier = len(column) > 4 and distinct_count >= _MIN_DISTINCT_FRACTION * len(column)
    else:
        is_candidate = is_first and not _VARIABLE_NAME.fullmatch(name)
        is_identifier = (
            is_candidate and len(column) >= _MIN_IDENTIFIER_ROWS and is_row_number(column)
        )
    return "identifier" if is_identifier else None


def describe_encoding(
    categories: dict[str, Any], missing: dict[str, int], dropped_count: int
) -> list[str]:
    """Return notes on columns with many categories, and on those with missing values."""
    notes = [
        f"{name!r} is text, and became {len(labels):,} features. without= omits a column."
        for name, labels in categories.items()
        if len(labels or ()) > 50
    ]
    top_names = sorted(missing, key=lambda name: -missing[name])[:5]
    causes = ", ".join(f"{missing[name]:,} lack {name!r}" for name in top_names)
    note = f"Dropped {dropped_count:,} rows with missing values{causes and ': '}{causes}."
    return [*notes, note] if dropped_count else notes


def describe_empty_groups(name: str, column: Column, rows: Array) -> list[str]:
    empty = {*convert_to_text(column).labels} - {*convert_to_text(column[rows]).labels, *MISSING}
    listed = ", ".join(map(repr, sorted(empty)[:5])) + ", ..." * (len(empty) > 5)
    return [f"No row is left of {name} {listed}, so it has no player."] if empty else []


def summarize_input(table: Table, content: str, dropped_rows: int, **fields: Any) -> dict[str, Any]:
    """Return the entry of `Task.get_input_summaries` for a table that was read as `content`."""
    details, omitted = table.details, list(table.omitted)
    omitted += [f"{format_count(dropped_rows, 'row')} with missing values"] * bool(dropped_rows)
    dialect = [details[key] for key in ("format", "encoding") if key in details]
    dialect += [f"{key} {details[key]!r}" for key in ("sheet", "separator") if key in details]
    dialect += ["header" if details["header"] else "no header"] if "header" in details else []
    text = table.source + f" ({', '.join(dialect)})" * bool(dialect) + f": {content}"
    if omitted:
        text += f"\nleft out: {', '.join(omitted[-6:])}"
        text += f", and {len(omitted) - 6:,} more" * (len(omitted) > 6)
    summary = {"text": text, "source": table.source, **details, **fields}
    return summary | {"dropped_rows": dropped_rows, "left_out": omitted}
