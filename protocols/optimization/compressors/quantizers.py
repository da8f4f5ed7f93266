"""Compressors that spend a few bits on every coordinate."""

import math
from typing import Any

import numpy as np

from protocols.optimization.compressors.base import Compressor
from protocols.optimization.compressors.scaling import (
    compute_float32_ranges,
    compute_norms,
    round_up_to_float32,
    scale_rows,
)
from simulator import Array, codes, jit_compile, setting

_MIN_EXPONENT = -126  # Of a normal float32.


class ScaledSign(Compressor):
    """The signs, times the mean magnitude: 32 + d bits.

    Biased, with δ = ‖v‖₁²/(d‖v‖²): 2/π for a normal vector and 1/d at worst. Default steps assume
    ¼. The sign of 0 is +1 (Karimireddy et al., 2019).

    >>> ScaledSign().code(3).round_trip([1, -5, 0])
    (array([ 2., -2.,  2.]), 35)
    """

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        codes.Float32().write(writer, np.abs(vectors).mean(axis=1, dtype=np.float64))
        writer.write(vectors < 0, 1)

    def read(self, reader: codes.Reader, d: int) -> Array:
        magnitudes = codes.Float32().read(reader)
        return np.asarray(magnitudes[:, None] * (1 - 2 * reader.read(1, d, np.uint8).view(np.int8)))

    def contraction(self, d: int) -> float:
        return max(0.25, 1 / d)


class QSGD(Compressor):
    """Each coordinate rounded at random to a multiple of ‖v‖/s: 32 bits and an entropy code.

    Unbiased, with ω = min(d/s², √d/s) for s levels (Alistarh et al., 2017). At the default s, a
    normal vector takes about 2.2 bits a coordinate, and a sparser one fewer.
    """

    levels: int | None = setting(None, "levels s; by default ⌈√d⌉", least=1, most=2**30)

    def _get_level_count(self, d: int) -> int:
        return self.levels or math.ceil(math.sqrt(d))

    def _get_level_code(self, d: int) -> codes.Code:
        # Levels have a mean square of s²/d before rounding, which adds about 1/6 where s² ≥ d.
        ratio = self._get_level_count(d) / math.sqrt(d)
        return codes.AdaptiveIntegers(d, math.sqrt(ratio * ratio + min(ratio / 2, 1 / 6)))

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        d, norms = vectors.shape[1], round_up_to_float32(compute_norms(vectors))
        codes.Float32().write(writer, norms)
        words = writer.private.words("round", d)
        _round_to_levels(vectors, np.where(norms > 0, norms, 1), self._get_level_count(d), words)
        self._get_level_code(d).write(writer, words.view(np.int64))

    def read(self, reader: codes.Reader, d: int) -> Array:
        widths = codes.Float32().read(reader).astype(np.float64) / self._get_level_count(d)
        vectors = np.empty((reader.count, d), reader.dtype)
        scale_rows(self._get_level_code(d).read(reader), widths, vectors)
        return vectors

    def variance(self, d: int) -> float:
        ratio = math.sqrt(d) / self._get_level_count(d)
        return min(ratio**2, ratio)


class Natural(Compressor):
    """Each magnitude rounded at random to a power of two: 9d bits, a sign and an exponent.

    Unbiased, with ω = 1/8 for magnitudes from 2⁻¹²⁶ to 2¹²⁸ (Horváth et al., 2022).
    """

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        words = writer.private.words("round", vectors.shape[1])
        _round_to_exponents(vectors, words)
        writer.write(words, 9)

    def read(self, reader: codes.Reader, d: int) -> Array:
        levels, is_negative = np.divmod(np.arange(2**9), 2)
        table = np.ldexp((1.0 - 2 * is_negative) * (levels > 0), levels + _MIN_EXPONENT - 1)
        with np.errstate(over="ignore"):  # 2¹²⁸ is infinite in float32.
            return np.asarray(table.astype(reader.dtype)[reader.read(9, d)])

    def variance(self, d: int) -> float:
        return 1 / 8


class Stochastic(Compressor):
    """Each coordinate rounded at random to 2^bits levels from the least to the greatest.

    It takes 64 + bits·d bits, and is unbiased. A public random rotation comes first, so ω grows as
    log d. With rotate=false, ω = d/(2(2^bits − 1)²) at worst, which makes the default steps of
    optimisation very small (Suresh et al., 2017).

    >>> Stochastic(bits=2, rotate=False).code(4).round_trip([0, 3, 1, 2])
    (array([0., 3., 1., 2.]), 72)
    """

    bits: int = setting(2, "bits for each coordinate", least=1, most=24)
    rotate: bool = setting(True, "apply a public random rotation first")

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        d = vectors.shape[1]
        if self.rotate:
            vectors = codes.Rotation(writer.public, d).apply(vectors)
        ranges = compute_float32_ranges(vectors)
        codes.Float32(2).write(writer, ranges)
        lows, highs = ranges.T.copy()
        words = writer.private.words("round", d)
        _round_to_grid(
            vectors, lows, np.where(highs > lows, highs - lows, 1), 2**self.bits - 1, words
        )
        writer.write(words, self.bits)

    def read(self, reader: codes.Reader, d: int) -> Array:
        ranges = codes.Float32(2).read(reader).astype(np.float64)
        widths = (ranges[:, 1:] - ranges[:, :1]) / (2**self.bits - 1)
        vectors = np.empty((reader.count, d), reader.dtype)
        np.multiply(widths, reader.read(self.bits, d), out=vectors)
        vectors += ranges[:, :1]
        if self.rotate:
            return codes.Rotation(reader.public, d).invert(vectors, overwrite=True)
        return vectors

    def variance(self, d: int) -> float:
        # A coordinate's variance is at most a quarter of the squared gap between levels. The
        # squared range is at most 2‖v‖², and after a rotation 8(ln 2d + 1)‖v‖²/d on average.
        bound = min(d / 2, 2 * math.log(2 * d) + 2) if self.rotate else d / 2
        return float(bound / (2**self.bits - 1) ** 2)


# Each kernel below replaces random 64-bit words by its levels, so it allocates nothing.


@jit_compile
def _convert_to_uniform(word: Any) -> Any:
    return np.int64(word >> np.uint64(11)) * 2.0**-53


@jit_compile
def _round_to_levels(vectors: Array, norms: Array, level_count: int, words: Array) -> None:
    for row in range(len(vectors)):
        factor = level_count / norms[row]
        for column in range(vectors.shape[1]):
            value = np.float64(vectors[row, column])
            target = factor * abs(value)
            level = np.int64(target + _convert_to_uniform(words[row, column]))
            words[row, column] = level * (1 - 2 * np.int64(value < 0))


@jit_compile
def _round_to_grid(vectors: Array, lows: Array, spans: Array, max_level: int, words: Array) -> None:
    for row in range(len(vectors)):
        for column in range(vectors.shape[1]):
            target = max_level * ((vectors[row, column] - lows[row]) / spans[row])
            words[row, column] = min(
                np.int64(target + _convert_to_uniform(words[row, column])), max_level
            )


@jit_compile
def _round_to_exponents(vectors: Array, words: Array) -> None:
    """Store twice the float32 exponent field of each rounded magnitude, plus its sign bit."""
    for row in range(len(vectors)):
        for column in range(vectors.shape[1]):
            value = np.float64(vectors[row, column])
            if abs(value) >= 2.0**_MIN_EXPONENT:
                fields = np.float64(abs(value)).view(np.int64)
                level, probability = (fields >> 52) - (1023 - 127), (fields & 2**52 - 1) * 2.0**-52
            else:
                level, probability = np.int64(0), abs(value) * 2.0**-_MIN_EXPONENT
            level += _convert_to_uniform(words[row, column]) < probability
            words[row, column] = 2 * level + (value < 0)
