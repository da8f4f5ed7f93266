"""Codes for vectors of integers that are mostly zero, or of unknown size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes.base import Code, require_resolved_size, validate_shape
from simulator.codes.batches import Ragged
from simulator.codes.composite import List, Record
from simulator.codes.integers import Bit, EliasGamma, compute_bit_lengths
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer
from simulator.errors import CodeError

_LIMIT = 2**62
_NON_ZEROS = List(Record(EliasGamma(), Bit(), EliasGamma()))


def compute_gaps(positions: Ragged) -> Array:
    """The distance of each of a row's increasing positions from the one before, or from −1."""
    gaps: Array = np.diff(positions.items, prepend=-1)
    row_starts = positions.starts[positions.counts > 0]
    gaps[row_starts] = positions.items[row_starts] + 1
    return gaps


def compute_positions(gaps: Ragged) -> Array:
    """The inverse of `compute_gaps`."""
    cumulative = np.concatenate([[0], np.cumsum(gaps.items)])
    return np.asarray(cumulative[1:] - np.repeat(cumulative[gaps.starts], gaps.counts) - 1)


def _extract_non_zeros(values: Array) -> Ragged:
    rows, columns = np.nonzero(values)
    counts, entries = np.bincount(rows, minlength=len(values)), values[rows, columns]
    return Ragged((compute_gaps(Ragged(columns, counts)), entries < 0, np.abs(entries)), counts)


@dataclass(frozen=True)
class Increasing(Code):
    """Any number of increasing positions from 0: Elias gamma of the count plus one and each gap.

    >>> Increasing().round_trip([2, 4])
    (array([2, 4]), 9)
    """

    def write(self, writer: Writer, values: Ragged) -> None:
        List(EliasGamma()).write(writer, Ragged(compute_gaps(values), values.counts))

    def read(self, reader: Reader) -> Ragged:
        gaps = List(EliasGamma()).read(reader)
        return Ragged(compute_positions(gaps), gaps.counts)

    def stack(self, values: Any) -> Ragged:
        return List(EliasGamma()).stack(values)


@dataclass(frozen=True)
class SparseIntegers(Code):
    """`size` signed integers: how many are not zero, then the gap, sign and magnitude of each.

    All but the signs are in Elias gamma.

    >>> SparseIntegers(5).round_trip([0, 0, 3, 0, -1])
    (array([ 0,  0,  3,  0, -1]), 15)
    """

    size: int | str

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(validate_shape(writer, values, self.size), -_LIMIT, _LIMIT)
        _NON_ZEROS.write(writer, _extract_non_zeros(values))

    def read(self, reader: Reader) -> Array:
        non_zeros = _NON_ZEROS.read(reader)
        gaps, negative, magnitudes = non_zeros.items
        columns = compute_positions(Ragged(gaps, non_zeros.counts))
        values = np.zeros((reader.count, require_resolved_size(self.size)), np.int64)
        if columns.max(initial=-1) >= values.shape[1]:
            raise CodeError(f"Position {columns.max()} is outside a vector of {self.size}")
        values[non_zeros.owners, columns] = np.where(negative, -magnitudes, magnitudes)
        return values


@dataclass(frozen=True)
class ShortestIntegers(Code):
    """`size` signed integers, after a header that names the shortest of several codes for them.

    The choices are `SparseIntegers` and `Signed(Rice(k))` for k up to 2^header_bits − 2.

    >>> ShortestIntegers(4).round_trip([0, 0, 0, 0])[1]
    5
    >>> ShortestIntegers(4).round_trip([3, -4, 2, -3])
    (array([ 3, -4,  2, -3]), 20)
    """

    size: int | str
    header_bits: int = 4

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(validate_shape(writer, values, self.size), -_LIMIT, _LIMIT)
        zigzag = (values << 1) ^ (values >> 63)
        choices = self._select_codes(values, zigzag)
        writer.write(choices, self.header_bits)
        uses_rice = choices > 0
        if not uses_rice.all():
            SparseIntegers(self.size).write(writer.only(~uses_rice), values[~uses_rice])
        if uses_rice.any():
            rows, zigzag, widths = writer.only(uses_rice), zigzag[uses_rice], choices[uses_rice] - 1
            rows.write(zigzag & ((1 << widths[:, None]) - 1), widths)
            rows.write_unary(zigzag >> widths[:, None])

    def read(self, reader: Reader) -> Array:
        size, choices = require_resolved_size(self.size), reader.read(self.header_bits)
        values, uses_rice = np.zeros((reader.count, size), np.int64), choices > 0
        if not uses_rice.all():
            values[~uses_rice] = SparseIntegers(size).read(reader.only(~uses_rice))
        if uses_rice.any():
            rows, widths = reader.only(uses_rice), choices[uses_rice] - 1
            zigzag = rows.read(widths, size) | rows.read_unary(size) << widths[:, None]
            values[uses_rice] = (zigzag >> 1) ^ -(zigzag & 1)
        return values

    def _select_codes(self, values: Array, zigzag: Array) -> Array:
        """Return 0 for the sparse code and k + 1 for Rice(k). These lengths are never counted."""
        non_zeros = _extract_non_zeros(values)
        gaps, _, magnitudes = non_zeros.items
        item_lengths = 2 * (compute_bit_lengths(gaps) + compute_bit_lengths(magnitudes)) - 1
        lengths = [
            2 * compute_bit_lengths(non_zeros.counts + 1)
            - 1
            + np.bincount(non_zeros.owners, item_lengths, len(non_zeros))
        ]
        max_parameter = int(zigzag.max(initial=0)).bit_length() + 1
        for k in range(min(2**self.header_bits - 1, max_parameter, 63)):
            lengths.append((zigzag >> k).sum(axis=1, dtype=float) + (k + 1) * values.shape[1])
        return np.asarray(np.argmin(lengths, axis=0))
