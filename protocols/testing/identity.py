"""Identity testing against a public reference."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from protocols.testing.reference import ReferenceTester
from protocols.testing.tester import StatisticInput
from simulator import Array, Replies
from simulator.tasks.comparison import IdentityView
from simulator.tasks.testing import UniformityView


def compute_weighted_distances(tables: Array, probabilities: Array) -> Array:
    """Return Σ (N(N − 1) − 2(m − 1)·r·N + m(m − 1)·r²)/(r + 1/K) for each of a stack of tables.

    A table has rows of K counts N with the sum m, and r is `probabilities`. If the counts follow p,
    each row has the mean m(m − 1)·Σ (p − r)²/(r + 1/K).

    >>> compute_weighted_distances(np.array([[[2, 0]]]), np.array([[0.5, 0.5]]))
    array([1.])
    """
    totals = tables[0].sum(axis=1, keepdims=True).astype(float)
    weights = 1 / (probabilities + 1 / probabilities.shape[1])
    terms = tables * (tables - (1 + 2 * (totals - 1) * probabilities)) * weights
    constant = (totals * (totals - 1) * probabilities**2 * weights).sum()
    return np.asarray(terms.sum(axis=(1, 2)) + constant)


@dataclass(frozen=True)
class _SampleInput(StatisticInput):
    """`counts` is one row of sorted samples, so that a simulation costs O(samples) and not O(n)."""

    cumulative_probabilities: Array

    def simulate_null_tables(self, generator: np.random.Generator, table_count: int) -> Array:
        cumulative = self.cumulative_probabilities
        quantiles = np.sort(generator.random((table_count, *self.counts.shape)))
        return np.searchsorted(cumulative, quantiles, side="right")


def build_sample_input(counts: Array, reference: Array) -> StatisticInput:
    """Return the test of `compute_weighted_distances`, less its constant, as a sum over samples."""
    occupied, cumulative = np.flatnonzero(counts), np.cumsum(reference)
    samples = np.repeat(occupied, counts[occupied])
    positions = np.arange(len(samples))

    def compute_statistic(tables: Array) -> Array:
        rows = tables[:, 0]
        # N(N − 1) is twice the sum, over an element's samples, of the equal samples before each.
        run_starts = np.maximum.accumulate(positions * (np.diff(rows, prepend=-1) != 0), axis=1)
        probabilities = reference[rows]
        terms = 2 * (positions - run_starts - (len(samples) - 1) * probabilities)
        return np.asarray((terms / (probabilities + 1 / len(reference))).sum(axis=1))

    return _SampleInput(samples[None], None, compute_statistic, cumulative / cumulative[-1])


class IdentityTest(ReferenceTester):
    """Tests whether the source is a public reference r, by a weighted χ² with a simulated null.

    The statistic is an unbiased estimate of Σ (p − r)²/(r + 1/n), scaled. At a given L1 distance,
    no reference gives it a lower signal-to-noise ratio than the uniform one. With message_bits,
    players send cells of public random partitions, and the statistic is that of the cells.

    Cost: that of collision-test, or with message_bits that of public-coin-test. Simulating the null
    from r avoids the 18-fold cost of the reduction to uniformity (Goldreich, 2016).

    >>> from simulator import run
    >>> run(IdentityTest, reference="zipf", source="geometric", message_bits=2).output
    'far'
    """

    task = "identity-testing"

    def compute_required_samples(self, task: UniformityView) -> float:
        samples, partitions = super().compute_required_samples(task), self.get_partitions(task)
        return max(samples, partitions.compute_required_samples(task)) if partitions else samples

    def build_statistic_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        reference = cast(IdentityView, task).reference
        if (partitions := self.get_partitions(task)) is None:
            counts, probabilities = inbox.counts(task.n)[None], reference[None]
            if 0 < counts.sum() < task.n:
                return build_sample_input(counts[0], reference)
        else:
            probabilities = np.array(
                [np.bincount(cells, reference) for cells in partitions.draw_table(task)]
            )
            # A sum of probabilities may exceed 1 by rounding, which NumPy rejects.
            probabilities = np.minimum(probabilities, 1)
            counts = inbox.counts(
                probabilities.size, lambda batch: partitions.index_cells(batch.index, batch.values)
            ).reshape(probabilities.shape)
        return StatisticInput(
            counts, probabilities, lambda tables: compute_weighted_distances(tables, probabilities)
        )
