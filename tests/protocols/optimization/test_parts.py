"""Built-in parts against hand calculations, and users' parts in every position."""

from types import SimpleNamespace

import numpy as np
import pytest

from protocols.optimization.local_sgd import LocalSGD
from protocols.optimization.parts import (
    Aggregator,
    Attack,
    Feedback,
    LocalUpdate,
    RefereeContext,
    ServerOptimizer,
    Transform,
)
from simulator import InputError, Protocol, RunError, check, codes, run
from simulator.config import registry

EXACT = {"compressor": "float64", "downlink": "float64", "precondition": "none"}
SAMPLED = {"participation": 0.5, "dropout": 0.2, "split": "dirichlet", "rounds": 6, "step": 0.1}
POINTS = np.array([(0, 0), (2, 0), (0, 3), (4, 5), (100, 100)], float)


def fit_model(protocol, **settings):
    output = run(protocol, **settings).output
    return np.append(output["weights"], output["intercept"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("momentum", [0.1, 0.14, 0.181]),
        ("adagrad", [0.099900, 0.055219, 0.059682]),
        ("adam", [0.099005, 0.134605, 0.171240]),
        ("yogi", [0.099005, 0.134464, 0.170845]),
    ],
)
def test_server_optimizer_matches_hand_calculation(name, expected):
    optimizer, x, iterates = ServerOptimizer.from_name(name), np.zeros(1), []
    state = SimpleNamespace(**optimizer.declare_referee_state(None))
    referee = RefereeContext(state, None, server_step=0.1)
    for change in (1, -0.5, 0.05):
        x = optimizer.update_model(None, referee, x, np.array([change]))
        iterates.append(x[0])
    assert iterates == pytest.approx(expected, abs=1e-6)


def test_momentum_without_memory_is_fedavg():
    settings = {"server_optimizer": "momentum", "server_optimizer.beta1": 0}
    assert fit_model("local-sgd", **SAMPLED, **settings) == pytest.approx(
        fit_model("local-sgd", **SAMPLED)
    )


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("median", {}, (2, 3)),
        ("trimmed-mean", {}, (2, 8 / 3)),
        ("trimmed-mean", {"f": 0}, (21.2, 21.6)),
        ("krum", {}, (0, 0)),
        ("geometric-median", {}, (1.668688, 2.367402)),
        # The first four points mix to (1.5, 2), and the outlier is then trimmed.
        ("trimmed-mean", {"mixing": True}, (1.5, 2)),
    ],
)
def test_robust_aggregator_matches_hand_calculation(name, settings, expected):
    aggregator, task = Aggregator.find(name)(**settings), SimpleNamespace(byzantine=1)
    result = aggregator.aggregate_updates(task, None, POINTS, np.full(5, 0.2))
    assert result == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("aggregator", "attack", "expected"),
    [
        ("median", {"attack": "sign-flip", "attack.scale": 10}, 0.27),
        ("trimmed-mean", {"attack": "little-is-enough"}, 0.68),
        ("geometric-median", {"attack": "little-is-enough"}, 0.17),
        ("mean", {"attack": "mimic"}, 0.013),
    ],
)
def test_attacks_match_an_independent_prototype(aggregator, attack, expected):
    problem = {"players": 12, "byzantine": 2, "split": "sorted", "step": 1 / 1.08876}
    result = run("gd", aggregator=aggregator, rounds=300, **problem, **attack, **EXACT)
    assert result.metrics["gap"] == pytest.approx(expected, rel=0.04)
    assert result.ledger.by_round("up")[1] == 12 * 64 * 14


def test_label_flip_cancels_an_honest_gradient_at_zero():
    settings = {"players": 2, "byzantine": 1, "attack": "label-flip", "step": 1, "rounds": 1}
    assert fit_model("gd", **settings, **EXACT) == pytest.approx(0, abs=1e-15)


def test_clip_and_noise_chain_in_order():
    settings = {"step": 1, "rounds": 1, "players": 1, **EXACT}
    chain = {"transform": "noise", "transform.scale": 100, "transform.then": "clip"}
    model = fit_model("gd", **settings, **chain, **{"transform.then.norm": 0.01})
    assert np.linalg.norm(model) == pytest.approx(0.01)
    assert model / 0.01 != pytest.approx(fit_model("gd", **settings, transform="clip"), abs=0.1)


class ThreeSteps(LocalUpdate):
    def compute_update(self, task, player, x):
        y = x
        for _ in range(3):
            y = y - player.step * player.shard.gradient(y)
        return y - x


class ClipToUnitNorm(Transform):
    def transform_update(self, task, player, update):
        return update / max(1, np.linalg.norm(update) / 0.05)


class Residual(Feedback):
    def declare_player_state(self, task):
        return {"residual": np.zeros(task.d)}

    def prepare_message(self, task, player, update):
        player.state.residual = player.state.residual + update
        return player.state.residual

    def update_memory(self, task, player, contracted):
        player.state.residual = player.state.residual - contracted


class WeightedSum(Aggregator):
    def aggregate_updates(self, task, referee, updates, weights):
        return weights @ updates


class HeavyBall(ServerOptimizer):
    def declare_referee_state(self, task):
        return {"velocity": 0.0}

    def update_model(self, task, referee, x, change):
        referee.state.velocity = 0.9 * referee.state.velocity + change
        return x + referee.server_step * referee.state.velocity


class Negate(Attack):
    def craft_update(self, task, player, honest_updates):
        return -honest_updates.mean(axis=0)


@pytest.mark.parametrize("compressor", registry.get_names("compressor"))
def test_single_player_parts_equal_the_built_ins(compressor):
    shared = SAMPLED | {"compressor": compressor, "byzantine": 1, "downlink": "qsgd"}
    own = {"transform": ClipToUnitNorm, "feedback": Residual, "aggregator": WeightedSum}
    own |= {"local_update": ThreeSteps, "server_optimizer": HeavyBall, "attack": Negate}
    built_in = {"transform": "clip", "transform.norm": 0.05, "feedback": "ef14"}
    built_in |= {"local_steps": 3, "batch": "all", "server_optimizer": "momentum"}
    expected = fit_model("local-sgd", **shared, **built_in)
    assert np.abs(expected).max() > 1e-3
    assert fit_model("first-order", **shared, **own) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("feedback", ["ef21", "diana"])
def test_feedback_memory_per_player_equals_its_weighted_sum(feedback):
    settings = {"compressor": "natural", "feedback": feedback, "split": "dirichlet", "step": 0.1}
    per_player = fit_model("gd", aggregator=WeightedSum, rounds=6, **settings)
    assert per_player == pytest.approx(fit_model("gd", rounds=6, **settings), abs=1e-9)


class DivideByLargestShard(Transform):
    def get_setup_code(self, task):
        return codes.EliasGamma()

    def compute_setup_message(self, task, player):
        return len(player.shard)

    def combine_setup_messages(self, task, messages):
        return messages.max()

    def transform_update(self, task, player, update):
        return update / player.setup[self]

    def transform_aggregate(self, task, referee, aggregate):
        return aggregate * referee.setup[self]


def test_part_setup_reaches_both_halves_and_is_counted():
    settings = {"step": 0.1, "rounds": 3, **EXACT}
    plain, result = run("gd", **settings), run("gd", transform=DivideByLargestShard, **settings)
    assert result.output["weights"] == pytest.approx(plain.output["weights"], abs=1e-14)
    assert result.bits.total - plain.bits.total == 2 * 10 * 9  # Elias gamma of 27, each way.


def test_attacks_and_individual_downlinks_keep_the_accounting_rules():
    settings = {"byzantine": 2, "aggregator": "median", "downlink": "top-k", "participation": 0.5}
    assert not check("local-sgd", rounds=3, **settings).failures


@pytest.mark.parametrize("name", ["gd", "local-sgd", "scaffold", "scaffnew", "accelerated-gd"])
def test_every_preset_uses_an_overridden_reply(name):
    class Frozen(Protocol.find(name)):
        def reply(self, task, player, x):
            return 0 * super().reply(task, player, x)

    assert not fit_model(Frozen, rounds=3).any()


def test_reply_sees_rows_in_the_agreed_basis():
    class OneStep(LocalSGD):
        def reply(self, task, player, x):
            return -player.step * player.shard.gradient(x)

    expected = fit_model("gd", step=0.1, rounds=4)
    assert fit_model(OneStep, step=0.1, rounds=4) == pytest.approx(expected, abs=1e-6)


def test_state_hook_of_a_local_update_runs_without_feedback():
    class RepeatPlusOne(LocalUpdate):
        def declare_player_state(self, task):
            return {"previous": np.zeros(task.d)}

        def compute_update(self, task, player, x):
            return 0.001 + player.state.previous

        def update_player_state(self, task, player, contracted):
            player.state.previous = contracted[0]

    model = fit_model("first-order", local_update=RepeatPlusOne, rounds=3, **EXACT)
    assert model == pytest.approx(0.001 * (1 + 2 + 3))


def test_attackers_are_rejected_for_other_methods_before_any_run():
    with pytest.raises(InputError, match="does not simulate attacks"):
        check("lbfgs", byzantine=1)


def test_a_scalar_from_a_hook_is_rejected():
    class Scalar(Aggregator):
        def aggregate_updates(self, task, referee, updates, weights):
            return np.median(updates)

    with pytest.raises(RunError, match=r"Scalar.aggregate_updates must return .* \(14,\)"):
        run("gd", aggregator=Scalar)


@pytest.mark.parametrize(
    ("protocol", "settings", "reason"),
    [
        ("gd", {"attack": "mimic"}, "Add byzantine="),
        ("gd", {"byzantine": 4, "players": 10, "aggregator": "krum"}, "more than 10 players"),
        ("gd", {"byzantine": 3, "players": 3}, "no honest player"),
        ("lbfgs", {"byzantine": 1}, "does not simulate attacks"),
        ("scaffold", {"byzantine": 1}, "attack=label-flip"),
        ("scaffnew", {"aggregator": "median"}, "Unknown setting"),
    ],
)
def test_invalid_combinations_are_rejected(protocol, settings, reason):
    with pytest.raises(InputError, match=reason):
        run(protocol, **settings)
