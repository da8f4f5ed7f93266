"""Codes made of other codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes.base import Code
from simulator.codes.batches import Ragged, concatenate, get_batch_size
from simulator.codes.integers import Below, EliasGamma
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer
from simulator.errors import CodeError


class Record(Code):
    """A tuple with one code per field. Its batch is a tuple of batches.

    >>> from simulator.codes import Bit, Float32
    >>> Record(Bit(), Float32()).round_trip((True, 0.5))
    ((1, 0.5), 33)
    """

    def __init__(self, *fields: Code) -> None:
        self.fields = fields

    def write(self, writer: Writer, values: Any) -> None:
        if not isinstance(values, tuple) or len(values) != len(self.fields):
            raise CodeError(f"Expected a tuple of {len(self.fields)} fields")
        for position, code in enumerate(self.fields):
            code.write(writer.field(position), values[position])

    def read(self, reader: Reader) -> tuple[Any, ...]:
        return tuple(code.read(reader.field(position)) for position, code in enumerate(self.fields))

    def stack(self, values: Sequence[Any]) -> tuple[Any, ...]:
        for row, value in enumerate(values):
            if not isinstance(value, tuple | list) or len(value) != len(self.fields):
                raise CodeError(f"Expected a tuple of {len(self.fields)} fields", row)
        return tuple(
            code.stack([v[position] for v in values]) for position, code in enumerate(self.fields)
        )


@dataclass(frozen=True)
class List(Code):
    """Any number of items. Its batch is a `Ragged`.

    `length` is the code that carries the number of items, by default Elias gamma of that number
    plus one. If both ends know the numbers already, give them as an array, one per message.

    >>> from simulator.codes import UInt
    >>> List(UInt(4)).round_trip([3, 9])
    (array([3, 9]), 11)
    """

    item: Code
    length: Code | Array = EliasGamma(least=0)  # noqa: RUF009 - codes are immutable

    def write(self, writer: Writer, values: Any) -> None:
        if not isinstance(values, Ragged):
            values = self.stack(values)
        if isinstance(self.length, Code):
            self.length.write(writer, values.counts)
        else:
            writer.reject(values.counts, values.counts != self.length, "is not the agreed length")
        self.item.write(writer.each(values.counts), values.items)

    def read(self, reader: Reader) -> Ragged:
        counts = self.length.read(reader) if isinstance(self.length, Code) else self.length
        return Ragged(self.item.read(reader.each(counts)), counts)

    def stack(self, values: Sequence[Any]) -> Ragged:
        # A list is a Python list of items, or already a batch of them, as `read` gives it.
        lists = [self.item.stack(v) if isinstance(v, list) else v for v in values]
        counts = np.array([get_batch_size(items) for items in lists], np.int64)
        nonempty_lists = [items for items, count in zip(lists, counts, strict=True) if count]
        return Ragged(
            concatenate(nonempty_lists) if nonempty_lists else self.item.stack([]), counts
        )


@dataclass(frozen=True)
class Mapped(Code):
    """Another code between two functions of a batch: the short way to write a quantiser.

    >>> from simulator.codes import UInt
    >>> Mapped(UInt(3), lambda x: np.round(7 * x), lambda level: level / 7).round_trip(0.99)
    (1.0, 3)
    """

    code: Code
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    lossy = True

    def write(self, writer: Writer, values: Any) -> None:
        self.code.write(writer, self.encode(values))

    def read(self, reader: Reader) -> Any:
        return self.decode(self.code.read(reader))


class Shortest(Code):
    """Each message in the shortest of several codes, after ⌈log₂ codes⌉ bits that name it.

    >>> from simulator.codes import Rice, UInt
    >>> [Shortest(Rice(0), UInt(8)).round_trip(value)[1] for value in (2, 200)]
    [4, 9]

    Args:
        codes: Codes without coins that accept every value, and decode to arrays of one shape and
            type. A tie goes to the first.
    """

    def __init__(self, *codes: Code) -> None:
        if not codes:
            raise CodeError("Shortest needs at least one code")
        self.codes = codes

    def estimate_element_count(self) -> int:
        return self.codes[0].estimate_element_count()

    def write(self, writer: Writer, values: Any) -> None:
        values = np.asarray(values)
        try:
            choices = np.argmin([code.lengths(values, writer.count) for code in self.codes], axis=0)
        except CodeError as error:
            error.row = None if error.row is None else writer.get_message_index(error.row)
            raise
        Below(len(self.codes)).write(writer, choices)
        for choice, code in enumerate(self.codes):
            code.write(writer.only(choices == choice), values[choices == choice])

    def read(self, reader: Reader) -> Array:
        choices = Below(len(self.codes)).read(reader)
        if choices.max(initial=0) >= len(self.codes):
            raise CodeError(f"The stream is corrupt: Shortest has no code {choices.max()}")
        groups = [code.read(reader.only(choices == i)) for i, code in enumerate(self.codes)]
        values = np.empty((reader.count, *groups[0].shape[1:]), groups[0].dtype)
        for choice, group in enumerate(groups):
            values[choices == choice] = group
        return values
