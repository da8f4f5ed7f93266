"""Entropy-coded trellis quantisation after a random rotation."""

from typing import Literal

import numpy as np

from protocols.optimization.compressors.base import Compressor
from protocols.optimization.compressors.scaling import restore_vectors, rotate_to_unit_variance
from protocols.optimization.compressors.trellis_search import build_trellis_model
from simulator import Array, codes, setting

_GAIN_FACTOR = 1.25
# The measured squared error at large d, over the least possible 4^−bits, by number of states.
_DISTORTION_RATIOS = {8: 1.113, 64: 1.073, 256: 1.054}


class Trellis(Compressor):
    """Trellis-coded levels after a public random rotation, entropy-coded: about 32 + bits·d bits.

    Unbiased, with ω = 0.381, 0.0746 and 0.0043 at 1, 2 and 4 bits: within 0.5 dB of the least that
    any compressor can have (after Fischer and Wang, 1992). The length varies from message to
    message; `eden` has a fixed one.

    >>> decoded, bits = Trellis(bits=2).code(1000).round_trip(np.ones(1000))
    >>> round(float(decoded.sum()), 2), 1950 < bits - 32 < 2050
    (1000.0, True)
    """

    bits: float = setting(
        2.0, "mean bits for each coordinate; may be fractional", least=0.5, most=8
    )
    states: Literal[8, 64, 256] = setting(8, "trellis states; more are slower and more accurate")

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        d, model = vectors.shape[1], build_trellis_model(self.bits, self.states)
        rotated, rms_values = rotate_to_unit_variance(writer, vectors)
        gain = 1.0
        symbols, products = model.search_paths(rotated, gain)
        # At small d the best path can be all zeros, for which no scale is unbiased.
        while (rows := np.flatnonzero((products <= 0) & (rms_values > 0))).size:
            gain *= _GAIN_FACTOR
            symbols[rows], products[rows] = model.search_paths(rotated[rows], gain)
        codes.Float32().write(writer, rms_values * d / np.where(products > 0, products, 1))
        codes.Entropy(model.frequencies, d).write(writer, symbols)

    def read(self, reader: codes.Reader, d: int) -> Array:
        model = build_trellis_model(self.bits, self.states)
        scales = codes.Float32().read(reader)
        quantized = codes.Entropy(model.frequencies, d).read(reader).astype(np.float32)
        quantized -= model.limit
        return restore_vectors(reader, quantized, scales)

    def variance(self, d: int) -> float:
        distortion = _DISTORTION_RATIOS[self.states] * 4**-self.bits
        # A short vector gains less from the trellis. This bounds the measured excess.
        excess = min(0.3, 5 / (d * min(1, self.bits) ** 3))
        return float((1 + excess) * distortion / (1 - distortion))
