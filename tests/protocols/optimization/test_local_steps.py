"""Local epochs, momentum and weight decay."""

from types import SimpleNamespace

import numpy as np
import pytest

from protocols.optimization.parts.batches import draw_epoch_rows
from protocols.optimization.parts.local_updates import LocalSteps
from simulator import Coins, InputError, run
from simulator.tasks.optimization import Objective

UNEVEN = {"players": 7, "split": "dirichlet", "concentration": 0.2, "step": 0.05, "rounds": 2}


class Constant(Objective):
    labels = "numbers"

    def start(self, features, classes):
        return np.array([4.0])

    def loss(self, x, features, targets):
        return np.mean((x - targets) ** 2) / 2

    def gradient(self, x, features, targets):
        return x - targets.mean()


class PerPlayerSteps(LocalSteps):
    pass


def test_momentum_and_weight_decay_match_hand_calculation():
    # u₁ = (4 − 2) + 0.25·4 = 3 and y₁ = 2.5; u₂ = 0.5·3 + 0.5 + 0.625 and y₂ = 1.1875.
    data = np.zeros((3, 1)), np.array([1.0, 1.5, 3.5])
    settings = {"local_steps": 2, "step": 0.5, "local_momentum": 0.5, "weight_decay": 0.25}
    result = run("local-sgd", data=data, loss=Constant, l2=0, players=1, rounds=1, **settings)
    assert result.output["weights"].tolist() == [1.1875]


def test_each_epoch_covers_every_row_in_batches_of_distinct_rows():
    sizes, index = np.array([10, 3, 0, 8]), np.arange(4)
    coins = Coins.from_seed(0, 0, "private").for_players(index)
    player = SimpleNamespace(index=index, shard=SimpleNamespace(sizes=sizes), private=coins)
    rows = draw_epoch_rows(player, 4, 2)
    for player_index, step_count in ((0, 3), (3, 2)):
        epochs = rows[: 2 * step_count, player_index].reshape(2, -1)
        assert [set(epoch) for epoch in epochs] == [set(range(sizes[player_index]))] * 2
        assert epochs[0].tolist() != epochs[1].tolist()
        assert {len(set(batch)) for batch in epochs.reshape(-1, 4)} == {4}
    assert rows[:2, 1, :3].tolist() == [[0, 1, 2]] * 2


def test_epochs_count_work_by_shard_size():
    result = run("local-sgd", local_epochs=3, batch=8, precondition="none", **UNEVEN)
    expected = sum(n if n <= 8 else 8 * -(-n // 8) for n in result.truth.sizes.tolist())
    assert result.ledger.exchanges["work"].sum() == 2 * 3 * expected


def test_epochs_do_not_depend_on_the_block():
    settings = {"local_epochs": 2, "batch": 8, "local_momentum": 0.5}
    expected = run("local-sgd", **settings, **UNEVEN).output["weights"]
    actual = run("first-order", local_update=PerPlayerSteps(**settings), **UNEVEN)
    np.testing.assert_allclose(actual.output["weights"], expected, rtol=1e-6)


def test_scaffold_with_momentum_reaches_the_optimum():
    assert run("scaffold", split="sorted", local_momentum=0.5, until=1e-8, rounds=500).succeeded


def test_steps_and_epochs_together_are_rejected():
    with pytest.raises(InputError, match="local_steps=5 and local_epochs=2"):
        run("local-sgd", local_steps=5, local_epochs=2)
