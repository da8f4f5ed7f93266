"""Which players an exchange reaches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from simulator.arrays import Array, make_read_only_view
from simulator.errors import RunError
from simulator.randomness import Coins


@dataclass(frozen=True, eq=False)
class PublicSubset:
    """Players drawn by public coin, which is not counted even in an adaptive protocol."""

    index: Array


class SubsetSampler:
    """Draws public subsets, and distinguishes them from subsets that the referee constructed."""

    def __init__(self, public_coins: Coins, player_count: int) -> None:
        self._public_coins, self._player_count = public_coins, player_count
        self._draw_count = 0
        self._draw_numbers: WeakKeyDictionary[PublicSubset, int] = WeakKeyDictionary()

    def draw_subset(self, size: int) -> PublicSubset:
        self._draw_count += 1
        generator = self._public_coins.generator("sample", self._draw_count)
        index = np.sort(generator.choice(self._player_count, size, replace=False))
        subset = PublicSubset(make_read_only_view(index))
        self._draw_numbers[subset] = self._draw_count
        return subset

    def get_draw_number(self, who: object) -> int | None:
        """Return which draw, counted from 1, produced `who`; None if none did."""
        return self._draw_numbers.get(who) if isinstance(who, PublicSubset) else None


class PlayerSelection:
    """A set of players: a range of indices, or an increasing array of them.

    Attributes:
        draw_number: The public draw that produced it, if one did.
        is_chosen: Whether the referee selected it, so that an adaptive protocol is charged.
    """

    def __init__(self, who: Any, player_count: int, draw_number: int | None) -> None:
        self.draw_number = draw_number
        self.is_chosen = who is not None and draw_number is None
        who = (
            range(player_count)
            if who is None
            else who.index
            if isinstance(who, PublicSubset)
            else who
        )
        if not (isinstance(who, range) and who.step == 1):
            who = np.array(who, ndmin=1)
            if who.dtype == bool and who.shape == (player_count,):
                who = np.flatnonzero(who)
            if who.size and (
                who.dtype.kind not in "iu" or who.ndim > 1 or (who[1:] <= who[:-1]).any()
            ):
                raise RunError("who= takes a range, a mask, or player numbers in increasing order")
            who = who.astype(np.int64)
        if len(who) and not 0 <= who[0] <= who[-1] < player_count:
            raise RunError(
                f"who= reaches players {who[0]} to {who[-1]}, of 0 to {player_count - 1}"
            )
        self._who: range | Array = who
        self._player_count = player_count

    def __len__(self) -> int:
        return len(self._who)

    @property
    def selector(self) -> slice | Array:
        """These players' rows in an array over all players."""
        who = self._who
        return slice(who.start, who.start + len(who)) if isinstance(who, range) else who

    def iterate_blocks(self, size: int) -> Iterator[tuple[int, Array | None, slice]]:
        """Yield (block, its selected rows or None for all, their slice of the selection)."""
        who, start, count = self._who, 0, len(self._who)
        while start < count:
            block = int(who[start]) // size
            first, end = block * size, min((block + 1) * size, self._player_count)
            if isinstance(who, range):
                stop = min(end, who.stop) - who.start
            else:
                stop = int(who.searchsorted(end))
            if stop - start == end - first:
                yield block, None, slice(start, stop)
            else:
                part = who[start:stop]
                indices = np.arange(part.start, part.stop) if isinstance(part, range) else part
                yield block, indices - first, slice(start, stop)
            start = stop
