"""Central testers whose statistic is a sum over the elements, which sparse samples make cheap."""

import numpy as np

from protocols.testing.tester import CentralTester, StatisticInput
from simulator import Array, Replies
from simulator.tasks.testing import UniformityView

# With fewer elements, one histogram for a batch of simulations is faster than a sort for each.
_MIN_SPARSE_DOMAIN_SIZE = 2**13


def compute_fingerprint(samples: Array, n: int) -> Array:
    """Return the number of the n elements that occur j times in `samples`, for each j.

    >>> compute_fingerprint(np.array([7, 2, 7, 7, 4]), 10)
    array([7, 2, 0, 1])
    """
    ordered = np.sort(samples)
    repeats = ordered[1:].compress(ordered[1:] == ordered[:-1])
    boundaries = np.flatnonzero(np.diff(repeats, prepend=-1, append=n))
    fingerprint = np.bincount(np.diff(boundaries) + 1, minlength=2)
    fingerprint[1] = len(samples) - len(repeats) - fingerprint.sum()
    fingerprint[0] = n - fingerprint.sum()
    return fingerprint


class _FingerprintInput(StatisticInput):
    """`counts` is one row: a fingerprint. A simulation costs O(samples) and not O(n)."""

    def simulate_null_tables(self, generator: np.random.Generator, table_count: int) -> Array:
        [fingerprint] = self.counts
        n, sample_count = int(fingerprint.sum()), int(fingerprint @ np.arange(len(fingerprint)))
        rows = [
            compute_fingerprint(generator.integers(n, size=sample_count, dtype=np.int32), n)
            for _ in range(table_count)
        ]
        tables = np.zeros((table_count, 1, max(map(len, rows))), np.int64)
        for table, row in zip(tables, rows, strict=True):
            table[0, : len(row)] = row
        return tables


class AdditiveTester(CentralTester):
    """A central tester whose statistic is Σ f(N) over the counts N. Subclasses define f."""

    def compute_terms(self, counts: Array, n: int, sample_count: int | Array) -> Array:
        """Return f of each of `counts`, given `sample_count` samples of n elements."""
        raise NotImplementedError

    def statistic(self, counts: Array) -> Array:
        terms = self.compute_terms(counts, counts.shape[1], counts.sum(axis=1, keepdims=True))
        return np.asarray(terms.sum(axis=1))

    def build_statistic_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        dense_input = super().build_statistic_input(task, inbox)
        [counts], n = dense_input.counts, task.n
        sample_count = int(counts.sum())
        is_additive = type(self).statistic is AdditiveTester.statistic
        if not is_additive or n < max(_MIN_SPARSE_DOMAIN_SIZE, 2 * sample_count):
            return dense_input

        def compute_statistic(tables: Array) -> Array:
            terms = self.compute_terms(np.arange(tables.shape[2]), n, sample_count)
            return np.asarray(tables[:, 0] @ terms)

        return _FingerprintInput(np.bincount(counts)[None], None, compute_statistic)
