"""Every coordinate as the nearest IEEE 754 value."""

from typing import Any

import numpy as np

from protocols.optimization.compressors.base import Compressor
from simulator import codes


class Float64(Compressor):
    """No loss: 64d bits."""

    is_rounding_only = True

    def code(self, d: int) -> codes.Code:
        return codes.Float64(d)

    def contraction(self, d: int) -> float:
        return 1.0


class Float32(Float64):
    """Single precision: 32d bits, with relative error 2⁻²⁴."""

    def code(self, d: int) -> codes.Code:
        return codes.Float32(d)


class Float16(Float64):
    """Half precision: 16d bits, with relative error 2⁻¹¹.

    A magnitude over 65,504 ends the run with an error, and one under 3e-8 becomes 0.
    """

    is_rounding_only = False

    def code(self, d: int) -> codes.Code:
        return _RangeCheckedFloat16(d)


class _RangeCheckedFloat16(codes.Float16):
    """Reports overflow as a limit of the format, and not as divergence."""

    def write(self, writer: codes.Writer, values: Any) -> None:
        reason = "is past the largest finite float16, 65,504. Use float32 or natural"
        writer.reject(values, np.abs(values) >= 65520, reason)  # The first to round to infinity.
        super().write(writer, values)
