"""Aggregators: one vector from the updates of the players who replied."""

from typing import ClassVar

import numpy as np

from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.context import RefereeContext
from simulator import Array, InputError, setting
from simulator.tasks.optimization import OptimizationView

_WEISZFELD_ITERATIONS = 100
_MIN_DISTANCE = 1e-9


class Aggregator(MethodPart):
    """Combines a round's updates. Define `aggregate_updates`.

    >>> from simulator import run
    >>> class Midrange(Aggregator):
    ...     def aggregate_updates(self, task, referee, updates, weights):
    ...         return (updates.min(axis=0) + updates.max(axis=0)) / 2
    >>> run("gd", aggregator=Midrange, rounds=3).metrics["objective"] < 0.69
    True
    """

    kind: ClassVar[str] = "aggregator"

    def aggregate_updates(
        self, task: OptimizationView, referee: RefereeContext, updates: Array, weights: Array
    ) -> Array:
        """Return one vector of d numbers.

        Args:
            updates: A row for each player who replied and holds data.
            weights: Such that `weights @ updates` is an unbiased estimate of Σ p_m v_m.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define "
            "aggregate_updates(self, task, referee, updates, weights)"
        )


class Mean(Aggregator):
    """The unbiased weighted mean (n/#S)·Σ p_m v_m over the set S of players who replied."""

    def compute_sampling_factor(self, reply_fraction: float, replied_weight: float) -> float:
        """Return the factor on Σ p_m v_m, given #S/n and Σ p_m over S."""
        return 1 / reply_fraction

    def aggregate_updates(
        self, task: OptimizationView, referee: RefereeContext, updates: Array, weights: Array
    ) -> Array:
        return np.asarray(weights @ updates)


class NormalizedMean(Mean):
    """Σ p_m v_m / Σ p_m over those who replied: less variance, but biased if shards are unequal."""

    def compute_sampling_factor(self, reply_fraction: float, replied_weight: float) -> float:
        return 1 / (replied_weight or 1)


class RobustAggregator(Aggregator):
    """An unweighted rule that tolerates f Byzantine updates. Define `combine_updates`."""

    # The rule needs more than 2f plus this many updates.
    required_margin: ClassVar[int] = 0

    f: int | None = setting(None, "attackers tolerated; by default byzantine", least=0)
    mixing: bool = setting(False, "first replace each update by the mean of its n − f nearest")

    def get_tolerated_count(self, task: OptimizationView) -> int:
        return task.byzantine if self.f is None else self.f

    def validate(self, task: OptimizationView) -> None:
        f = self.get_tolerated_count(task)
        if task.players <= 2 * f + self.required_margin:
            raise InputError(
                f"aggregator={self.get_name()} with f={f} needs more than "
                f"{2 * f + self.required_margin} players; got players={task.players}."
            )

    def aggregate_updates(
        self, task: OptimizationView, referee: RefereeContext, updates: Array, weights: Array
    ) -> Array:
        # A round with few replies tolerates as many attackers as it can.
        max_tolerated = max(0, (len(updates) - 1 - self.required_margin) // 2)
        f = min(self.get_tolerated_count(task), max_tolerated)
        if self.mixing:
            order = np.argsort(_compute_squared_distances(updates), axis=1, kind="stable")
            nearest = np.argsort(order, axis=1) < len(updates) - f
            updates = nearest @ updates / (len(updates) - f)
        return self.combine_updates(updates, f)

    def combine_updates(self, updates: Array, f: int) -> Array:
        """Return one vector from a row per player, of which at most `f` are Byzantine."""
        raise NotImplementedError


class Median(RobustAggregator):
    """The median of each coordinate (Yin et al., 2018)."""

    def combine_updates(self, updates: Array, f: int) -> Array:
        return np.asarray(np.median(updates, axis=0))


class TrimmedMean(RobustAggregator):
    """The mean of each coordinate without its f least and f greatest values (Yin et al., 2018)."""

    def combine_updates(self, updates: Array, f: int) -> Array:
        return np.asarray(np.sort(updates, axis=0)[f : len(updates) - f].mean(axis=0))


class Krum(RobustAggregator):
    """The update closest to its n − f − 2 nearest others (Blanchard et al., 2017)."""

    required_margin = 2

    def combine_updates(self, updates: Array, f: int) -> Array:
        distances = np.sort(_compute_squared_distances(updates), axis=1)
        return np.asarray(updates[distances[:, 1 : len(updates) - f - 1].sum(axis=1).argmin()])


class GeometricMedian(RobustAggregator):
    """The point of least total distance, by 100 Weiszfeld iterations (Pillutla et al., 2022)."""

    def combine_updates(self, updates: Array, f: int) -> Array:
        center = updates.mean(axis=0)
        for _ in range(_WEISZFELD_ITERATIONS):
            weights = 1 / np.maximum(np.linalg.norm(updates - center, axis=1), _MIN_DISTANCE)
            center = weights @ updates / weights.sum()
        return np.asarray(center)


def _compute_squared_distances(updates: Array) -> Array:
    from scipy.spatial.distance import pdist, squareform

    return np.asarray(squareform(pdist(updates, "sqeuclidean")))
