import itertools
from collections import Counter

import numpy as np
import pytest

from protocols.juntas.null_samples import compute_p_values, compute_uniform_moments
from protocols.juntas.occupancy import simulate_coincidences
from simulator import InputError, configure, run


def count_verdicts(count, **settings):
    experiment = configure("junta-test", **settings)
    return Counter(run(experiment, trial=trial).output["verdict"] for trial in range(count))


def count_coincidences_exactly(draws):
    counts = Counter(draws).values()
    return sum(c == 1 for c in counts), sum(c * (c - 1) // 2 for c in counts)


@pytest.mark.parametrize(("n", "values"), [(2, 4), (3, 8), (4, 8), (3, 4), (5, 2)])
def test_moments_match_enumeration(n, values):
    draws = np.array(list(itertools.product(range(values), repeat=n)))
    exact = [count_coincidences_exactly(row) for row in draws.tolist()]
    sparse, mean, variance = compute_uniform_moments(np.array(n), values)
    statistic = [-singles if sparse else pairs for singles, pairs in exact]
    assert (mean, variance) == pytest.approx((np.mean(statistic), np.var(statistic)))


def simulate_counts(value_count, sizes, simulation_count):
    singletons, collisions = np.empty((2, simulation_count, len(sizes)), np.int64)
    generator = np.random.default_rng(0)
    simulate_coincidences(generator, value_count, np.array(sizes), singletons, collisions)
    return singletons, collisions


@pytest.mark.statistical
@pytest.mark.parametrize("value_count", [2, 16, 300, 10**5])
def test_simulated_coincidences_are_distributed_as_those_of_real_draws(value_count):
    """The gaps between sizes give single draws, a batch from zero counts and one from many."""
    from scipy.stats import ks_2samp

    sizes, simulation_count = [0, 3, 400, 420, 2000], 1000
    draws = np.random.default_rng(1).integers(value_count, size=(simulation_count, sizes[-1]))
    singletons, collisions = simulate_counts(value_count, sizes, simulation_count)
    for column, size in enumerate(sizes):
        counts = [np.unique(row[:size], return_counts=True)[1] for row in draws]
        expected_singletons = [np.count_nonzero(row == 1) for row in counts]
        expected_collisions = [row @ (row - 1) // 2 for row in counts]
        assert ks_2samp(singletons[:, column], expected_singletons, method="asymp").pvalue > 1e-5
        assert ks_2samp(collisions[:, column], expected_collisions, method="asymp").pvalue > 1e-5


@pytest.mark.statistical
@pytest.mark.parametrize("value_count", [2, 2**10, 2**22, 2**41, 2**61])
def test_simulated_pairs_of_many_draws_have_the_exact_mean(value_count):
    size, simulation_count = 10**7, 200
    collisions = simulate_counts(value_count, [size // 2, size], simulation_count)[1][:, 1]
    mean = size * (size - 1) / 2 / value_count
    standard_error = (mean * (1 - 1 / value_count) / simulation_count) ** 0.5
    assert collisions.mean() == pytest.approx(mean, abs=4.5 * standard_error + 0.006)


def test_statistic_counts_pairs_within_each_cell():
    """With d = 2 and k = 1, a cell of N samples has N(N − 1)/4 pairs, with variance half that."""
    samples, sets = np.repeat([0b00, 0b01, 0b11], [5, 1, 6]), np.array([[0], [1]])
    statistics = compute_p_values(samples, 2, sets, 0, np.random.default_rng(0))[1]
    by_first_column = (10 - 7.5 + 15 - 7.5) / (7.5 / 2 + 7.5 / 2) ** 0.5
    by_second_column = (10 - 5 + 15 - 10.5) / (5 / 2 + 10.5 / 2) ** 0.5
    assert statistics == pytest.approx([by_first_column, by_second_column])


@pytest.mark.statistical
@pytest.mark.parametrize(("source", "expected"), [("cells", "junta"), ("far", "far")])
def test_both_error_rates_are_near_their_levels(source, expected):
    # Binomial(50, 0.05) exceeds 9 with probability 0.00016.
    assert count_verdicts(50, d=12, players=1500, source=source, twins=99)[expected] >= 41


@pytest.mark.statistical
def test_has_power_in_dense_cells():
    # At two samples a value, the count of values seen once carries no signal.
    assert count_verdicts(10, d=10, eps=0.3, players=2048, source="far") == {"far": 10}


@pytest.mark.statistical
@pytest.mark.parametrize(("k", "players", "min_count"), [(2, 40, 0), (1, 200, 6)])
def test_false_alarms_keep_their_level(k, players, min_count):
    # Binomial(100, 0.2) is outside 6 … 36 with probability under 0.0002. With few samples, ties
    # make the test conservative, so only the upper limit holds.
    false_alarms = count_verdicts(100, d=6, k=k, players=players, alpha=0.2, twins=49)["far"]
    assert min_count <= false_alarms <= 36


@pytest.mark.statistical
def test_too_few_samples_give_no_junta_verdict():
    assert "junta" not in count_verdicts(10, players=100, source="far")
    # A false alarm would hide the note. At alpha = 0.001 it is negligible.
    result = run("junta-test", players=100, alpha=0.001)
    assert (result.output["verdict"], result.output["columns"]) == ("inconclusive", [])
    assert not result.metrics["correct"]
    assert "Too few samples" in result.notes[0]


@pytest.mark.statistical
def test_sorted_gaps_are_lossless_and_near_the_multiset_bound():
    shared = {"d": 16, "players": 3, "samples_per_player": 1000}
    raw, gaps = (run("junta-test", message=message, **shared) for message in ("raw", "sorted"))
    assert raw.output == gaps.output
    assert raw.bits.total == 48_000
    assert gaps.bits.total < 3 * 7482 * 1.03  # ⌈log₂ C(2¹⁶ + 999, 1000)⌉ = 7,482.


@pytest.mark.statistical
@pytest.mark.parametrize("message", ["raw", "sorted"])
def test_maximum_dimension_is_supported(message):
    result = run("junta-test", d=62, k=1, players=5, samples_per_player=3, message=message)
    assert result.output["verdict"] == "inconclusive"


def test_cost_is_searched_at_alpha_on_the_junta_and_beta_when_far():
    cases = configure("junta-test", alpha=0.01, beta=0.2).task.cases()
    assert {(case.settings["source"], case.delta) for case in cases} == {
        ("cells", 0.01),
        ("far", 0.2),
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"d": 63}, "at most 62"), ({"d": 2}, "above k"), ({"d": 50}, "limits"), ({"twins": 5}, "19")],
)
def test_impossible_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        configure("junta-test", **settings)
