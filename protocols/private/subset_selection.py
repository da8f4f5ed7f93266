"""Subset selection (Ye and Barg, 2018)."""

import math

import numpy as np

from protocols.private.oracle import SupportLearner, SupportRates, require_message_size
from simulator import Array, InputError, Player, Replies, codes, setting
from simulator.tasks.learning import LearningView


class SubsetSelection(SupportLearner):
    """Each player sends k elements, and sets that contain its sample are e^privacy times as likely.

    With E = e^privacy, the sample is included with probability a = kE/(kE + n − k), and the rest
    are uniform without replacement, so another element is included with b = (k − a)/(n − 1). The
    best k is next to n/(E + 1); at k = 1 this is randomised response.

    Cost: about log₂ C(n, k) bits a player. The mean squared L2 error is
    ((a(1 − a) + (n − 1)·b(1 − b))/(a − b)² + 1 − ‖p‖²)/m, the least of the private learners.

    >>> from simulator import run
    >>> result = run(SubsetSelection, n=1024, privacy=5, players=1000)
    >>> result.resolved["subset_size"], result.bits.total
    (7, 58000)
    """

    subset_size: int | None = setting(
        None, "elements in a message, k ≤ n/2; by default the number with the least error", least=1
    )

    def _compute_rates(self, n: int, size: int) -> SupportRates:
        weight = size * math.exp(self.privacy)
        inclusion_probability = weight / (weight + n - size)
        return SupportRates(inclusion_probability, (size - inclusion_probability) / (n - 1))

    def _get_subset_size(self, n: int) -> int:
        if self.subset_size is not None or n <= 2:
            return self.subset_size or 1
        lower_size = max(1, math.floor(n / (math.exp(self.privacy) + 1)))
        sizes = lower_size, min(lower_size + 1, n // 2)
        return min(sizes, key=lambda size: self._compute_rates(n, size).compute_variance(n))

    def get_support_rates(self, task: LearningView) -> SupportRates:
        return self._compute_rates(task.n, self._get_subset_size(task.n))

    def get_resolved_settings(self, task: LearningView) -> dict[str, float]:
        return {"subset_size": self._get_subset_size(task.n)}

    def validate_parameters(self, task: LearningView) -> None:
        # Near n, the probability of omitting the sample is too small for a 53-bit draw.
        if (size := self._get_subset_size(task.n)) > (max_size := max(1, task.n // 2)):
            raise InputError(
                f"With n={task.n}, subset_size must be at most {max_size}; got {size}."
            )
        require_message_size(self, task, size)

    def code(self, task: LearningView) -> codes.Code:
        return codes.Subset(task.n, self._get_subset_size(task.n))

    def message(self, task: LearningView, player: Player) -> Array:
        if task.n == 1:
            return player.samples
        size = self._get_subset_size(task.n)
        # 32-bit integers sort twice as fast.
        subsets = player.private.subset("others", task.n - 1, size).astype(np.int32)
        subsets += subsets >= player.samples.astype(np.int32)
        is_kept = player.private.uniform("keep") < self.get_support_rates(task).true_positive
        # The order is uniform, so this replaces a random element.
        subsets[:, 0] = np.where(is_kept, player.sample, subsets[:, 0])
        subsets.sort(axis=1)
        return subsets

    def count_support(self, task: LearningView, inbox: Replies) -> Array:
        return inbox.counts(task.n)
