"""The mean, spread and range of each feature, for several players at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile


@jit_compile
def _sum_dense_deviations(features: Array, sizes: Array, centres: Array, square: bool) -> Array:
    sums, start = np.zeros(centres.shape), 0
    for player in range(len(sizes)):
        for row in range(start, start + sizes[player]):
            for column in range(features.shape[1]):
                offset = features[row, column] - centres[player, column]
                sums[player, column] += offset * offset if square else offset
        start += sizes[player]
    return sums


@jit_compile
def _find_dense_max_deviations(features: Array, sizes: Array, centres: Array) -> Array:
    deviations, start = np.zeros((len(sizes), len(centres))), 0
    for player in range(len(sizes)):
        for row in range(start, start + sizes[player]):
            for column in range(len(centres)):
                deviation = abs(features[row, column] - centres[column])
                deviations[player, column] = max(deviations[player, column], deviation)
        start += sizes[player]
    return deviations


def _get_element_indices(features: Any, sizes: Array) -> Array:
    """Return the flat (player, column) index of each stored value of a CSR matrix."""
    owners = np.repeat(np.repeat(np.arange(len(sizes)), sizes), np.diff(features.indptr))
    return np.asarray(owners * features.shape[1] + features.indices)


def compute_max_deviations(features: Any, sizes: Array, centres: Array) -> Array:
    """Return each player's largest |value − centre| in each column."""
    if isinstance(features, np.ndarray):
        return _find_dense_max_deviations(features, sizes, np.array(centres, np.float64))
    indices, shape = _get_element_indices(features, sizes), (len(sizes), features.shape[1])
    has_zeros = np.bincount(indices, minlength=math.prod(shape)).reshape(shape) < sizes[:, None]
    deviations = has_zeros * np.abs(centres)
    np.maximum.at(deviations.ravel(), indices, np.abs(features.data - centres[features.indices]))
    return np.asarray(deviations)


def _create_deviation_summer(features: Any, sizes: Array) -> Callable[[Array, bool], Array]:
    """A function that adds up each player's distances from its centres, or their squares."""
    if isinstance(features, np.ndarray):
        return lambda centres, square: _sum_dense_deviations(features, sizes, centres, square)
    shape = len(sizes), features.shape[1]
    element_indices = _get_element_indices(features, sizes)

    def sum_by_element(values: Array | None) -> Array:
        return np.bincount(element_indices, values, shape[0] * shape[1]).reshape(shape)

    zeros = sizes[:, None] - sum_by_element(None)

    def sum_sparse_deviations(centres: Array, square: bool) -> Array:
        offsets, power = features.data - centres.ravel()[element_indices], 1 + square
        return np.asarray(sum_by_element(offsets**power) + zeros * (-centres) ** power)

    return sum_sparse_deviations


def compute_column_moments(features: Any, sizes: Array) -> tuple[Array, Array]:
    """Means and standard deviations, where player m owns the next `sizes[m]` rows."""
    sums, counts = _create_deviation_summer(features, sizes), np.maximum(sizes, 1)[:, None]
    means = sums(np.zeros((len(sizes), features.shape[1])), False) / counts
    # The second pass makes the mean of a constant column exact, and so its spread 0.
    means += sums(means, False) / counts
    return means, np.sqrt(sums(means, True) / counts)
