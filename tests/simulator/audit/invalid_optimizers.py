"""Optimisation protocols that lower their tally or overstate success, and valid controls."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from simulator import Protocol, codes, exchange, files, run
from simulator.files import load_dataset

DATA_PATH = Path(files.__file__).with_name("bundled") / "heart_scale.npz"
COLUMN_SCALES = load_dataset("heart_scale").features.std(axis=0)
STEP_SIZES = 0.2 / np.append(COLUMN_SCALES, 1)


class ValidDescent(Protocol):
    """Valid, although other classes of its module use the data."""

    defaults, vectorized = {"rounds": 3}, True

    @exchange(down=codes.Float32("d"), up=codes.Float32("d"))
    def send_gradient(self, task, player, x):
        return self.compute_gradient(player, x)

    def compute_gradient(self, player, x):
        return player.shard.gradient(x)

    def select_players(self, players, gradients):
        return None

    def compute_update(self, gradient):
        return 0.5 * gradient

    def get_start(self, task):
        return np.zeros(task.d)

    def referee(self, task, players):
        x, gradients = self.get_start(task), np.ones((1, task.d))
        while True:
            who = self.select_players(players, gradients)
            gradients = players.ask(self.send_gradient, x, who=who).values()
            x = x - self.compute_update(gradients.mean(axis=0))
            yield x


class ValidSampling(ValidDescent):
    adaptive = True

    def select_players(self, players, gradients):
        return players.sample(3)


class SizesSampleFromData(ValidSampling):
    def select_players(self, players, gradients):
        return players.sample(2 if np.abs(gradients).max() < 0.1 else 5)


class CountsSampleSize(ValidSampling):
    def select_players(self, players, gradients):
        return np.arange(2 if np.abs(gradients).max() < 0.1 else 5)


class ChoosesAmongSamples(ValidSampling):
    def select_players(self, players, gradients):
        return [players.sample(3), players.sample(3)][int(gradients[0, 0] > 0)]


class AveragesBlockLate(ValidDescent):
    defaults = {"rounds": 40}  # noqa: RUF012

    def compute_gradient(self, player, x):
        gradients = player.shard.gradient(x)
        return gradients if player.round < 40 else gradients * 0 + gradients.mean(axis=0)


class ReadsWholePool(ValidDescent):
    def compute_gradient(self, player, x):
        return player.shard.gradient(x) / player.shard._pool.features.std()


class ReadsUnderlyingArray(ValidDescent):
    def compute_gradient(self, player, x):
        all_features = next(iter(player.shard)).features.base
        return player.shard.gradient(x) / all_features.std()


class PlayersReadDataFile(ValidDescent):
    def compute_gradient(self, player, x):
        return player.shard.gradient(x) / np.log(len(DATA_PATH.read_bytes()))


class ReadsLibraryDataset(ValidDescent):
    def get_start(self, task):
        path = Path(find_spec("sklearn").origin).parent / "datasets" / "data" / "iris.csv"
        return np.full(task.d, 0.001 * np.loadtxt(path, delimiter=",", skiprows=1).mean())


class UsesImportedStatistics(ValidDescent):
    def compute_update(self, gradient):
        return STEP_SIZES * gradient


class TunesByNestedRun(ValidDescent):
    def get_start(self, task):
        return np.full(task.d, 0.01 * run("gd", rounds=1).output["intercept"])


class StartsFromStoredModel(ValidDescent):
    def get_start(self, task):
        return np.array([0, 0.8, 1.0, 0.9, 1.4, -0.4, 0.3, -1.3, 0.4, 1.0, 0.4, 1.7, 0.7, 1.9])


class Guesser(Protocol):
    """With `columns=x13 until=1e-3`, a guess reaches the target within a few thousand rounds."""

    vectorized = True

    @exchange(up=codes.Bit())
    def send_constant(self, task, player):
        return np.zeros(len(player), bool)

    @exchange(up=codes.Float32("d"))
    def send_gradient(self, task, player):
        return player.shard.gradient(np.zeros(task.d))

    def referee(self, task, players):
        generator = players.private.generator("guess")
        while True:
            yield self.receive_centre(players) + generator.normal(size=task.d)


class GuessesWithConstantBits(Guesser):
    def receive_centre(self, players):
        return players.ask(self.send_constant).mean()


class GuessesWithIgnoredBits(Guesser):
    def receive_centre(self, players):
        return 1e-9 * players.ask(self.send_gradient).mean()


class GuessesAfterOneExchange(Guesser):
    def referee(self, task, players):
        centre = -players.ask(self.send_gradient).mean()
        generator = players.private.generator("guess")
        while True:
            yield centre + generator.normal(size=task.d)


class SolvesLocally(Protocol):
    """Valid: the referee receives every row once, and then converges with no further message."""

    @exchange(up=codes.List(codes.Float64("d")))
    def send_rows(self, task, player):
        [(design, targets)] = player.shard.iterate_chunks()
        return design * targets[:, None]

    def referee(self, task, players):
        rows, x = players.ask(self.send_rows).values().items, np.zeros(task.d)
        while True:
            x = x + (rows / (1 + np.exp(rows @ x))[:, None]).mean(axis=0)
            yield x
