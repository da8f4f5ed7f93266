"""Compressors: codes for a vector of d reals, with what methods need to know about their error."""

from protocols.optimization.compressors.base import Compressor
from protocols.optimization.compressors.eden import Drive, Eden
from protocols.optimization.compressors.floats import Float16, Float32, Float64
from protocols.optimization.compressors.quantizers import QSGD, Natural, ScaledSign, Stochastic
from protocols.optimization.compressors.sparsifiers import RandK, TopK
from protocols.optimization.compressors.trellis import Trellis

__all__ = [
    "QSGD",
    "Compressor",
    "Drive",
    "Eden",
    "Float16",
    "Float32",
    "Float64",
    "Natural",
    "RandK",
    "ScaledSign",
    "Stochastic",
    "TopK",
    "Trellis",
]
