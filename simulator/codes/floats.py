"""Codes for real numbers: the nearest IEEE 754 value. Receivers get float64 by default."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from simulator.arrays import Array
from simulator.codes.base import Code, Size, require_resolved_size, validate_shape
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer
from simulator.errors import CodeError, NotFiniteError


@dataclass(frozen=True)
class _Float(Code):
    size: Size = None
    format: ClassVar[str]

    def write(self, writer: Writer, values: Any) -> None:
        values = validate_shape(writer, values, self.size)
        if values.dtype.kind not in "fiub":
            raise CodeError(f"{self.format} carries real numbers; got {values.dtype}", 0)
        with np.errstate(over="ignore"):
            rounded = values.astype(self.format, copy=False)
        if not np.isfinite(rounded).all():
            reason = f"does not fit in a finite {self.format}"
            writer.reject(values, ~np.isfinite(rounded), reason, NotFiniteError)
        writer.write_raw(rounded)

    def read(self, reader: Reader) -> Array:
        values = reader.read_raw(self.format, require_resolved_size(self.size))
        # Only a narrower dtype that the receiver asked for may be a read-only view of the frame.
        dtype = np.promote_types(reader.dtype, self.format)
        return values.astype(dtype, copy=dtype == np.float64)


class Float16(_Float):
    """16 bits a number. Magnitudes over 65,504 are an error, and those under 3e-8 become 0."""

    format = "float16"


class Float32(_Float):
    """32 bits a number.

    >>> Float32().round_trip(0.1)
    (0.10000000149011612, 32)
    """

    format = "float32"


class Float64(_Float):
    """64 bits a number; nothing is lost."""

    format = "float64"


@dataclass(frozen=True)
class AsType(Code):
    """Another code of real numbers with the same bits, decoded to `dtype` instead of float64.

    The inner code gets `dtype` as `reader.dtype`, so it can avoid a float64 array. `Float32` then
    decodes without a copy, to a read-only array.

    >>> AsType(Float32(2), np.float32).round_trip([0.5, 2])
    (array([0.5, 2. ], dtype=float32), 64)

    Args:
        code: A code that decodes to an array, or to a tuple of arrays.
        dtype: float32 or float64.
    """

    code: Code
    dtype: DTypeLike

    def write(self, writer: Writer, values: Any) -> None:
        self.code.write(writer, values)

    def read(self, reader: Reader) -> Any:
        return self._convert_batch(self.code.read(reader.with_dtype(self.dtype)))

    def stack(self, values: Sequence[Any]) -> Any:
        return self.code.stack(values)

    def _convert_batch(self, batch: Any) -> Any:
        if isinstance(batch, tuple):
            return tuple(map(self._convert_batch, batch))
        is_real = isinstance(batch, np.ndarray) and batch.dtype.kind == "f"
        return batch.astype(self.dtype, copy=False) if is_real else batch
