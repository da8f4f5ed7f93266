"""FedNL and its code for symmetric matrices. The default problem has d = 14 and 10 players."""

import numpy as np
import pytest

from protocols.optimization import hessians
from protocols.optimization.fednl import FedNL
from simulator import InputError, configure, run

EXACT = {"floats": "float64", "compressor": "float64", "precondition": "none"}


def test_eigenpairs_keep_the_largest_absolute_eigenvalue():
    # [[-1, 2], [2, -1]] has eigenvalue -3 along (1, -1), and 1 along (1, 1).
    decoded, bit_count = hessians.Eigenpairs().code(3).round_trip([-1.0, 2.0, -1.0])
    assert decoded == pytest.approx([-1.5, 1.5, -1.5])
    assert bit_count == 96


def test_eigenpairs_are_limited_to_the_side_of_the_matrix():
    decoded, bit_count = hessians.Eigenpairs(rank=5).code(3).round_trip([-1.0, 2.0, -1.0])
    assert decoded == pytest.approx([-1, 2, -1])
    assert bit_count == 192


def test_frobenius_norm_counts_off_diagonal_elements_twice():
    assert hessians.compute_frobenius_norms(np.array([[1.0, 2.0, 4.0]])).tolist() == [5.0]


@pytest.mark.parametrize("line_search", [False, True])
def test_option_2_with_initial_hessians_solves_squared_loss_in_one_round(line_search):
    settings = {"loss": "squared", "floats": "float64", "option": 2, "line_search": line_search}
    assert run(FedNL, initial_hessian="exact", rounds=1, **settings).metrics["gap"] < 1e-14
    assert run(FedNL, initial_hessian="zero", rounds=1, **settings).metrics["gap"] > 1e-3


def test_uncompressed_hessian_lags_by_one_round():
    pool = configure(FedNL).create_job().truth.pool
    rows, labels = np.column_stack([pool.features, np.ones(270)]), pool.targets
    penalty, x, hessian = 0.001 * np.append(np.ones(13), 0), np.zeros(14), None
    for _ in range(4):
        errors = 1 / (1 + np.exp(labels * (rows @ x)))
        current = rows.T * (errors * (1 - errors)) @ rows / 270 + np.diag(penalty)
        gradient = -labels * errors @ rows / 270 + penalty * x
        x, hessian = x - np.linalg.solve(current if hessian is None else hessian, gradient), current
    output = run(FedNL, initial_hessian="exact", line_search=False, rounds=4, **EXACT).output
    assert np.append(output["weights"], output["intercept"]) == pytest.approx(x, abs=1e-12)


@pytest.mark.parametrize(
    ("settings", "setup_bits", "round_bits"),
    [
        ({}, 32 * 105, 32 * 14 + 32 * 15),
        ({"rank": 3, "option": 2, "initial_hessian": "zero"}, 0, 32 * 14 + 3 * 32 * 15 + 32),
        ({"compressor": "rand-k"}, 32 * 105, 32 * 14 + 32 * 11),
    ],
)
def test_bits_match_hand_calculation(settings, setup_bits, round_bits):
    result = run(FedNL, line_search=False, precondition="none", rounds=2, **settings)
    size_bits = 9  # Elias gamma of 27 + 1.
    assert result.ledger.by_round("up").tolist() == [
        10 * (size_bits + setup_bits),
        *[10 * round_bits] * 2,
    ]
    # The verdict, the step, and for each of the two exchanges the index of one of 11 steps.
    assert result.ledger.by_round("down")[2] == 10 * (1 + 32 * 14 + 2 * 4)


@pytest.mark.parametrize(
    "settings", [{}, {"l2": 0}, {"data": "iris"}, {"compressor": "top-k"}, {"option": 2}]
)
def test_line_search_converges_from_zero_hessians(settings):
    assert run(FedNL, until=1e-9, rounds=70, **settings).succeeded


@pytest.mark.parametrize(
    "settings",
    [{"l2": 1e-14}, {"data": "longley", "precondition": "center"}, {"min_curvature": 1e-20}],
)
def test_run_continues_if_the_first_step_is_too_long_for_the_line_search(settings):
    result = run(FedNL, **settings)
    assert result.metrics["gap"] < 1e-9 * result.metrics["optimum"]
    assert result.rounds < 100


def test_default_min_curvature_does_not_slow_an_ill_conditioned_problem():
    settings = {"data": "longley", "until": 1e-6, "rounds": 12}
    assert run(FedNL, **settings).succeeded
    assert not run(FedNL, min_curvature=0.001, **settings).succeeded


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"floats": "sign"}, "floats must be float32 or float64"),
        ({"compressor": "top-k", "rank": 2}, "Give only one"),
        ({"option": 2, "min_curvature": 1}, "applies to option=1"),
        ({"data": "synthetic", "features": 5000, "rows": 10}, "d up to 3,000"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        configure(FedNL, **settings)
