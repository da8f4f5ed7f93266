"""Testers that simulate fingerprints, against those that simulate whole histograms."""

import numpy as np
import pytest

from protocols.testing.additive import compute_fingerprint
from protocols.testing.unique import UniqueTest
from simulator import run


@pytest.mark.parametrize("sample_count", [0, 1, 2, 30, 500])
def test_fingerprint_is_the_histogram_of_the_counts(sample_count):
    samples = np.random.default_rng(0).integers(50, size=sample_count, dtype=np.int32)
    expected = np.bincount(np.bincount(samples, minlength=50), minlength=2)
    assert compute_fingerprint(samples, 50).tolist() == expected.tolist()


class DenseUniqueTest(UniqueTest):
    def statistic(self, counts):
        assert counts.shape[1] == 10_000
        return -(counts == 1).sum(axis=1)


@pytest.mark.statistical
def test_fingerprints_give_the_verdicts_of_histograms():
    """At alpha = 0.45 the verdict depends on every simulation."""
    settings = {"n": 10_000, "players": 3000, "source": "uniform", "alpha": 0.45, "simulations": 9}
    verdicts, expected = (
        [run(tester, trial=trial, **settings).output for trial in range(30)]
        for tester in (UniqueTest, DenseUniqueTest)
    )
    assert verdicts == expected
    assert set(verdicts) == {"far", "uniform"}
