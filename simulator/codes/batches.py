"""Batches: the values of several messages or players, with one row each.

A batch is an array, a `Ragged` list of lists, a tuple of batches (one per field), or None.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array, make_read_only_view

# Lists with a greater mean length are copied faster as slices than by an index per item.
_MIN_SLICE_LENGTH = 64


@dataclass(frozen=True)
class Ragged:
    """Lists of different lengths: row i is the next `counts[i]` rows of the batch `items`.

    >>> unstack(Ragged(np.array([7, 8, 9]), np.array([1, 0, 2])))
    [array([7]), array([], dtype=int64), array([8, 9])]
    """

    items: Any
    counts: Array

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def owners(self) -> Array:
        """The row that each item belongs to."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def starts(self) -> Array:
        """The offset of each row in `items`."""
        return np.asarray(np.cumsum(self.counts) - self.counts)


def get_batch_size(batch: Any) -> int:
    """Return the number of rows of a batch."""
    return get_batch_size(batch[0]) if isinstance(batch, tuple) else len(batch)


def take(batch: Any, rows: Array | slice) -> Any:
    """Return the given rows of a batch."""
    if isinstance(batch, tuple):
        return tuple(take(field, rows) for field in batch)
    if isinstance(batch, Ragged):
        counts = batch.counts[rows]
        if isinstance(batch.items, np.ndarray) and counts.sum() > _MIN_SLICE_LENGTH * len(counts):
            spans = zip(batch.starts[rows].tolist(), counts.tolist(), strict=True)
            return Ragged(np.concatenate([batch.items[i : i + n] for i, n in spans]), counts)
        shifts = batch.starts[rows] - (np.cumsum(counts) - counts)
        return Ragged(
            take(batch.items, np.repeat(shifts, counts) + np.arange(counts.sum())), counts
        )
    if isinstance(batch, list):
        return [batch[row] for row in np.arange(len(batch))[rows]]
    return None if batch is None else batch[rows]


def concatenate(batches: Sequence[Any]) -> Any:
    """Return one batch with the rows of all `batches`, in order."""
    first = batches[0]
    if isinstance(first, tuple):
        return tuple(concatenate(fields) for fields in zip(*batches, strict=True))
    if isinstance(first, Ragged):
        return Ragged(*concatenate([(batch.items, batch.counts) for batch in batches]))
    return None if first is None else np.concatenate(batches)


def unstack(batch: Any) -> list[Any]:
    """Return each row as a plain value: a number, an array, or a tuple of those."""
    if isinstance(batch, tuple):
        return list(zip(*map(unstack, batch), strict=True))
    if isinstance(batch, Ragged):
        spans = zip(batch.starts.tolist(), batch.counts.tolist(), strict=True)
        return [take(batch.items, slice(start, start + count)) for start, count in spans]
    return list(batch.tolist() if isinstance(batch, np.ndarray) and batch.ndim == 1 else batch)


def make_read_only(batch: Any) -> Any:
    """Return the batch with read-only views of its arrays."""
    if isinstance(batch, np.ndarray):
        return make_read_only_view(batch)
    if isinstance(batch, tuple):
        return tuple(map(make_read_only, batch))
    return (
        Ragged(*make_read_only((batch.items, batch.counts))) if isinstance(batch, Ragged) else batch
    )
