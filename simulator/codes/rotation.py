"""Random rotations, which make any vector look normally distributed to a quantiser."""

import functools
import math
from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile, make_read_only_view
from simulator.errors import InputError
from simulator.randomness import Coins, PlayerCoins
from simulator.transforms import apply_butterflies

# Up to this dimension a rotation is drawn uniformly, in time d².
_MAX_UNIFORM_DIMENSION = 16
# The largest Hadamard transform of consecutive coordinates, which fits in the CPU cache.
_MAX_BLOCK_SIZE = 2**15
_BYTE_SIGNS = 1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float32)


class Rotation:
    """A random orthonormal map of R^d, for any d ≥ 1 and without padding.

    Up to d = 16 it is uniformly distributed. Above that it is several passes of random signs and
    Hadamard transforms, in time d·log d. A pass transforms blocks of consecutive coordinates, of
    which the last may overlap, and then evenly spaced coordinates across the blocks.

    >>> rotation = Rotation(Coins.from_seed(0, 0, "public"), 3)
    >>> rotation.invert(rotation.apply([[3.0, 0.5, 4.0]])).round(6)
    array([[3. , 0.5, 4. ]])

    Args:
        coins: `PlayerCoins`, such as `writer.public`, for an independent rotation of each row; or
            `Coins` for one rotation of all rows.
        d: The dimension.
    """

    def __init__(self, coins: Coins | PlayerCoins, d: int) -> None:
        if d < 1:
            raise InputError(f"A rotation needs d of at least 1; got {d}.")
        self._is_shared, self._d = isinstance(coins, Coins), int(d)
        if isinstance(coins, Coins):
            coins = coins.for_players(np.zeros(1, np.int64))
        if d <= _MAX_UNIFORM_DIMENSION:
            self._parameters = coins.normal("reflections", d * (d + 1) // 2)
        else:
            word_count = -(-int(_plan_steps(self._d)[-1, -1]) // 8)
            self._parameters = coins.words("signs", word_count).view(np.uint8)

    def apply(self, vectors: Any, overwrite: bool = False) -> Array:
        """Rotate each row.

        Args:
            vectors: An array of shape (rows, d).
            overwrite: Allow the result to reuse the memory of `vectors`.

        Returns:
            The rotated rows, in float32 if `vectors` is float32 and otherwise in float64.
        """
        return self._transform_rows(vectors, overwrite, is_inverse=False)

    def invert(self, vectors: Any, overwrite: bool = False) -> Array:
        """Apply the inverse rotation to each row. The arguments are those of `apply`."""
        return self._transform_rows(vectors, overwrite, is_inverse=True)

    def _transform_rows(self, vectors: Any, overwrite: bool, is_inverse: bool) -> Array:
        vectors = np.asarray(vectors)
        dtype = np.float32 if vectors.dtype == np.float32 else np.float64
        copy = None if overwrite and vectors.flags.writeable else True
        rows: Array = np.array(vectors, dtype, order="C", copy=copy)
        row_count = len(rows) if self._is_shared and rows.ndim else len(self._parameters)
        if rows.shape != (row_count, self._d):
            raise InputError(f"Expected vectors of shape {row_count, self._d}; got {rows.shape}.")
        if self._d <= _MAX_UNIFORM_DIMENSION:
            _apply_reflections(rows, self._parameters, is_inverse)
        else:
            _apply_steps(rows, _plan_steps(self._d), self._parameters, is_inverse)
        return rows


@functools.lru_cache(maxsize=64)
def _plan_steps(d: int) -> Array:
    """Return (start, stop, stride, first sign byte, end of sign bytes) for each transform.

    There are enough passes for a squared bias under 10⁻⁵‖v‖² at one bit a coordinate. Two plain
    Hadamard passes leave about 0.06‖v‖²/d on a sparse vector.
    """
    block_size = min(1 << (d.bit_length() - 1), _MAX_BLOCK_SIZE)
    starts = [*range(0, d - block_size, block_size), d - block_size]
    # A block spans several strides, so the transform across blocks spreads its energy evenly.
    row_count = 4 if d < 2**7 else max(16, 1 << (8 * (d - 1) // _MAX_BLOCK_SIZE).bit_length())
    stride, remainder = divmod(d, row_count)
    steps = []
    for index in range((4 if d < 2**7 else 2) * (2 if block_size == d else 1)):
        steps += [(start, start + block_size, 1) for start in starts]
        if block_size < d:
            steps.append((remainder, d, stride) if index % 2 else (0, d - remainder, stride))
    table = np.array(steps)
    byte_counts = (table[:, 1] - table[:, 0] + 7) // 8
    ends = np.cumsum(byte_counts)
    return make_read_only_view(np.column_stack([table, ends - byte_counts, ends]))


@jit_compile
def _apply_reflections(rows: Array, normals: Array, is_inverse: bool) -> None:
    """Apply Householder reflections of sizes d, d − 1, …, 1, whose product is uniform.

    That of size m maps a uniform direction of the first m coordinates to the m-th axis.
    """
    d = rows.shape[1]
    for index in range(len(rows)):
        row = rows[index]
        for step in range(d):
            last = step if is_inverse else d - 1 - step
            direction = normals[index % len(normals), last * (last + 1) // 2 :]
            squared_norm, product = 0.0, 0.0
            for column in range(last + 1):
                squared_norm += direction[column] * direction[column]
            sign = 1.0 if direction[last] > 0 else -1.0
            pivot = direction[last] + sign * math.sqrt(squared_norm)  # No cancellation.
            if is_inverse:
                row[last] *= -sign
            for column in range(last):
                product += direction[column] * row[column]
            factor = (product + pivot * row[last]) / (abs(pivot) * math.sqrt(squared_norm))
            for column in range(last):
                row[column] -= factor * direction[column]
            row[last] = (row[last] - factor * pivot) * (1.0 if is_inverse else -sign)


@jit_compile
def _apply_signs(values: Array, sign_bytes: Array, magnitude: float) -> None:
    """Multiply `values[i]` by `magnitude`, negated where bit i of `sign_bytes` is 1."""
    scale, group_count = values.dtype.type(magnitude), len(values) // 8
    for group in range(np.uint64(group_count)):
        first, signs = np.uint64(8) * group, _BYTE_SIGNS[sign_bytes[group]]
        for lane in range(np.uint64(8)):
            values[first + lane] *= scale * signs[lane]
    for lane in range(len(values) % 8):
        values[8 * group_count + lane] *= scale * _BYTE_SIGNS[sign_bytes[group_count], lane]


@jit_compile
def _apply_steps(rows: Array, steps: Array, sign_bytes: Array, is_inverse: bool) -> None:
    for index in range(len(rows)):
        row, row_signs = rows[index], sign_bytes[index % len(sign_bytes)]
        for counter in range(len(steps)):
            step = steps[len(steps) - 1 - counter if is_inverse else counter]
            window, stride, signs = row[step[0] : step[1]], step[2], row_signs[step[3] : step[4]]
            if is_inverse:
                apply_butterflies(window, stride)
            _apply_signs(window, signs, math.sqrt(stride / len(window)))
            if not is_inverse:
                apply_butterflies(window, stride)
