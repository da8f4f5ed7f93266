"""Numerical transforms that built-in protocols and users' strategies share."""

from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.errors import InputError

# Stages run on one block at a time while they can: of this size, or of this many strides.
_BLOCK_SIZE, _BLOCK_STRIDE_COUNT = 2**15, 2**6


def project_onto_simplex(values: Any) -> Array:
    """The probability vector that is nearest in L2: max(v − τ, 0), with τ such that it sums to 1.

    >>> project_onto_simplex([1.0, 0.5, -0.25])
    array([0.75, 0.25, 0.  ])

    Args:
        values: A vector of finite numbers, or an array with such vectors along its last axis.

    Returns:
        An array of the same shape.
    """
    vector = np.asarray(values, np.float64)
    if vector.ndim > 1:
        return np.apply_along_axis(project_onto_simplex, -1, vector)
    if not vector.ndim or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"project_onto_simplex needs a vector of finite numbers; got {vector}.")
    if vector.min() >= 0 and abs(vector.sum() - 1) < 1e-12:
        return vector
    if np.abs(vector.max()) > 2**40:  # Otherwise subtracting 1 below would be lost to rounding.
        vector = vector - vector.max()
    descending = np.sort(vector)[::-1]
    thresholds = (np.cumsum(descending) - 1) / np.arange(1, len(descending) + 1)
    clipped = np.maximum(vector - thresholds[np.flatnonzero(descending > thresholds)[-1]], 0)
    return np.asarray(clipped / clipped.sum())  # The rounding error of τ adds up n times.


@jit_compile
def _transform_four(a: Any, b: Any, c: Any, d: Any) -> Any:
    a, b, c, d = a + b, a - b, c + d, c - d
    return a + c, b + d, a - c, b - d


@jit_compile
def _apply_first_stages(values: Array) -> None:
    """Apply the strides 1, 2 and 4, which are too short for SIMD, in registers."""
    groups = values.reshape(-1, 8)
    for index in range(len(groups)):
        group = groups[index]
        low = _transform_four(group[0], group[1], group[2], group[3])
        high = _transform_four(group[4], group[5], group[6], group[7])
        group[0], group[4] = low[0] + high[0], low[0] - high[0]
        group[1], group[5] = low[1] + high[1], low[1] - high[1]
        group[2], group[6] = low[2] + high[2], low[2] - high[2]
        group[3], group[7] = low[3] + high[3], low[3] - high[3]


@jit_compile
def _apply_stages(values: Array, stride: int) -> None:
    """Apply the strides from `stride` up, two in each pass over memory."""
    # Separate slices and unsigned indices let the compiler use SIMD.
    while 4 * stride <= len(values):
        for start in range(0, len(values), 4 * stride):
            a, b = values[start:], values[start + stride :]
            c, d = values[start + 2 * stride :], values[start + 3 * stride :]
            for i in range(np.uint64(stride)):
                a[i], b[i], c[i], d[i] = _transform_four(a[i], b[i], c[i], d[i])
        stride *= 4
    if stride < len(values):
        a, b = values[:stride], values[stride:]
        for i in range(np.uint64(stride)):
            a[i], b[i] = a[i] + b[i], a[i] - b[i]


@jit_compile
def apply_butterflies(values: Array, stride: int) -> None:
    """`apply_walsh_hadamard` in place, for use in compiled kernels.

    It transforms each column of the contiguous `values.reshape(-1, stride)`.
    """
    block_size = min(len(values), _BLOCK_SIZE if stride == 1 else _BLOCK_STRIDE_COUNT * stride)
    for start in range(0, len(values), block_size):
        block = values[start : start + block_size]
        if stride == 1 and block_size >= 8:
            _apply_first_stages(block)
            _apply_stages(block, 8)
        else:
            _apply_stages(block, stride)
    _apply_stages(values, block_size)


@jit_compile
def _transform_rows(rows: Array) -> None:
    for index in range(len(rows)):
        apply_butterflies(rows[index], 1)


def apply_walsh_hadamard(values: Any) -> Array:
    """The unnormalised Walsh-Hadamard transform: entry t is Σ_r (−1)^popcount(r & t)·v[r].

    Applied twice, it multiplies by the length.

    >>> apply_walsh_hadamard([1, 2, 3, 4])
    array([10., -2., -4.,  0.])

    Args:
        values: An array whose last axis, which is transformed, has a power of two as its length.

    Returns:
        A new float64 array of the same shape.
    """
    transformed = np.array(values, np.float64, order="C", ndmin=1)
    if (length := transformed.shape[-1]).bit_count() != 1:
        raise InputError(f"apply_walsh_hadamard needs a power of two as the length; got {length}.")
    _transform_rows(transformed.reshape(-1, length))
    return transformed
