"""Huffman's code."""

from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.codes.base import Code, Size, require_resolved_size, validate_shape
from simulator.codes.reader import Reader
from simulator.codes.writer import Writer
from simulator.errors import CodeError


@jit_compile
def _build_tree(weights: Array, order: Array, tree: Array, depths: Array, words: Array) -> None:
    """Merge the two lowest weights among sorted leaves and merged nodes; node 0 is the root."""
    n = len(weights)
    merged = np.zeros(n - 1)
    leaf, next_node = 0, n - 2
    for node in range(n - 2, -1, -1):
        for bit in range(2):
            if leaf < n and (next_node == node or weights[order[leaf]] <= merged[next_node]):
                tree[node, bit] = ~order[leaf]
                merged[node] += weights[order[leaf]]
                leaf += 1
            else:
                tree[node, bit] = next_node
                merged[node] += merged[next_node]
                next_node -= 1
    # Symbol s is entry s of `depths` and `words`; node j is entry n + j.
    for node in range(n - 1):
        for bit in range(2):
            child = ~tree[node, bit] if tree[node, bit] < 0 else n + tree[node, bit]
            depths[child] = depths[n + node] + 1
            words[child] = words[n + node] | bit << min(depths[n + node], 62)


class Huffman(Code):
    """0 … n − 1 in the prefix code of least mean length under n positive weights.

    Among equal weights a symbol is merged before a subtree, and a lower symbol first, so both
    ends of a link build the same code.

    >>> [Huffman([4, 2, 1, 1]).round_trip(symbol)[1] for symbol in range(4)]
    [1, 2, 3, 3]
    """

    def __init__(self, weights: Any, size: Size = None) -> None:
        weights = np.array(weights, np.float64)
        if (
            weights.ndim != 1
            or not len(weights)
            or not (np.isfinite(weights) & (weights > 0)).all()
        ):
            raise CodeError("A Huffman code needs a list of positive weights")
        n = len(weights)
        self.size = size
        self.tree = np.empty((n - 1, 2), np.int64)
        depths, words = np.zeros((2, 2 * n), np.int64)
        _build_tree(weights, np.argsort(weights, kind="stable"), self.tree, depths, words)
        self.depths, self.words = depths[:n], words[:n]
        if self.depths.max() > 63:
            raise CodeError("These weights give codewords of over 63 bits; raise the smallest")

    def write(self, writer: Writer, values: Any) -> None:
        writer.write_symbols(validate_shape(writer, values, self.size), self.words, self.depths)

    def read(self, reader: Reader) -> Array:
        if len(self.depths) == 1:
            return reader.read(0, require_resolved_size(self.size))
        return reader.read_tree(self.tree, require_resolved_size(self.size))
