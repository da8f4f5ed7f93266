"""Codes turn values into bits and back. A message costs the bits that its code wrote.

>>> Record(Below(1000), Float16()).round_trip((999, 0.5))
((999, 0.5), 26)
"""

from simulator.codes.adaptive import AdaptiveIntegers
from simulator.codes.base import Code, validate_shape
from simulator.codes.batches import Ragged
from simulator.codes.composite import List, Mapped, Record, Shortest
from simulator.codes.compressed import Bytes
from simulator.codes.entropy import Entropy
from simulator.codes.floats import AsType, Float16, Float32, Float64
from simulator.codes.huffman import Huffman
from simulator.codes.integers import Below, Bit, EliasGamma, Rice, Signed, UInt
from simulator.codes.models import FrequencyModel
from simulator.codes.reader import Reader
from simulator.codes.rotation import Rotation
from simulator.codes.sparse import Increasing, ShortestIntegers, SparseIntegers
from simulator.codes.subsets import SparseBits, Subset
from simulator.codes.writer import Writer
from simulator.codes.zero_runs import select_rice_parameter

__all__ = [
    "AdaptiveIntegers",
    "AsType",
    "Below",
    "Bit",
    "Bytes",
    "Code",
    "EliasGamma",
    "Entropy",
    "Float16",
    "Float32",
    "Float64",
    "FrequencyModel",
    "Huffman",
    "Increasing",
    "List",
    "Mapped",
    "Ragged",
    "Reader",
    "Record",
    "Rice",
    "Rotation",
    "Shortest",
    "ShortestIntegers",
    "Signed",
    "SparseBits",
    "SparseIntegers",
    "Subset",
    "UInt",
    "Writer",
    "select_rice_parameter",
    "validate_shape",
]
