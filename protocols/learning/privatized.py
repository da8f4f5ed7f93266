"""The base of bit-limited learners whose message can go through randomised response."""

from typing import Any

from protocols.learning.bit_limited import BitLimitedLearner
from protocols.learning.learner import compute_frequencies
from protocols.learning.randomization import MAX_PRIVACY, MIN_PRIVACY, PRIVACY_HELP, Randomizer
from simulator import Array, Player, Players, Replies, setting
from simulator.tasks.learning import LearningView


class PrivatizedLearner(BitLimitedLearner):
    """With `privacy`, the message is randomised, and has the best length up to `message_bits`.

    `compute_estimate` must be linear in the messages, and have mean 0 for uniformly random ones.
    """

    message_bits: int = setting(
        4, "bits in each player's message; with privacy, the maximum", least=1, most=62
    )
    privacy: float | None = setting(
        None, f"{PRIVACY_HELP}; by default no privacy", least=MIN_PRIVACY, most=MAX_PRIVACY
    )

    def compute_private_variance(self, n: int, randomizer: Randomizer) -> float:
        """Return m·E‖q − p‖² for uniform p, with compressed messages below `randomizer.size`."""
        raise NotImplementedError

    def get_message_bits(self, task: LearningView) -> int:
        if self.privacy is None:
            return self.message_bits
        lengths = range(1, min(self.message_bits, (task.n - 1).bit_length()) + 1)
        return min(lengths, key=lambda bits: self._compute_private_ratio(task.n, bits), default=0)

    def _create_randomizer(self, n: int, bits: int) -> Randomizer:
        assert self.privacy is not None
        return Randomizer(min(n, 1 << bits), self.privacy)

    def _compute_private_ratio(self, n: int, bits: int) -> float:
        randomizer = self._create_randomizer(n, bits)
        if randomizer.size == n:  # The sample is not compressed.
            return randomizer.signal_fraction**-2
        return self.compute_private_variance(n, randomizer) / (1 - 1 / n)

    def compute_variance_ratio(self, task: LearningView) -> float:
        if self.privacy is None:
            return super().compute_variance_ratio(task)
        return self._compute_private_ratio(task.n, self.get_message_bits(task))

    def message(self, task: LearningView, player: Player) -> Array:
        values = super().message(task, player)
        if self.privacy is None:
            return values
        randomizer = self._create_randomizer(task.n, self.get_message_bits(task))
        return randomizer.randomize_values(values, player.private)

    def decide(self, task: LearningView, inbox: Replies) -> Array:
        if self.privacy is None:
            return super().decide(task, inbox)
        randomizer = self._create_randomizer(task.n, self.get_message_bits(task))
        if self.can_send_sample(task):
            estimate = randomizer.debias_frequencies(compute_frequencies(inbox.counts(task.n)))
        else:
            estimate = self.compute_estimate(task, inbox)
            if inbox.count:
                estimate = estimate / randomizer.signal_fraction
        return self.finalize_estimate(task, estimate, inbox.count)

    def referee(self, task: LearningView, players: Players) -> Any:
        if self.privacy is not None:
            players.report_resolved(message_bits=self.get_message_bits(task))
        return super().referee(task, players)
