"""Histograms rounded at random."""

import math
from typing import ClassVar

import numpy as np

from protocols.histograms import compute_histograms
from protocols.learning.learner import Learner
from protocols.learning.multiset import select_rice_code
from simulator import Array, InputError, Player, Replies, Survey, codes, setting
from simulator.tasks.learning import LearningView

# A sparser histogram is nearly all zeros, and a block of them would not fit in memory.
_MAX_ELEMENTS_PER_SAMPLE = 64


class QuantizedHistogram(Learner, Survey[LearningView]):
    """Each player sends its counts, rounded at random to multiples of a step.

    With s samples a count has a standard deviation of about √(s/n), so its lower bits are noise.
    The player divides each count by the step, applies unbiased stochastic rounding, and sends the n
    results in a Rice code, or entropy-coded around their mean if that is shorter.

    Cost: at most about n·(½·log₂(s/n) + 1.5) bits a player, against n·log₂(e·s/n) for multiset. On
    the uniform source it is 2 to 3 bits an element, and the default step adds up to 17% to the mean
    squared L2 error.

    >>> from simulator import run
    >>> run(QuantizedHistogram, n=1, samples_per_player=100, step=10, players=1).bits.total
    4
    """

    revision: ClassVar[int] = 2
    defaults: ClassVar = {"samples_per_player": 4096}

    step: int | None = setting(
        None,
        "counts are rounded to multiples of this; by default ⌊√(s/n)⌋",
        least=1,
        most=10**8,
    )

    def _get_step(self, task: LearningView) -> int:
        return self.step or max(1, math.isqrt(task.samples_per_player // task.n))

    def validate(self, task: LearningView) -> None:
        min_samples = -(-task.n // _MAX_ELEMENTS_PER_SAMPLE)
        if task.samples_per_player < min_samples:
            raise InputError(
                f"With n={task.n}, histograms need samples_per_player of at least "
                f"{min_samples:,}; got {task.samples_per_player:,}. For fewer, use multiset."
            )

    def compute_variance_ratio(self, task: LearningView) -> float:
        step, mean = self._get_step(task), task.samples_per_player / task.n
        if step**2 <= 4 * mean:  # Counts vary enough for all remainders to be equally likely.
            return 1 + (step**2 - 1) / (6 * mean)
        return 1 + min(step**2 / (4 * mean), step - 1)

    def code(self, task: LearningView) -> codes.Code:
        mean = task.samples_per_player / (task.n * self._get_step(task))
        centered = codes.AdaptiveIntegers(task.n, max(1, mean / 4), int(mean))
        return codes.Shortest(select_rice_code(mean, task.n), centered)

    def message(self, task: LearningView, player: Player) -> Array:
        step = self._get_step(task)
        dither = player.private.integers("dither", step, task.n)
        return np.asarray((compute_histograms(player.samples, task.n) + dither) // step)

    def decide(self, task: LearningView, inbox: Replies) -> Array:
        levels = inbox.mean()
        if not inbox.count:
            return np.full(task.n, 1 / task.n)
        estimate = levels * (self._get_step(task) / task.samples_per_player)
        return self.finalize_estimate(task, estimate, inbox.count * task.samples_per_player)
