"""What methods cost and reach."""

import numpy as np
import pytest
from scipy import sparse

from simulator import InputError, RunError, run

CERTIFIED = [
    15.0618722713733,
    -0.0358191792925910,
    -2.02022980381683,
    -1.03322686717359,
    -0.0511041056535807,
    1829.15146461355,
    -3482258.63459582,
]
ITERATIVE = "gd sgd minibatch-sgd local-sgd fedprox scaffold scaffnew accelerated-gd sparse-gd"
METHODS = f"{ITERATIVE} ef21 diana newton lbfgs quantized-lbfgs one-shot send-data".split()
V = 32 * 14


def make_ill_conditioned_data():
    """Correlated features on scales from 1e-4 to 1e5, a constant, a copy and a timestamp."""
    generator = np.random.default_rng(3)
    plain = generator.standard_normal((200, 6)) @ generator.standard_normal((6, 6))
    features = plain * [1e-4, 1e5, 1, 1, 1, 30] + [0, 1e6, 0, 0, 0, 1.7e9]
    features[:, 2], features[:, 3] = 7.3, features[:, 4]
    return features, plain[:, 1] + plain[:, 5] + generator.standard_normal(200)


@pytest.mark.parametrize(
    ("protocol", "settings", "up", "down"),
    [
        ("gd", {}, 10 * V, 10 * V),
        ("sgd", {}, V, V),
        ("local-sgd", {"participation": 0.3}, 3 * V, 3 * V),
        ("scaffold", {}, 20 * V, 20 * V),
        ("scaffnew", {}, 10 * V, 10 * V),
        ("ef21", {"compressor.k": 3}, 10 * (3 * 32 + 9), 10 * V),  # C(14, 3) = 364 < 2⁹.
        ("gd", {"downlink": "sign", "participation": 0.5}, 5 * V, 5 * (32 + 14)),
        ("gd", {"downlink": "sign", "participation": 0.5, "downlink_mode": "shared"}, 5 * V, 460),
    ],
)
def test_bits_in_a_round(protocol, settings, up, down):
    ledger = run(protocol, rounds=4, **settings).ledger
    assert ledger.by_round("up")[1:].tolist() == [up] * 4
    assert ledger.by_round("down")[1:].tolist() == [down] * 4


def test_setup_messages_are_counted():
    # Sizes take Γ(27 + 1) = 9 bits, the smoothness 32, and the means 32 · 13 each way.
    ledger = run("gd", precondition="center", rounds=1).ledger
    assert (ledger.by_round("up")[0], ledger.by_round("down")[0]) == (10 * (41 + 416), 4160)


def test_sparse_descent_sends_only_the_coordinates_that_rows_touch():
    features = sparse.csr_array(([1.0, 2, 3], ([0, 0, 1], [0, 2, 999])), shape=(2, 1000))
    result = run("sparse-gd", data=(features, [1, 2]), players=2, split="order", step=0.1, rounds=1)
    # Sizes 3 + 3; supports 3 + 1 + 3 and 3 + 19; then 3 and 2 numbers with the intercept.
    assert result.ledger.by_round("up").tolist() == [6 + 7 + 22, 5 * 32]
    assert result.bits.down == 5 * 32


def count_correct_digits(**settings):
    output = run("least-squares", data="longley", l2=0, **settings).output
    actual = np.append(output["weights"], output["intercept"])
    return -np.log10(np.abs(actual / CERTIFIED - 1).max())


@pytest.mark.parametrize("players", [1, 4, 20])
@pytest.mark.statistical
def test_least_squares_has_nine_digits_on_longley(players):
    assert count_correct_digits(players=players) >= 9


@pytest.mark.statistical
def test_gram_matrices_and_single_precision_lose_digits():
    assert (
        1
        < count_correct_digits(players=4, precision=32)
        < 6.5
        < count_correct_digits(players=4, form="gram")
        < 9
    )


def test_least_squares_sends_triangles():
    # Four rows of an 8-column triangle hold 26 numbers; the Gram form has 28 + 7.
    for form, numbers in {"qr": 26, "gram": 35}.items():
        result = run("least-squares", data="longley", players=4, form=form)
        assert result.ledger.by_round("up")[1] == 4 * 64 * numbers
        assert (result.rounds, result.bits.down) == (1, 0)
        assert result.metrics["objective"] == pytest.approx(27753.54452, rel=1e-9)


def test_least_squares_says_when_features_are_collinear():
    result = run("least-squares", data="penguins", l2=0)
    assert any("collinear" in note for note in result.notes)
    assert result.metrics["gap"] < 1e-6


@pytest.mark.parametrize("protocol", ["lbfgs", "quantized-lbfgs", "newton"])
@pytest.mark.parametrize(
    "problem",
    [
        {"data": "longley", "until": 0.027},
        {"data": "penguins", "target": "sex", "split": "sorted"},
        {"data": "penguins", "target": "species", "split": "dirichlet"},
        {"data": make_ill_conditioned_data()},
        {"data": (make_ill_conditioned_data()[0], make_ill_conditioned_data()[1] + 1e7)},
        {
            "data": (make_ill_conditioned_data()[0], make_ill_conditioned_data()[0][:, 0] > 0),
            "l2": 0,
        },
    ],
)
@pytest.mark.statistical
def test_curvature_methods_need_no_tuning(protocol, problem):
    assert run(protocol, **{"until": 1e-6, "players": 3, "rounds": 150} | problem).succeeded


@pytest.mark.parametrize("protocol", ["lbfgs", "quantized-lbfgs", "newton"])
@pytest.mark.statistical
def test_curvature_methods_end_at_the_optimum_by_themselves(protocol):
    result = run(protocol)
    assert result.rounds < 60
    assert result.metrics["gap"] < 1e-13


@pytest.mark.statistical
def test_quantised_lbfgs_fits_mushrooms_in_600_000_bits():
    result = run("quantized-lbfgs", data="mushrooms", players=20, split="sorted", until=1e-6)
    assert result.metrics["optimum"] == pytest.approx(0.05022141124, abs=1e-11)
    assert result.succeeded
    assert result.bits.total <= 600_000


@pytest.mark.parametrize("data", ["longley", "heart_scale", make_ill_conditioned_data()])
def test_sending_the_data_loses_nothing(data):
    metrics = run("send-data", data=data).metrics
    assert metrics["gap"] <= 1e-8 * metrics["optimum"]


@pytest.mark.parametrize(("decimal_places", "minimum", "maximum"), [(1, 4, 10), (17, 64, 65)])
def test_sent_data_cost_about_what_their_digits_hold(decimal_places, minimum, maximum):
    features = np.random.default_rng(0).standard_normal((400, 20)).round(decimal_places)
    result = run("send-data", data=(features, np.sign(features[:, 0] + 0.05)), players=2)
    assert minimum < result.bits.total / features.size < maximum
    assert result.metrics["gap"] <= 1e-8


@pytest.mark.parametrize("protocol", METHODS)
@pytest.mark.statistical
def test_objective_decreases_with_empty_and_tiny_shards(protocol):
    for row_count, expected_sizes in ((10, {0, 1}), (18, {1, 2})):
        feature = np.linspace(-1, 1, row_count)
        data = feature, 5 + 0.7 * feature
        result = run(protocol, data=data, loss="squared", players=12, rounds=20)
        assert set(result.truth.sizes) == expected_sizes
        assert result.metrics["objective"] < result.truth.initial_objective


@pytest.mark.parametrize("direction", ["compressor", "downlink"])
@pytest.mark.parametrize("name", ["float16", "sign", "qsgd", "top-k", "rand-k", "natural", "drive"])
@pytest.mark.statistical
def test_compressed_descent_reaches_the_optimum(direction, name):
    problem = {"data": "synthetic", "features": 3, "loss": "squared", "split": "sorted"}
    assert run("gd", players=2, until=1e-9, rounds=500, **problem, **{direction: name}).succeeded


@pytest.mark.parametrize("protocol", ["accelerated-gd", "scaffold", "scaffnew", "local-sgd"])
@pytest.mark.statistical
def test_other_methods_take_compression_both_ways(protocol):
    settings = {"compressor": "natural", "downlink": "qsgd", "players": 2}
    assert run(protocol, until=5e-3, rounds=400, **settings).succeeded


@pytest.mark.statistical
def test_without_feedback_compression_stalls():
    settings = {"compressor": "sign", "split": "sorted", "players": 2, "step": 0.5, "rounds": 900}
    assert run("gd", feedback="none", **settings).metrics["gap"] > 1e-3
    assert run("gd", **settings).metrics["gap"] < 1e-6


@pytest.mark.parametrize(
    "protocol", ["gd", "local-sgd", "scaffold", "ef21", "sparse-gd", "one-shot", "send-data"]
)
@pytest.mark.statistical
def test_methods_make_progress_under_dropout(protocol):
    # Nobody drops out with probability 0.6²⁴, and the shards are large enough for a local fit.
    problem = {"data": "synthetic", "rows": 2400, "features": 3, "players": 24}
    result = run(protocol, dropout=0.4, rounds=30, **problem)
    assert result.ledger.dropped
    assert result.metrics["gap"] < (np.log(2) - result.metrics["optimum"]) / 2
    assert run(protocol, dropout=0.999999, rounds=2).metrics["objective"] == pytest.approx(
        np.log(2)
    )


@pytest.mark.parametrize(
    ("protocol", "settings", "reason"),
    [
        ("lbfgs", {"compressor": "top-k"}, "quantized-lbfgs"),
        ("scaffnew", {"participation": 0.5}, "participation=1"),
        ("scaffnew", {"dropout": 0.5}, "every reply"),
        ("scaffold", {"feedback": "ef21"}, "controls"),
        ("accelerated-gd", {"momentum": "fixed", "l2": 0}, "l2 above 0"),
        ("sparse-gd", {"downlink": "sign"}, "float16"),
        ("least-squares", {"loss": "logistic"}, "loss=squared"),
        ("newton", {"data": "synthetic", "features": 5000}, "Use lbfgs"),
    ],
)
def test_invalid_combination_is_rejected_with_the_reason(protocol, settings, reason):
    with pytest.raises(InputError, match=reason):
        run(protocol, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"step": 1000, "rounds": 20},
        {"step": 5, "loss": "squared"},
        {"step": 5, "loss": "squared", "until": 1e-6},
    ],
)
def test_divergence_raises_run_error(settings):
    with pytest.raises(RunError, match="diverged"):
        run("gd", **settings)


def test_half_precision_says_when_it_is_too_narrow():
    with pytest.raises(RunError, match="65,504"):
        run("gd", data="longley", compressor="float16")


def test_poor_one_shot_average_is_not_reported_as_divergence():
    data = np.array([[0.0], [0.01], [5], [5.01]]), np.array([0, 1, 2, 3.0])
    result = run("one-shot", data=data, players=2, split="order", l2=0)
    assert result.output["weights"] == pytest.approx([100], rel=1e-5)
    assert "worse" in result.notes[0]
