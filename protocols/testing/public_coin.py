"""Testing with short messages and public coins."""

import numpy as np

from protocols.testing.bit_limited import BitLimitedTester
from protocols.testing.partitions import Partitions
from protocols.testing.tester import StatisticInput
from simulator import Array, Player, Replies
from simulator.tasks.testing import UniformityView


class PublicCoinTest(BitLimitedTester):
    """Each player sends the cell of a public random partition that contains its sample.

    With K = 2^message_bits the players form ⌈16/(K − 1)⌉ groups, each with its own partition into K
    nearly equal cells. The statistic is Pearson's χ² of the cells' counts, summed over the groups.

    Cost: message_bits bits a player, for Θ(n/(√K·eps²)) players, which is the best order
    (Canonne, 2022, chapter 4).

    >>> from simulator import run
    >>> run(PublicCoinTest, source="zipf", message_bits=2, players=5000).output
    'far'
    """

    def compute_required_samples(self, task: UniformityView) -> float:
        centralized_samples = super().compute_required_samples(task)
        if self.can_send_sample(task):
            return centralized_samples
        return max(
            centralized_samples, Partitions(self.message_bits).compute_required_samples(task)
        )

    def compress_sample(self, task: UniformityView, player: Player) -> Array:
        return Partitions(self.message_bits).find_cells(task, player.index, player.sample)

    def build_compressed_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        partitions = Partitions(self.message_bits)
        cell_count = partitions.cell_count
        counts = inbox.counts(
            partitions.count * cell_count,
            lambda batch: partitions.index_cells(batch.index, batch.values),
        ).reshape(-1, cell_count)
        probabilities = (
            task.n // cell_count + (np.arange(cell_count) < task.n % cell_count)
        ) / task.n
        expected = np.maximum(counts.sum(axis=1, keepdims=True), 1) * probabilities
        return StatisticInput(
            counts,
            probabilities,
            lambda tables: ((tables - expected) ** 2 / expected).sum(axis=(1, 2)),
        )
