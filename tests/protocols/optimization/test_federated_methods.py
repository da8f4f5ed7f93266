"""MARINA, LoCoDL, signSGD and layer-wise compression. The default problem has d = 14."""

import numpy as np
import pytest

from protocols.optimization.compressors import RandK, ScaledSign, TopK
from protocols.optimization.compressors.layerwise import Layerwise
from protocols.optimization.locodl import LoCoDL
from simulator import InputError, configure, run

EXACT = {"compressor": "float64", "downlink": "float64", "precondition": "none"}
PENALTY = 0.001 * np.append(np.ones(13), 0)


def fit_model(protocol, **settings):
    output = run(protocol, **settings).output
    return np.append(output["weights"], output["intercept"])


def create_gradient_function(**settings):
    """Return the players' weights, and a NumPy function from their models to their gradients."""
    truth = configure("gd", **settings).create_job().truth
    rows = np.column_stack([truth.pool.features, np.ones(270)]) * truth.pool.targets[:, None]
    shards = np.split(rows, np.cumsum(truth.sizes)[:-1])

    def compute_gradients(models):
        pairs = zip(shards, np.broadcast_to(models, (len(shards), 14)), strict=True)
        return np.array([PENALTY * x - 1 / (1 + np.exp(a @ x)) @ a / len(a) for a, x in pairs])

    return truth.sizes / 270, compute_gradients


@pytest.mark.parametrize("probability", [0.01, 0.5, 1])
def test_marina_without_compression_is_gradient_descent(probability):
    settings = {"split": "dirichlet", "rounds": 12, **EXACT}
    model = fit_model("marina", probability=probability, **settings)
    assert model == pytest.approx(fit_model("gd", **settings), abs=1e-13)


def test_marina_sends_whole_gradients_with_probability_theta():
    result = run("marina", rounds=200, solve_optimum=False)
    bits_up = result.ledger.by_round("up")[1:]
    assert result.resolved["probability"] == pytest.approx(2 / 14)
    assert bits_up[0] == 10 * 32 * 14
    assert set(bits_up) == {10 * 32 * 14, 10 * 32 * 2}
    assert set(result.ledger.by_round("down")[1:]) == {10 * 32 * 14}
    assert np.mean(bits_up == bits_up[0]) == pytest.approx(1 / 7, abs=0.13)  # Five deviations.


def test_marina_default_step_matches_hand_calculation():
    # Four players with L_m = 1 and p_m = 1/4; ω = 1 and θ = 1/2, so the variance term is 1/2.
    data = np.tile([[1.0], [-1.0]], (4, 1)), np.arange(8.0)
    result = run("marina", data=data, split="order", players=4, l2=0, precondition="none", rounds=1)
    assert result.resolved["step"] == pytest.approx(1 / (1 / 1.5 + 1 / 2))


@pytest.mark.statistical
@pytest.mark.parametrize("protocol", ["marina", "locodl"])
def test_compressed_method_reaches_the_optimum_on_unequal_shards(protocol):
    settings = {"compressor": "rand-k", "compressor.k": 7, "probability": 0.5}
    result = run(protocol, split="dirichlet", l2=0.1, rounds=200, **settings)
    assert result.metrics["gap"] < 1e-9


@pytest.mark.parametrize("protocol", ["marina", "locodl"])
def test_biased_compressor_is_rejected(protocol):
    with pytest.raises(InputError, match="needs an unbiased compressor"):
        configure(protocol, compressor="top-k")


def test_locodl_matches_a_numpy_reference():
    problem = {"split": "dirichlet", "players": 4}
    weights, compute_gradients = create_gradient_function(**problem)
    x, u, y, v, step = np.zeros((4, 14)), np.zeros((4, 14)), np.zeros(14), np.zeros(14), 0.5
    for _ in range(6):
        x = x - step * (compute_gradients(x) - PENALTY / 2 * x - u)
        y = y - step * (PENALTY / 2 * y - v)
        e = weights @ (x - y) / 2
        x, u, y, v = y + e, u + (e - (x - y)) / step, y + e, v + e / step
    model = fit_model("locodl", probability=1, step=step, rounds=6, **problem, **EXACT)
    assert model == pytest.approx(y, abs=1e-13)


def test_locodl_controls_sum_to_zero_under_compression():
    totals = []

    class Observed(LoCoDL):
        def update_copies(self, task, player, difference):
            super().update_copies(task, player, difference)
            controls = player.state.control, player.state.anchor_control
            totals.append([player.shard.sizes / 270 @ control for control in controls])

    run(Observed, compressor="rand-k", downlink="float64", split="dirichlet", rounds=5)
    player_total, anchor_total = np.reshape(totals, (5, -1, 2, 14)).sum(axis=1).swapaxes(0, 1)
    assert np.abs(anchor_total).max() > 1e-3
    assert player_total == pytest.approx(-anchor_total, abs=1e-14)


def test_locodl_bits_and_probability_match_hand_calculation():
    result = run("locodl", step=0.5, precondition="none", rounds=2)
    assert result.ledger.by_round("up").tolist() == [10 * 9, 10 * 9 * 14, 10 * 9 * 14]
    assert result.ledger.by_round("down").tolist() == [10 * 64, 10 * 32 * 14, 10 * 32 * 14]
    expected = np.sqrt((1 + 1 / 80) * (1 + 1 / 8) * 0.5 * 0.0005)
    assert result.resolved["probability"] == pytest.approx(expected)


def test_signsgd_vote_is_the_sign_of_the_median():
    problem = {"data": "synthetic", "rows": 270, "features": 13, "split": "sorted", "players": 5}
    compute_gradients, x = create_gradient_function(**problem)[1], np.zeros(14)
    for round_number in range(1, 9):
        x = x - 0.1 / np.sqrt(round_number) * np.sign(np.median(compute_gradients(x), axis=0))
    for mode in ("shared", "direct"):
        settings = {"downlink_mode": mode, "downlink": "float64", "precondition": "none"}
        model = fit_model("signsgd", step=0.1, schedule="sqrt", rounds=8, **settings, **problem)
        assert model == pytest.approx(x, abs=1e-13)


@pytest.mark.parametrize("players", [2, 5])
def test_signsgd_breaks_ties_by_parity_and_ignores_empty_players(players):
    # The two rows vote in opposite directions on both coordinates.
    problem = {"data": (np.ones((2, 1)), np.array([9.0, -9.0])), "loss": "squared", "l2": 0}
    settings = {"players": players, "step": 1, "schedule": "inverse", "precondition": "none"}
    assert fit_model("signsgd", rounds=1, **problem, **settings).tolist() == [1, 1]
    assert fit_model("signsgd", rounds=2, **problem, **settings).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("participation", "up", "down"), [(1, 140, 140), (0.3, 42, 3 * 32 * 14)])
def test_signsgd_bits_match_hand_calculation(participation, up, down):
    ledger = run("signsgd", participation=participation, rounds=2).ledger
    assert (ledger.by_round("up")[2], ledger.by_round("down")[2]) == (up, down)


def test_signsgd_default_step_matches_the_published_problem():
    result = run("signsgd", split="sorted", precondition="none", rounds=1)
    assert result.resolved["step"] == pytest.approx(1 / np.sqrt(14 * 1.08876), rel=1e-4)


def test_signsgd_default_step_scales_with_the_targets():
    features, targets = np.arange(20.0)[:, None], np.sin(np.arange(20.0))
    small, large = (fit_model("signsgd", data=(features, c * targets), rounds=5) for c in (1, 1024))
    assert large == pytest.approx(1024 * small)


def test_layerwise_top_k_keeps_the_largest_of_each_tensor():
    code = Layerwise(compressor=TopK(k=1), sizes=(3, 2)).code(5)
    assert code.round_trip([5, -7, 6, 0.25, 0.5])[0].tolist() == [0, -7, 0, 0, 0.5]


def test_layerwise_error_is_that_of_the_worst_tensor():
    assert Layerwise(compressor=RandK(k=2), sizes=(10, 4)).variance(14) == 4
    biased = Layerwise(compressor=TopK(k=2), sizes=(10, 4))
    assert (biased.variance(14), biased.contraction(14)) == (None, 0.2)


def test_layerwise_tensors_have_independent_coins():
    decoded = Layerwise(compressor=RandK(k=10), sizes=(99, 99)).code(198).round_trip(np.ones(198))
    assert decoded[0][:99].tolist() != decoded[0][99:].tolist()


@pytest.mark.parametrize(("layerwise", "scale_count"), [(False, 1), (True, 2)])
def test_layerwise_sign_sends_a_scale_for_each_tensor(layerwise, scale_count):
    settings = {"compressor": ScaledSign, "downlink": ScaledSign, "layerwise": layerwise}
    result = run("gd", until=1e-4, **settings)
    assert result.succeeded
    for direction in ("up", "down"):
        assert result.ledger.by_round(direction)[1] == 10 * (32 * scale_count + 14)
