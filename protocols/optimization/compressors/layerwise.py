"""Compression layer by layer: any compressor, applied to each tensor of the model separately."""

import math
from typing import Any

import numpy as np

from protocols.optimization.compressors.base import Compressor
from simulator import Array, codes, setting
from simulator.tasks.optimization import OptimizationView


class Layerwise(Compressor):
    """Applies `compressor` to consecutive ranges of a vector, with independent coins.

    The bits are the sum over the ranges. ω is the largest of theirs, and δ the smallest.

    >>> from protocols.optimization.compressors import ScaledSign
    >>> Layerwise(compressor=ScaledSign(), sizes=(2, 1)).code(3).round_trip([3, -1, 50])
    (array([ 2., -2., 50.]), 67)
    """

    compressor: Compressor
    sizes: tuple[int, ...] = setting((), "length of each range")

    def code(self, d: int) -> codes.Code:
        return _ConcatenatedCode(self.sizes, codes.Record(*map(self.compressor.code, self.sizes)))

    def variance(self, d: int) -> float | None:
        variances = [self.compressor.variance(size) for size in self.sizes]
        return None if None in variances else max(variance or 0.0 for variance in variances)

    def contraction(self, d: int) -> float:
        return min(map(self.compressor.contraction, self.sizes))


def apply_layerwise(compressor: Compressor, task: OptimizationView) -> Compressor:
    """Return a compressor that applies `compressor` to each tensor of `task.layout`."""
    sizes = tuple(size for _, shape in task.layout if (size := math.prod(shape)))
    if len(sizes) == 1 or compressor.is_rounding_only:
        return compressor
    return Layerwise(compressor=compressor, sizes=sizes)


class _ConcatenatedCode(codes.Code):
    """A vector as a record of consecutive ranges."""

    def __init__(self, sizes: tuple[int, ...], record: codes.Record) -> None:
        self.size, self.offsets, self.record = sum(sizes), np.cumsum(sizes[:-1]), record

    def write(self, writer: codes.Writer, values: Any) -> None:
        vectors = codes.validate_shape(writer, values, self.size)
        self.record.write(writer, tuple(np.split(vectors, self.offsets, axis=1)))

    def read(self, reader: codes.Reader) -> Array:
        return np.concatenate(self.record.read(reader), axis=1)
