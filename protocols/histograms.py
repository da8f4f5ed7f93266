"""Histograms of many rows in one pass."""

import math

import numpy as np

from simulator import Array


def compute_histograms(values: Array, bin_count: int) -> Array:
    """Count the occurrences of 0 … bin_count − 1 along the last axis of `values`.

    >>> compute_histograms(np.array([[0, 2, 2], [1, 1, 1]]), 3)
    array([[1, 0, 2],
           [0, 3, 0]])
    """
    shape = values.shape[:-1]
    total_bin_count = math.prod(shape) * bin_count
    offsets = np.arange(0, total_bin_count, bin_count).reshape(*shape, 1)
    counts = np.bincount((values + offsets).ravel(), minlength=total_bin_count)
    return counts.reshape(*shape, bin_count)
