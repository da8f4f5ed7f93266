"""A junta and the L1 distances that scores need. No table of 2^d entries is ever built."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.errors import RunError


def cell_numbers(bits: Array) -> Array:
    """Read the last axis as a binary number, most significant bit first.

    Args:
        bits: An array of 0s and 1s.

    Returns:
        An integer array without the last axis.

    >>> cell_numbers(np.array([[1, 1, 0], [0, 0, 1]]))
    array([6, 1])
    """
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1])[::-1]))


@dataclass(frozen=True, eq=False)
class Junta:
    """A distribution in which `columns` follow `probabilities` and all other bits are fair coins.

    Attributes:
        columns: Increasing 0-based indices.
        probabilities: One for each *cell*, or assignment of those bits, in binary order.
        relevant: For an estimate, the columns that the samples show to matter. By default all.
        caveat: For an estimate, the reason that it is unreliable; empty if there is none.
    """

    columns: Sequence[int]
    probabilities: Array
    relevant: Sequence[int] | None = None
    caveat: str = ""

    def validate(self, d: int) -> "Junta":
        """Return a copy with list and array fields. Raise `RunError` if it is invalid on d bits."""
        columns = [int(column) for column in self.columns]
        if columns != sorted({column for column in columns if 0 <= column < d}):
            raise RunError(f"A junta's columns must increase and be below d={d}; got {columns}.")
        cells = np.asarray(self.probabilities, float)
        if cells.shape != (2 ** len(columns),) or cells.min() < 0 or not np.isclose(cells.sum(), 1):
            raise RunError(
                f"A junta on {len(columns)} columns needs {2 ** len(columns)} probabilities "
                f"that sum to 1; got {cells}."
            )
        return Junta(columns, cells, self.relevant, self.caveat)

    def compute_marginal(self, columns: Sequence[int]) -> Array:
        """Return the joint distribution of the increasing `columns`, with one axis for each."""
        table = self.probabilities.reshape((2,) * len(self.columns))
        table = table.sum(
            tuple(i for i, column in enumerate(self.columns) if column not in columns)
        )
        shape = [2 if column in self.columns else 1 for column in columns]
        return np.broadcast_to(table.reshape(shape) / 2 ** shape.count(1), (2,) * len(columns))

    def find_relevant_columns(self) -> list[int]:
        """Return the columns whose value changes the probability of a sample."""
        table = self.compute_marginal(self.columns)
        differences = [np.abs(np.diff(table, axis=axis)).sum() for axis in range(table.ndim)]
        return [
            column
            for column, difference in zip(self.columns, differences, strict=True)
            if difference > 1e-12
        ]

    def distance(self, other: "Junta") -> float:
        """Return the L1 distance to `other`.

        >>> Junta([0], np.array([1, 0])).distance(Junta([5], np.array([1, 0])))
        1.0
        """
        union = sorted({*self.columns, *other.columns})
        return float(np.abs(self.compute_marginal(union) - other.compute_marginal(union)).sum())

    def compute_distance_to_juntas(self, k: int) -> float:
        """Return the L1 distance to the nearest junta on k columns."""
        columns = self.find_relevant_columns()
        if len(columns) <= k:
            return 0.0
        table = self.compute_marginal(columns)
        return min(
            _compute_distance_to_constant_rows(np.moveaxis(table, axes, range(k)).reshape(2**k, -1))
            for axes in itertools.combinations(range(table.ndim), k)
        )


def _compute_distance_to_constant_rows(table: Array) -> float:
    """Return the L1 distance to the nearest distribution that is constant along each row.

    A row's cost is convex in its level, with a slope set by how many entries lie below. So the
    best levels have the same rank in every row, and the cost is linear between two ranks.
    """
    width = table.shape[1]
    levels = np.sort(table, axis=1).sum(axis=0)
    prefix_sums = np.cumsum(levels)
    costs = (2 * np.arange(1, width + 1) - width) * levels - 2 * prefix_sums + prefix_sums[-1]
    return float(np.interp(1, width * levels, costs))
