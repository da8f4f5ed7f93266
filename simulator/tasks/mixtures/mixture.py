"""A mixture, and the transportation distance between two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from simulator.arrays import Array
from simulator.errors import RunError


@dataclass(frozen=True, eq=False)
class Mixture:
    """Distributions on the same items, each with a weight. A coin's items are tails and heads.

    Attributes:
        constituents: A row of probabilities for each weight.
        estimated_error: For an estimate, its estimated `distance` from the true mixture.
        caveat: For an estimate, the reason that it is unreliable; empty if there is none.
    """

    weights: Array
    constituents: Array
    estimated_error: float | None = None
    caveat: str = ""

    @classmethod
    def from_coins(cls, weights: ArrayLike, biases: ArrayLike) -> "Mixture":
        """Create a mixture of coins.

        Args:
            weights: The probability of each coin.
            biases: Each coin's probability of heads.

        Returns:
            A mixture on the two items tails and heads.

        >>> Mixture.from_coins([1], [0.25]).constituents
        array([[0.75, 0.25]])
        """
        heads = np.asarray(biases, float)
        return cls(np.asarray(weights, float), np.column_stack([1 - heads, heads]))

    def validate(self, k: int, n: int) -> "Mixture":
        """Return a copy with array fields. Raise `RunError` if it is invalid for k and n."""
        weights, rows = np.asarray(self.weights, float), np.asarray(self.constituents, float)
        if weights.ndim != 1 or not 0 < len(weights) <= k or rows.shape != (len(weights), n):
            raise RunError(
                f"Expected at most {k} weights, each with {n} probabilities; got the shapes "
                f"{weights.shape} and {rows.shape}."
            )
        for values in (weights, rows):
            if values.min() < 0 or not np.allclose(values.sum(axis=-1), 1):
                raise RunError("Weights and constituents must each sum to 1, with none negative.")
        return replace(self, weights=weights, constituents=rows)

    def compute_ground_costs(self, other: "Mixture") -> Array:
        """Return the matrix of total variation distances to the constituents of `other`."""
        return np.array([np.abs(other.constituents - p).sum(axis=1) / 2 for p in self.constituents])

    def distance(self, other: "Mixture") -> float:
        """Return the transportation distance to `other`, with total variation as the ground cost.

        >>> Mixture.from_coins([0.5, 0.5], [0, 1]).distance(Mixture.from_coins([1], [0.25]))
        0.5
        """
        return float(self.compute_distances([other])[0])

    def compute_distances(self, others: Sequence["Mixture"]) -> Array:
        """Return the `distance` to each of `others`, by one linear programme for all of them."""
        if self.constituents.shape[1] == 2 or not others:
            return np.array([self._compute_distance_on_line(other) for other in others])
        from scipy.optimize import linprog
        from scipy.sparse import block_diag

        costs, constraints, masses = [], [], []
        for other in others:
            rows, columns = len(self.weights), len(other.weights)
            sums = np.vstack([np.repeat(np.eye(rows), columns, 1), np.tile(np.eye(columns), rows)])
            weights = np.concatenate([item.weights / item.weights.sum() for item in (self, other)])
            costs.append(self.compute_ground_costs(other).ravel())
            # The last constraint is redundant, and rounding could make it infeasible.
            constraints.append(sums[:-1])
            masses.append(weights[:-1])
        cost = np.concatenate(costs)
        plan = linprog(cost, A_eq=block_diag(constraints), b_eq=np.concatenate(masses)).x
        starts = np.cumsum([0, *map(len, costs[:-1])])
        return np.asarray(np.maximum(np.add.reduceat(cost * plan, starts), 0))

    def _compute_distance_on_line(self, other: "Mixture") -> float:
        """For coins, the distance is the area between the two CDFs of the bias."""
        biases = np.concatenate([self.constituents[:, 1], other.constituents[:, 1]])
        order = np.argsort(biases)
        surplus = np.cumsum(np.concatenate([self.weights, -other.weights])[order])
        return float(np.abs(surplus[:-1]) @ np.diff(biases[order]))
