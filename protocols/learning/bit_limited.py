"""The base of learners whose messages have fewer bits than a sample."""

import numpy as np

from protocols.learning.learner import Learner, require_one_sample, require_players
from simulator import Array, Player, Replies, Survey, codes, jit_compile, setting
from simulator.tasks.learning import LearningView


@jit_compile
def assign_round_robin(index: Array, role_count: int) -> Array:
    """Return index mod role_count, the role of each player."""
    roles = np.empty(len(index), np.int64)
    for row in range(len(index)):
        # Faster than integer division. Adding 0.5 keeps the result exact for indices below 2⁵⁰.
        roles[row] = index[row] - role_count * np.int64((index[row] + 0.5) * (1 / role_count))
    return roles


class BitLimitedLearner(Learner, Survey[LearningView]):
    """One sample and `message_bits` bits per player. A sample that fits is sent uncompressed."""

    message_bits: int = setting(4, "bits in each player's message", least=1, most=62)

    def compress_sample(self, task: LearningView, player: Player) -> Array:
        """Return each player's message, an integer below 2^`get_message_bits`."""
        raise NotImplementedError

    def compute_estimate(self, task: LearningView, inbox: Replies) -> Array:
        """Return the unprojected estimate from the messages of `compress_sample`."""
        raise NotImplementedError

    def compute_compressed_variance_ratio(self, task: LearningView) -> float:
        """Return `compute_variance_ratio` for samples that do not fit in a message."""
        raise NotImplementedError

    def count_roles(self, task: LearningView) -> int:
        """Return the minimum number of players that covers every element."""
        return 1

    def get_message_bits(self, task: LearningView) -> int:
        return self.message_bits

    def can_send_sample(self, task: LearningView) -> bool:
        return task.n <= 1 << self.get_message_bits(task)

    def compute_variance_ratio(self, task: LearningView) -> float:
        return 1 if self.can_send_sample(task) else self.compute_compressed_variance_ratio(task)

    def validate(self, task: LearningView) -> None:
        require_one_sample(self, task)
        if not self.can_send_sample(task):
            require_players(self, task, self.count_roles(task))

    def players_needed(self, task: LearningView) -> int:
        role_count = 1 if self.can_send_sample(task) else self.count_roles(task)
        return -(-super().players_needed(task) // role_count) * role_count

    def code(self, task: LearningView) -> codes.Code:
        return codes.Below(min(task.n, 1 << self.get_message_bits(task)))

    def message(self, task: LearningView, player: Player) -> Array:
        return player.sample if self.can_send_sample(task) else self.compress_sample(task, player)

    def decide(self, task: LearningView, inbox: Replies) -> Array:
        if self.can_send_sample(task):
            return self.estimate_from_counts(task, inbox.counts(task.n))
        return self.finalize_estimate(task, self.compute_estimate(task, inbox), inbox.count)
