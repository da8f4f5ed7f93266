"""Codes for integers. With `size`, a message is an array of that shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes.base import Code, Size, require_resolved_size, validate_shape
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer


def compute_bit_lengths(values: Array) -> Array:
    """`int.bit_length` of each value, which must not be negative."""
    lengths = np.frexp(values)[1].astype(np.int64)
    # Conversion to float can round a large value up to a power of two.
    return np.asarray(lengths - ((values >> np.maximum(lengths - 1, 0) == 0) & (lengths > 0)))


@dataclass(frozen=True)
class UInt(Code):
    """0 … 2^bits − 1 in exactly `bits` bits, at most 63. `bits` may be an array, one per message.

    >>> UInt(4, size=3).round_trip([1, 15, 0])
    (array([ 1, 15,  0]), 12)
    """

    bits: int | str | Array
    size: Size = None
    named_sizes = ("bits", "size")

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(validate_shape(writer, values, self.size), least=0, below=2**63)
        writer.write(values, require_resolved_size(self.bits))

    def read(self, reader: Reader) -> Array:
        return reader.read(require_resolved_size(self.bits), require_resolved_size(self.size))


@dataclass(frozen=True)
class Bit(Code):
    """0 or 1 (False or True) in one bit."""

    size: Size = None

    def write(self, writer: Writer, values: Any) -> None:
        writer.write(validate_shape(writer, values, self.size), 1)

    def read(self, reader: Reader) -> Array:
        return reader.read(1, require_resolved_size(self.size))


@dataclass(frozen=True)
class Below(Code):
    """0 … limit − 1 in ⌈log₂ limit⌉ bits. `limit` may be an array, one per message.

    >>> Below(1000).round_trip(999)
    (999, 10)
    """

    limit: int | str | Array
    size: Size = None
    named_sizes = ("limit", "size")

    def _compute_width(self) -> int | Array:
        limit = require_resolved_size(self.limit)
        return (
            compute_bit_lengths(limit - 1)
            if isinstance(limit, np.ndarray)
            else int(limit - 1).bit_length()
        )

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(
            validate_shape(writer, values, self.size), 0, require_resolved_size(self.limit)
        )
        writer.write(values, self._compute_width())

    def read(self, reader: Reader) -> Array:
        return reader.read(self._compute_width(), require_resolved_size(self.size))


@dataclass(frozen=True)
class EliasGamma(Code):
    """Any i ≥ 1 in 2⌊log₂ i⌋ + 1 bits (Elias, 1975). With `least=0`, i is sent as i + 1.

    >>> [EliasGamma().round_trip(i)[1] for i in (1, 2, 3, 4)]
    [1, 3, 3, 5]
    """

    size: Size = None
    least: int = 1

    def write(self, writer: Writer, values: Any) -> None:
        values = validate_shape(writer, values, self.size)
        positive = writer.integers(values, self.least, 2**63 - 1 + self.least) + (1 - self.least)
        exponents = compute_bit_lengths(positive) - 1
        writer.write_unary(exponents)
        writer.write(positive - (1 << exponents), exponents)

    def read(self, reader: Reader) -> Array:
        exponents = reader.read_unary(require_resolved_size(self.size))
        positive = reader.read(exponents, require_resolved_size(self.size)) + (1 << exponents)
        return np.asarray(positive - (1 - self.least))


@dataclass(frozen=True)
class Rice(Code):
    """Any v ≥ 0 in ⌊v/2^k⌋ + 1 + k bits: its k low bits, and the rest in unary.

    >>> Rice(2).round_trip(9)
    (9, 5)
    """

    k: int
    size: Size = None

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(validate_shape(writer, values, self.size), least=0)
        writer.write(values & ((1 << self.k) - 1), self.k)
        writer.write_unary(values >> self.k)

    def read(self, reader: Reader) -> Array:
        low = reader.read(self.k, require_resolved_size(self.size))
        return np.asarray(low | reader.read_unary(require_resolved_size(self.size)) << self.k)


@dataclass(frozen=True)
class Signed(Code):
    """0, −1, 1, −2, … sent as 0, 1, 2, 3, … in another code.

    >>> Signed(Rice(0)).round_trip(-2)
    (-2, 4)
    """

    code: Code

    def write(self, writer: Writer, values: Any) -> None:
        values = writer.integers(values, -(2**62), 2**62)
        self.code.write(writer, (values << 1) ^ (values >> 63))

    def read(self, reader: Reader) -> Array:
        zigzag = self.code.read(reader)
        return np.asarray((zigzag >> 1) ^ -(zigzag & 1))
