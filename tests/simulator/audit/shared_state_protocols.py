"""Protocols with mutable state outside `player.state`, and with errors in inherited steps."""

from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from protocols.optimization.compressors import Compressor
from protocols.optimization.gd import GradientDescent
from simulator import Protocol, Survey, codes, exchange


class CountingSurvey(Survey):
    defaults: ClassVar = {"n": 4, "players": 40}

    def code(self, task):
        return codes.Below(task.n)

    def message(self, task, player):
        self.record_sample(player)
        return player.sample

    def decide(self, task, inbox):
        self.read_records(task)
        return inbox.counts(task.n) / inbox.count

    def record_sample(self, player):
        pass

    def read_records(self, task):
        pass


class SharesClassAttribute(CountingSurvey):
    samples: ClassVar = {}

    def record_sample(self, player):
        self.samples[player.index] = player.sample

    def read_records(self, task):
        return [self.samples.get(index) for index in range(task.players)]


RECORDS = SimpleNamespace(seen=set())


def count_records():
    return len(RECORDS.seen)


class SharesGlobalInUntakenBranch(CountingSurvey):
    def record_sample(self, player):
        RECORDS.seen.add(int(player.sample))

    def read_records(self, task):
        return count_records() if task.n > 1000 else None


def create_accumulator():
    total = np.zeros(1)

    def add_value(value):
        total[0] += value

    return staticmethod(add_value), staticmethod(lambda: total.sum())


class SharesClosure(CountingSurvey):
    add_value, get_total = create_accumulator()

    def record_sample(self, player):
        self.add_value(player.sample)

    def read_records(self, task):
        return self.get_total()


LOG = []


class LogsAtBothEnds(CountingSurvey):
    """Valid: nothing reads `LOG` or `counts`, which is also the name of a method of the inbox."""

    counts: ClassVar = {}

    def record_sample(self, player):
        LOG.append(player.sample)
        self.counts[player.index] = player.sample

    def read_records(self, task):
        LOG.append("decided")
        self.counts["referee"] = 1


SQUARES = {}


def get_square(value):
    if value not in SQUARES:
        SQUARES[value] = value**2
    return SQUARES[value]


class MemoizesAtBothEnds(CountingSurvey):
    """Valid: the keys depend on the data, but the values follow from the keys."""

    def record_sample(self, player):
        get_square(int(player.sample))

    def read_records(self, task):
        return get_square(task.n)


DOWNLINK = {}


class ReadsRefereeGlobal(Protocol):
    task, defaults = "learning", CountingSurvey.defaults

    @exchange(up=codes.Below("n"))
    def send_sample(self, task, player):
        return (player.sample + DOWNLINK["shift"]) % task.n

    def referee(self, task, players):
        DOWNLINK["shift"] = 0
        return players.ask(self.send_sample).counts(task.n) / task.players


class SmoothsOverPlayers(GradientDescent):
    defaults: ClassVar = {"rounds": 2, "step": 0.1}

    def reply(self, task, player, x):
        gradients = super().reply(task, player, x)
        return gradients + gradients.mean(axis=0)


class BlockScaleCompressor(Compressor):
    def write(self, writer, vectors):
        codes.Float32(vectors.shape[1]).write(writer, vectors / np.abs(vectors).max())

    def read(self, reader, d):
        return codes.Float32(d).read(reader)

    def contraction(self, d):
        return 0.5


class UsesBlockScale(GradientDescent):
    defaults: ClassVar = {**SmoothsOverPlayers.defaults, "compressor": BlockScaleCompressor}


class ResumesFromFile(Protocol):
    defaults: ClassVar = {"rounds": 2}
    model_file: str = ""

    @exchange(down=codes.Float32("d"), up=codes.Float32("d"))
    def send_gradient(self, task, player, x):
        return player.shard.gradient(x)

    def referee(self, task, players):
        try:
            x = np.load(self.model_file)
        except FileNotFoundError:
            x = np.zeros(task.d)
        while True:
            x = x - players.ask(self.send_gradient, x).mean()
            np.save(self.model_file, x)
            yield x
