"""EDEN and DRIVE: scalar quantisation after a random rotation, at a fixed length."""

import math

import numpy as np

from protocols.optimization.compressors.base import Compressor
from protocols.optimization.compressors.lloyd_max import build_lloyd_max
from protocols.optimization.compressors.scaling import restore_vectors, rotate_to_unit_variance
from simulator import Array, codes, setting


class Drive(Compressor):
    """The signs after a public random rotation: 32 + d bits. It is `eden` at one bit.

    Unbiased, with ω ≤ π/2 − 1 (Vargaftik et al., 2021).
    """

    def count_level_bits(self, d: int) -> int:
        """Return the bits of a message, without the 32 of its scale."""
        return d

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        d = vectors.shape[1]
        rotated, rms_values = rotate_to_unit_variance(writer, vectors)
        sums, sent_count = np.zeros((2, writer.count)), 0
        for width, columns, count in self._group_columns(d):
            indices, group_sums = build_lloyd_max(width).quantize_rows(
                np.ascontiguousarray(rotated[:, columns])
            )
            writer.write(indices, width)
            sums, sent_count = sums + group_sums, sent_count + count
        # ‖Tv‖²/⟨Tv, y⟩ over the coordinates that are sent, times d over their number.
        products, energies = sums
        scales = rms_values * (d / sent_count) * energies / np.where(products > 0, products, 1)
        codes.Float32().write(writer, scales)

    def read(self, reader: codes.Reader, d: int) -> Array:
        quantized = np.zeros((reader.count, d), np.float32)
        for width, columns, count in self._group_columns(d):
            levels = build_lloyd_max(width).get_levels(reader.read(width, count, np.uint8))
            if count == d:
                quantized = levels
            else:
                quantized[:, columns] = levels
        return restore_vectors(reader, quantized, codes.Float32().read(reader))

    def variance(self, d: int) -> float:
        width, wider_count = divmod(self.count_level_bits(d), d)
        counts = {width: d - wider_count, width + 1: wider_count}
        energy = sum(n * build_lloyd_max(b).mean_square for b, n in counts.items() if b * n)
        return d / energy - 1

    def _group_columns(self, d: int) -> list[tuple[int, Array | slice, int]]:
        """Return (bits, columns, their number) for each width in use. The widths interleave."""
        width, wider_count = divmod(self.count_level_bits(d), d)
        if not wider_count:
            return [(width, slice(None), d)]
        wider = np.arange(wider_count) * d // wider_count
        if not width:
            return [(1, wider, wider_count)]
        is_narrower = np.ones(d, bool)
        is_narrower[wider] = False
        narrower = np.flatnonzero(is_narrower)
        return [(width + 1, wider, wider_count), (width, narrower, len(narrower))]


class Eden(Drive):
    """Lloyd-Max levels after a public random rotation: 32 + ⌊bits·d⌋ bits.

    Unbiased, with ω = 0.571, 0.133 and 0.0096 at 1, 2 and 4 bits (Vargaftik et al., 2022). At a
    fractional rate some rotated coordinates get one bit more than the others.

    >>> decoded, bits = Eden(bits=2).code(100).round_trip(np.ones(100))
    >>> round(float(decoded.sum()), 3), bits
    (100.0, 232)
    """

    bits: float = setting(2.0, "bits for each coordinate; may be fractional", above=0, most=8)

    def count_level_bits(self, d: int) -> int:
        return max(1, math.floor(round(self.bits * d, 6)))
