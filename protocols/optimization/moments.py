"""The code for features' means and spreads, and how the referee pools them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator import Array, Batch, Reducer, Replies, codes


@dataclass(frozen=True)
class Moments(codes.Code):
    """`size` pairs (mean, spread), each on a grid `precision` bits finer than its spread.

    A float32 mean can be off by many spreads, as with timestamps, and is wasteful when the spread
    is wide. The value of a feature with no spread is sent exactly, in the digits that it has.

    >>> Moments(2, precision=2).round_trip(([1e9 + 0.3, 1.0], [1.1, 0.0]))[0][0].tolist()
    [1000000000.25, 1.0]
    """

    size: int
    precision: int

    @property
    def _integers(self) -> codes.Record:
        return codes.Record(*[codes.ShortestIntegers(self.size, header_bits=6)] * 3)

    def write(self, writer: codes.Writer, values: Any) -> None:
        means, spreads = values
        writer.reject(spreads, ~np.isfinite(spreads), "is not a finite spread; use smaller units")
        fractions, last_bit_exponents = np.frexp(means)
        last_bit_exponents -= 53
        digits = np.ldexp(fractions, 53).astype(np.int64)
        exact_exponents = np.where(
            means == 0, 0, last_bit_exponents + np.frexp(digits & -digits)[1] - 1
        )
        grid_exponents = np.frexp(spreads)[1] - 1 - self.precision
        grid_exponents = np.where(
            means == 0, grid_exponents, np.maximum(grid_exponents, last_bit_exponents)
        )
        exponents = np.where(spreads > 0, grid_exponents, exact_exponents)
        counts = (np.rint(np.ldexp(part, -exponents)).astype(np.int64) for part in values)
        self._integers.write(writer, (exponents, *counts))

    def read(self, reader: codes.Reader) -> tuple[Array, Array]:
        exponents, means, spreads = self._integers.read(reader)
        return np.ldexp(means, exponents), np.ldexp(spreads, exponents)

    def stack(self, values: Any) -> tuple[Any, ...]:
        return codes.Record(*[codes.Float64(self.size)] * 2).stack(values)


# The total weight of some players, and the means and variances of all their rows.
_Moments = tuple[float, Any, Any]


@dataclass(frozen=True)
class _PooledMoments(Reducer):
    weights: Array

    def initialize(self) -> _Moments:
        return 0.0, 0.0, 0.0

    def accumulate(self, partial: _Moments, batch: Batch) -> _Moments:
        (means, spreads), weights = batch.values, self.weights[batch.index]
        if not (total_weight := float(weights.sum())):
            return partial
        # Measured from one player's means, so that large ones do not swamp the spread.
        origin, fractions = means[weights.argmax()], weights / total_weight
        shift = fractions @ (means - origin)
        variance = fractions @ ((means - origin - shift) ** 2 + spreads**2)
        return self.merge(partial, (total_weight, origin + shift, variance))

    def merge(self, left: _Moments, right: _Moments) -> _Moments:
        if not (left[0] and right[0]):
            return left if left[0] else right
        fraction, difference = right[0] / (left[0] + right[0]), right[1] - left[1]
        variance = (1 - fraction) * (left[2] + fraction * difference**2) + fraction * right[2]
        return left[0] + right[0], left[1] + fraction * difference, variance


def pool_moments(replies: Replies, weights: Array) -> tuple[Array, Array]:
    """The means and spreads of all rows, from each player's, in one pass."""
    _, means, variances = replies.reduce(_PooledMoments(weights))
    return means, np.sqrt(variances)


class ColumnMaxima(Reducer):
    """The elementwise maximum of the messages."""

    exact = True

    def initialize(self) -> None:
        return None

    def accumulate(self, partial: Array | None, batch: Batch) -> Array:
        return self.merge(partial, batch.values.max(axis=0))

    def merge(self, left: Array | None, right: Array) -> Array:
        return right if left is None else np.maximum(left, right)
