"""The unique-elements tester (Paninski, 2008)."""

import math
from statistics import NormalDist
from typing import ClassVar

import numpy as np

from protocols.testing.additive import AdditiveTester
from simulator import Array, InputError
from simulator.tasks.testing import UniformityView


def _compute_singleton_moments(load: Array, gamma: float) -> tuple[Array, Array]:
    """Return the per-element mean and standard deviation of the singletons in load·n samples.

    The source is `hard`. Counts are modelled as Poisson; fixing their sum removes the last term of
    the variance.
    """
    rates = np.stack([load * (1 + gamma), load * (1 - gamma)])
    p = rates * np.exp(-rates)  # The probability that an element occurs exactly once.
    variance = (p * (1 - p)).mean(axis=0) - (p * (1 - rates)).mean(axis=0) ** 2 / load
    return p.mean(axis=0), np.sqrt(np.maximum(variance, 0))


class UniqueTest(AdditiveTester):
    """Players send their samples; too few elements seen just once mean a far source.

    The uniform distribution has the most such elements only while there are fewer than n samples,
    so more are rejected. That leaves enough for eps above about 3/n^¼ (Paninski, 2008).

    Cost: ⌈log₂ n⌉ bits a sample; where it applies, about as many samples as collision-test.

    >>> from simulator import run
    >>> run(UniqueTest, source="zipf").output
    'far'
    """

    defaults: ClassVar = {"eps": 1.0}

    def compute_required_samples(self, task: UniformityView) -> float:
        load = np.geomspace(1 / task.n, 1, 2000)
        uniform_mean, uniform_std = _compute_singleton_moments(load, 0)
        far_mean, far_std = _compute_singleton_moments(load, min(task.eps, 1))
        quantile = NormalDist().inv_cdf
        noise = -quantile(task.alpha) * uniform_std - quantile(task.beta) * far_std
        # The statistic moves in steps of up to 2, and a tie counts against an alarm.
        sufficient_loads = load[task.n * (uniform_mean - far_mean) >= math.sqrt(task.n) * noise + 1]
        return float(sufficient_loads[0] * task.n) if len(sufficient_loads) else math.inf

    def players_needed(self, task: UniformityView) -> int:
        max_players = max(1, (task.n - 1) // task.samples_per_player)
        is_underpowered = math.isinf(self.compute_required_samples(task))
        return max_players if is_underpowered else min(max_players, super().players_needed(task))

    def describe_low_power(self, task: UniformityView, replies: int) -> str | None:
        if math.isinf(self.compute_required_samples(task)):
            return (
                f"Fewer than n={task.n} samples are too few to detect a distance of "
                f"eps={task.eps:g} with probability {1 - task.beta:g}; use collision-test. "
                "False alarms are still at most alpha."
            )
        return super().describe_low_power(task, replies)

    def validate(self, task: UniformityView) -> None:
        super().validate(task)
        if (samples := task.players * task.samples_per_player) >= task.n:
            raise InputError(
                f"unique-test needs fewer than n={task.n} samples; got {samples:,}. "
                "Lower players, or use collision-test."
            )

    def compute_terms(self, counts: Array, n: int, sample_count: int | Array) -> Array:
        return np.asarray(np.negative(counts == 1, dtype=np.int8))
