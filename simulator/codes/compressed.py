"""A code for strings of bytes, through general-purpose compressors."""

import bz2
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes.base import Code
from simulator.codes.batches import Ragged, unstack
from simulator.codes.composite import List, Record
from simulator.codes.integers import Below, UInt
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer

_COMPRESSORS: tuple[Callable[[bytes], bytes], ...] = (
    bytes,
    lambda data: zlib.compress(data, wbits=-15),
    bz2.compress,
)
_DECOMPRESSORS: tuple[Callable[[bytes], bytes], ...] = (
    bytes,
    lambda data: zlib.decompress(data, wbits=-15),
    bz2.decompress,
)
_LAYOUT = Record(Below(len(_COMPRESSORS)), List(UInt(8)))


@dataclass(frozen=True)
class Bytes(Code):
    """Any `bytes`, as they are, deflated or in bzip2: whichever is shortest.

    Two bits name the choice and Elias gamma gives the length. Its batch is an array of objects.

    >>> Bytes().round_trip(b"ab")
    (b'ab', 21)
    """

    def write(self, writer: Writer, values: Any) -> None:
        candidates = [[compress(data) for compress in _COMPRESSORS] for data in values]
        choices = np.array(
            [np.argmin([len(compressed) for compressed in row]) for row in candidates], int
        )
        chosen = [row[choice] for row, choice in zip(candidates, choices, strict=True)]
        counts = np.array([len(compressed) for compressed in chosen], np.int64)
        _LAYOUT.write(writer, (choices, Ragged(np.frombuffer(b"".join(chosen), np.uint8), counts)))

    def read(self, reader: Reader) -> Array:
        messages = unstack(_LAYOUT.read(reader))
        return self.stack(
            [_DECOMPRESSORS[choice](data.astype("u1").tobytes()) for choice, data in messages]
        )

    def stack(self, values: Sequence[Any]) -> Array:
        return np.fromiter(values, object, len(values))
