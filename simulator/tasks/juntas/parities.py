"""Fourier sums of samples: T_S = Σ χ_S(x), where χ_S(x) = (−1)^(the sum of x's bits in S)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simulator.arrays import Array, jit_compile, make_read_only_view
from simulator.errors import InputError
from simulator.transforms import apply_walsh_hadamard

MAX_SETS = 5_000_000
_PAIRS, _NIBBLES, _BYTES, _ONES = (np.uint64((2**64 - 1) // part) for part in (3, 5, 17, 255))


def count_sets(d: int, order: int) -> int:
    """Return the number of sets of 1 to `order` columns. Raise `InputError` above `MAX_SETS`."""
    count = sum(math.comb(d, size) for size in range(1, order + 1))
    if count > MAX_SETS:
        raise InputError(
            f"{d:,} columns have {count:,} sets of at most {order}, and the limit is "
            f"{MAX_SETS:,}. Lower k or d, or pick a table's columns with source.columns=a+b."
        )
    return count


@lru_cache(maxsize=16)
def list_subsets(d: int, size: int) -> Array:
    """Return all sets of `size` columns, one per row, in lexicographic order."""
    flat = itertools.chain.from_iterable(itertools.combinations(range(d), size))
    return make_read_only_view(np.fromiter(flat, np.int32).reshape(-1, size))


@lru_cache(maxsize=16)
def _build_binomial_table(d: int, size: int) -> Array:
    return np.array([[math.comb(n, r) for r in range(size + 1)] for n in range(d)])


@jit_compile
def _count_odd_in_packed_columns(columns: Array, sets: Array, out: Array) -> None:
    """A column is a row of 64-bit words, so one XOR updates the parities of 64 samples."""
    parities = np.empty(columns.shape[2], np.uint64)
    for player in range(len(columns)):
        for row in range(len(sets)):
            parities[:] = 0
            for column in sets[row]:
                words = columns[player, column]
                for word_index in range(len(parities)):
                    parities[word_index] ^= words[word_index]
            ones = np.uint64(0)
            for word_index in range(len(parities)):
                word = parities[word_index] - ((parities[word_index] >> np.uint64(1)) & _PAIRS)
                word = (word & _NIBBLES) + ((word >> np.uint64(2)) & _NIBBLES)
                ones += (((word + (word >> np.uint64(4))) & _BYTES) * _ONES) >> np.uint64(56)
            out[player, row] = ones


def count_odd_parities(samples: Array, order: int) -> Array:
    """Count, for each player and set S, the samples with χ_S = −1.

    `samples` has the shape (players, samples, d). Sets come by size, then as in `list_subsets`.

    >>> count_odd_parities(np.array([[[1, 0], [1, 1], [1, 0]]]), 2)
    array([[3, 1, 2]])
    """
    players, count, d = samples.shape
    padded = np.zeros((players, d, -(-count // 64) * 64), np.uint8)
    padded[:, :, :count] = samples.transpose(0, 2, 1)
    columns = np.packbits(padded, axis=2).view(np.uint64)
    parts = [np.empty((players, math.comb(d, size)), np.int64) for size in range(1, order + 1)]
    for size, part in enumerate(parts, 1):
        _count_odd_in_packed_columns(columns, list_subsets(d, size), part)
    return np.hstack(parts)


@dataclass(frozen=True, eq=False)
class ParitySums:
    """The result of `count_odd_parities`, which determines the cell counts of `order` columns."""

    d: int
    order: int
    samples: int
    odd: Array

    def get_sums(self, sets: Array) -> Array:
        """Return T_S for each row of `sets`, whose columns increase."""
        size = sets.shape[1]
        if not size:
            return np.full(len(sets), self.samples)
        binomials = _build_binomial_table(self.d, size)
        later_set_counts = binomials[self.d - 1 - sets, np.arange(size, 0, -1)].sum(axis=1)
        return np.asarray(
            self.samples - 2 * self.odd[count_sets(self.d, size) - 1 - later_set_counts]
        )

    def count_cells(self, columns: Sequence[int] | Array) -> Array:
        """Return the number of samples in each cell of `columns`, by the inverse transform.

        `columns` may have several rows, for a row of counts each.
        """
        sets = np.asarray(columns)
        size = sets.shape[-1]
        table = np.empty((*sets.shape[:-1], 2**size), np.int64)
        table[..., 0] = self.samples
        for indices in (list_subsets(size, part) for part in range(1, size + 1)):
            sums = self.get_sums(sets[..., indices].reshape(-1, indices.shape[1]))
            table[..., (1 << size - 1 - indices).sum(axis=1)] = sums.reshape(*sets.shape[:-1], -1)
        # The entries are integers far below 2⁵³, so the floating-point transform is exact.
        return np.asarray(apply_walsh_hadamard(table).astype(np.int64) >> size)

    def find_strongest_outside(self, columns: Sequence[int]) -> float:
        """Return the largest |mean χ_S| over the sets S that are not subsets of `columns`."""
        inside = np.isin(np.arange(self.d), columns)
        sizes = range(1, self.order + 1)
        outside = np.concatenate(
            [~inside[list_subsets(self.d, size)].all(axis=1) for size in sizes]
        )
        largest = np.abs(self.samples - 2 * self.odd[outside]).max(initial=0)
        return float(largest / max(1, self.samples))
