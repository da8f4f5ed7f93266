"""The decoding end of a bit stream."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from simulator.arrays import Array
from simulator.codes import packing
from simulator.codes.stream import BitBuffer, MessageBatch, Shape, sum_bit_lengths, to_shape
from simulator.errors import CodeError
from simulator.randomness import PlayerCoins


class Reader(MessageBatch):
    """Reads `count` messages. It exposes no lengths, no lookahead and no end position.

    Each method returns an array with one row per message, of the shape `size`.

    >>> Reader(b"!", bits=8, count=2).read(4)
    array([1, 2])

    Attributes:
        dtype: The float type to which real numbers should be decoded; see `AsType`.
    """

    __slots__ = ("dtype",)

    def __init__(
        self, payload: bytes, bits: int, count: int, public: PlayerCoins | None = None
    ) -> None:
        if not 0 <= bits <= 8 * len(payload):
            raise CodeError(f"A frame of {len(payload)} bytes cannot hold {bits} bits")
        super().__init__(BitBuffer(payload, bits), count, public, None)
        self.dtype: np.dtype[Any] = np.dtype(np.float64)

    def with_dtype(self, dtype: DTypeLike) -> Self:
        """The same messages and coins, with another `dtype`."""
        child = self._create_child(self.count, None, lambda coins: coins)
        child.dtype = np.dtype(dtype)
        return child

    def _create_child(self, count: int, repeats: Array | None, derive: Any) -> Self:
        child = super()._create_child(count, repeats, derive)
        child.dtype = self.dtype
        return child

    def read(self, width: int | Array, size: Shape = None, dtype: DTypeLike = np.int64) -> Array:
        """Read integers of `width` bits into an array of `dtype`, which must be that wide."""
        shape = (self.count, *to_shape(size))
        widths, lengths, total = self._compute_layout(width, shape)
        start = self._advance_cursor(self._buffer.position + total)
        out = np.empty(shape, dtype)
        packing.unpack(self._buffer.get_words(), start, widths, out.ravel())
        self._add_bit_lengths(lengths)
        return out

    def read_unary(self, size: Shape = None) -> Array:
        bits, out = self._buffer, np.empty((self.count, *to_shape(size)), np.int64)
        self._advance_cursor(
            packing.unpack_unary(bits.get_words(), bits.position, bits.end, out.ravel())
        )
        self._add_bit_lengths(self._sum_rows(out + 1))
        return out

    def read_raw(self, dtype: Any, size: Shape = None) -> Array:
        """Read what `write_raw` wrote. The result may be a read-only view of the frame."""
        width, shape = np.dtype(dtype).itemsize, to_shape(size)
        if self._buffer.position % 8:
            return np.asarray(self.read(8 * width, size).astype(f"u{width}").view(dtype))
        element_count = math.prod(shape)
        start = self._advance_cursor(self._buffer.position + 8 * width * element_count * self.count)
        self._add_bit_lengths(8 * width * element_count)
        values: Array = np.frombuffer(
            self._buffer.payload, dtype, element_count * self.count, start // 8
        )
        return (values if values.flags.aligned else values.copy()).reshape((self.count, *shape))

    def read_tree(self, tree: Array, size: Shape = None) -> Array:
        """Symbols of the prefix code `tree[node, bit]`, whose leaves are stored as ~symbol."""
        bits, shape = self._buffer, (self.count, *to_shape(size))
        out, lengths = np.empty(shape, np.int64), np.empty(shape, np.int64)
        self._advance_cursor(
            packing.unpack_tree(
                bits.get_words(), bits.position, bits.end, tree, out.ravel(), lengths.ravel()
            )
        )
        self._add_bit_lengths(self._sum_rows(lengths))
        return out

    def finish(self) -> None:
        """Raise unless exactly the written bits were read, each attributed to a message."""
        if (
            not self._buffer.position
            == self._buffer.end
            == sum_bit_lengths(self.lengths, self.count)
        ):
            raise CodeError(
                f"The code is not prefix-free: {self._buffer.end:,} bits were written, "
                f"and the decoder read {self._buffer.position:,}"
            )

    def _advance_cursor(self, position: int) -> int:
        # The cursor moves first, so a code that catches the error still fails `finish`.
        start, self._buffer.position = self._buffer.position, position
        if position > self._buffer.end:
            raise CodeError("The code is not prefix-free: its decoder read past the last message")
        return start


def run_decoder(
    reader: Reader, code_name: str, decode: Callable[..., int], *arguments: Any
) -> None:
    """Consume what `run_encoder` appended, with a compiled kernel of this package.

    Args:
        reader: The stream.
        code_name: The name of the code, for the error message.
        decode: Called with (words, end, cursors, *arguments). It fills `cursors` as the encoder
            does, and returns the number of messages before the first invalid or truncated one.
        arguments: The parameters of the code and the output arrays.
    """
    buffer = reader._buffer
    cursors = np.full(reader.count + 1, min(buffer.position, buffer.end))
    valid_count = decode(buffer.get_words(), buffer.end, cursors, *arguments)
    if valid_count < reader.count:
        buffer.position = buffer.end + 1  # A code that catches the error still fails `finish`.
        raise CodeError(
            f"The stream is corrupt or truncated: its bits are not a message of {code_name}",
            reader.get_message_index(valid_count),
        )
    reader._advance_cursor(buffer.position + int(cursors[-1] - cursors[0]))
    reader._add_bit_lengths(cursors[1:] - cursors[:-1])


def count_remaining_bits(reader: Reader) -> int:
    """Return the unread bits of the stream, which bound the output arrays of a kernel."""
    return max(0, reader._buffer.end - reader._buffer.position)
