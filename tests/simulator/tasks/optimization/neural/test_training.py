"""Every way of computing local steps agrees with a plain PyTorch implementation of FedAvg."""

import copy
from pathlib import Path

import numpy as np
import pytest

from protocols.optimization.parts.local_updates import LocalSteps
from simulator import run
from simulator.config.user_code import load_class
from simulator.tasks.optimization import CNN, MLP, LinearLoss, create_trained_module

torch = pytest.importorskip("torch")
nn = torch.nn
MODULES = Path(__file__).with_name("user_modules.py")
SHARD_SIZES = [12, 12, 30, 6]


def create_module(kind):
    torch.manual_seed(0)
    image, tied = nn.Unflatten(1, (1, 12, 12)), nn.Linear(8, 8)
    pooling = nn.ReLU(), nn.MaxPool2d(2)
    layers = {
        "dense": lambda: [nn.Linear(144, 8), nn.ReLU(), nn.Linear(8, 8), nn.Linear(8, 3)],
        "convolutional": lambda: [
            *(image, nn.Conv2d(1, 3, 3, padding=1), *pooling, nn.Conv2d(3, 4, 2), *pooling[::-1]),
            *(nn.Flatten(), nn.Linear(16, 3)),
        ],
        "strided": lambda: [image, nn.Conv2d(1, 2, 2, 2), *pooling, nn.Flatten(), nn.Linear(18, 3)],
        "batch norm": lambda: [nn.Linear(144, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)],
        "tied": lambda: [nn.Linear(144, 8), tied, nn.ReLU(), tied, nn.Linear(8, 3)],
        "frozen": lambda: [nn.Linear(144, 8).requires_grad_(False), nn.ReLU(), nn.Linear(8, 3)],
        "branching": lambda: [load_class(f"{MODULES}:Branching")(144, 3)],
        "running mean": lambda: [load_class(f"{MODULES}:RunningMean")()],
    }
    return nn.Sequential(*layers[kind]())


def split_shards(images):
    rows = images[0].reshape(60, -1), images[1]
    return list(zip(*(np.split(a, np.cumsum(SHARD_SIZES[:-1])) for a in rows), strict=True))


def compute_reference_state(module, shards, **options):
    """Two rounds of three full-batch steps of torch.optim.SGD, averaged by shard size."""
    state = copy.deepcopy(module.state_dict())
    for _ in range(2):
        totals = dict.fromkeys(state, 0)
        for rows, labels in shards:
            local = copy.deepcopy(module)
            local.load_state_dict(state)
            optimizer = torch.optim.SGD(local.parameters(), 0.1, **options)
            for _ in range(3):
                optimizer.zero_grad()
                scores = local(torch.tensor(rows).float())
                nn.functional.cross_entropy(scores, torch.tensor(labels)).backward()
                optimizer.step()
            for name, tensor in local.state_dict().items():
                totals[name] = totals[name] + tensor.double() * len(rows) / 60
        state = {name: total.float() for name, total in totals.items()}
    return state


def assert_states_close(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("batch_players", [False, True])
@pytest.mark.parametrize(
    ("kind", "is_fused"),
    [
        ("dense", True),
        ("convolutional", True),
        *((kind, False) for kind in ("strided", "batch norm", "tied", "frozen")),
        *((kind, False) for kind in ("branching", "running mean")),
    ],
)
def test_local_sgd_matches_plain_pytorch(kind, is_fused, batch_players, images):
    module, shards = create_module(kind), split_shards(images)
    settings = {"step": 0.1, "local_steps": 3, "batch": "all", "batch_players": batch_players}
    result = run("local-sgd", data=shards, model=module, rounds=2, **settings)
    assert_states_close(result.output["state_dict"], compute_reference_state(module, shards))
    trainer_name = "Batched" if batch_players else "Fused" if is_fused else "Looped"
    assert type(result.truth.objective.trainer).__name__ == f"{trainer_name}Trainer"
    assert any("vmap" in note for note in result.notes) == (batch_players and kind == "branching")


@pytest.mark.parametrize("batch_players", [False, True])
@pytest.mark.parametrize("kind", ["convolutional", "tied"])
def test_momentum_and_weight_decay_match_plain_pytorch(kind, batch_players, images):
    module, shards = create_module(kind), split_shards(images)
    settings = {"step": 0.1, "local_steps": 3, "batch": "all", "batch_players": batch_players}
    settings |= {"local_momentum": 0.5, "weight_decay": 0.06, "l2": 0.04}
    result = run("local-sgd", data=shards, model=module, rounds=2, **settings)
    expected = compute_reference_state(module, shards, momentum=0.5, weight_decay=0.1)
    assert_states_close(result.output["state_dict"], expected)


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        ("scaffold", {"local_epochs": 2, "batch": 5}),
        ("fedprox", {"local_epochs": 1, "batch": 10, "downlink": "sign", "participation": 0.75}),
        ("minibatch-sgd", {"batch": 8, "l2": 0.1}),
    ],
)
def test_fused_looped_and_batched_trainers_agree(protocol, settings, images):
    module, hooked = create_module("convolutional"), create_module("convolutional")
    hooked.register_forward_hook(lambda *arguments: None)  # A hook rules out fusion.
    settings = settings | {"data": split_shards(images), "step": 0.05, "rounds": 3}
    expected = run(protocol, model=module, **settings)
    for options in ({"model": hooked}, {"model": module, "batch_players": True}):
        actual = run(protocol, **options, **settings)
        assert type(actual.truth.objective.trainer) is not type(expected.truth.objective.trainer)
        assert_states_close(actual.output["state_dict"], expected.output["state_dict"])
        assert actual.bits == expected.bits


class PerPlayerSteps(LocalSteps):
    pass


def test_a_part_for_one_player_gets_the_same_dropout_and_buffers(images):
    settings = {"data": images, "loss": "softmax", "players": 40, "batch": 2, "rounds": 2}
    settings |= {"model": MLP(hidden=(4,), dropout=0.5, batch_norm=True), "split": "dirichlet"}
    expected = run("local-sgd", local_steps=2, **settings).output["state_dict"]
    update = PerPlayerSteps(local_steps=2, batch=settings.pop("batch"))
    assert_states_close(
        run("first-order", local_update=update, **settings).output["state_dict"], expected
    )


class NumpySquared(LinearLoss):
    def values(self, scores, targets):
        return (scores - targets) ** 2 / 2

    def slopes(self, scores, targets):
        return scores - targets


@pytest.mark.parametrize("options", [{"loss": NumpySquared}, {}])
def test_regression_in_large_units_is_the_same_with_autograd(options):
    settings = {"data": "penguins", "model": MLP(hidden=(16,)), "players": 2, "rounds": 10}
    expected = run("local-sgd", **settings).metrics["objective"]
    actual = run("local-sgd", batch_players=True, **options, **settings).metrics["objective"]
    assert actual == pytest.approx(expected, rel=1e-4)
    assert expected < 0.3 * 802**2 / 2  # The standard deviation of the target is 802 grams.


@pytest.mark.parametrize("dropout", [0, 1e-12])
def test_large_shards_are_processed_in_chunks(dropout):
    settings = {"data": "synthetic", "rows": 2500, "model": MLP(hidden=(4,), dropout=dropout)}
    states = [
        run("gd", players=count, step=0.5, rounds=2, precondition="none", **settings).output
        for count in (1, 5)
    ]
    assert_states_close(states[0]["state_dict"], states[1]["state_dict"])


def test_trained_built_in_network_keeps_its_statistics_inside_another_module():
    settings = {"data": "wine", "players": 1, "step": 0.1}
    first = run("gd", model=MLP(hidden=(4,)), rounds=2, **settings)
    second = run("gd", model=nn.Sequential(create_trained_module(first)), rounds=2, **settings)
    expected = run("gd", model=MLP(hidden=(4,)), rounds=4, **settings)
    assert second.metrics == pytest.approx(expected.metrics, rel=1e-5)


@pytest.mark.parametrize("channel_axis", [1, -1])
def test_cnn_standardizes_each_channel(channel_axis, images):
    pixels = np.stack([images[0], 100 + 10 * images[0], -images[0]], axis=channel_axis)
    result = run("gd", data=(pixels, images[1]), loss="softmax", model=CNN, players=2, rounds=1)
    module, mean = create_trained_module(result), images[0].mean()
    assert module[0].means.ravel().tolist() == pytest.approx([mean, 100 + 10 * mean, -mean], 1e-4)
    scores = module(torch.tensor(pixels).float())
    loss = nn.functional.cross_entropy(scores, torch.tensor(images[1])).item()
    assert loss == pytest.approx(result.metrics["objective"], rel=1e-5)
