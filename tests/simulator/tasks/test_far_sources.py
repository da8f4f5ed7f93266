"""The sparse source, and the testers that the testing task's cases must reject."""

import numpy as np
import pytest
from scipy.special import chdtri

from simulator import InputError, Survey, codes, configure, cost, run


class FirstElementOnly(Survey):
    """Tests only p(0) = 1/n."""

    task, vectorized = "testing", True

    def code(self, task):
        return codes.Bit()

    def message(self, task, player):
        return player.sample == 0

    def decide(self, task, inbox):
        expected = inbox.count / task.n
        return "far" if abs(inbox.sum() - expected) > 2.05 * expected**0.5 else "uniform"


def make_bucket_tester(buckets):
    """Pearson's test, at level 0.001, of the counts of buckets[sample]."""
    bucket_count = buckets.max() + 1

    class BucketTester(FirstElementOnly):
        def code(self, task):
            return codes.Below(int(bucket_count))

        def message(self, task, player):
            return buckets[player.sample]

        def decide(self, task, inbox):
            expected = inbox.count * np.bincount(buckets) / task.n
            statistic = ((inbox.counts(bucket_count) - expected) ** 2 / expected).sum()
            return "far" if statistic > chdtri(bucket_count - 1, 0.001) else "uniform"

    return BucketTester


def get_sparse_settings(n, eps):
    cases = configure("collision-test", n=n, eps=eps).task.cases()
    return {case.name: case.settings for case in cases if case.settings["source"] == "sparse"}


@pytest.mark.parametrize(("n", "eps"), [(2, 1), (3, 0.1), (10, 0.6), (64, 0.5), (65, 1.9)])
def test_sparse_cases_are_exactly_eps_from_uniform(n, eps):
    for settings in get_sparse_settings(n, eps).values():
        truth = configure("collision-test", n=n, eps=eps, **settings).create_job().truth
        assert np.abs(truth.probabilities - 1 / n).sum() == pytest.approx(eps, abs=1e-13)


def test_sparse_source_changes_the_fewest_elements_and_draws_them_anew():
    experiment = configure("collision-test", n=64, eps=0.5, source="sparse")
    first, second = (64 * experiment.create_job(trial=t).truth.probabilities for t in (0, 1))
    assert np.sort(first) == pytest.approx([0] * 16 + [1] * 47 + [17])
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"source.lowered": 15}, "at least 16"), ({"source.raised": 49}, "but n=64")],
)
def test_impossible_sparse_source_is_rejected(settings, cause):
    with pytest.raises(InputError, match=cause):
        run("collision-test", n=64, eps=0.5, source="sparse", **settings)


@pytest.mark.statistical
def test_first_element_tester_never_succeeds(monkeypatch):
    monkeypatch.setattr("simulator.studies.cost.termination._PLATEAU_VERDICT_WORK", 0)
    result = cost(FirstElementOnly, n=64, eps=0.5, jobs=1)
    assert (result.status, result.bits) == ("never succeeds", None)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("buckets", "case_name"),
    [
        (np.minimum(np.arange(64), 2), "sparse"),  # The first two elements.
        (np.minimum(np.arange(64), 16), "sparse range"),  # The first quarter.
        (np.where(np.arange(64) % 2, 32, np.arange(64) // 2), "sparse alternate"),  # Even ones.
        (np.arange(64) % 32, "opposite ranges"),  # All bits but the highest.
    ],
)
def test_partial_testers_fail_a_case_with_many_players(buckets, case_name):
    settings = {"n": 64, "eps": 0.5, "players": 5000, **get_sparse_settings(64, 0.5)[case_name]}
    # The miss rate is 1/4 for the even elements, and at least 1/2 for the others. A success rate
    # of 0.9 is then over 4.8 standard errors away.
    trial_count = 200 if case_name == "sparse alternate" else 40
    assert not cost(make_bucket_tester(buckets), jobs=1, trials=trial_count, **settings).succeeded


@pytest.mark.statistical
@pytest.mark.parametrize(
    "name", ["collision-test", "tv-test", "unique-test", "public-coin-test", "private-coin-test"]
)
def test_default_players_detect_the_sparse_cases(name):
    problem = {"n": 1024, "eps": 0.9} if name == "unique-test" else {"n": 50, "eps": 0.4}
    experiments = [configure(name, **problem, **s) for s in get_sparse_settings(**problem).values()]
    miss_count = sum(not run(e, trial=trial).succeeded for e in experiments for trial in range(5))
    assert miss_count <= 6  # At a miss rate of 5%, more of 30 has probability 0.0006.
