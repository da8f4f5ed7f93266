"""Codes for sets of indices: of a known size, or the ones of a sparse bit vector."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile, make_read_only_view
from simulator.codes.base import Code, require_resolved_size, validate_shape
from simulator.codes.batches import Ragged
from simulator.codes.reader import Reader, count_remaining_bits, run_decoder
from simulator.codes.sparse import Increasing
from simulator.codes.writer import Writer, run_encoder
from simulator.codes.zero_runs import (
    MAX_INDEX_BITS,
    decode_runs,
    encode_runs,
    find_unordered_index,
    select_rice_parameter,
)
from simulator.errors import CodeError

# Ranks need a table of k·n binomial coefficients.
_MAX_RANKED_POPULATION = 2**16
_MAX_RANK_BITS = 63


@dataclass(frozen=True)
class Subset(Code):
    """k distinct values of 0 … n − 1, given in any order and decoded in increasing order.

    A small subset is sent as its rank, in exactly ⌈log₂ C(n, k)⌉ bits. That applies if k = 1, or if
    the rank has at most 63 bits and n ≤ 2¹⁶. Any other is sent as Rice-coded runs of zeros, in
    `expected_bits` on average. If k > n/2, the complement is sent.

    >>> Subset(10, 3).round_trip([7, 0, 4])
    (array([0, 4, 7]), 7)

    Args:
        n: The size of the population, or the name of a public setting.
        k: The size of the subset, or the name of a public setting.
    """

    n: int | str
    k: int | str
    named_sizes = ("n", "k")
    lossy = True  # The order is lost.

    @property
    def expected_bits(self) -> float:
        """The mean length of a uniformly random subset."""
        n, _, sent_count = self._get_sizes()
        if (rank_count := _count_ranks(n, sent_count)) is not None:
            return float((rank_count - 1).bit_length())
        parameter = _select_run_parameter(n, sent_count)
        # Each run is at least r long with probability C(n − r, k)/C(n, k).
        runs = np.arange(1 << parameter, n - sent_count + 1, 1 << parameter)
        mean_quotient = 0.0
        for run in runs[:100].tolist():  # The terms decrease geometrically.
            mean_quotient += math.exp(np.log1p(-run / (n - np.arange(sent_count))).sum())
        return sent_count * (parameter + 1 + mean_quotient)

    def estimate_element_count(self) -> int:
        return 1 if isinstance(self.k, str) else self.k

    def write(self, writer: Writer, values: Any) -> None:
        n, k, sent_count = self._get_sizes()
        indices, counts = (
            writer.integers(validate_shape(writer, values, k)),
            np.full(writer.count, k),
        )
        if find_unordered_index(indices.ravel(), counts, n) >= 0:
            indices = np.sort(writer.integers(indices, 0, n), axis=1)
            writer.reject(indices[:, 1:], indices[:, 1:] == indices[:, :-1], "occurs twice")
        if sent_count < k:
            indices = _compute_complements(indices, n)
        if (rank_count := _count_ranks(n, sent_count)) is None:
            flattened = Ragged(indices.ravel(), np.full(writer.count, sent_count))
            _write_runs(writer, flattened, n, _select_run_parameter(n, sent_count), sentinel=-1)
            return
        ranks = indices[:, :1].sum(axis=1)
        for column in range(1, sent_count):
            ranks += _build_binomial_table(n, sent_count)[column][indices[:, column]]
        writer.write(ranks, (rank_count - 1).bit_length())

    def read(self, reader: Reader) -> Array:
        n, k, sent_count = self._get_sizes()
        indices = np.empty((reader.count, sent_count), np.int64)
        if (rank_count := _count_ranks(n, sent_count)) is None:
            parameter, counts = (
                _select_run_parameter(n, sent_count),
                np.full(reader.count, sent_count),
            )
            run_decoder(reader, repr(self), decode_runs, n, parameter, counts, indices.ravel())
        else:
            ranks = reader.read((rank_count - 1).bit_length())
            if ranks.max(initial=0) >= rank_count:
                raise CodeError(
                    f"The stream is corrupt: {self} has no rank {ranks.max():,}",
                    reader.get_message_index(int(ranks.argmax())),
                )
            if sent_count > 1:
                _convert_ranks(ranks, _build_binomial_table(n, sent_count), indices)
            indices[:, :1] = ranks[:, None]
        return _compute_complements(indices, n) if sent_count < k else indices

    def _get_sizes(self) -> tuple[int, int, int]:
        """Return n, k and the number of indices that are sent."""
        n, k = int(require_resolved_size(self.n)), int(require_resolved_size(self.k))
        if not 0 <= k <= n < 2**MAX_INDEX_BITS:
            raise CodeError(f"A subset needs 0 ≤ k ≤ n < 2^{MAX_INDEX_BITS}; got n={n}, k={k}")
        return n, k, min(k, n - k)


@dataclass(frozen=True)
class SparseBits(Code):
    """A vector of n bits, given and decoded as the increasing indices of its ones.

    The run of zeros before each one, and before a sentinel at index n, is Rice-coded. Time is
    proportional to the number of ones. Its batch is a `Ragged`.

    >>> SparseBits(100, density=0.02).round_trip([3, 40])
    (array([ 3, 40]), 20)

    Args:
        n: The number of bits, or the name of a public setting.
        density: The expected fraction of ones, which determines the Rice parameter.
    """

    n: int | str
    density: float
    named_sizes = ("n",)

    @property
    def expected_bits(self) -> float:
        """The mean length if each bit is independently 1 with probability `density`."""
        n, parameter = self._get_parameters()
        # A run of at least r zeros starts at index 0, or after a one at any of n − r indices.
        runs = np.arange(1 << parameter, n + 1, 1 << parameter)
        quotient_sum = ((1 + (n - runs) * self.density) * (1 - self.density) ** runs).sum()
        return float((n * self.density + 1) * (parameter + 1) + quotient_sum)

    def estimate_element_count(self) -> int:
        return 1 if isinstance(self.n, str) else 1 + int(self.n * self.density)

    def write(self, writer: Writer, values: Any) -> None:
        n, parameter = self._get_parameters()
        ones = values if isinstance(values, Ragged) else self.stack(values)
        item_writer = writer.each(ones.counts)
        indices = item_writer.integers(ones.items)
        if indices.ndim != 1:
            raise CodeError(f"Expected a list of indices per message; got shape {indices.shape}")
        ones = Ragged(indices, np.asarray(ones.counts, np.int64))
        if (invalid := find_unordered_index(indices, ones.counts, n)) >= 0:
            reason = f"is not an increasing index of 0 to {n - 1:,}"
            item_writer.reject(indices, np.arange(len(indices)) == invalid, reason)
        _write_runs(writer, ones, n, parameter, sentinel=n)

    def read(self, reader: Reader) -> Ragged:
        n, parameter = self._get_parameters()
        # Each index takes at least parameter + 1 bits. Pages beyond the last are never touched.
        capacity = min(reader.count * n, count_remaining_bits(reader) // (parameter + 1))
        indices, counts = np.empty(capacity, np.int64), np.full(reader.count, -1)
        run_decoder(reader, repr(self), decode_runs, n, parameter, counts, indices)
        return Ragged(indices[: counts.sum()], counts)

    def stack(self, values: Sequence[Any]) -> Ragged:
        return Increasing().stack(values)

    def _get_parameters(self) -> tuple[int, int]:
        """Return n and the Rice parameter."""
        n = int(require_resolved_size(self.n))
        if not (0 <= n < 2**MAX_INDEX_BITS and 0 <= self.density <= 1):
            raise CodeError(
                f"SparseBits needs 0 ≤ n < 2^{MAX_INDEX_BITS} and 0 ≤ density ≤ 1; "
                f"got n={n}, density={self.density}"
            )
        return n, _select_run_parameter(n, n * self.density)


def _select_run_parameter(n: int, one_count: float) -> int:
    return select_rice_parameter((n - one_count) / (one_count + 1))


def _write_runs(writer: Writer, ones: Ragged, n: int, parameter: int, sentinel: int) -> None:
    max_bits = (len(ones.items) + writer.count) * (parameter + 1) + writer.count * (n >> parameter)
    run_encoder(writer, encode_runs, max_bits, ones.items, ones.counts, parameter, sentinel)


def _compute_complements(indices: Array, n: int) -> Array:
    is_absent = np.ones((len(indices), n), bool)
    np.put_along_axis(is_absent, indices, False, axis=1)
    return np.nonzero(is_absent)[1].reshape(len(indices), n - indices.shape[1])


@functools.lru_cache(maxsize=256)
def _count_ranks(n: int, k: int) -> int | None:
    """Return C(n, k) if a k-subset is sent as its rank, else None. It requires k ≤ n/2."""
    if k > 1 and (n > _MAX_RANKED_POPULATION or k > _MAX_RANK_BITS):
        return None
    return math.comb(n, k) if math.comb(n, k) < 2**_MAX_RANK_BITS else None


@functools.lru_cache(maxsize=32)
def _build_binomial_table(n: int, k: int) -> Array:
    """Return C(y, i + 1) at [i, y]. The rank of y₀ < y₁ < … is the sum of C(y_i, i + 1)."""
    table = np.zeros((k, n), np.int64)
    table[0] = np.arange(n)
    for row in range(1, k):
        np.cumsum(table[row - 1, :-1], out=table[row, 1:])
    return make_read_only_view(table)


@jit_compile
def _convert_ranks(ranks: Array, table: Array, indices: Array) -> None:
    """Fill all columns of `indices` but the first, which is what then remains in `ranks`."""
    found = np.empty(len(ranks), np.uint64)
    for column in range(len(table) - 1, 0, -1):
        binomials, width = table[column], np.uint64(table.shape[1])
        found[:] = 0
        while width > 1:  # All binary searches advance together, without branches.
            half = width >> np.uint64(1)
            for row in range(len(ranks)):
                found[row] += half * np.uint64(binomials[found[row] + half] <= ranks[row])
            width -= half
        for row in range(len(ranks)):
            indices[row, column] = found[row]
            ranks[row] -= binomials[found[row]]
