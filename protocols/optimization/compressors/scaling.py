"""The norms and scales that quantisers send before their levels."""

import math

import numpy as np

from simulator import Array, codes, jit_compile


@jit_compile
def compute_norms(vectors: Array) -> Array:
    """Return the Euclidean norm of each row, accumulated in float64."""
    norms = np.empty(len(vectors))
    for row in range(len(vectors)):
        values, first, second = vectors[row], 0.0, 0.0  # Two sums halve the dependency chain.
        for index in range(np.uint64(len(values) // 2)):
            first += np.float64(values[np.uint64(2) * index]) ** 2
            second += np.float64(values[np.uint64(2) * index + np.uint64(1)]) ** 2
        if len(values) % 2:
            first += np.float64(values[-1]) ** 2
        norms[row] = math.sqrt(first + second)
    return norms


def round_up_to_float32(values: Array) -> Array:
    """Return the least float32 that is at least each value, as float64.

    A value beyond the float32 range is returned unchanged, so that the float code can name it.
    """
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
        rounded = np.where(rounded < values, np.nextafter(rounded, np.float32(np.inf)), rounded)
    return np.where(np.isfinite(rounded), rounded, values).astype(np.float64)


def compute_float32_ranges(vectors: Array) -> Array:
    """Return each row's (minimum, maximum), rounded outwards to float32 values, as float64."""
    lows = -round_up_to_float32(-vectors.min(axis=1))
    return np.column_stack([lows, round_up_to_float32(vectors.max(axis=1))])


def rotate_to_unit_variance(writer: codes.Writer, vectors: Array) -> tuple[Array, Array]:
    """Rotate each row by public coin, and scale it to a mean square of 1.

    Returns:
        The rotated rows in float32, and the root mean square that each was divided by.
    """
    d = vectors.shape[1]
    rms_values = compute_norms(vectors) / math.sqrt(d)
    writer.reject(rms_values, ~np.isfinite(rms_values), "is not a finite norm")
    normalized = np.empty(vectors.shape, np.float32)
    scale_rows(vectors, 1 / np.where(rms_values > 0, rms_values, 1), normalized)
    return codes.Rotation(writer.public, d).apply(normalized, overwrite=True), rms_values


def restore_vectors(reader: codes.Reader, quantized: Array, scales: Array) -> Array:
    """Undo `rotate_to_unit_variance` for float32 rows, which are overwritten."""
    rows = codes.Rotation(reader.public, quantized.shape[1]).invert(quantized, overwrite=True)
    vectors = rows if reader.dtype == rows.dtype else np.empty(rows.shape, reader.dtype)
    scale_rows(rows, scales.astype(np.float64), vectors)
    return vectors


@jit_compile
def scale_rows(rows: Array, factors: Array, out: Array) -> None:
    """Store each row times its factor in `out`, with no temporary array for a change of type."""
    for row in range(len(rows)):
        factor = factors[row]
        for column in range(rows.shape[1]):
            out[row, column] = factor * rows[row, column]
