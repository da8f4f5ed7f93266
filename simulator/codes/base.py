"""The base class of codes."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import unstack
from simulator.codes.reader import Reader
from simulator.codes.stream import Shape, to_shape
from simulator.codes.writer import Writer
from simulator.errors import CodeError
from simulator.randomness import Coins

# A size may be the name of a public setting, such as "d"; `bind` looks it up.
Size = Shape | str


class Code(ABC):
    """A prefix-free rule between values and bits, applied to a batch of messages at a time.

    The receiver gets what `read` returns and nothing else. Real numbers may be rounded.
    Integers must decode unchanged, unless the class sets `lossy = True`.

    >>> class Nibble(Code):
    ...     def write(self, writer, values):
    ...         writer.write(values, 4)
    ...
    ...     def read(self, reader):
    ...         return reader.read(4)
    >>> Nibble().round_trip(9)
    (9, 4)
    """

    lossy: ClassVar[bool] = False
    # Attributes in which a string names a public setting.
    named_sizes: ClassVar[tuple[str, ...]] = ("size",)

    @abstractmethod
    def write(self, writer: Writer, values: Any) -> None:
        """Write one message for each row of `values`."""

    @abstractmethod
    def read(self, reader: Reader) -> Any:
        """Read `reader.count` messages and return their batch."""

    def stack(self, values: Sequence[Any]) -> Any:
        """Return the batch with one row for each of `values`."""
        try:
            return np.asarray(values)
        except ValueError:
            shapes = [np.shape(value) for value in values]
            row = next(row for row, shape in enumerate(shapes) if shape != shapes[0])
            raise CodeError(f"Messages differ in shape: {shapes[row]}, {shapes[0]}", row) from None

    def bind(self, task: Any) -> Self:
        """Return a copy in which sizes given by name are read from the view `task`."""
        bound = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, str) and name in self.named_sizes:
                value = getattr(task, value)
            elif isinstance(value, Code):
                value = value.bind(task)
            elif isinstance(value, tuple) and all(isinstance(item, Code) for item in value):
                value = tuple(item.bind(task) for item in value)
            vars(bound)[name] = value
        return bound

    def estimate_element_count(self) -> int:
        """Estimate the elements in a message. This sizes blocks, and affects no bit count."""
        parts = [p for v in vars(self).values() for p in (v if isinstance(v, tuple) else (v,))]
        inner = sum(part.estimate_element_count() for part in parts if isinstance(part, Code))
        size = getattr(self, "size", None)
        return inner or (int(np.prod(size)) if isinstance(size, int | np.integer | tuple) else 1)

    def lengths(self, values: Any, count: int) -> Array:
        """Return the bit length of each of `count` messages, by writing to a temporary stream."""
        writer = Writer(count)
        self.write(writer, values)
        return np.full(count, writer.lengths)

    def round_trip(self, value: Any, seed: int = 0) -> tuple[Any, int]:
        """Encode and decode one value.

        Args:
            value: One message.
            seed: The seed of the coins of a randomized code.

        Returns:
            The decoded value and its length in bits.
        """
        index = np.zeros(1, np.int64)
        public, private = (
            Coins.from_seed(seed, 0, kind).for_players(index) for kind in ("pub", "priv")
        )
        writer = Writer(1, public, private)
        self.write(writer, self.stack([value]))
        payload, bits = writer.finish()
        reader = Reader(payload, bits, 1, public)
        decoded = self.read(reader)
        reader.finish()
        return unstack(decoded)[0], bits


def validate_shape(writer: Writer, values: Any, size: Size) -> Array:
    """Return `values` as an array; raise `CodeError` unless each row has the shape `size`."""
    array = np.asarray(values)
    expected = (writer.count, *to_shape(require_resolved_size(size)))
    if array.shape != expected:
        if array.size == 0 and writer.count == 0:
            return array.reshape(expected)
        if array.shape[:1] != expected[:1]:
            raise CodeError(
                f"Expected {writer.count} messages, a row each; got shape {array.shape}"
            )
        raise CodeError(
            f"The code carries values of shape {expected[1:]}; got {array.shape[1:]}",
            writer.get_message_index(0),
        )
    return array


def require_resolved_size(size: Any) -> Any:
    if isinstance(size, str):
        raise CodeError(f"The size {size!r} names a setting, so the code works only in a protocol")
    return size
