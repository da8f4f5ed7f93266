"""The two message formats from which the referee computes parity sums."""

import math
from typing import ClassVar

import numpy as np

from simulator import (
    Array,
    Batch,
    InputError,
    Player,
    Players,
    Protocol,
    Reducer,
    Task,
    codes,
    exchange,
)
from simulator.tasks.juntas import (
    JuntaLearningView,
    JuntaView,
    ParitySums,
    count_odd_parities,
    count_sets,
)

_BITS_PER_PASS = 2**20
_MAX_SUMS_AT_ONCE = 10**8
# The samples that the referee retains for goodness-of-fit tests.
_MAX_RETAINED_SAMPLES, _MAX_RETAINED_BITS = 2**14, 2**22


# The odd counts, the samples that they omit, and the first blocks' samples by first player index.
_Partial = tuple[Array, list[Array], dict[int, Array]]


class _ParityCounts(Reducer):
    """Counts the odd parities of raw samples, and retains the first samples in player order."""

    exact = True

    def __init__(self, d: int, order: int) -> None:
        self.d, self.order = d, order
        self.max_retained_count = min(_MAX_RETAINED_SAMPLES, -(-_MAX_RETAINED_BITS // d))

    def estimate_element_count(self) -> int:
        return count_sets(self.d, self.order)

    def initialize(self) -> _Partial:
        return np.zeros(self.estimate_element_count(), np.int64), [], {}

    def accumulate(self, partial: _Partial, batch: Batch) -> _Partial:
        rows = batch.values.astype(np.uint8).reshape(-1, self.d)
        return self._add_samples(partial, [rows], {int(batch.index[0]): rows})

    def merge(self, left: _Partial, right: _Partial) -> _Partial:
        return self._add_samples((left[0] + right[0], *left[1:]), *right[1:])

    def _add_samples(
        self, partial: _Partial, samples: list[Array], blocks: dict[int, Array]
    ) -> _Partial:
        odd_counts, pending, blocks = partial[0], partial[1] + samples, partial[2] | blocks
        # Each pass iterates over all sets, so small blocks are buffered into one pass.
        if sum(rows.size for rows in pending) >= _BITS_PER_PASS:
            odd_counts, pending = odd_counts + self.count_odd(pending), []
        retained, retained_count = {}, 0
        for first_index in sorted(blocks):
            if retained_count < self.max_retained_count:
                retained[first_index] = blocks[first_index]
                retained_count += len(blocks[first_index])
        return odd_counts, pending, retained

    def count_odd(self, samples: list[Array]) -> Array:
        rows = np.vstack([np.zeros((0, self.d), np.uint8), *samples])
        return np.asarray(count_odd_parities(rows[None], self.order)[0])


class ParityLearner(Protocol[JuntaLearningView]):
    """A learner that needs only the parities of sets of at most `order` columns."""

    task: ClassVar[str | type[Task]] = "junta-learning"
    vectorized = True

    def get_order(self, task: JuntaView) -> int:
        return task.k

    def get_raw_code(self, task: JuntaView) -> codes.Code:
        return codes.Bit((task.samples_per_player, task.d))

    @exchange(up=get_raw_code, droppable=True)
    def raw(self, task: JuntaView, player: Player) -> Array:
        return player.samples

    def get_sums_code(self, task: JuntaView) -> codes.Code:
        m, set_count = task.samples_per_player, count_sets(task.d, self.get_order(task))
        fixed_width = codes.Below(m + 1, set_count)
        if m == 1:
            return fixed_width
        # The sum of a set with an irrelevant column is binomial, with mean m/2 and variance m/4.
        return codes.Shortest(
            fixed_width, codes.AdaptiveIntegers(set_count, math.sqrt(m) / 2, m // 2)
        )

    @exchange(up=get_sums_code, droppable=True)
    def parity_sums(self, task: JuntaView, player: Player) -> Array:
        return count_odd_parities(player.samples, self.get_order(task))

    def validate_size(self, task: JuntaView, message: str) -> None:
        sets = count_sets(task.d, self.get_order(task))
        if message == "parity-sums" and sets * min(task.players, 4096) > _MAX_SUMS_AT_ONCE:
            raise InputError(
                f"{sets:,} parity sums from each of {task.players:,} players are too many. "
                "Use message=raw, or fewer players with more samples_per_player."
            )

    def collect_parity_sums(
        self, task: JuntaView, players: Players, message: str, who: range | None = None
    ) -> tuple[ParitySums, Array | None]:
        """Return the parity sums, which are the same for each `message`, and any raw samples."""
        order, m = self.get_order(task), task.samples_per_player
        if message == "parity-sums":
            inbox = players.ask(self.parity_sums, who=who)
            odd_counts = inbox.sum()
            return ParitySums(task.d, order, inbox.count * m, odd_counts), None
        inbox, reducer = players.ask(self.raw, who=who), _ParityCounts(task.d, order)
        odd_counts, pending, retained = inbox.reduce(reducer)
        sums = ParitySums(task.d, order, inbox.count * m, odd_counts + reducer.count_odd(pending))
        rows = np.vstack([np.zeros((0, task.d), np.uint8), *retained.values()])
        return sums, rows[: reducer.max_retained_count]
