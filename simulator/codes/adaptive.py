"""Entropy coding of signed integers whose distribution is not known in advance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.codes.base import Code, require_resolved_size, validate_shape
from simulator.codes.bucket_coder import read_buckets, write_buckets
from simulator.codes.entropy import Entropy
from simulator.codes.integers import EliasGamma
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer
from simulator.errors import CodeError

# From this size, building a model for each message takes less time than adapting one.
_MIN_GROUPED_SIZE = 2**14
# A value v is the digit v + 2 if |v| ≤ 2, and otherwise the escape digit. A symbol is 4 digits.
_ZERO_DIGIT, _ESCAPE, _BASE, _GROUP_SIZE = 2, 5, 6, 4
_DIGITS = np.indices((_BASE,) * _GROUP_SIZE, np.int8).reshape(_GROUP_SIZE, -1).T.copy()
_ESCAPE_COUNTS = (_DIGITS == _ESCAPE).sum(axis=1, dtype=np.uint8)
_MAGNITUDE_COUNTS = EliasGamma(3, least=0)  # Of 1, of 2 and of the escaped values.


@dataclass(frozen=True)
class AdaptiveIntegers(Code):
    """`size` signed integers, in about the entropy of their own magnitudes plus their signs.

    A short message is range-coded with frequencies that adapt after each value. A long one starts
    with its counts of small magnitudes, and codes four values a step. Messages share no state.

    >>> AdaptiveIntegers(1000).round_trip([0] * 990 + [1, -1] * 5)[1] < 130
    True

    Args:
        size: The number of integers, or the name of a public setting.
        scale: The expected root mean square. It sets the prior, so it matters in short messages.
        center: An integer that is subtracted from each value first.
    """

    size: int | str
    scale: float = 1.0
    center: int = 0

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(validate_shape(writer, values, self.size))
        if self.center:
            values = writer.integers(values, self.center - 2**62 + 1, self.center + 2**62)
            values = values - self.center
        if values.shape[1] < _MIN_GROUPED_SIZE:
            write_buckets(writer, values, self.scale)
            return
        for row, row_values in enumerate(np.ascontiguousarray(values)):
            self._write_groups(writer.only(np.arange(writer.count) == row), row_values)

    def read(self, reader: Reader) -> Array:
        size = require_resolved_size(self.size)
        if size < _MIN_GROUPED_SIZE:
            values = read_buckets(reader, size, self.scale)
        else:
            values = np.empty((reader.count, size), np.int64)
            for row, row_values in enumerate(values):
                self._read_groups(reader.only(np.arange(reader.count) == row), row_values)
        return values + self.center if self.center else values

    def _write_groups(self, writer: Writer, values: Array) -> None:
        symbols, escaped = _group_values(values)
        counts = _count_magnitudes(symbols)
        _MAGNITUDE_COUNTS.write(writer, counts[None])
        _create_group_code(counts, len(symbols)).write(writer, symbols[None])
        write_buckets(writer, escaped[None], self.scale)

    def _read_groups(self, reader: Reader, values: Array) -> None:
        error = CodeError(
            "The stream is corrupt: the counts of an AdaptiveIntegers message contradict its size "
            "or its values",
            reader.get_message_index(0),
        )
        counts, group_count = _MAGNITUDE_COUNTS.read(reader)[0], -(-len(values) // _GROUP_SIZE)
        if counts.min() < 0 or sum(counts.tolist()) > len(values):
            raise error
        symbols = _create_group_code(counts, group_count).read(reader)[0]
        padding = _DIGITS[symbols[-1], (len(values) - 1) % _GROUP_SIZE + 1 :]
        if (_count_magnitudes(symbols) != counts).any() or (padding != _ZERO_DIGIT).any():
            raise error
        _expand_groups(symbols, read_buckets(reader, counts[2], self.scale)[0], values)


def _count_magnitudes(symbols: Array) -> Array:
    """Count the values of magnitude 1, of magnitude 2 and escaped in these symbols."""
    symbol_counts = np.bincount(symbols, minlength=len(_DIGITS))
    counts = np.bincount(_DIGITS.ravel(), np.repeat(symbol_counts, _GROUP_SIZE))
    return np.array([counts[1] + counts[3], counts[0] + counts[4], counts[_ESCAPE]], np.int64)


def _create_group_code(counts: Array, group_count: int) -> Entropy:
    """Return the code of independent digits with these counts of 1, 2 and escaped magnitudes."""
    one_count, two_count, escape_count = counts.astype(np.float64)
    zero_count = _GROUP_SIZE * group_count - counts.sum()
    weights = [two_count / 2, one_count / 2, zero_count, one_count / 2, two_count / 2, escape_count]
    group_weights = np.ones(1)
    for _ in range(_GROUP_SIZE):
        group_weights = np.outer(group_weights, weights).ravel()
    return Entropy(group_weights, group_count)


@jit_compile
def _convert_to_digit(value: int) -> Any:
    return np.int64(min(np.uint64(value + _ZERO_DIGIT), np.uint64(_ESCAPE)))


@jit_compile
def _group_values(values: Array) -> tuple[Array, Array]:
    """Return the symbols, the last of them padded with zeros, and the escaped values."""
    symbols = np.empty(-(-len(values) // _GROUP_SIZE), np.int64)
    escaped, escape_count = np.empty(len(values) + 1, np.int64), np.uint64(0)
    for group in range(len(symbols)):
        symbol = 0
        for lane in range(_GROUP_SIZE):
            index = _GROUP_SIZE * group + lane
            value = values[np.uint64(index)] if index < len(values) else 0
            digit = _convert_to_digit(value)
            escaped[escape_count] = value  # Always: a branch would be unpredictable.
            symbol, escape_count = (
                symbol * _BASE + digit,
                escape_count + np.uint64(digit == _ESCAPE),
            )
        symbols[group] = symbol
    return symbols, escaped[:escape_count]


@jit_compile
def _expand_groups(symbols: Array, escaped: Array, values: Array) -> None:
    """Invert `_group_values`. `escaped` must have a value for each escape digit."""
    escape_count = 0
    for group in range(len(symbols)):
        symbol, first = np.uint64(symbols[group]), _GROUP_SIZE * group
        if not _ESCAPE_COUNTS[symbol] and first + _GROUP_SIZE <= len(values):
            for lane in range(_GROUP_SIZE):
                values[np.uint64(first + lane)] = _DIGITS[symbol, lane] - _ZERO_DIGIT
            continue
        for lane in range(min(_GROUP_SIZE, len(values) - first)):
            if _DIGITS[symbol, lane] != _ESCAPE:
                values[first + lane] = _DIGITS[symbol, lane] - _ZERO_DIGIT
            else:
                values[first + lane], escape_count = escaped[escape_count], escape_count + 1
