"""Curves, targets, counted work and the reference optimum."""

import numpy as np
import pytest

from simulator import DivergenceError, InputError, RunError, configure, run
from simulator.tasks.optimization import Objective, optimum, solver

# F(w, b) = ½((w − 1)² + b²) on these two rows.
LINE = {"data": (np.array([1.0, -1.0]), np.array([1.0, -1.0])), "loss": "squared", "l2": 0}
PLAIN = LINE | {"players": 1, "precondition": "none", "step": 0.5}


def test_curves_match_hand_calculation():
    curves = run("gd", rounds=2, curve=True, bandwidth=64, seconds_per_row=10, **PLAIN).curves()
    assert curves["gap"] == pytest.approx([1 / 8, 1 / 32])
    assert curves["objective"] == pytest.approx([1 / 8, 1 / 32])
    assert curves["gradient_norm_squared"] == pytest.approx([1 / 4, 1 / 16])
    assert curves["bits_up"].tolist() == [3 + 64, 3 + 128]
    assert curves["bits_down_per_player"].tolist() == [64, 128]
    assert curves["gradient_evaluations"].tolist() == [2, 4]
    assert curves["seconds"] == pytest.approx([22 + 3 / 64, 44 + 3 / 64])


@pytest.mark.parametrize(
    ("metric", "target", "rounds"), [("gradient_norm_squared", 0.02, 3), ("objective", 0.04, 2)]
)
def test_run_stops_at_a_target_on_any_metric(metric, target, rounds):
    result = run("gd", until=target, until_metric=metric, **PLAIN)
    assert (result.rounds, result.succeeded) == (rounds, True)


def test_accuracy_target_is_reached_from_below():
    settings = {"data": "digits", "holdout": 0.2, "until_metric": "test_accuracy"}
    curve = run("gd", until=0.9, **settings).curves()["test_accuracy"]
    assert len(curve) > 1
    assert curve[:-1].max() < 0.9 <= curve[-1]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"until": 0.5, "until_metric": "test_loss"}, "holdout="),
        ({"until_metric": "objective"}, "Add until="),
        ({"until": 90, "until_metric": "accuracy"}, "from 0 to 1"),
        ({"until": 0}, "above 0"),
    ],
)
def test_invalid_target_is_rejected(settings, reason):
    with pytest.raises(InputError, match=reason):
        run("gd", **settings)


@pytest.mark.parametrize(
    ("protocol", "settings", "total", "slowest"),
    [
        ("sgd", {}, 1, 1),
        ("minibatch-sgd", {"batch": 4}, 40, 4),
        ("gd", {"participation": 0.5}, 135, 27),
        ("local-sgd", {"batch": 4, "local_steps": 7}, 280, 28),
    ],
)
def test_round_is_charged_for_its_slowest_player(protocol, settings, total, slowest):
    result = run(protocol, rounds=2, step=0.1, seconds_per_row=1, **settings)
    assert result.gradient_evaluations == 2 * total
    assert result.timing.seconds == pytest.approx(2 * slowest, abs=1e-3)


def test_local_solve_costs_more_than_a_gradient():
    # Each Newton iteration evaluates a gradient and a Hessian of 14 columns on every row.
    assert run("one-shot").gradient_evaluations >= 2 * 15 * 270


def test_diverged_run_keeps_its_curves():
    with pytest.raises(DivergenceError) as caught:
        run("gd", curve=True, **PLAIN | {"step": 11})
    assert caught.value.curves["gap"][:2] == pytest.approx([50, 5000])
    assert caught.value.curves["bits_down"][:2].tolist() == [64, 128]


def test_player_metrics_are_scored_on_each_shard():
    data = np.array([0.0, 0.0, 0.0]), np.array([0.0, 0.5, 2.5])
    settings = {"data": data, "loss": "squared", "players": 2, "split": "order"}
    metrics = run("least-squares", player_metrics=True, **settings).output["players"]
    assert metrics == {"rows": [2, 1], "loss": pytest.approx([(0.5 + 0.125) / 2, 1.125])}


class Quadratic(Objective):
    def loss(self, x, features, targets):
        return np.mean((features @ x[1:] + x[0] - targets) ** 2) / 2

    def gradient(self, x, features, targets):
        errors = (features @ x[1:] + x[0] - targets) / len(targets)
        return np.append(errors.sum(), features.T @ errors)


def test_optimum_of_a_general_model_is_solved_only_on_request(monkeypatch):
    assert run("gd", **LINE | {"loss": Quadratic}, solve_optimum=True).metrics["optimum"] < 1e-12
    monkeypatch.setattr("simulator.tasks.optimization.problem.compute_optimum", lambda *_: 1 / 0)
    result = run("gd", loss=Quadratic, rounds=2, curve=True)
    assert "gap" not in result.metrics
    assert result.curve[-1] == result.metrics["objective"]
    with pytest.raises(RunError, match="ZeroDivisionError"):
        run("gd", loss=Quadratic, until=0.1)


def test_optimum_is_solved_once_for_all_splits(monkeypatch):
    calls, solve = [], optimum.solve_pooled_model
    monkeypatch.setattr(optimum, "solve_pooled_model", lambda pool: calls.append(1) or solve(pool))
    optima = {configure("gd", l2=0.0123).create_job(0, trial).truth.optimum for trial in range(3)}
    assert (len(calls), len(optima)) == (1, 1)
    assert configure("gd", l2=0.0123, holdout=0.5).create_job().truth.optimum not in optima


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"data": "mushrooms"}, 0.05022141124), ({"data": "longley", "l2": 0}, 26138.25173)],
)
def test_quasi_newton_start_gives_the_reference_optimum(monkeypatch, settings, expected):
    monkeypatch.setattr(solver, "_MAX_CHEAP_HESSIAN_PRODUCTS", 0)
    monkeypatch.setattr(optimum, "_optima", {})
    assert configure("gd", **settings).create_job().truth.optimum == pytest.approx(
        expected, rel=3e-10
    )


def test_objective_must_declare_how_it_takes_arbitrary_labels():
    class Signed(Quadratic):
        labels = "signs"

    with pytest.raises(InputError, match=r'labels 1 and 2.*labels = "signs"'):
        run("gd", data="mushrooms", loss=Quadratic)
    targets = configure("gd", data="mushrooms", loss=Signed).create_job().truth.pool.targets
    assert set(targets) == {-1, 1}
