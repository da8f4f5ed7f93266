"""Counts the row gradients that players evaluate, for curves and modelled time."""

from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array


@dataclass(slots=True)
class _Entry:
    """`repeat_count` passes over `row_counts` rows, or over `limit` rows where that is fewer."""

    indices: Array | slice
    row_counts: Array | int
    limit: int | None
    repeat_count: int


@dataclass(frozen=True, eq=False, slots=True)
class WorkCounter:
    """The work of some players of a block. Selections of it share the block's `entries`."""

    entries: list[_Entry]
    block_size: int
    indices: Array | slice

    @classmethod
    def for_block(cls, player_count: int) -> "WorkCounter":
        return cls([], player_count, slice(None))

    def select_players(self, players: Array | slice) -> "WorkCounter":
        indices = self.indices
        indices = np.arange(self.block_size) if isinstance(indices, slice) else indices
        return WorkCounter(self.entries, self.block_size, indices[players])

    def add_rows(
        self, row_counts: Array | int, limit: int | None = None, repeat_count: int = 1
    ) -> None:
        """Count passes. Local steps repeat one many times, which takes no array operation."""
        last = self.entries[-1] if self.entries else None
        is_repeat = last is not None and last.row_counts is row_counts and last.limit == limit
        if last is not None and is_repeat and last.indices is self.indices:
            last.repeat_count += repeat_count
        else:
            self.entries.append(_Entry(self.indices, row_counts, limit, repeat_count))

    def collect_counts(self) -> tuple[int, int]:
        """Return the block's total and the largest count of one player, and reset the counts."""
        if not self.entries:
            return 0, 0
        counts = np.zeros(self.block_size, np.int64)
        for entry in self.entries:
            rows = entry.row_counts
            rows = rows if entry.limit is None else np.minimum(rows, entry.limit)
            counts[entry.indices] += entry.repeat_count * rows
        self.entries.clear()
        values = counts.tolist()
        return sum(values), max(values)
