"""Counts how often each integer occurs."""

from collections.abc import Iterable

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.errors import RunError


@jit_compile
def _add_counts(keys: Array, counts: Array) -> bool:
    for key in keys:
        if np.uint64(key) >= np.uint64(len(counts)):
            return False
        counts[np.uint64(key)] += 1
    return True


def add_counts(values: Array, counts: Array) -> None:
    """Increment `counts` once for each of `values`."""
    keys = np.asarray(values)
    if keys.dtype.kind != "u":
        keys = keys.astype(np.int64, casting="same_kind", copy=False)
    if not _add_counts(keys.ravel(), counts):
        raise RunError(f"counts({len(counts)}) met values from {keys.min()} to {keys.max()}")


def count_values(batches: Iterable[Array], size: int) -> Array:
    """Return how often each of 0 … size − 1 occurs in all the batches together."""
    counts = np.zeros(size, np.int64)
    for batch in batches:
        add_counts(batch, counts)
    return counts
