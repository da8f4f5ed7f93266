"""Bit streams. Every bit count in bittally is a number of bits that passed through a stream.

A stream carries a batch of messages, one per row, field by field: each call transfers one field of
every message. The bits are attributed to their rows as they pass, so no code states a length.
"""

import math
import sys
from typing import Any, Self

import numpy as np

from simulator.arrays import Array
from simulator.errors import CodeError
from simulator.randomness import PlayerCoins

Shape = int | tuple[int, ...] | None
Lengths = int | Array  # Bits in each message; a plain number when all are equal.

assert sys.byteorder == "little"


class BitBuffer:
    """The bits of one stream and the cursor in it, shared by a batch and its sub-batches.

    The bits stay in `payload` until a kernel needs `words`, so a frame of raw floats is not copied.
    """

    __slots__ = ("end", "payload", "position", "words")

    def __init__(self, payload: bytes, end: int) -> None:
        self.payload, self.end, self.position = payload, end, 0
        self.words: Array | None = None

    def get_words(self, bit_count: int = 0) -> Array:
        """Return the stream as 64-bit words, with capacity for `bit_count` bits and a word more."""
        word_count = max(bit_count, 8 * len(self.payload)) // 64 + 2
        if self.words is None:
            self.words = np.zeros(word_count, np.uint64)
            self.words.data.cast("B")[: len(self.payload)] = self.payload
        elif word_count > len(self.words):
            grown = np.zeros(max(word_count, 2 * len(self.words)), np.uint64)
            used_count = self.position // 64 + 1
            grown[:used_count] = self.words[:used_count]
            self.words = grown
        return self.words


class MessageBatch:
    """A batch of messages on a stream, and the bit length of each."""

    __slots__ = ("_buffer", "_item_counts", "_parent", "_private", "_public", "count", "lengths")

    def __init__(
        self, bits: BitBuffer, count: int, public: PlayerCoins | None, private: PlayerCoins | None
    ) -> None:
        self._buffer, self._public, self._private = bits, public, private
        self._parent: MessageBatch | None = None
        self._item_counts: Array | None = None
        self.count = count
        self.lengths: Lengths = 0

    @property
    def public(self) -> PlayerCoins:
        """Coins for each message that both ends of its link know."""
        return require_coins(self._public)

    def each(self, repeats: Array) -> Self:
        """A batch whose rows are items: `repeats[i]` of them belong to message i."""
        repeats = np.asarray(repeats, np.int64)
        if repeats.shape != (self.count,) or repeats.min(initial=0) < 0:
            raise CodeError(f"Expected {self.count} item counts, none negative")
        return self._create_child(int(repeats.sum()), repeats, lambda coins: None)

    def only(self, mask: Array) -> Self:
        """The batch of the messages where `mask` is true."""
        repeats = np.asarray(mask, np.int64)
        return self._create_child(int(repeats.sum()), repeats, lambda coins: coins[repeats > 0])

    def field(self, label: object) -> Self:
        """The same messages with independent coins, for one field of several."""
        return self._create_child(self.count, None, lambda coins: coins.fork(label))

    def _create_child(self, count: int, repeats: Array | None, derive: Any) -> Self:
        child = object.__new__(type(self))
        public, private = (c if c is None else derive(c) for c in (self._public, self._private))
        MessageBatch.__init__(child, self._buffer, count, public, private)
        child._parent, child._item_counts = self, repeats
        return child

    def get_message_index(self, row: int) -> int:
        """Return the index in the root batch of the message that `row` belongs to."""
        if self._item_counts is not None:
            row = int(np.searchsorted(np.cumsum(self._item_counts), row, side="right"))
        return row if self._parent is None else self._parent.get_message_index(row)

    def _add_bit_lengths(self, lengths: Lengths) -> None:
        is_first_field = isinstance(self.lengths, int) and not self.lengths
        self.lengths = lengths if is_first_field else self.lengths + lengths
        if self._parent is None:
            return
        if self._item_counts is None:
            self._parent._add_bit_lengths(lengths)
        elif isinstance(lengths, int):
            self._parent._add_bit_lengths(lengths * self._item_counts)
        else:
            cumulative = np.concatenate([[0], np.cumsum(lengths)])
            self._parent._add_bit_lengths(
                np.diff(cumulative[np.cumsum(self._item_counts)], prepend=0)
            )

    def _sum_rows(self, values: Array) -> Array:
        return values if values.ndim == 1 else values.sum(axis=tuple(range(1, values.ndim)))

    def _compute_layout(
        self, width: int | Array, shape: tuple[int, ...]
    ) -> tuple[Array, Lengths, int]:
        """Return the flattened widths, the bits per message and the total bits."""
        if not isinstance(width, np.ndarray) or width.ndim == 0:
            if not 0 <= width <= 64:
                raise CodeError(f"A width must be 0 to 64 bits; got {width}")
            message_bits = int(width) * math.prod(shape[1:])
            return np.array([width], np.int64), message_bits, message_bits * self.count
        if width.size and not 0 <= width.min() <= width.max() <= 64:
            raise CodeError(f"Widths must be 0 to 64 bits; got {width.min()} to {width.max()}")
        widths = np.empty(shape, np.int64)
        widths[...] = width.reshape(width.shape + (1,) * (len(shape) - width.ndim))
        lengths = self._sum_rows(widths)
        return widths.ravel(), lengths, int(lengths.sum())


def require_coins(coins: PlayerCoins | None) -> PlayerCoins:
    if coins is None:
        raise CodeError("This code needs coins, and the items of a list have none of their own")
    return coins


def to_shape(size: Shape) -> tuple[int, ...]:
    return () if size is None else size if isinstance(size, tuple) else (int(size),)


def sum_bit_lengths(lengths: Lengths, count: int) -> int:
    return lengths * count if isinstance(lengths, int) else int(lengths.sum())
