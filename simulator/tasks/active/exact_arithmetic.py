"""Exact signs of affine functions at floating-point points.

Every finite double is a rational number. A function is a vector r of d + 1 integers, and its value
at x is r·(x, 1). Signs are computed in floating point if the error bound allows, otherwise in
integers.
"""

import operator
from collections.abc import Iterable, Sequence

import numpy as np

from simulator.arrays import Array, jit_compile

Vector = tuple[int, ...]
# An upper bound on the underflow error of one sum or one rounded coefficient.
_UNDERFLOW_MARGIN = 2.0**-1000
_MAX_VALUES_PER_BATCH = 2**14


def homogeneous(point: Iterable[float]) -> Vector:
    """Convert a point to exact homogeneous coordinates.

    Args:
        point: The d coordinates of x.

    Returns:
        d + 1 integers that are a positive multiple of (x, 1).

    >>> homogeneous([0.5, -0.75])
    (2, -3, 4)
    """
    ratios = [float(x).as_integer_ratio() for x in point]
    scale = max([denominator for _, denominator in ratios])  # All are powers of two.
    return (*[numerator * (scale // denominator) for numerator, denominator in ratios], scale)


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    """Return the exact dot product of two integer vectors."""
    return int(sum(map(operator.mul, left, right)))


def round_vectors(vectors: Sequence[Sequence[int]], size: int) -> Array:
    """Convert integer vectors to doubles, each scaled down so that no dot product overflows."""
    scales = [1 << (max(map(int.bit_length, v)) + size.bit_length()) for v in vectors]
    rows = [[entry / scale for entry in v] for v, scale in zip(vectors, scales, strict=True)]
    return np.array(rows, np.float64).reshape(len(rows), size)


@jit_compile
def _compute_min_certain_sign(
    points: Array, functions: Array, error_bounds: Array, out: Array
) -> None:
    d = points.shape[1]
    for row in range(len(points)):
        minimum = 1
        for k in range(len(functions)):
            value, error = functions[k, d], error_bounds[k, d] + _UNDERFLOW_MARGIN
            for axis in range(d):
                value += points[row, axis] * functions[k, axis]
                error += abs(points[row, axis]) * error_bounds[k, axis]
            if value < -error:
                minimum = -1
                break
            if value <= error:
                minimum = 0
        out[row] = minimum


def compute_certain_signs(points: Array, functions: Sequence[Sequence[int]]) -> Array:
    """Return, per point, −1 if a function is certainly negative, 1 if all are positive, else 0.

    The margin is twice the error of a rounded sum, so the points may come from `round_vectors` too.
    """
    size = points.shape[1] + 1
    floats = round_vectors(functions, size)
    error_bounds = np.abs(floats) * (2 * (size + 2) * 2.0**-53) + _UNDERFLOW_MARGIN
    out = np.empty(len(points), np.int8)
    # Always read-only, so that the kernel is compiled once.
    view = np.ascontiguousarray(points, np.float64).view()
    view.flags.writeable = False
    _compute_min_certain_sign(view, floats, error_bounds, out)
    return out


def check_inequalities(
    points: Array, weak: Sequence[Sequence[int]], strict: Sequence[Sequence[int]] = ()
) -> Array:
    """Return the exact mask of points where all of `weak` are ≥ 0 and all of `strict` are > 0.

    >>> check_inequalities(np.array([[0.1, 0.2], [0.5, -0.5]]), [], strict=[(10, 10, -3)])
    array([ True, False])
    """
    signs = compute_certain_signs(points, [*weak, *strict])
    is_satisfied: Array = signs > 0
    uncertain_rows = np.flatnonzero(signs == 0)
    for start in range(0, len(uncertain_rows), _MAX_VALUES_PER_BATCH):
        rows = uncertain_rows[start : start + _MAX_VALUES_PER_BATCH]
        is_satisfied[rows] = _check_inequalities_exactly(points[rows], weak, strict)
    return is_satisfied


def _check_inequalities_exactly(
    points: Array, weak: Sequence[Sequence[int]], strict: Sequence[Sequence[int]]
) -> Array:
    # Duplicate points are common on a boundary, and big-integer arithmetic is slow.
    as_bytes = points.view(f"V{points.itemsize * points.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    fractions, exponents = np.frexp(
        np.column_stack([points[first_indices], np.ones(len(first_indices))])
    )
    shifts = exponents - exponents.min(axis=1, keepdims=True)
    integers = np.ldexp(fractions, 53).astype(np.int64).astype(object) << shifts.astype(object)
    functions = np.array([*weak, *strict], object).T
    min_values = np.repeat([0, 1], [len(weak), len(strict)])
    is_candidate, start = np.ones(len(integers), bool), 0
    while start < len(min_values) and is_candidate.any():
        function_slice = slice(
            start, start + max(1, _MAX_VALUES_PER_BATCH // 16 // int(is_candidate.sum()))
        )
        is_candidate[is_candidate] = (
            integers[is_candidate] @ functions[:, function_slice] >= min_values[function_slice]
        ).all(axis=1)
        start = function_slice.stop
    return np.asarray(is_candidate[inverse])
