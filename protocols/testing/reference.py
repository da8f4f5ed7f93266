"""The base of identity and closeness testers."""

from typing import ClassVar

from protocols.learning.learner import require_one_sample
from protocols.learning.send_sample import get_all_samples, get_sample_code
from protocols.testing.partitions import Partitions
from protocols.testing.tester import Tester
from simulator import Array, Player, codes, setting
from simulator.tasks.comparison import EQUAL
from simulator.tasks.testing import UniformityView


class ReferenceTester(Tester):
    """Players send their samples or, with `message_bits`, cells of public random partitions."""

    null_answer: ClassVar[str] = EQUAL

    message_bits: int | None = setting(
        None, "bits in each player's message; by default whole samples", least=1, most=62
    )

    def get_partitions(self, task: UniformityView) -> Partitions | None:
        """Return the partitions, or None if players send their samples."""
        if self.message_bits is None or task.n <= 1 << self.message_bits:
            return None
        return Partitions(self.message_bits)

    def get_slots(self, index: Array) -> Array:
        """Return the numbers that assign the players `index` to partitions."""
        return index

    def validate(self, task: UniformityView) -> None:
        super().validate(task)
        if self.message_bits is not None:
            require_one_sample(self, task)

    def code(self, task: UniformityView) -> codes.Code:
        partitions = self.get_partitions(task)
        return get_sample_code(task) if partitions is None else codes.UInt(partitions.bits)

    def message(self, task: UniformityView, player: Player) -> Array:
        if (partitions := self.get_partitions(task)) is None:
            return get_all_samples(task, player)
        return partitions.find_cells(task, self.get_slots(player.index), player.sample)
