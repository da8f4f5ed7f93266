"""Compares batches of decoded messages."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged

# Batched arithmetic may round differently in a smaller batch.
_RELATIVE_TOLERANCE = 1e-6


def flatten_batch(batch: Any) -> Iterator[Array]:
    """Yield the arrays that make up a batch."""
    if isinstance(batch, tuple | Ragged):
        for part in batch if isinstance(batch, tuple) else (batch.counts, batch.items):
            yield from flatten_batch(part)
    else:
        array = np.asarray(batch)
        yield np.array([repr(item) for item in array.flat]) if array.dtype == object else array


def are_batches_close(expected: Any, actual: Any) -> bool:
    """Whether floats agree to within a fraction of their largest, and all else exactly."""
    for left, right in zip(flatten_batch(expected), flatten_batch(actual), strict=True):
        if left.shape != right.shape:
            return False
        if np.array_equal(left, right):
            continue
        if left.dtype.kind != "f":
            return False
        tolerance = _RELATIVE_TOLERANCE * np.abs(left).max()
        if not np.allclose(left, right, rtol=0, atol=tolerance, equal_nan=True):
            return False
    return True
