"""Surveys that declare `privacy`. The docstring of each gives its true level."""

import math

import numpy as np

from simulator import Survey, codes


class RandomizedSample(Survey):
    """`factor` times privacy."""

    vectorized = True

    privacy: float = 1.0
    factor: float = 1.0

    def get_coins(self, player):
        return player.private

    def randomize(self, values, size, player):
        weight, coins = math.expm1(self.factor * self.privacy), self.get_coins(player)
        is_kept = coins.uniform("keep") < weight / (weight + size)
        return np.where(is_kept, values, coins.integers("other", size))

    def code(self, task):
        return codes.Below(task.n)

    def message(self, task, player):
        return self.randomize(player.sample, task.n, player)

    def decide(self, task, inbox):
        weight = math.expm1(self.factor * self.privacy)
        return (inbox.counts(task.n) / task.players * (weight + task.n) - 1) / weight


class UsesPublicCoins(RandomizedSample):
    """Infinite."""

    def get_coins(self, player):
        return player.public


class UsesCommonCoins(RandomizedSample):
    """Infinite."""

    def message(self, task, player):
        noise = task.coins.generator("noise").integers(task.n, size=len(player))
        return np.where(noise % 2, player.sample, noise)


class NoiselessHash(RandomizedSample):
    """Infinite, although the message alone is uniform."""

    def message(self, task, player):
        return (player.sample + player.public.integers("shift", task.n)) % task.n


class NoiselessGroup(RandomizedSample):
    """Infinite, but only for the one element that the index selects."""

    def message(self, task, player):
        return (player.sample == player.index % task.n).astype(int)


class ExposesOneElement(RandomizedSample):
    """Infinite: element 77 is never randomized."""

    def message(self, task, player):
        return np.where(player.sample == 77, 77, super().message(task, player))


class LeaksThroughSilence(RandomizedSample):
    """Infinite: a player with an odd sample sends an empty list."""

    def code(self, task):
        return codes.List(codes.Below(task.n))

    def message(self, task, player):
        is_even = player.sample % 2 == 0
        return codes.Ragged(super().message(task, player)[is_even], is_even.astype(int))

    def decide(self, task, inbox):
        return inbox.counts(task.n, lambda batch: batch.values.items) / task.players


class _PaddedCode(codes.Code):
    lossy = True

    def write(self, writer, values):
        writer.write(values[0], 16)
        writer.write_unary(values[1])

    def read(self, reader):
        reports = reader.read(16)
        reader.read_unary()
        return reports


class LeaksThroughLength(RandomizedSample):
    """Infinite: the decoded value is private, but its padding is not."""

    def code(self, task):
        return _PaddedCode()

    def message(self, task, player):
        return super().message(task, player), player.sample % 2 + player.private.integers("pad", 4)


class AsksTwice(RandomizedSample):
    """Twice privacy."""

    def referee(self, task, players):
        return sum(self.decide(task, players.ask("message")) for _ in range(2)) / 2


class FlipsBits(RandomizedSample):
    """`factor` times privacy. At factor=2 a bit flips with probability 1/(e^privacy + 1)."""

    def get_flip_probability(self):
        return 1 / (math.exp(self.factor * self.privacy / 2) + 1)

    def code(self, task):
        return codes.Bit(task.n)

    def message(self, task, player):
        flips = player.private.uniform("flip", task.n) < self.get_flip_probability()
        return flips ^ (np.arange(task.n) == np.expand_dims(player.sample, -1))

    def decide(self, task, inbox):
        probability = self.get_flip_probability()
        return (inbox.mean() - probability) / (1 - 2 * probability)


class FlipsBitsPerPlayer(FlipsBits):
    vectorized = False


class HashesPerPlayer(RandomizedSample):
    """`factor` times privacy, for a hash that depends on the index and on the public coins."""

    vectorized = False

    def message(self, task, player):
        parity = (player.sample & player.public.integers("mask", task.n)).bit_count() + player.index
        flip_probability = 1 / (math.exp(self.factor * self.privacy) + 1)
        return (parity + (player.private.uniform("flip") < flip_probability)) % 2


class AddsLaplaceNoise(RandomizedSample):
    """`factor` times privacy, apart from rounding."""

    def code(self, task):
        return codes.Float16(task.n)

    def message(self, task, player):
        first, second = (np.log1p(-player.private.uniform(name, task.n)) for name in "ab")
        scale = 2 / (self.factor * self.privacy)
        return (np.arange(task.n) == player.samples) + scale * (first - second)

    def decide(self, task, inbox):
        return inbox.mean()
