"""Testing with short messages and no shared randomness."""

import numpy as np

from protocols.learning.grouping import Groups
from protocols.learning.learner import require_players
from protocols.testing.bit_limited import BitLimitedTester
from protocols.testing.tester import StatisticInput
from simulator import Array, Player, Replies
from simulator.tasks.testing import UniformityView


class _SparseStatisticInput(StatisticInput):
    """Simulates the nonzero reports one by one, which is faster when most reports are 0."""

    def simulate_null_tables(self, generator: np.random.Generator, table_count: int) -> Array:
        assert self.probabilities is not None
        totals, (row_count, column_count) = self.counts.sum(axis=1), self.counts.shape
        zero_counts = generator.binomial(
            totals, self.probabilities[:, -1], (table_count, row_count)
        )
        nonzero_counts = (totals - zero_counts).ravel()
        widths = np.tile(np.count_nonzero(self.probabilities[:, :-1], axis=1), table_count)
        indices = (
            generator.random(nonzero_counts.sum()) * np.repeat(widths, nonzero_counts)
        ).astype(np.int64)
        indices += np.repeat(column_count * np.arange(len(nonzero_counts)), nonzero_counts)
        counts = np.bincount(indices, minlength=len(nonzero_counts) * column_count).reshape(
            table_count, row_count, column_count
        )
        counts[..., -1] = zero_counts
        return counts


class PrivateCoinTest(BitLimitedTester):
    """Players send grouping's messages, which need no shared coins; the referee counts collisions.

    If N of an element's w assigned players report it, N(N − 1) − 2(w − 1)·N/n + w(w − 1)/n² has
    mean w(w − 1)·(p − 1/n)². The statistic is the sum of these over the elements.

    Cost: ℓ = message_bits bits a player, for ⌈n/(2^ℓ − 1)⌉ times the players of collision-test.
    That is Θ(n^1.5/(2^ℓ·eps²)), the best order without public coins (Canonne, 2022, chapter 4).

    >>> from simulator import run
    >>> run(PrivateCoinTest, source="zipf", message_bits=2, players=50_000).output
    'far'
    """

    def compute_required_samples(self, task: UniformityView) -> float:
        groups = 1 if self.can_send_sample(task) else Groups(task.n, self.message_bits).count
        return groups * super().compute_required_samples(task)

    def validate(self, task: UniformityView) -> None:
        super().validate(task)
        if not self.can_send_sample(task):
            require_players(self, task, Groups(task.n, self.message_bits).count)

    def compress_sample(self, task: UniformityView, player: Player) -> Array:
        return Groups(task.n, self.message_bits).compute_reports(player)

    def build_compressed_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        groups = Groups(task.n, self.message_bits)
        # Report 0 goes last, where NumPy's multinomial assigns the rounding residual.
        counts = np.roll(groups.count_reports(inbox), -1, axis=1)
        is_element = np.arange(groups.count * groups.width).reshape(groups.count, -1) < task.n
        probabilities = np.column_stack([is_element, task.n - is_element.sum(axis=1)]) / task.n
        other_player_counts = counts.sum(axis=1, keepdims=True) - 1.0

        def compute_statistic(tables: Array) -> Array:
            """Return n times the sum without its constant term: an integer, so ties are exact."""
            element_counts = tables[..., :-1]
            terms = element_counts * (task.n * (element_counts - 1.0) - 2 * other_player_counts)
            return np.asarray(terms.sum(axis=(1, 2)))

        is_sparse = inbox.count < 4 * task.n * groups.count
        return (_SparseStatisticInput if is_sparse else StatisticInput)(
            counts, probabilities, compute_statistic
        )
