"""The encoding end of a bit stream."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes import packing
from simulator.codes.stream import BitBuffer, MessageBatch, require_coins
from simulator.errors import CodeError
from simulator.limits import MAX_FRAME_BITS
from simulator.randomness import PlayerCoins


class Writer(MessageBatch):
    """Writes `count` messages. Each method takes an array with one row per message.

    >>> writer = Writer(2)
    >>> writer.write(np.array([1, 2]), 4)
    >>> writer.finish()
    (b'!', 8)
    """

    __slots__ = ()

    def __init__(
        self, count: int, public: PlayerCoins | None = None, private: PlayerCoins | None = None
    ) -> None:
        super().__init__(BitBuffer(b"", 0), count, public, private)

    @property
    def private(self) -> PlayerCoins:
        """Coins for each message that only its sender knows."""
        return require_coins(self._private)

    def write(self, values: Array, width: int | Array) -> None:
        """Write integers in `width` bits: one width for all, one per message or one per value."""
        values = self._validate_row_count(np.asarray(values))
        is_byte = values.dtype.char in "?B"  # Bytes are packed without a conversion to int64.
        values = values.view(np.uint8) if is_byte else self.integers(values)
        widths, lengths, total = self._compute_layout(width, values.shape)
        if not packing.pack(*self._reserve_bits(total), values.ravel(), widths):
            is_too_wide = (values.ravel().astype(np.uint64) >> widths.view(np.uint64)) != 0
            bits = widths[is_too_wide.argmax() if len(widths) > 1 else 0]
            self.reject(values, is_too_wide, f"does not fit in {bits} bits")
        self._add_bit_lengths(lengths)

    def write_symbols(self, values: Array, codewords: Array, depths: Array) -> None:
        """Write each value s as `codewords[s]`, in `depths[s]` bits."""
        values = self.integers(values, 0, len(depths))
        start, lengths = self._buffer.position, np.empty(values.shape, np.int64)
        words = self._buffer.get_words(start + values.size * int(depths.max()))
        self._advance_cursor(
            packing.pack_symbols(words, start, values.ravel(), codewords, depths, lengths.ravel())
        )
        self._add_bit_lengths(self._sum_rows(lengths))

    def write_unary(self, values: Array) -> None:
        """Write each value as that many zeros and a one."""
        values = self.integers(values, least=0, below=MAX_FRAME_BITS)
        lengths = self._sum_rows(values + 1)
        packing.pack_unary(*self._reserve_bits(int(lengths.sum())), values.ravel())
        self._add_bit_lengths(lengths)

    def write_raw(self, values: Array) -> None:
        """Write the in-memory bits of each value, for floats."""
        values = np.ascontiguousarray(self._validate_row_count(values))
        if self._buffer.position % 8:
            self.write(values.view(f"u{values.itemsize}"), 8 * values.itemsize)
            return
        if self._buffer.words is None and not self._buffer.payload:
            self._advance_cursor(8 * values.nbytes)
            self._buffer.payload = values.tobytes()
        else:
            words, start = self._reserve_bits(8 * values.nbytes)
            words.view(np.uint8)[start // 8 :][: values.nbytes] = values.ravel().view(np.uint8)
        self._add_bit_lengths(8 * values.itemsize * math.prod(values.shape[1:]))

    def integers(self, values: Any, least: int | None = None, below: Any = None) -> Array:
        """Return the values as int64; raise unless all are integers with least ≤ value < below."""
        values = self._validate_row_count(np.asarray(values))
        if values.dtype.kind not in "iub":
            non_integer_flags = (
                [not _is_int64(v) for v in values.flat] if values.dtype.kind != "f" else None
            )
            is_invalid = (
                ~(np.abs(values) < 2.0**63) | (values % 1 != 0)
                if non_integer_flags is None
                else non_integer_flags
            )
            self.reject(values, np.asarray(is_invalid), "is not an integer of at most 63 bits")
        unsigned = values.dtype == np.uint64
        converted: Array = (
            values.view(np.int64) if unsigned else values.astype(np.int64, copy=False)
        )
        if isinstance(below, np.ndarray):
            below = below.reshape(below.shape + (1,) * (values.ndim - below.ndim))
            self.reject(values, values >= below, "is too large for its code")
        elif least == 0 and below is not None and converted.view(np.uint64).max(initial=0) < below:
            return converted  # One pass has checked both ends.
        elif below is not None:
            self.reject(values, values >= below, f"is not below {below:,}")
        if least is not None and values.size and values.min() < least:
            self.reject(values, values < least, f"is below {least}")
        return converted

    def reject(
        self, values: Array, is_invalid: Array, reason: str, error: type[CodeError] = CodeError
    ) -> None:
        """Raise an error that names the first value where `is_invalid` is true, if any."""
        if is_invalid.any():
            first = int(is_invalid.argmax())
            row = self.get_message_index(first // (values.size // len(values)))
            raise error(f"The value {values.ravel()[first : first + 1].item()!r} {reason}", row)

    def finish(self) -> tuple[bytes, int]:
        """Return the stream's bytes and its length in bits."""
        words, bits = self._buffer.words, self._buffer.position
        if words is None:
            return self._buffer.payload, bits
        return words.view(np.uint8)[: (bits + 7) // 8].tobytes(), bits

    def _validate_row_count(self, values: Array) -> Array:
        if values.shape[:1] != (self.count,):
            raise CodeError(f"Expected a row for each of {self.count} messages; got {values.shape}")
        return values

    def _reserve_bits(self, bit_count: int) -> tuple[Array, int]:
        """Advance the cursor by `bit_count`, and return the words and the previous cursor."""
        start = self._buffer.position
        words = self._buffer.get_words(_validate_frame_size(start + bit_count))
        self._buffer.position += bit_count
        return words, start

    def _advance_cursor(self, position: int) -> None:
        self._buffer.position = _validate_frame_size(position)


def run_encoder(
    writer: Writer, encode: Callable[..., None], max_bits: int, *arguments: Any
) -> None:
    """Append one contiguous bit string per message with a compiled kernel of this package.

    Args:
        writer: The stream.
        encode: Called with (words, cursors, *arguments). It starts at bit `cursors[0]`, and stores
            the position after message i in `cursors[i + 1]`.
        max_bits: An upper bound on the total length of the messages.
        arguments: The values and the parameters of the code.
    """
    cursors = np.full(writer.count + 1, writer._buffer.position)
    encode(writer._buffer.get_words(writer._buffer.position + max_bits), cursors, *arguments)
    writer._advance_cursor(int(cursors[-1]))
    writer._add_bit_lengths(cursors[1:] - cursors[:-1])


def _validate_frame_size(bit_count: int) -> int:
    if bit_count > MAX_FRAME_BITS:
        raise CodeError(
            f"The messages of one block take {bit_count:,} bits or more; "
            f"the limit is {MAX_FRAME_BITS:,}"
        )
    return bit_count


def _is_int64(value: Any) -> bool:
    return isinstance(value, int | np.integer | np.bool_) and -(2**63) <= int(value) < 2**63
