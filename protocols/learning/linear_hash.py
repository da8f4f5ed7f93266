"""Random linear hash functions over GF(2), and fast counting of the elements that they match."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from simulator import Array, Batch, PlayerCoins, Reducer, Replies, apply_walsh_hadamard, jit_compile

_TILE_SIZE = 256  # Players whose equations stay in the first-level cache.


@jit_compile
def compute_parity(word: Any) -> Any:
    """Return the XOR of the bits of a 64-bit integer."""
    for shift in (32, 16, 8, 4, 2, 1):
        word ^= word >> shift
    return word & 1


@jit_compile
def find_gray_code_bit(step: int) -> int:
    """Return the bit that a Gray code flips at `step` ≥ 1. It enumerates a span by single XORs."""
    bit = 0
    while not step >> bit & 1:
        bit += 1
    return bit


@jit_compile
def multiply_matrices(matrices: Array, values: Array) -> Array:
    """Return A·x for each player, whose matrix A is a row of bit masks."""
    products = np.empty(len(values), np.int64)
    for player in range(len(values)):
        product = 0
        for row in range(matrices.shape[1]):
            product |= compute_parity(matrices[player, row] & values[player]) << row
        products[player] = product
    return products


@jit_compile
def _add_spectra(equations: Array, spectrum: Array) -> None:
    """Add the Hadamard transform of each solution set: (−1)^(c·y) at each sum c·A of rows."""
    rows = equations.T.astype(np.int32).copy()
    vectors, signs = np.zeros(len(equations), np.int32), np.empty(len(equations), np.int32)
    frequencies = np.empty(len(equations), np.uint32)
    spectrum[0] += len(equations)
    for step in range(1, 1 << len(rows)):
        row = rows[find_gray_code_bit(step)]
        for player in range(len(vectors)):  # This loop uses SIMD, which the next cannot.
            vector = vectors[player] ^ row[player]
            vectors[player], frequencies[player] = vector, vector >> 1
            signs[player] = 1 - 2 * (vector & 1)
        for player in range(len(vectors)):
            spectrum[frequencies[player]] += signs[player]


@jit_compile
def _add_solutions(equations: Array, column_count: int, counts: Array) -> None:
    """Increment `counts` at each solution x of each player's A·x = y, by Gaussian elimination."""
    # Column operations on a basis of the vectors (x, 1 or 0): each equation removes one of them.
    basis = np.empty(column_count + 1, np.int64)
    for player in range(len(equations)):
        size = column_count + 1
        for column in range(size):
            basis[column] = 1 << column
        for equation in equations[player]:
            pivot_index = size - 1
            while pivot_index >= 0 and not compute_parity(basis[pivot_index] & equation):
                pivot_index -= 1
            if pivot_index == 0:  # Only basis[0] has the lowest bit, so there is no solution.
                size = 0
                break
            if pivot_index > 0:
                pivot = basis[pivot_index]
                size -= 1
                basis[pivot_index] = basis[size]
                for index in range(pivot_index):
                    basis[index] ^= pivot * compute_parity(basis[index] & equation)
        solution = basis[0]
        for step in range(1, (1 << size >> 1) + 1):
            counts[np.uint64(solution >> 1)] += 1
            solution ^= basis[min(find_gray_code_bit(step) + 1, column_count)]


@jit_compile
def _add_matches(
    matrices: Array, hashes: Array, column_count: int, uses_spectrum: bool, totals: Array
) -> None:
    """Pass tiles of equations to a kernel. An equation is a row of A, then its bit of y."""
    tile = np.empty((_TILE_SIZE, matrices.shape[1]), np.int64)
    for start in range(0, len(hashes), _TILE_SIZE):
        equations = tile[: len(hashes) - start]
        for offset in range(len(equations)):
            for row in range(matrices.shape[1]):
                hash_bit = hashes[start + offset] >> row & 1
                equations[offset, row] = matrices[start + offset, row] << 1 | hash_bit
        if uses_spectrum:
            _add_spectra(equations, totals)
        else:
            _add_solutions(equations, column_count, totals)


@dataclass(frozen=True)
class LinearHash(Reducer):
    """Each player's public hash x ↦ A·x from n elements to `bits` bits, and its reducer.

    Two elements collide with probability exactly 2^−bits. With K = 2^bits, the reducer takes time
    min(K, n/K) per player: it adds up either the Hadamard transforms of the sets {x : A·x = y},
    or those sets themselves.
    """

    n: int
    bits: int

    exact: ClassVar[bool] = True

    @property
    def _column_count(self) -> int:
        return (self.n - 1).bit_length()

    @property
    def _uses_spectrum(self) -> bool:
        elimination_cost = 3 * self.bits * self._column_count
        return 1 << self.bits <= (1 << self._column_count >> self.bits) + elimination_cost

    def draw_matrices(self, coins: PlayerCoins) -> Array:
        """Return each player's matrix A, as one bit mask per row."""
        matrices = coins.words("matrix", self.bits).view(np.int64)
        matrices &= (1 << self._column_count) - 1
        return matrices

    def hash_samples(self, samples: Array, coins: PlayerCoins) -> Array:
        return multiply_matrices(self.draw_matrices(coins), samples)

    def estimate_element_count(self) -> int:
        return 1 << self._column_count

    def initialize(self) -> Array:
        return np.zeros(1 << self._column_count, np.int64)

    def accumulate(self, partial: Array, batch: Batch) -> Array:
        _add_matches(
            self.draw_matrices(batch.public),
            batch.values,
            self._column_count,
            self._uses_spectrum,
            partial,
        )
        return partial

    def compute_estimate(self, inbox: Replies) -> Array:
        """Return the unbiased estimate of p if the messages are the samples' hashes.

        Uniformly random messages add nothing to its expectation.
        """
        totals, hash_count = inbox.reduce(self), 1 << self.bits
        if not inbox.count:
            return np.full(self.n, 1 / self.n)
        scaled_matches = (
            apply_walsh_hadamard(totals) if self._uses_spectrum else totals * hash_count
        )
        return np.asarray((scaled_matches[: self.n] / inbox.count - 1) / (hash_count - 1))
