"""The base of testers whose messages have fewer bits than a sample."""

from protocols.learning.learner import require_one_sample
from protocols.testing.collision import CollisionTest
from protocols.testing.tester import StatisticInput
from simulator import Array, Player, Replies, codes, setting
from simulator.tasks.testing import UniformityView


class BitLimitedTester(CollisionTest):
    """One sample and `message_bits` bits per player. If a sample fits, this is collision-test."""

    message_bits: int = setting(4, "bits in each player's message", least=1, most=62)

    def compress_sample(self, task: UniformityView, player: Player) -> Array:
        """Return each player's message, an integer below 2^message_bits."""
        raise NotImplementedError

    def build_compressed_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        """Return the counts of the compressed messages, with their statistic."""
        raise NotImplementedError

    def can_send_sample(self, task: UniformityView) -> bool:
        return task.n <= 1 << self.message_bits

    def validate(self, task: UniformityView) -> None:
        super().validate(task)
        require_one_sample(self, task)

    def code(self, task: UniformityView) -> codes.Code:
        return codes.Below(min(task.n, 1 << self.message_bits))

    def message(self, task: UniformityView, player: Player) -> Array:
        return player.sample if self.can_send_sample(task) else self.compress_sample(task, player)

    def build_statistic_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        return (
            super().build_statistic_input(task, inbox)
            if self.can_send_sample(task)
            else self.build_compressed_input(task, inbox)
        )
