"""The ground truth of mean estimation: vectors that are generated a block at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.randomness import Coins
from simulator.tasks.means.base import BLOCK_COORDINATES
from simulator.tasks.means.sources import VectorSource


def compute_norms(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def clip_norms(vectors: Array, max_norm: float) -> Array:
    """Scale each row whose L2 norm exceeds `max_norm` down to that norm.

    >>> clip_norms(np.array([[3.0, 4.0], [0.3, 0.4]]), 1)
    array([[0.6, 0.8],
           [0.3, 0.4]])

    Args:
        vectors: A matrix with one vector per row.
        max_norm: A positive number.

    Returns:
        A new array of the same shape.
    """
    return np.asarray(vectors * (max_norm / np.maximum(compute_norms(vectors), max_norm))[:, None])


@dataclass(frozen=True, eq=False)
class PlayerVectors:
    """The vectors of one trial. Only their mean and their mean squared norm are stored."""

    source: VectorSource
    d: int
    player_count: int
    max_norm: float | None
    coins: Coins

    def generate_rows(self, index: Array) -> Array:
        """Return the vectors of the players `index`."""
        rows = np.asarray(self.source.generate_vectors(self.d, index, self.coins), np.float64)
        if rows.shape != (len(index), self.d):
            raise InputError(
                f"{type(self.source).__name__}.generate_vectors must return the shape "
                f"{(len(index), self.d)}; got {rows.shape}."
            )
        return rows if self.max_norm is None else clip_norms(rows, self.max_norm)

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def mean_squared_norm(self) -> float:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Array, float]:
        total, squared_norm_total = np.zeros(self.d), 0.0
        block_size = max(1, BLOCK_COORDINATES // self.d)
        for first in range(0, self.player_count, block_size):
            rows = self.generate_rows(np.arange(first, min(first + block_size, self.player_count)))
            total += rows.sum(axis=0)
            squared_norm_total += float(np.vdot(rows, rows))
        if not squared_norm_total:
            raise InputError("Every vector of the source has norm 0, so nmse is undefined.")
        return total / self.player_count, squared_norm_total / self.player_count
