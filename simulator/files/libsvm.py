"""LIBSVM files: on each line a label, then index:value pairs. `numpy.loadtxt` parses the numbers.

scikit-learn's reader takes longer to import than a small run takes in all, rejects unsorted
indices, and names no line in its errors.
"""

import re

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files.columns import Table
from simulator.files.layout import read_sample
from simulator.files.paths import InputFile

MAX_FEATURES = 2**24
# A date followed by a time must not match. Multi-label and field:index:value lines do.
_PAIRS = re.compile(r"\s*[-+]?[\w.]+([-+]\d+)?(, ?\d+)*(\s+(qid|\d+):[^\s,;]+)+\s*")
_ROW = re.compile(r"[^ \t:]++(?:[ \t]++[0-9]++:[^ \t:]++)*+")
_QUERY = re.compile(r"\sqid:\d+")


def is_libsvm(file: InputFile) -> bool:
    lines = [row for line in read_sample(file) if (row := line.partition("#")[0]).strip()]
    paired_count = sum(_PAIRS.fullmatch(line) is not None for line in lines)
    label_only_count = sum(len(line.split()) == 1 for line in lines)
    return paired_count > 0 and 2 * (paired_count + label_only_count) >= len(lines)


def read_libsvm(file: InputFile) -> Table:
    """Return the labels as the column y, and the features as a matrix, sparse if under 1/3 full."""
    buffers, line_count = [bytearray() for _ in range(5)], 0
    with file.open_text() as text:
        while lines := text.readlines(2**18):
            for buffer, array in zip(buffers, _parse_block(file, lines, line_count), strict=True):
                buffer += array.data
            line_count += len(lines)
    line_numbers, labels, lengths, indices, values = (
        np.frombuffer(buffer, dtype) for buffer, dtype in zip(buffers, "qdqid", strict=True)
    )
    starts = np.concatenate([[0], np.cumsum(lengths)])
    numbers = range(min(int(indices.min()), 1), int(indices.max()) + 1)
    indices -= numbers.start
    is_ascending = np.append(indices[1:] > indices[:-1], True)
    is_ascending[starts[1:] - 1] = True
    if not is_ascending.all():
        rows = np.repeat(np.arange(len(labels)), lengths)
        order = np.lexsort((indices, rows))
        indices, values = indices[order], values[order]
        for entry in np.flatnonzero((np.diff(indices) == 0) & (np.diff(rows) == 0))[:1]:
            location = f"{file}, line {line_numbers[rows[entry]]}"
            raise InputError(f"{location}: index {numbers[indices[entry]]} appears twice.")
    details = {"format": "LIBSVM", "encoding": file.encoding}
    table = Table(str(file), ["y"], [labels], details, matrix_numbers=numbers)
    table.locate_row = lambda row: f"{file}, line {line_numbers[row]}"
    if 3 * len(values) >= len(labels) * len(numbers):
        table.matrix = np.zeros((len(labels), len(numbers)))
        table.matrix[np.repeat(np.arange(len(labels), dtype=np.int32), lengths), indices] = values
    else:
        from scipy.sparse import csr_array

        starts = starts.astype(np.int32) if len(values) < 2**31 else starts
        table.matrix = csr_array((values, indices, starts), shape=(len(labels), len(numbers)))
    return table


def _parse_block(file: InputFile, lines: list[str], line_count: int) -> tuple[Array, ...]:
    """Return the line numbers, labels, pair counts, indices and values."""
    stripped = enumerate((line.partition("#")[0].strip() for line in lines), line_count + 1)
    rows = {n: _QUERY.sub("", row, 1) if "qid" in row else row for n, row in stripped if row}
    if (arrays := _parse_rows(list(rows.values()))) is not None:
        return np.fromiter(rows, np.int64), *arrays
    number = next(number for number, row in rows.items() if _parse_rows([row]) is None)
    label, *pairs = rows[number].split()
    pair = next((pair for pair in pairs if _parse_rows([f"0 {pair}"]) is None), rows[number])
    token = f"the label {label[:60]!r}" if _parse_rows([label]) is None else repr(pair[:60])
    raise InputError(
        f"{file}, line {number}: {token} is invalid, or the layout is unsupported. A LIBSVM line "
        f"has one numeric label, then index:value pairs with an index from 0 to {MAX_FEATURES:,}. "
        "Multiple labels, field:index:value triples and size headers are unsupported."
    )


def _parse_rows(rows: list[str]) -> tuple[Array, ...] | None:
    if not all(map(_ROW.fullmatch, rows)):
        return None
    lengths = np.array([row.count(":") for row in rows], dtype=np.int64)
    try:
        text = " ".join(rows).replace(":", " ")
        numbers = np.loadtxt([text], comments=None, ndmin=1) if rows else np.zeros(0)
    except ValueError:
        return None
    sizes = 2 * lengths + 1
    if len(numbers) != sizes.sum():
        return None
    label_indices = np.cumsum(sizes) - sizes
    indices, values = np.delete(numbers, label_indices).reshape(-1, 2).T
    if indices.max(initial=0) > MAX_FEATURES:
        return None
    return numbers[label_indices], lengths, indices.astype(np.int32), values.copy()
