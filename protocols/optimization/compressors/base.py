"""What a compressor is."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from simulator import Array, Part, codes

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class Compressor(Part):
    """Writes vectors as bits and reads them back, a batch at a time.

    Define `write` and `read`, or else `code`. The other methods only set default steps.

    >>> Compressor.from_name("sign").code(2).round_trip([3.0, -1.0])
    (array([ 2., -2.]), 34)
    """

    kind: ClassVar[str] = "compressor"
    # Its error is only rounding, so a method needs neither feedback nor a smaller step.
    is_rounding_only: ClassVar[bool] = False

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        """Encode a batch of vectors.

        Args:
            writer: The bit stream, with the senders' coins `private` and `public`.
            vectors: A row of d finite numbers per message, in float64 or float32.
        """
        raise NotImplementedError(f"{type(self).__name__} must define write(self, writer, vectors)")

    def read(self, reader: codes.Reader, d: int) -> Array:
        """Decode what `write` wrote.

        Args:
            reader: The bit stream of `reader.count` messages, with the coins `public`.
            d: The length of a vector.

        Returns:
            An array of shape (reader.count, d), preferably of the type `reader.dtype`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read(self, reader, d)")

    def code(self, d: int) -> codes.Code:
        """The code for vectors of d numbers."""
        return _CompressorCode(self, d)

    def variance(self, d: int) -> float | None:
        """ω, if E C(v) = v and E‖C(v) − v‖² ≤ ω‖v‖²; None if C is biased."""
        return None

    def contraction(self, d: int) -> float:
        """δ such that E‖shrink·C(v) − v‖² ≤ (1 − δ)‖v‖². For a biased C the default is a guess."""
        return 0.1 if self.variance(d) is None else self.get_shrink_factor(d)

    def get_shrink_factor(self, d: int) -> float:
        """The factor that makes C contractive: 1/(1 + ω) if it is unbiased, else 1."""
        return 1 / (1 + (self.variance(d) or 0))


@dataclass(frozen=True)
class _CompressorCode(codes.Code):
    compressor: Compressor
    size: int

    def write(self, writer: codes.Writer, values: Any) -> None:
        vectors = codes.validate_shape(writer, values, self.size)
        if vectors.dtype == np.float32:
            is_in_range = np.isfinite(vectors).all()
        else:
            vectors = vectors.astype(np.float64, copy=False)
            is_in_range = max(vectors.max(initial=0), -vectors.min(initial=0)) <= _MAX_FLOAT32
        if not is_in_range:
            # The float code names the value and reports the run as diverged.
            codes.Float32(self.size).write(writer, vectors)
        self.compressor.write(writer, np.ascontiguousarray(vectors))

    def read(self, reader: codes.Reader) -> Array:
        return self.compressor.read(reader, self.size)
