import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import binom

from protocols.mixtures.directions import match_directions
from protocols.mixtures.hull import Hull
from protocols.mixtures.likelihood import Fit, HeadCounts
from protocols.mixtures.moments import solve_coins
from simulator import InputError, configure, run
from simulator.tasks.mixtures import Lookalike, Mixture

WEIGHTS = np.array([0.25, 0.35, 0.4])
POINTS = np.array([[-0.3, 0.1], [0.05, -0.3], [0.25, 0.3]])
SLOPES = np.array([[1, 0], [0, 1], [0.6, 0.8]])


def compute_head_distribution(weights, biases, tosses):
    return np.asarray(weights) @ binom.pmf(np.arange(tosses + 1), tosses, np.c_[biases])


def make_exact_counts():
    distributions = np.array(
        [compute_head_distribution(WEIGHTS, 0.5 + POINTS @ slope, 5) for slope in SLOPES]
    )
    return HeadCounts(np.full(3, 0.5), SLOPES, distributions, 1e12)


def assert_matches_ground_truth(fit):
    order = np.argsort(fit.weights)
    assert fit.weights[order] == pytest.approx(WEIGHTS, abs=1e-6)
    assert fit.points[order] == pytest.approx(POINTS, abs=1e-6)


@pytest.mark.parametrize("extra", [0, 3])
@pytest.mark.parametrize("biases", [[0.3], [0.3, 0.7], [0, 0.5, 1], [0.1, 0.35, 0.65, 0.9]])
def test_exact_frequencies_give_the_exact_coins(biases, extra):
    k = len(biases)
    weights = np.arange(1, k + 1) / (k * (k + 1) / 2)
    coins = solve_coins(compute_head_distribution(weights, biases, 2 * k - 1 + extra), k)
    assert np.r_[coins.weights, coins.biases] == pytest.approx(np.r_[weights, biases], abs=1e-9)
    assert not coins.is_approximate


def test_infeasible_moments_give_an_approximate_solution():
    coins = solve_coins(np.array([0, 0.5, 0.5, 0]), 2)  # Less spread than any coin gives.
    assert coins.is_approximate
    assert coins.biases == pytest.approx([0.5, 0.5])


def test_matching_pairs_the_coins_of_two_directions():
    assert_matches_ground_truth(match_directions(make_exact_counts(), 3))


@pytest.mark.statistical
def test_joint_fit_recovers_from_a_degenerate_start():
    generator = np.random.default_rng(0)
    start = Fit(np.array([1.0, 0, 0]), np.zeros((3, 2)))
    assert_matches_ground_truth(
        make_exact_counts().fit_mixture(start, lambda shape: generator.normal(0, 0.2, shape))
    )


@pytest.mark.parametrize("n", [30, 300])  # Dense, and by Lanczos.
def test_exact_pairs_give_a_hull_that_contains_the_constituents(n):
    generator = np.random.default_rng(0)
    rows = generator.dirichlet(np.ones(n), 3)
    counts = csr_array(rows.T * WEIGHTS @ rows)
    hull = Hull.from_pair_counts(counts, 1e12, 4, generator)
    assert len(hull.axes) == 2
    assert hull.compute_constituents((rows - hull.mean) @ hull.axes.T) == pytest.approx(
        rows, abs=1e-6
    )


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("source", "k", "bound"), [("random", 2, 0.02), ("random", 3, 0.03), ("collinear", 3, 0.04)]
)
def test_the_median_error_meets_its_target(source, k, bound, monkeypatch):
    # The bootstrap takes most of a run's time, and does not affect the fitted mixture.
    monkeypatch.setattr(HeadCounts, "estimate_error", lambda *arguments: 0.0)
    experiment = configure("mixture", n=100, k=k, source=source, players=200_000)
    errors = [run(experiment, trial=trial).metrics["transport_error"] for trial in range(5)]
    assert np.median(errors) <= bound


@pytest.mark.statistical
@pytest.mark.parametrize(("protocol", "n"), [("coins", 2), ("mixture", 100)])
@pytest.mark.parametrize("odd", [False, True])
def test_aperture_2k_minus_1_distinguishes_the_lookalike_sources(protocol, n, odd):
    settings = {"source": "lookalike", "source.odd": odd}
    result = run(protocol, **settings)
    assert result.metrics["transport_error"] < 0.05
    output, other = result.output, Lookalike(odd=not odd).draw(n, 2, None)
    if protocol == "coins":
        assert Mixture.from_coins(output["weights"], output["biases"]).distance(other) > 0.28
    else:
        assert Mixture(output["weights"], output["constituents"]).distance(other) > 0.28
    with pytest.raises(InputError, match="aperture=3 or more"):
        run(protocol, aperture=2, **settings)


def compare_message_formats(protocol, **settings):
    runs = [run(protocol, message=m, **settings) for m in ("raw", "heads", "histogram")]
    assert runs[0].to_dict()["output"] == runs[1].to_dict()["output"] == runs[2].to_dict()["output"]
    return [(r.bits.up, r.bits.down, r.bits.down_broadcast) for r in runs]


def test_coin_messages_differ_only_in_cost():
    bits = compare_message_formats("coins", k=3, players=10, samples_per_player=1000)
    assert bits == [(10 * 5000, 0, 0), (10 * 3000, 0, 0), (10 * 5 * 10, 0, 0)]


@pytest.mark.statistical
def test_mixture_messages_differ_only_in_cost():
    bits = compare_message_formats("mixture", n=50, k=3, players=20, samples_per_player=1000)
    pairs, tables = 10 * 1000 * 12, 5 + 5 * 50 * 4  # Five directions; their number takes 5 bits.
    assert bits == [
        (pairs + 10 * 1000 * 5 * 6, 0, 0),
        (pairs + 10 * 1000 * 5 * 3, 10 * tables, tables),
        (pairs + 10 * 5 * 5 * 10, 10 * tables, tables),
    ]


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        *[("coins", {"players": players}) for players in (1, 2, 300)],
        ("coins", {"players": 3, "dropout": 0.999}),
        ("coins", {"players": 3000, "source.biases": (0.42, 0.58)}),
        *[("mixture", {"players": players}) for players in (2, 10, 2000)],
        ("mixture", {"players": 4, "dropout": 0.999}),
        ("mixture", {"players": 20_001, "first_round": 20_000}),
        ("mixture", {"players": 20_001, "first_round": 20_000, "dropout": 0.7}),
        ("mixture", {"n": 1000, "k": 3, "players": 20_000}),
    ],
)
def test_too_few_samples_are_reported(protocol, settings):
    result = run(protocol, **settings)
    assert not result.output["conclusive"]
    assert "too few samples" in result.output["caveat"]
    assert any("too few" in note.lower() for note in result.notes)


@pytest.mark.statistical
def test_too_small_a_k_is_reported():
    lines = [f"{word} " * 6 for word in ("red", "green", "blue")] * 50
    assert run("mixture", source=lines, k=2).output["caveat"] == "more than 2 constituents"


@pytest.mark.statistical
@pytest.mark.parametrize(
    "settings",
    [
        {"k": 1},
        {"n": 2, "source": "biased"},
        {"table_bits": 1},
        {"dropout": 0.3},
        {"k": 4, "n": 50},
    ],
)
def test_other_settings_succeed(settings):
    result = run("mixture", **settings)
    assert result.succeeded
    assert result.output["conclusive"]
    assert len(result.plot().axes) == result.params["k"]


@pytest.mark.statistical
def test_error_estimate_covers_indistinguishable_close_coins():
    # The exact frequencies of a fair coin; coins of 0.44 and 0.56 would fit 3,000 snapshots too.
    data = HeadCounts(np.zeros(1), np.ones((1, 1)), np.array([[1, 3, 3, 1]]) / 8, 3000)
    generator = np.random.default_rng(0)

    def convert_to_coins(fit):
        return Mixture.from_coins(fit.weights, fit.points[:, 0].clip(0, 1))

    fit = Fit(np.full(2, 0.5), np.full((2, 1), 0.5))
    assert data.estimate_error(fit, 0.1, generator.random, convert_to_coins, generator) > 0.06


def make_toss_table(biases, row_count, toss_count, seed=0):
    generator = np.random.default_rng(seed)
    row_biases = generator.choice(biases, (row_count, 1))
    return (generator.random((row_count, toss_count)) < row_biases).astype(int)


@pytest.mark.statistical
def test_three_coins_are_not_conclusive_as_two():
    table = make_toss_table([0.1, 0.5, 0.9], 20_000, 10)
    rejected, accepted = (run("coins", source=table, k=k, eps=0.3).output for k in (2, 3))
    assert (rejected["caveat"], rejected["estimated_error"]) == ("not a mixture of k=2", None)
    assert not rejected["conclusive"]
    assert "not a mixture" not in accepted["caveat"]  # The test's level is under 0.01.


@pytest.mark.statistical
def test_three_collinear_constituents_are_not_conclusive_as_two():
    words = np.array(["tails", "heads"])[make_toss_table([0.1, 0.5, 0.9], 5000, 12)]
    result = run("mixture", source=list(map(" ".join, words)), k=2, aperture=8, players=20_000)
    assert result.output["caveat"] == "not a mixture of k=2"


def test_the_fit_test_matches_a_hand_calculation():
    # One coin fits (0.3, 0.4, 0.3) with bias 0.5, and G = 2N(0.6 ln 1.2 + 0.4 ln 0.8) = 0.04027 N.
    # The 0.99 quantile of χ² on 2 degrees of freedom is 9.21, which G passes at N = 228.7.
    fit, frequencies = Fit(np.ones(1), np.full((1, 1), 0.4)), np.array([[0.3, 0.4, 0.3]])
    tests = [HeadCounts(np.zeros(1), np.ones((1, 1)), frequencies, size) for size in (228, 229)]
    assert [test.is_fit_rejected(fit) for test in tests] == [False, True]


@pytest.mark.statistical
@pytest.mark.parametrize("biases", [[0, 1], [0, 0.5], [1, 1]])
def test_deterministic_coins_pass_the_fit_test(biases):
    frequencies = compute_head_distribution([0.4, 0.6], biases, 10)[None]
    data = HeadCounts(np.zeros(1), np.ones((1, 1)), frequencies, 1e9)
    fit = data.fit_mixture(Fit(np.full(2, 0.5), np.c_[[0.2, 0.7]]), np.random.default_rng(0).random)
    assert not data.is_fit_rejected(fit)
