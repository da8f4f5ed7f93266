"""Grouping (Han, Mukherjee, Özgür and Weissman, 2018)."""

from dataclasses import dataclass

import numpy as np

from protocols.learning.bit_limited import BitLimitedLearner, assign_round_robin
from simulator import Array, Player, Replies, jit_compile
from simulator.tasks.learning import LearningView


@jit_compile
def _compute_offsets(samples: Array, group_indices: Array, width: int) -> Array:
    reports = np.empty(len(samples), np.int64)
    for row in range(len(samples)):
        offset = samples[row] - group_indices[row] * width
        reports[row] = (offset + 1) * ((offset >= 0) & (offset < width))
    return reports


@dataclass(frozen=True)
class Groups:
    """Ranges of 2^bits − 1 consecutive elements. Player j is assigned group j mod `count`."""

    n: int
    bits: int

    @property
    def width(self) -> int:
        return (1 << self.bits) - 1

    @property
    def count(self) -> int:
        return -(-self.n // self.width)

    def compute_reports(self, player: Player) -> Array:
        """Return the sample's 1-based offset in the player's group, or 0 if it is outside."""
        return _compute_offsets(
            player.sample, assign_round_robin(player.index, self.count), self.width
        )

    def count_reports(self, inbox: Replies) -> Array:
        """Return the histogram of the reports, with one row per group."""
        counts = inbox.counts(
            self.count << self.bits,
            lambda batch: assign_round_robin(batch.index, self.count) << self.bits | batch.values,
        )
        return counts.reshape(self.count, -1)


class Grouping(BitLimitedLearner):
    """Each player reports its sample only if it is in the player's group of elements.

    With ℓ = message_bits the elements form g = ⌈n/(2^ℓ − 1)⌉ groups, and player j is assigned group
    j mod g. An element's estimate is the fraction of its group's players that reported it.

    Cost: ℓ bits a player. The mean squared L2 error is g·(1 − ‖p‖²)/m, so it takes g times the
    players of send-sample, which is the best order for ℓ bits (Han, Mukherjee, Özgür and
    Weissman, 2018).

    >>> from simulator import run
    >>> run(Grouping, n=64, message_bits=2, players=1000).bits.total
    2000
    """

    def count_roles(self, task: LearningView) -> int:
        return Groups(task.n, self.message_bits).count

    def compute_compressed_variance_ratio(self, task: LearningView) -> float:
        return self.count_roles(task)

    def compress_sample(self, task: LearningView, player: Player) -> Array:
        return Groups(task.n, self.message_bits).compute_reports(player)

    def compute_estimate(self, task: LearningView, inbox: Replies) -> Array:
        table = Groups(task.n, self.message_bits).count_reports(inbox)
        reply_counts = table.sum(axis=1, keepdims=True)
        if not reply_counts.all():
            inbox.note("Some groups had no reply, so their elements are set to 1/n; raise players.")
        fractions = np.where(reply_counts, table[:, 1:] / np.maximum(reply_counts, 1), 1 / task.n)
        return fractions.ravel()[: task.n]
