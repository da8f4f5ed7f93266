"""Closeness testing (Chan, Diakonikolas, Valiant and Valiant, 2014), as a permutation test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from protocols.testing.reference import ReferenceTester
from protocols.testing.tester import StatisticInput
from simulator import Array, Batch, InputError, Replies
from simulator.tasks.comparison import compute_closeness_samples
from simulator.tasks.testing import UniformityView

# NumPy draws from the multivariate hypergeometric distribution for fewer than 10⁹ items.
_MAX_SAMPLES_PER_PARTITION = 10**9 - 1


@dataclass(frozen=True)
class PermutationInput(StatisticInput):
    """The first group's `counts`, which under the null are a random subset of `pooled_counts`."""

    pooled_counts: Array

    def simulate_null_tables(self, generator: np.random.Generator, table_count: int) -> Array:
        rows = []
        for pooled, size in zip(self.pooled_counts, self.counts.sum(axis=1), strict=True):
            # Drawing the items is faster than one hypergeometric draw per column.
            method: Literal["count", "marginals"] = (
                "count" if size < 8 * len(pooled) else "marginals"
            )
            rows.append(
                generator.multivariate_hypergeometric(pooled, size, table_count, method=method)
            )
        return np.stack(rows, axis=1)


def build_permutation_input(first_counts: Array, second_counts: Array) -> PermutationInput:
    """Return the test of two tables of counts, which have a row for each partition.

    The statistic is Σ (X − f·(X + Y))²/(X + Y), where f is the first group's share of the row. For
    equal groups it is an increasing function of Σ ((X − Y)² − X − Y)/(X + Y), given X + Y.

    >>> test = build_permutation_input(np.array([[3, 0, 1]]), np.array([[1, 0, 3]]))
    >>> test.statistic(test.counts[None])
    array([0.5])
    """
    pooled = first_counts + second_counts
    is_occupied = pooled.sum(axis=0) > 0
    is_occupied[0] = True  # The table needs a column even if no player replied.
    counts, pooled = first_counts[:, is_occupied], pooled[:, is_occupied]
    shares = counts.sum(axis=1, keepdims=True) / np.maximum(pooled.sum(axis=1, keepdims=True), 1)
    expected, weights = shares * pooled, 1 / np.maximum(pooled, 1)
    return PermutationInput(
        counts, None, lambda tables: ((tables - expected) ** 2 * weights).sum(axis=(1, 2)), pooled
    )


class ClosenessTest(ReferenceTester):
    """Tests whether two groups of players have the same distribution, by a permutation test.

    The statistic is Σ ((X − Y)² − X − Y)/(X + Y) over the groups' counts, adjusted for unequal
    groups. Its null distribution comes from reassigning the pooled samples to the groups. With
    message_bits, both groups send cells of the same public random partitions.

    Cost: ⌈log₂ n⌉ bits a sample, for Θ(max(n^⅔/eps^(4/3), √n/eps²)) samples, which is the best
    order (Chan, Diakonikolas, Valiant and Valiant, 2014). With message_bits, about four times the
    players of identity-test.

    >>> from simulator import run
    >>> run(ClosenessTest, reference="zipf", source="geometric").output
    'far'
    """

    task = "closeness-testing"

    def get_slots(self, index: Array) -> Array:
        return index >> 1

    def compute_required_samples(self, task: UniformityView) -> float:
        samples = compute_closeness_samples(task.n, task.eps, task.alpha, task.beta)
        partitions = self.get_partitions(task)
        # Each group needs twice the samples of a test against a known distribution.
        return (
            max(samples, 4 * partitions.compute_required_samples(task)) if partitions else samples
        )

    def validate(self, task: UniformityView) -> None:
        super().validate(task)
        partitions = self.get_partitions(task)
        max_players = _MAX_SAMPLES_PER_PARTITION // task.samples_per_player // 2 * 2
        max_players *= partitions.count if partitions else 1
        if not 2 <= task.players <= max_players:
            raise InputError(
                f"closeness-test needs 2 to {max_players:,} players here; got {task.players:,}."
            )

    def build_statistic_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        partitions, n = self.get_partitions(task), task.n
        shape = (partitions.count, partitions.cell_count) if partitions else (1, n)

        def index_cells(batch: Batch) -> Array:
            cells = (
                partitions.index_cells(batch.index >> 1, batch.values)
                if partitions
                else batch.values
            )
            return np.asarray(2 * cells.T + (batch.index & 1))

        counts = inbox.counts(2 * shape[0] * shape[1], index_cells).reshape(*shape, 2)
        return build_permutation_input(counts[..., 0], counts[..., 1])
