"""PowerSGD. The softmax weights are a 3 × 14 matrix for `wine`, and 10 × 65 for `digits`."""

import numpy as np
import pytest

from protocols.optimization.low_rank import Factorization
from simulator import InputError, View, configure, run
from simulator.randomness import Coins

EXACT = {"compressor": "float64", "downlink": "float64", "solve_optimum": False}
WINE = {"data": "wine", "split": "dirichlet", "rounds": 8, "step": 0.3, **EXACT}
LAYOUT = (("kernel", (4, 2, 3)), ("bias", (4,)), ("small", (2, 2)), ("scalar", ()))


def fit_model(protocol, **settings):
    output = run(protocol, **settings).output
    return np.column_stack([output["weights"], output["intercept"]])


@pytest.fixture
def factorization():
    return Factorization(View({"layout": LAYOUT, "d": 33, "dtype": "float64"}), rank=1)


def test_only_tensors_that_get_shorter_are_factorized(factorization):
    assert (factorization.left_size, factorization.right_size) == (4, 6 + 4 + 4 + 1)


def test_one_power_iteration_restores_a_matrix_of_rank_one(factorization):
    vector = np.append(np.outer([1, 2, 0, -1], np.arange(6)), np.arange(9.0))
    warm_start = factorization.create_warm_start(None, Coins("test"))
    left = factorization.compute_left_vectors(vector, warm_start)
    left = factorization.orthonormalize_columns(left)
    assert np.abs(left) == pytest.approx(np.array([1, 2, 0, 1]) / np.sqrt(6))
    right = factorization.compute_right_vectors(np.array([vector, 2 * vector]), left)
    expected = np.array([vector, 2 * vector])
    assert factorization.expand_factors(left, right) == pytest.approx(expected)


def test_zero_factors_are_drawn_again(factorization):
    (factor,) = factorization.create_warm_start(np.zeros(15), Coins("test"))
    assert factor.all()
    assert np.linalg.norm(factorization.orthonormalize_columns(np.zeros(4))) == 1


@pytest.mark.parametrize("rank", [2, 3])
def test_sufficient_rank_is_gradient_descent(rank):
    # The rows of a softmax gradient sum to zero, so three classes need only rank 2.
    assert fit_model("powersgd", rank=rank, **WINE) == pytest.approx(fit_model("gd", **WINE))


@pytest.mark.parametrize(
    "settings",
    [
        {"local_steps": 3, "participation": 0.4},
        {"local_steps": 3, "participation": 0.4, "downlink_mode": "shared"},
        {"local_epochs": 2, "local_momentum": 0.5, "server_optimizer": "momentum"},
    ],
)
def test_sufficient_rank_is_local_sgd(settings):
    settings = WINE | settings | {"batch": "all"}
    expected = fit_model("local-sgd", **settings)
    assert fit_model("powersgd", **settings) == pytest.approx(expected)


def test_iterates_do_not_depend_on_the_split_or_the_downlink_mode():
    settings = WINE | {"rank": 1, "precondition": "none", "data": "iris", "step": 0.05}
    expected = fit_model("powersgd", **settings | {"players": 1})
    assert fit_model("powersgd", **settings) == pytest.approx(expected)
    assert fit_model("powersgd", downlink_mode="direct", **settings) == pytest.approx(expected)
    del settings["rank"]
    assert fit_model("gd", **settings) != pytest.approx(expected, abs=1e-3)


@pytest.mark.statistical
def test_error_feedback_reaches_the_optimum_at_rank_one():
    assert run("powersgd", data="iris", l2=0.1, rank=1, rounds=200).metrics["gap"] < 1e-9


def test_lossy_code_of_whole_tensors_is_gradient_descent_with_error_feedback():
    settings = {"compressor": "top-k", "step": 0.3, "downlink": "float64", "rounds": 8}
    expected = run("gd", feedback="ef14", **settings).output["weights"]
    assert run("powersgd", **settings).output["weights"] == pytest.approx(expected, abs=1e-6)
    assert run("powersgd", compressor="top-k", rounds=1).resolved["schedule"] == "gradual"


@pytest.mark.parametrize(
    ("settings", "up", "down"),
    [
        ({}, 10 * 150, 10 * 150),
        ({"rank": 1}, 10 * 75, 10 * 75),
        ({"rank": 9}, 10 * 650, 10 * 650),
        ({"participation": 0.3}, 3 * 150, 3 * (650 + 150)),
        ({"participation": 0.3, "downlink_mode": "shared"}, 3 * 150, 10 * 150),
        ({"server_optimizer": "adam"}, 10 * 150, 10 * (650 + 150)),
    ],
)
def test_bits_match_hand_calculation(settings, up, down):
    fixed = {"data": "digits", "precondition": "none", "step": 0.001, "solve_optimum": False}
    ledger = run("powersgd", rounds=2, **fixed, **settings).ledger
    assert ledger.by_round("up")[1:].tolist() == [32 * up] * 2
    assert ledger.by_round("down")[1:].tolist() == [32 * down] * 2


def test_dropped_players_send_neither_factor():
    result = run("powersgd", data="wine", dropout=0.8, players=3, rounds=20, solve_optimum=False)
    bits_by_round = result.ledger.by_round("up")[1:]
    assert bits_by_round.sum() == (60 - result.ledger.dropped) * 32 * 2 * (3 + 14)
    assert 0 in bits_by_round


def test_model_without_matrices_gets_a_note():
    assert "all are sent whole" in run("powersgd", rounds=1).notes[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch": 0}, "batch must be at least 1"),
        ({"aggregator": "median"}, "aggregator must be mean"),
        ({"downlink": "top-k"}, "downlink must be float32 or float64"),
        ({"downlink_mode": "individual"}, "shared or direct"),
        ({"downlink_mode": "shared", "server_optimizer": "adam"}, "needs server_optimizer=sgd"),
        ({"local_steps": 2, "local_epochs": 2}, "Give only one"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        configure("powersgd", **settings)
