"""Computes a lower confidence bound on a protocol's level of local differential privacy.

For a few players, it finds public coins and pairs of inputs for which the messages differ most
often under equal private coins. It fits an event to each pair, refits the best pairs on more draws,
and counts the best event in new draws. Only that count enters the bound, so the search adds no
false alarms.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from simulator.arrays import Array
from simulator.audit.distinguishers import Event, fit_scores, select_event
from simulator.audit.message_sampler import Messages, MessageSampler, Schedule

FALSE_ALARM_PROBABILITY = 1e-4
# The shares of the draws for choosing coins and pairs, and for the three stages that follow.
_COIN_SHARE, _PAIRING_SHARE = 0.05, 0.1
_SCREENING_SHARE, _REFITTING_SHARE, _COUNTING_SHARE = 0.2, 0.2, 0.45
_FINALIST_COUNT = 3
_MIN_PAIRING_COINS, _MAX_PAIRING_COINS = 4, 64


@dataclass(frozen=True)
class Comparison:
    """A player, the index of its public coins, and the rows of two candidate inputs."""

    player: int
    public_index: int
    first_row: int
    second_row: int


@dataclass(frozen=True)
class LevelBound:
    """The counts of an event in `draw_count` draws under each input of `comparison`.

    >>> round(LevelBound(Comparison(0, 0, 0, 1), "bits", 7311, 2689, 10_000).level, 2)
    0.91
    """

    comparison: Comparison
    feature: str
    first_count: int
    second_count: int
    draw_count: int

    @property
    def level(self) -> float:
        """A lower bound on the level, from a Clopper–Pearson limit on each probability."""
        from scipy.special import betaincinv

        first, second, total = self.first_count, self.second_count, self.draw_count
        if first <= second:
            return 0.0
        lower = betaincinv(first, total - first + 1, FALSE_ALARM_PROBABILITY / 2)
        upper = betaincinv(second + 1, total - second, 1 - FALSE_ALARM_PROBABILITY / 2)
        return max(0.0, math.log(lower / upper))

    @property
    def max_level(self) -> float:
        """The value of `level` for messages without noise."""
        return LevelBound(self.comparison, "", self.draw_count, 0, self.draw_count).level


class LevelSearch:
    """One search, which makes about `draw_count` draws in batches of at most `batch_size`.

    Args:
        schedules: The exchanges of each player to examine.
        input_count: The number of candidate inputs in `sampler`.

    Attributes:
        examined_input_count: How many of the first candidate inputs the draws are enough for.
    """

    def __init__(
        self,
        sampler: MessageSampler,
        schedules: Mapping[int, Schedule],
        input_count: int,
        draw_count: int,
        batch_size: int,
    ) -> None:
        self._sampler, self._schedules = sampler, schedules
        self._draw_count, self._batch_size = draw_count, batch_size
        pairing_count = int(_PAIRING_SHARE * draw_count / len(schedules))
        self.examined_input_count = min(input_count, max(2, pairing_count // _MIN_PAIRING_COINS))
        self._pairing_coin_count = min(
            _MAX_PAIRING_COINS, max(1, pairing_count // self.examined_input_count)
        )

    def compute_bound(self, generator: np.random.Generator) -> LevelBound:
        """Run the search; `generator` breaks ties between inputs."""
        comparisons = [
            c for player in self._schedules for c in self._pair_inputs(player, generator)
        ]
        screened = self._rank_events(list(dict.fromkeys(comparisons)), _SCREENING_SHARE)
        finalists = [comparison for comparison, _ in screened[:_FINALIST_COUNT]]
        count = math.ceil(_COUNTING_SHARE * self._draw_count / 2)
        if not (refitted := self._rank_events(finalists, _REFITTING_SHARE)):
            return LevelBound(comparisons[0], "", 0, 0, count)
        comparison, event = refitted[0]
        if event.is_reversed:
            comparison = replace(
                comparison, first_row=comparison.second_row, second_row=comparison.first_row
            )
        first_count, second_count = map(event.count_messages, self._draw_both(comparison, count))
        return LevelBound(comparison, event.score.feature, first_count, second_count, count)

    def _draw_batches(
        self, player: int, rows: Array, public: int | Array, private: Array
    ) -> Iterator[Messages]:
        public = np.full(len(rows), public)
        for start in range(0, len(rows), self._batch_size):
            batch = slice(start, start + self._batch_size)
            yield self._sampler.draw_messages(
                player, self._schedules[player], rows[batch], public[batch], private[batch]
            )

    def _draw_both(self, comparison: Comparison, count: int) -> list[Iterator[Messages]]:
        """Return `count` new, independent draws under each of the two inputs."""
        return [
            self._draw_batches(
                comparison.player,
                np.full(count, row),
                comparison.public_index,
                self._sampler.reserve_coins(count),
            )
            for row in (comparison.first_row, comparison.second_row)
        ]

    def _draw_hashes(self, player: int, rows: Array, public: int | Array, private: Array) -> Array:
        return np.concatenate([m.hashes for m in self._draw_batches(player, rows, public, private)])

    def _select_public_coins(self, player: int, generator: np.random.Generator) -> int:
        """Return the index of public coins under which the message depends most on the input.

        If the noise comes from public coins, only a few of them may leave the input visible.
        """
        count = math.ceil(
            _COIN_SHARE * self._draw_count / len(self._schedules) / (2 * _MIN_PAIRING_COINS)
        )
        candidates = self._sampler.reserve_coins(count)
        public = np.repeat(candidates, _MIN_PAIRING_COINS)
        private = self._sampler.reserve_coins(len(public))
        first, second = (
            self._draw_hashes(player, np.repeat(rows, _MIN_PAIRING_COINS), public, private)
            for rows in generator.integers(self.examined_input_count, size=(2, count))
        )
        return int(candidates[(first != second).reshape(count, -1).sum(axis=1).argmax()])

    def _pair_inputs(self, player: int, generator: np.random.Generator) -> list[Comparison]:
        """Pair the most atypical input, and one of the first two, with the least similar input.

        Most inputs of a player may have the same messages, as when it reports only on one group.
        """
        input_count, coin_count = self.examined_input_count, self._pairing_coin_count
        rows = np.repeat(np.arange(input_count), coin_count)
        coins = np.tile(self._sampler.reserve_coins(coin_count), input_count)
        public_index = self._select_public_coins(player, generator)
        hashes = self._draw_hashes(player, rows, public_index, coins)
        _, ids, frequencies = np.unique(
            hashes + coins.astype(np.uint64), return_inverse=True, return_counts=True
        )
        ids = ids.reshape(input_count, coin_count)
        typicality = frequencies[ids].sum(axis=1) + generator.random(input_count)
        comparisons = []
        for row in (int(typicality.argmin()), int(generator.integers(2))):
            similarity = (ids == ids[row]).sum(axis=1) + generator.random(input_count)
            similarity[row] = np.inf
            comparisons.append(Comparison(player, public_index, row, int(similarity.argmin())))
        return comparisons

    def _rank_events(
        self, comparisons: list[Comparison], share: float
    ) -> list[tuple[Comparison, Event]]:
        """Fit an event to each comparison that shows any difference, and sort the best first."""
        results = []
        for comparison in comparisons:
            count = math.ceil(share * self._draw_count / (4 * len(comparisons)))
            first, second = self._draw_both(comparison, count)
            scores = fit_scores(first, second, count)
            if event := select_event(scores, *self._draw_both(comparison, count)):
                results.append((comparison, event))
        return sorted(results, key=lambda result: -result[1].log_ratio)
