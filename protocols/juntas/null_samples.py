"""Coincidence statistics within cells, and their p-values from simulated null samples."""

import numpy as np

from protocols.juntas.occupancy import simulate_coincidences
from simulator import Array
from simulator.tasks.juntas import ParitySums, count_odd_parities

# A sample must fit in a signed 64-bit integer.
MAX_D = 62
_SAMPLES_PER_PASS = 2**16
_TIE_TOLERANCE = 1e-9


def compute_uniform_moments(sizes: Array, value_count: int) -> tuple[Array, Array, Array]:
    """Return whether a cell is sparse, and its statistic's mean and variance under the null.

    The statistic is minus the number of values seen once in a sparse cell, and otherwise the
    number of equal pairs: near two samples a value, the former has no power.
    """
    n, p = np.maximum(sizes, 2.0), 1 / value_count
    is_sparse, pairs = n <= value_count / 2, n * (n - 1) / 2
    singleton_mean = n * (1 - p) ** (n - 1)
    singleton_variance = (
        singleton_mean + 2 * pairs * (1 - p) * (1 - 2 * p) ** (n - 2) - singleton_mean**2
    )
    pair_variance = pairs * p * (1 - p)
    # The maximum applies only where cancellation error exceeds a tiny variance.
    variance = np.where(is_sparse, np.maximum(singleton_variance, pair_variance), pair_variance)
    return is_sparse, np.where(is_sparse, -singleton_mean, pairs * p), variance


def _compute_excess(sizes: Array, singletons: Array, collisions: Array, value_count: int) -> Array:
    is_sparse, mean, _ = compute_uniform_moments(sizes, value_count)
    return np.asarray(np.where(is_sparse, -singletons, collisions) - mean)


def _simulate_excess(
    sizes: Array, value_count: int, simulation_count: int, generator: np.random.Generator
) -> Array:
    """Simulate the excess under the null, with one row for each of the increasing `sizes`."""
    singletons, collisions = np.empty((2, simulation_count, len(sizes)), np.int64)
    if simulation_count:  # Otherwise the kernel need not be compiled.
        simulate_coincidences(generator, value_count, sizes, singletons, collisions)
    return _compute_excess(sizes, singletons, collisions, value_count).T


def _count_cells(samples: Array, d: int, sets: Array) -> Array:
    """Return the number of `samples` in each cell, with a row per set of columns."""
    column_count, k = int(sets.max()) + 1, sets.shape[1]
    odd_counts = count_odd_parities(np.zeros((1, 0, column_count), np.uint8), k)[0]
    for start in range(0, len(samples), _SAMPLES_PER_PASS):
        words = (samples[start : start + _SAMPLES_PER_PASS] << 64 - d).astype(">i8")
        bits = np.unpackbits(words.view(np.uint8)).reshape(1, -1, 64)
        odd_counts += count_odd_parities(bits[..., :column_count], k)[0]
    return ParitySums(column_count, k, len(samples), odd_counts).count_cells(sets)


def _sum_cells(samples: Array, weights: Array, d: int, sets: Array) -> Array:
    """Like `_count_cells` with integer `weights`, one binary digit of the weights at a time."""
    totals = np.zeros((len(sets), 2 ** sets.shape[1]), np.int64)
    for digit in range(int(weights.max(initial=0)).bit_length()):
        totals += _count_cells(samples[weights >> digit & 1 == 1], d, sets) << digit
    return totals


def compute_p_values(
    samples: Array, d: int, sets: Array, simulation_count: int, generator: np.random.Generator
) -> tuple[Array, Array]:
    """Return, per set of columns, the p-value of "all other bits are uniform" and the statistic Z.

    `samples` are integers, with column 0 as the most significant of d bits.
    """
    k = sets.shape[1]
    value_count = 2 ** (d - k)
    distinct, repeats = np.unique(samples, return_counts=True)
    singletons = _count_cells(distinct[repeats == 1], d, sets)
    distinct, repeats = distinct[repeats > 1], repeats[repeats > 1]
    sizes = singletons + _sum_cells(distinct, repeats, d, sets)
    collisions = _sum_cells(distinct, repeats * (repeats - 1) // 2, d, sets)
    observed = _compute_excess(sizes, singletons, collisions, value_count)
    variances = compute_uniform_moments(sizes, value_count)[2]

    # All sets share one stream per simulation and cell, and each reads a prefix of its cell's size.
    unique_sizes = [np.unique(column, return_inverse=True) for column in sizes.T]
    tables = [
        _simulate_excess(lengths, value_count, simulation_count, generator)
        for lengths, _ in unique_sizes
    ]
    p_values, statistics = np.ones(len(sets)), np.zeros(len(sets))
    for row in np.flatnonzero(sizes.max(axis=1) >= 2).tolist():
        nontrivial_cells = np.flatnonzero(sizes[row] >= 2)
        size_exponents = np.frexp(sizes[row, nontrivial_cells])[1]
        buckets = np.unique(size_exponents)[:, None] == size_exponents
        scaled = buckets / np.sqrt(buckets @ variances[row, nontrivial_cells])[:, None]
        statistics[row] = (scaled @ observed[row, nontrivial_cells]).max()
        null_statistics = (
            scaled @ [tables[cell][unique_sizes[cell][1][row]] for cell in nontrivial_cells]
        ).max(axis=0)
        p_values[row] = (
            1 + np.count_nonzero(null_statistics >= statistics[row] - _TIE_TOLERANCE)
        ) / (simulation_count + 1)
    return p_values, statistics
