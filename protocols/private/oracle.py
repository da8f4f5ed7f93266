"""The bases of locally private learners, which are also known as frequency oracles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from protocols.learning.learner import Learner, require_one_sample
from protocols.learning.randomization import DEFAULT_PRIVACY, MAX_PRIVACY, MIN_PRIVACY, PRIVACY_HELP
from simulator import Array, InputError, Players, Replies, Survey, setting
from simulator.tasks.learning import LearningView

_MAX_MESSAGE_INDICES = 4_000_000


@dataclass(frozen=True)
class SupportRates:
    """The probabilities that a report supports an element: a if it is the sample, otherwise b.

    >>> SupportRates(0.75, 0.25).compute_variance(2)
    2.0
    """

    true_positive: float
    false_positive: float

    def compute_variance(self, n: int) -> float:
        """Return m·E‖q − p‖² for uniform p: (a(1 − a) + (n − 1)·b(1 − b))/(a − b)² + 1 − 1/n."""
        a, b = self.true_positive, self.false_positive
        return (a * (1 - a) + (n - 1) * b * (1 - b)) / (a - b) ** 2 + 1 - 1 / n

    def debias_counts(self, support_counts: Array, report_count: int | Array) -> Array:
        """Return unbiased estimates of how many of `report_count` players hold each element."""
        excess = support_counts - self.false_positive * report_count
        return np.asarray(excess / (self.true_positive - self.false_positive))


class PrivateLearner(Learner, Survey[LearningView]):
    """Each player holds one sample and sends one report, which is private at level `privacy`."""

    privacy: float = setting(DEFAULT_PRIVACY, PRIVACY_HELP, least=MIN_PRIVACY, most=MAX_PRIVACY)

    def compute_variance(self, task: LearningView) -> float:
        """Return m·E‖q − p‖² for uniform p."""
        raise NotImplementedError

    def sum_estimates(self, task: LearningView, inbox: Replies) -> Array:
        """Return the sum over the reports of an unbiased estimate of p from each."""
        raise NotImplementedError

    def get_resolved_settings(self, task: LearningView) -> dict[str, float]:
        """Return the parameters in use, for `Result.resolved`."""
        return {}

    def compute_variance_ratio(self, task: LearningView) -> float:
        return self.compute_variance(task) / (1 - 1 / task.n) if task.n > 1 else 1

    def validate_parameters(self, task: LearningView) -> None:
        """Raise `InputError` if the mechanism's settings are invalid for `task.n`."""

    def validate(self, task: LearningView) -> None:
        require_one_sample(self, task)
        self.validate_parameters(task)

    def players_needed(self, task: LearningView) -> int:
        self.validate_parameters(task)
        return super().players_needed(task)

    def decide(self, task: LearningView, inbox: Replies) -> Array:
        if task.n == 1:
            return np.ones(1)
        total = self.sum_estimates(task, inbox)
        estimate = total / inbox.count if inbox.count else np.full(task.n, 1 / task.n)
        return self.finalize_estimate(task, estimate, inbox.count)

    def referee(self, task: LearningView, players: Players) -> Any:
        players.report_resolved(**self.get_resolved_settings(task))
        return super().referee(task, players)


class SupportLearner(PrivateLearner):
    """Each report supports a set of elements, and the referee counts each element's support."""

    def get_support_rates(self, task: LearningView) -> SupportRates:
        raise NotImplementedError

    def count_support(self, task: LearningView, inbox: Replies) -> Array:
        """Return the number of reports that support each element."""
        raise NotImplementedError

    def compute_variance(self, task: LearningView) -> float:
        return self.get_support_rates(task).compute_variance(task.n)

    def sum_estimates(self, task: LearningView, inbox: Replies) -> Array:
        support_counts = self.count_support(task, inbox)
        return self.get_support_rates(task).debias_counts(support_counts, inbox.count)


def require_message_size(protocol: PrivateLearner, task: LearningView, index_count: float) -> None:
    """Raise `InputError` if a block of messages with `index_count` indices each is too large."""
    if index_count > _MAX_MESSAGE_INDICES:
        raise InputError(
            f"With n={task.n:,} and privacy={protocol.privacy:g}, a message of "
            f"{protocol.get_name()} has about {index_count:,.0f} indices; the limit is "
            f"{_MAX_MESSAGE_INDICES:,}. Use local-hashing, which has about the same error."
        )
