"""Default steps, aggregation, feedback and preconditioning lead to right comparisons."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from simulator import run

EXACT = {"compressor": "float64", "downlink": "float64", "precondition": "none"}
# Player 1 holds (0, 0) six times and (±2, 0); player 2 holds (±3, 0). With the intercept's column
# of ones, L_m = (1, 9) and R_m = (5, 10). With p = (0.8, 0.2), L = 2.6; and M_m = (1, 5).
ROWS = [(1, 0)] * 6 + [(1, 2), (1, -2), (2, 3), (2, -3)]
TABLE = pd.DataFrame(ROWS, columns=["player", "x"]).assign(y=[0.0, 1.0] * 5)
PROBLEM = {"data": TABLE, "split_by": "player", "l2": 0, "precondition": "none", "rounds": 1}


@pytest.mark.parametrize(
    ("protocol", "settings", "step", "server_step"),
    [
        ("gd", {}, 1.5 / 2.6, 1),
        ("gd", {"step_multiplier": 0.25}, 0.25 * 1.5 / 2.6, 1),
        ("gd", {"loss": "logistic"}, 1.9 / (2.6 / 4), 1),
        ("sparse-gd", {}, 1.5 / 2.6, None),
        ("accelerated-gd", {}, 1 / 2.6, 1),
        # One of two players: max n·p_m·L_m.
        ("gd", {"participation": 0.5}, 1.5 / 3.6, 1),
        ("gd", {"dropout": 0.5}, 1.5 / 3.6, 1),
        ("sgd", {}, 1.5 / (2 * 0.8 * 5), 1),
        # Two of eight rows have 3/7 of one row's variance; player 2 uses both of its rows.
        ("minibatch-sgd", {"batch": 2}, 1.5 / (2.6 + 0.8 * 3 / 7 * (5 - 1)), 1),
        ("local-sgd", {"local_steps": 1}, 1.5 / 9, 1),
        ("local-sgd", {"local_steps": 100}, 1.5 / 9, 1),
        ("fedprox", {"proximal": 1}, 1.5 / 10, 1),
        ("scaffold", {"loss": "logistic"}, 1.9 / (9 / 4), 1),
        ("scaffnew", {}, 1.5 / 9, 1),
        # top-1 of 2 delays by one round, and Σ p_m M_m = 1.8.
        ("ef21", {}, 1.5 / 2.6, 1),
        ("gd", {"downlink": "top-k"}, 1.5 / (2 * 1.8), 1),
        ("gd", {"downlink": "rand-k", "compressor": "top-k"}, 1.5 / (5.2 * 1.8), 1),
        ("gd", {"downlink": "top-k", "compressor": "top-k", "feedback": True}, 1.5 / (3 * 1.8), 1),
        # rand-1 of 2 has ω = 1, and n·Σ p_m² = 1.36.
        ("diana", {"compressor": "rand-k"}, 1.5 / (2.6 + 2 * 0.2 * 9), 1),
        ("local-sgd", {"compressor": "rand-k"}, 1.5 / 9, 1.5 / (1 + 1.36 / 2)),
        ("local-sgd", {"compressor": "rand-k", "step": 0.1}, 0.1, 1),
        ("local-sgd", {"server_optimizer": "adam"}, 1.5 / 9, 0.1),
    ],
)
def test_default_step_matches_its_formula(protocol, settings, step, server_step):
    resolved = run(protocol, **PROBLEM | {"loss": "squared"} | settings).resolved
    assert resolved["step"] == pytest.approx(step, rel=1e-6)
    assert resolved.get("server_step") == pytest.approx(server_step)


def make_unequal_shards():
    """Eighteen rows with target 0 and two with target 10, so the best intercept is 1."""
    rows = [("big", x, 0.0) for x in (1, -1) * 9] + [("small", x, 10.0) for x in (1, -1)]
    table = pd.DataFrame(rows, columns=["site", "x", "y"])
    return {"data": table, "split_by": "site", "loss": "squared"}


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        *itertools.product(["gd", "scaffold"], [{"participation": 0.5}, {"dropout": 0.5}]),
        ("local-sgd", {"participation": 0.5, "local_steps": 1}),
        ("sparse-gd", {"dropout": 0.5}),
    ],
)
@pytest.mark.statistical
def test_partial_replies_give_an_unbiased_step(protocol, settings):
    # At 0 the gradients in the intercept are 0 and −10, so a full step of 1 gives 1. The unbiased
    # step is 0 or 2 if one player replies, and the self-normalised one would be 0 or 10.
    settings = settings | {"step": 1, "rounds": 1} | make_unequal_shards()
    settings |= {"local_steps": 1} if protocol == "scaffold" else {}
    results = [run(protocol, seed=seed, **settings) for seed in range(30)]
    single = [r for r in results if r.ledger.exchanges["replied"][-1] == 1]
    assert {round(result.output["intercept"], 5) for result in single} == {0, 2}


@pytest.mark.statistical
def test_partial_participation_converges_to_the_optimum():
    settings = {"participation": 0.5, "schedule": "inverse", "rounds": 1000}
    # The iterate is near a mean of 1,000 draws with standard deviation 1, so 0.2 is 6 deviations.
    result = run("gd", **settings, **make_unequal_shards())
    assert result.output["intercept"] == pytest.approx(1, abs=0.2)
    biased = run("gd", aggregator="normalized-mean", **settings, **make_unequal_shards())
    assert biased.output["intercept"] > 4


@pytest.mark.statistical
def test_local_steps_save_rounds_on_an_iid_split():
    settings = {"data": "mushrooms", "until": 1e-2}
    one, ten = (run("local-sgd", local_steps=k, **settings).rounds for k in (1, 10))
    assert 4 * ten <= one


def test_local_sgd_drift_decays_on_a_sorted_split():
    # The bias is proportional to the step, so the gap is proportional to its square.
    data = np.array([1.0, -1, 3, -3]), np.array([1.0, -1, -3, 3])
    settings = {"data": data, "loss": "squared", "players": 2, "split": "order", "rounds": 1500}
    curve = run("local-sgd", local_steps=2, step_multiplier=0.25, curve=True, **settings).curve
    # With two steps a round, the squared step is divided by 2 in round 501 and by 4 in round 1500.
    assert curve[1499] == pytest.approx(curve[500] / 2, rel=0.1)


@pytest.mark.parametrize("step", [0.1, None])
@pytest.mark.statistical
def test_compression_keeps_the_progress_of_local_sgd(step):
    settings = {"data": "digits", "players": 100, "split": "dirichlet", "participation": 0.1}
    settings |= {"step": step, "rounds": 15}
    exact = run("local-sgd", **settings)
    gaps = [run("local-sgd", compressor=c, **settings).metrics["gap"] for c in ("float16", "top-k")]
    assert gaps[0] == pytest.approx(exact.metrics["gap"], rel=0.01)
    assert gaps[1] < 2 * exact.metrics["gap"]
    half = run("local-sgd", downlink="float16", **settings)
    assert 2 * half.ledger.by_round("down")[1] == exact.ledger.by_round("down")[1]
    assert half.metrics["gap"] == pytest.approx(exact.metrics["gap"], rel=0.01)


def test_individual_downlink_copies_survive_dropout():
    settings = {"participation": 0.5, "dropout": 0.4, "step": 0.1, "rounds": 20, **EXACT}
    tracked = run("scaffold", downlink_mode="individual", **settings).output["weights"]
    assert tracked == pytest.approx(run("scaffold", **settings).output["weights"], abs=1e-12)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_scaling_does_not_inflate_a_rare_feature(is_sparse):
    features = np.zeros((1024, 8))
    features[np.arange(8), np.arange(8)] = 1
    data = sparse.csr_array(features) if is_sparse else features, np.arange(1024) / 1024
    # A standardised value would be √1023, which is 16 times the limit of 2.
    result = run("sgd", data=data, loss="squared", l2=0, players=1, rounds=1)
    assert result.resolved["step"] == pytest.approx(1.5 / (1 + 2**2), rel=0.01)


def test_resolved_settings_are_printed_and_in_the_document():
    result = run("local-sgd", compressor="top-k", step=0.25, rounds=1)
    expected = {"step": 0.25, "server_step": 1, "feedback": "ef14", "precondition": "scale"}
    for name, value in (expected | {"l2": 0.001}).items():
        assert result.to_dict()["resolved"][name] == value
        assert f"{name}={value}" in repr(result).split()
