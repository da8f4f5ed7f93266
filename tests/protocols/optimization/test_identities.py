"""Methods that must agree, and an instance small enough to solve by hand."""

import numpy as np
import pandas as pd
import pytest

from protocols.optimization.gd import GradientDescent
from protocols.optimization.scaffnew import Scaffnew
from protocols.optimization.scaffold import Scaffold
from simulator import configure, run

EXACT = {"compressor": "float64", "downlink": "float64", "precondition": "none"}
UNEVEN = {"split": "dirichlet", "players": 5, "rounds": 12, "step": 0.2, **EXACT}


def fit_model(protocol, **settings):
    output = run(protocol, **settings).output
    return np.append(output["weights"], output["intercept"])


@pytest.fixture(scope="module")
def pooled_descent():
    """Twelve steps on all the rows, in plain NumPy."""
    pool = configure("gd").create_job().truth.pool
    rows, labels, x = np.column_stack([pool.features, np.ones(270)]), pool.targets, np.zeros(14)
    for _ in range(12):
        slopes = -labels / (1 + np.exp(labels * (rows @ x)))
        x = x - 0.2 * (slopes @ rows / 270 + 0.001 * np.append(x[:-1], 0))
    return x


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        ("gd", {}),
        ("gd", {"split": "sorted", "players": 300}),
        ("gd", {"feedback": "ef14"}),
        ("sparse-gd", {}),
        ("minibatch-sgd", {"batch": 270}),
        ("local-sgd", {"batch": "all", "local_steps": 1}),
        ("scaffold", {"local_steps": 1}),
        ("scaffnew", {"probability": 1}),
        ("ef21", {}),
        ("diana", {}),
    ],
)
def test_it_is_gradient_descent(pooled_descent, protocol, settings):
    assert fit_model(protocol, **UNEVEN | settings) == pytest.approx(pooled_descent, abs=1e-13)


def test_one_local_step_is_minibatch_sgd(pooled_descent):
    local = fit_model("local-sgd", local_steps=1, batch=4, **UNEVEN)
    assert local == pytest.approx(fit_model("minibatch-sgd", batch=4, **UNEVEN), abs=1e-13)
    assert local != pytest.approx(pooled_descent, abs=1e-3)


def test_fedprox_without_its_pull_is_local_sgd():
    settings = UNEVEN | {"batch": 4, "participation": 0.6}
    assert (
        fit_model("fedprox", proximal=0, **settings) == fit_model("local-sgd", **settings)
    ).all()


def test_scaling_does_not_depend_on_the_split():
    settings = {"data": "penguins", "rounds": 5, "step": 0.1}
    uneven = fit_model("gd", split="dirichlet", players=30, **settings)
    assert uneven == pytest.approx(fit_model("gd", players=1, **settings), rel=1e-5)


def test_sparse_descent_finds_the_same_default_step_with_several_classes():
    generator = np.random.default_rng(0)
    data = generator.poisson(0.1, (60, 30)), generator.integers(3, size=60)
    settings = {"data": data, "loss": "softmax", "rounds": 3, **EXACT}
    sparse, dense = run("sparse-gd", **settings), run("gd", **settings)
    assert sparse.bits.down < 0.6 * dense.bits.down
    assert sparse.output["weights"] == pytest.approx(dense.output["weights"], rel=1e-5)


@pytest.mark.parametrize("data", ["heart_scale", "longley"])
def test_the_objective_never_rises_at_the_default_step(data):
    assert (np.diff(run("gd", data=data, split="sorted", rounds=30, curve=True).curve) < 0).all()


def instrument_protocol(method, observe):
    """The method's run on one uneven split, and what `observe` sees after each round, by block."""
    observations = {}

    class Instrumented(method):
        def work(self, task, player, broadcast=None):
            yield from super().work(task, player, broadcast)
            observations.setdefault(player.round, []).append(observe(self, player, broadcast))

    return Instrumented, observations


def compute_weighted_sum(player, rows):
    return player.shard.sizes @ rows / 270


def test_scaffold_broadcasts_the_mean_of_the_controls():
    method, observations = instrument_protocol(
        Scaffold, lambda _, p, down: (compute_weighted_sum(p, p.state.control), down[1])
    )
    run(method, **UNEVEN | {"compressor": "qsgd"})
    controls = sum(control for control, _ in observations[11])
    assert np.abs(controls).max() > 1e-3
    assert observations[12][0][1] == pytest.approx(controls, abs=1e-13)


def test_scaffnew_controls_sum_to_zero():
    method, observations = instrument_protocol(
        Scaffnew, lambda _, player, down: compute_weighted_sum(player, player.state.control)
    )
    run(method, **UNEVEN | {"compressor": "top-k"})
    assert np.abs(observations[12][0]).max() > 1e-4
    assert sum(observations[12]) == pytest.approx(0, abs=1e-13)


def test_error_feedback_delays_gradients_and_loses_none():
    def observe(_, player, x):
        return compute_weighted_sum(player, player.state.memory), compute_weighted_sum(
            player, player.shard.gradient(x)
        )

    method, observations = instrument_protocol(GradientDescent, observe)
    x = fit_model(method, **UNEVEN | {"compressor": "top-k", "feedback": True})
    residual = sum(memory for memory, _ in observations[12])
    gradients = sum(gradient for blocks in observations.values() for _, gradient in blocks)
    assert np.abs(residual).max() > 1e-3
    assert x - 0.2 * residual == pytest.approx(-0.2 * gradients, abs=1e-13)


def make_instance(copies=1):
    rows = [(1, 1, 1), (1, -1, -1)] * copies + [(2, 3, -3), (2, -3, 3)]
    table = pd.DataFrame(rows, columns=["player", "x", "y"])
    return {"data": table, "split_by": "player", "loss": "squared", "l2": 0}


def test_one_shot_averaging_is_no_better_than_the_start():
    result = run("one-shot", **make_instance())
    assert result.output["weights"] == pytest.approx([0], abs=1e-7)
    expected = {"objective": 2.5, "optimum": 0.9, "gap": 1.6, "gradient_norm_squared": 4**2}
    assert result.metrics == pytest.approx(expected)


@pytest.mark.parametrize(
    ("protocol", "settings", "copies", "weight"),
    [
        ("local-sgd", {"local_steps": 2, "rounds": 25}, 1, -40 / 59),
        ("fedprox", {"local_steps": 70, "proximal": 1, "rounds": 14}, 1, -2 / 7),
        ("scaffold", {"local_steps": 2, "rounds": 40}, 1, -0.8),
        ("scaffnew", {"probability": 0.5, "rounds": 80}, 1, -0.8),
        ("gd", {"rounds": 50}, 3, -0.5),
    ],
)
def test_where_methods_settle(protocol, settings, copies, weight):
    actual = fit_model(protocol, step=0.1, **settings, **make_instance(copies), **EXACT)
    assert actual == pytest.approx([weight, 0], abs=1e-6)


def test_schedules_divide_the_step():
    # Here ∇F = 5w + 4, so the first step gives w = −0.4 and the second adds −0.2 times a factor.
    factors = {"sqrt": 2**-0.5, "inverse": 0.5, "slow": 1.01**-0.5, "gradual": 1.001**-0.5}
    for schedule, factor in factors.items():
        actual = fit_model("gd", step=0.1, rounds=2, schedule=schedule, **make_instance(), **EXACT)
        assert actual[0] == pytest.approx(-0.4 - 0.2 * factor)


def test_sgd_weights_its_one_player_by_its_rows():
    # Gradients at 0 are −1 and 9 whichever row is drawn, and n·p_m is 1.5 and 0.5.
    steps = {
        fit_model("sgd", step=1 / 8, rounds=1, seed=s, **make_instance(3), **EXACT)[0]
        for s in range(8)
    }
    assert steps == {1.5 / 8, -4.5 / 8}
