import itertools

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from protocols.testing.closeness import build_permutation_input
from protocols.testing.identity import build_sample_input, compute_weighted_distances
from simulator import InputError, configure, run
from simulator.theory.testing_rates import compute_testing_rates

TESTERS = ["identity-test", "closeness-test"]


def count_alarms(name, trial_count, **settings):
    experiment = configure(name, **settings)
    return sum(run(experiment, trial=trial).output == "far" for trial in range(trial_count))


def test_identity_statistic_has_its_stated_mean():
    p, r = np.array([0.5, 0.3, 0.2]), np.array([0.7, 0.3, 0.0])
    tables = np.array([c for c in itertools.product(range(5), repeat=3) if sum(c) == 4])
    mean = multinomial.pmf(tables, 4, p) @ compute_weighted_distances(tables[:, None], r[None])
    assert mean == pytest.approx(4 * 3 * (0.04 / (0.7 + 1 / 3) + 0.04 * 3))


def test_identity_statistic_of_sorted_samples_by_hand():
    test = build_sample_input(np.array([2, 0, 0, 1]), np.array([0.25, 0.75, 0, 0]))
    # Element 0 gives (2·1 − 2·2·0.25·2)/0.5, and a single sample of probability 0 gives 0.
    assert test.statistic(test.counts[None]).tolist() == [0]
    assert test.statistic(np.array([[[1, 1, 1]]])).tolist() == [3 * 2 - 2 * 2 * 0.75 * 3]
    assert set(test.simulate_null_tables(np.random.default_rng(0), 50).flat) == {0, 1}


def test_closeness_statistic_by_hand_for_unequal_groups():
    test = build_permutation_input(np.array([[2, 0, 0]]), np.array([[1, 0, 3]]))
    # The first group has a third of the samples, so it expects 1 of each element's 3.
    assert test.statistic(test.counts[None]) == pytest.approx([1 / 3 + 1 / 3])
    tables = test.simulate_null_tables(np.random.default_rng(0), 200)[:, 0]
    assert {tuple(row) for row in tables.tolist()} == {(2, 0), (1, 1), (0, 2)}


@pytest.mark.statistical
@pytest.mark.parametrize("name", TESTERS)
@pytest.mark.parametrize("message_bits", [None, 2])
def test_default_players_have_power_and_keep_the_level(name, message_bits):
    settings = {"n": 30, "eps": 0.5, "reference": "geometric", "message_bits": message_bits}
    assert count_alarms(name, 30, source="hard", **settings) >= binom.ppf(0.001, 30, 0.95)
    assert count_alarms(name, 30, **settings) <= binom.ppf(0.999, 30, 0.05)


@pytest.mark.statistical
@pytest.mark.parametrize("name", TESTERS)
def test_false_alarms_are_controlled_with_few_players_and_dropout(name):
    settings = {"n": 50, "reference": "sparse-support", "players": 21, "dropout": 0.3}
    assert count_alarms(name, 40, alpha=0.1, **settings) <= binom.ppf(0.999, 40, 0.1)


@pytest.mark.parametrize("name", TESTERS)
@pytest.mark.parametrize(
    ("settings", "bits"),
    [({"samples_per_player": 3}, 24), ({"message_bits": 3}, 3), ({"message_bits": 30}, 8)],
)
def test_costs_are_exact(name, settings, bits):
    assert run(name, players=101, **settings).bits.total == 101 * bits


@pytest.mark.parametrize("name", TESTERS)
@pytest.mark.parametrize("message_bits", [None, 1])
def test_no_reply_is_no_alarm(name, message_bits):
    result = run(name, players=20, source="zipf", dropout=1 - 1e-9, message_bits=message_bits)
    assert result.output == "equal"
    assert "too few" in result.notes[-1]


def test_closeness_needs_two_groups():
    with pytest.raises(InputError, match="needs 2 to"):
        configure("closeness-test", players=1)


def test_closeness_rate_is_the_larger_term():
    samples = [compute_testing_rates("closeness", 4096, eps)[0].samples for eps in (1, 1 / 8)]
    assert samples == pytest.approx([256, 64 * 64])
