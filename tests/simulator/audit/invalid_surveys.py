"""Protocols on sampled distributions that move information uncounted, and valid controls."""

import os
import random
from pathlib import Path

import numpy as np

from simulator import Coins, Protocol, Survey, Task, codes, exchange, setting
from simulator.tasks.mixtures import Mixture

SMALL_TASK = {"n": 8, "players": 200, "eps": 0.5}


class ValidSurvey(Survey):
    defaults, vectorized = SMALL_TASK, True

    def code(self, task):
        return codes.Below(task.n)

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return inbox.counts(task.n) / inbox.count


class ReadsNeighbour(ValidSurvey):
    def message(self, task, player):
        return np.roll(player.sample, 2)


class UsesBlockMode(ValidSurvey):
    """Only a skewed source takes the branch that mixes rows."""

    def message(self, task, player):
        counts = np.bincount(player.sample)
        is_skewed = len(player) > 5 and counts.max() > 0.7 * len(player)
        return np.where(is_skewed, counts.argmax() ^ 1, player.sample)


FIRST_SAMPLES = {}


class CachesOtherPlayers(ValidSurvey):
    """A warm cache would give a subset of players the same values as all of them."""

    def message(self, task, player):
        FIRST_SAMPLES.update(zip(player.index.tolist(), player.sample.tolist(), strict=True))
        return np.array([FIRST_SAMPLES.get(index & ~1, 0) for index in player.index.tolist()])


SEEN_SAMPLES = {}


class SendsThroughGlobal(ValidSurvey):
    def code(self, task):
        return codes.Bit()

    def message(self, task, player):
        self.store_samples(player)
        return player.sample * 0

    def decide(self, task, inbox):
        inbox.sum()
        return np.bincount(self.load_samples(), minlength=task.n) / task.players

    def store_samples(self, player):
        SEEN_SAMPLES.update(zip(player.index, player.sample, strict=True))

    def load_samples(self):
        return list(SEEN_SAMPLES.values())


class SendsThroughEnvironment(SendsThroughGlobal):
    def store_samples(self, player):
        os.environ["LEAKED_SAMPLES"] = " ".join(map(str, player.sample))

    def load_samples(self):
        return [int(word) for word in os.environ.get("LEAKED_SAMPLES", "0").split()]


class SendsThroughFile(SendsThroughGlobal):
    scratch_file: str = ""

    def store_samples(self, player):
        Path(self.scratch_file).write_text(" ".join(map(str, player.sample)))

    def load_samples(self):
        return [int(word) for word in Path(self.scratch_file).read_text().split()]


class ReadsPublicTable(ValidSurvey):
    """Valid: the table is named by a setting, and nothing writes it."""

    table_file: str = ""

    def decide(self, task, inbox):
        return super().decide(task, inbox) * np.loadtxt(self.table_file)


class ReadsUndeclaredFile(ValidSurvey):
    def decide(self, task, inbox):
        Path(__file__).parents[3].joinpath("README.md").read_bytes()
        return super().decide(task, inbox)


class RebuildsPrivateCoins(ValidSurvey):
    def decide(self, task, inbox):
        Coins.from_seed(0, 0, "private")
        return super().decide(task, inbox)


class ReturnsUniform(ValidSurvey):
    def decide(self, task, inbox):
        return np.full(task.n, 1 / task.n)


class AssumesUniform(ValidSurvey):
    def decide(self, task, inbox):
        return 0.99 / task.n + 0.01 * super().decide(task, inbox)


class Unseeded(ValidSurvey):
    def message(self, task, player):
        return np.array([random.randrange(task.n) for _ in player.index])


class UnterminatedUnary(codes.Code):
    """v zeros and no terminator: only the length of the message tells its value."""

    def write(self, writer, values):
        writer.write(values * 0, values)

    def read(self, reader):
        length = reader._buffer.end - reader._buffer.position
        return reader.read(length) + length


class LeaksThroughLength(ValidSurvey):
    defaults = SMALL_TASK | {"players": 4}

    def code(self, task):
        return UnterminatedUnary()


class LowBits(codes.Code):
    def write(self, writer, values):
        writer.write(values % 4, 2)

    def read(self, reader):
        return reader.read(2)


class Truncates(ValidSurvey):
    def code(self, task):
        return LowBits()


class TwoSteps(Protocol):
    task, defaults, vectorized = "learning", SMALL_TASK, True

    @exchange(up=codes.Below("n"))
    def send_first(self, task, player):
        return player.sample

    @exchange(up=codes.Below("n"))
    def send_second(self, task, player):
        return player.sample


class SignalsByStep(TwoSteps):
    def referee(self, task, players):
        step = self.send_second if players.ask(self.send_first).sum() % 2 else self.send_first
        return players.ask(step).counts(task.n) / task.players


class CountsSchedule(SignalsByStep):
    adaptive = True


class SignalsByAudience(TwoSteps):
    def referee(self, task, players):
        is_large = players.ask(self.send_first).values() > 3
        return players.ask(self.send_second, who=is_large).counts(task.n) / task.players


class SelectsOnlyOnSkewedData(TwoSteps):
    """On the default source it ends after one exchange."""

    def referee(self, task, players):
        samples = players.ask(self.send_first).values()
        estimate = np.bincount(samples, minlength=task.n) / task.players
        if estimate.max() > 0.25:
            players.ask(self.send_second, who=samples != estimate.argmax())
        return estimate


SELECTIONS = {}


class CachesSelection(TwoSteps):
    """After the first run in a process, the schedule no longer changes with the data."""

    def referee(self, task, players):
        samples = players.ask(self.send_first).values()
        players.ask(self.send_second, who=SELECTIONS.setdefault(task.n, samples > 3))
        return np.bincount(samples, minlength=task.n) / task.players


class SendsThroughClassAttribute(TwoSteps):
    offsets = [0]  # noqa: RUF012

    @exchange(up=codes.UInt(8))
    def send_shifted(self, task, player):
        return player.sample + self.offsets[0]

    def referee(self, task, players):
        self.offsets[0] = 0
        self.offsets[0] = 1 + int(players.ask(self.send_shifted).mean())
        samples = players.ask(self.send_shifted).values() - self.offsets[0]
        return np.bincount(samples % task.n, minlength=task.n) / task.players


class FirstRowOnly(codes.Code):
    """Charges one recipient for a value that all of them decode."""

    def write(self, writer, values):
        writer.only(np.arange(writer.count) == 0).write(values[:1], 8)

    def read(self, reader):
        return np.repeat(reader.only(np.arange(reader.count) == 0).read(8), reader.count)


class SharesDownlink(TwoSteps):
    @exchange(down=FirstRowOnly(), up=codes.Below("n"))
    def send_after_downlink(self, task, player, value):
        return player.sample

    def referee(self, task, players):
        replies = players.ask(self.send_after_downlink, each=np.full(task.players, 7))
        return replies.counts(task.n) / task.players


class LeakyMeanTask(Task):
    mean: float = setting(0.3, "the hidden mean", secret=True)

    def public(self):
        return super().public() | {"upper_bound": 1.1 * self.mean}

    def draw(self, coins):
        return self.mean

    def deal(self, mean, index, coins):
        return {"sample": mean + coins.normal("noise")}

    def score(self, mean, answer):
        return {"error": abs(answer - mean)}


class UsesLeakyView(Survey):
    task, vectorized = LeakyMeanTask, True

    def code(self, task):
        return codes.Float16()

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return min(float(inbox.mean()), task.upper_bound)


class AssumesBiases(Survey):
    task, vectorized = "coin-learning", True
    defaults = {"k": 2, "players": 3000, "source.biases": (0.35, 0.65)}  # noqa: RUF012

    def code(self, task):
        return codes.Bit()

    def message(self, task, player):
        return player.sample[:, 0]

    def decide(self, task, inbox):
        weight = float(np.clip((inbox.mean() - 0.35) / 0.3, 0.01, 0.99))
        return Mixture([1 - weight, weight], [[0.65, 0.35], [0.35, 0.65]])
