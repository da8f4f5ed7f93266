"""The scalar quantisers of least mean squared error for a standard normal variable."""

import functools
import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from simulator import Array, jit_compile

# A grid over ±5 whose cells are narrower than any gap between thresholds, up to 8 bits.
_GRID_LIMIT, _CELLS_PER_UNIT = 5, 128
_NEWTON_STEPS = 8


@dataclass(frozen=True)
class LloydMax:
    """A quantiser with 2^bits levels.

    Attributes:
        centroids: The levels in increasing order, in float32.
        thresholds: The upper end of each level's interval.
        grid: The index of the level at the lower end of each grid cell.
        mean_square: E[y²] = E[zy] for the level y of a standard normal z.
    """

    centroids: Array
    thresholds: Array
    grid: Array
    mean_square: float

    def quantize_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the index of each value's nearest level y, and the rows' (Σ zy, Σ z²)."""
        indices, sums = np.empty(rows.shape, np.uint8), np.empty((2, len(rows)))
        _find_nearest_levels(rows, self.centroids, self.thresholds, self.grid, indices, sums)
        return indices, sums

    def get_levels(self, indices: Array) -> Array:
        """Return `centroids[indices]` for a matrix of uint8, without a conversion to int64."""
        levels = np.empty(indices.shape, np.float32)
        _gather_levels(self.centroids, indices.ravel(), levels.ravel())
        return levels


@functools.cache
def build_lloyd_max(bits: int) -> LloydMax:
    """Solve for centroids that are the conditional means between their midpoints.

    >>> build_lloyd_max(2).centroids.astype(float).round(5)
    array([-1.51042, -0.45278,  0.45278,  1.51042])
    """
    count = 2**bits
    # At high resolution the levels are the quantiles of a normal distribution of variance 3.
    distribution = NormalDist(0, math.sqrt(3))
    centroids = np.array([distribution.inv_cdf((index + 0.5) / count) for index in range(count)])
    for _ in range(_NEWTON_STEPS):  # Lloyd's iteration would need about count² steps.
        thresholds = (centroids[1:] + centroids[:-1]) / 2
        densities = np.exp(-(thresholds**2) / 2) / math.sqrt(2 * math.pi)
        masses = np.diff([0, *map(NormalDist().cdf, thresholds), 1])
        means = -np.diff([0, *densities, 0]) / masses
        # The derivatives of each mean by the centroids above and below it.
        above = densities * (thresholds - means[:-1]) / (2 * masses[:-1])
        below = densities * (means[1:] - thresholds) / (2 * masses[1:])
        jacobian = np.diag(above, 1) + np.diag(below, -1)
        jacobian += np.diag(jacobian.sum(axis=1) - 1)
        centroids -= np.linalg.solve(jacobian, means - centroids)
    centroids = (centroids - centroids[::-1]) / 2
    thresholds = np.append((centroids[1:] + centroids[:-1]) / 2, np.inf).astype(np.float32)
    edges = np.arange(2 * _GRID_LIMIT * _CELLS_PER_UNIT + 1) / _CELLS_PER_UNIT - _GRID_LIMIT
    grid = np.searchsorted(thresholds, edges).astype(np.uint8)
    return LloydMax(centroids.astype(np.float32), thresholds, grid, float(masses @ centroids**2))


@jit_compile
def _find_nearest_levels(
    rows: Array, centroids: Array, thresholds: Array, grid: Array, indices: Array, sums: Array
) -> None:
    for row in range(len(rows)):
        product, energy = 0.0, 0.0
        for column in range(rows.shape[1]):
            value = np.float64(rows[row, column])
            cell = int((value + _GRID_LIMIT) * _CELLS_PER_UNIT)
            index = np.uint64(grid[np.uint64(min(max(cell, 0), len(grid) - 1))])
            index += np.uint64(value >= thresholds[index])
            indices[row, column] = index
            product += value * centroids[index]
            energy += value * value
        sums[0, row], sums[1, row] = product, energy


@jit_compile
def _gather_levels(centroids: Array, indices: Array, levels: Array) -> None:
    for position in range(len(indices)):
        levels[position] = centroids[indices[position]]
