"""The base of learners: shrinkage, projection onto the simplex, and the default players."""

import math
from typing import ClassVar, Literal

import numpy as np

from simulator import Array, InputError, Protocol, Task, project_onto_simplex, setting
from simulator.tasks.learning import LearningView, compute_required_samples
from simulator.tasks.sampling import SamplingView


def compute_frequencies(counts: Array) -> Array:
    """Normalise `counts` to sum to 1; return the uniform distribution if all are 0."""
    total = counts.sum()
    return np.asarray(counts / total) if total else np.full(len(counts), 1 / len(counts))


def shrink_towards_uniform(estimate: Array, total_variance: float) -> Array:
    """Apply positive-part James–Stein shrinkage to an unbiased estimate of n probabilities.

    The deviation from uniform has n − 1 degrees of freedom, so nothing is shrunk for n ≤ 3.

    >>> shrink_towards_uniform(np.array([0.4, 0.0, 0.2, 0.2, 0.2]), 0.08)
    array([0.3, 0.1, 0.2, 0.2, 0.2])

    Args:
        estimate: The unbiased estimate.
        total_variance: Its mean squared L2 error.

    Returns:
        A point between `estimate` and the uniform distribution.
    """
    n = len(estimate)
    deviation = estimate - 1 / n
    squared_norm = np.square(deviation).sum()
    if n <= 3 or not squared_norm:
        return estimate
    factor = max(0.0, 1 - (n - 3) / (n - 1) * total_variance / squared_norm)
    return np.asarray(1 / n + factor * deviation)


def require_one_sample(protocol: Protocol, task: SamplingView) -> None:
    if task.samples_per_player > 1:
        raise InputError(
            f"{protocol.get_name()} is for one sample per player; got "
            f"samples_per_player={task.samples_per_player}. Set it to 1."
        )


def require_players(protocol: Protocol, task: SamplingView, min_players: int) -> None:
    if task.players < min_players:
        raise InputError(
            f"With n={task.n}, {protocol.get_name()} needs at least {min_players:,} players to "
            f"cover every element; got {task.players:,}. Raise players or message_bits."
        )


class Learner(Protocol[LearningView]):
    """A protocol whose referee makes an unbiased estimate, may shrink it, and projects it."""

    task: ClassVar[str | type[Task]] = "learning"
    vectorized = True

    project: bool = setting(
        True, "output the nearest probability vector; false gives the raw, unbiased estimate"
    )
    estimator: Literal["unbiased", "shrinkage"] = setting(
        "unbiased", "shrinkage moves the estimate towards uniform, by the James–Stein rule"
    )

    def compute_variance_ratio(self, task: LearningView) -> float:
        """Return the estimator's variance on the uniform source, relative to send-sample's."""
        return 1

    def players_needed(self, task: LearningView) -> int:
        samples = compute_required_samples(task.n, task.eps, task.delta)
        return math.ceil(samples * self.compute_variance_ratio(task) / task.samples_per_player)

    def finalize_estimate(self, task: LearningView, estimate: Array, sample_count: int) -> Array:
        """Apply `estimator` and `project` to an unbiased estimate from `sample_count` samples."""
        if self.estimator == "shrinkage" and sample_count:
            variance = self.compute_variance_ratio(task) * (1 - 1 / task.n) / sample_count
            estimate = shrink_towards_uniform(estimate, variance)
        return project_onto_simplex(estimate) if self.project else np.asarray(estimate)

    def estimate_from_counts(self, task: LearningView, counts: Array) -> Array:
        """Return the answer for a histogram of exact samples."""
        return self.finalize_estimate(task, compute_frequencies(counts), int(counts.sum()))
