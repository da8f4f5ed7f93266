"""Vectors of independent biased bits: sparse ones as indices, and dense ones as packed words."""

import math
from typing import Any

import numpy as np

from simulator import Array, PlayerCoins, codes, compute_splitmix64, jit_compile

_TABLE_BITS = 12
_TABLE_SHIFT = np.uint64(64 - _TABLE_BITS)


@jit_compile
def _compute_gap(word: Any, log_zero_probability: float) -> Any:
    """Map a uniform word to the geometric number of zeros before the next one."""
    uniform = (np.int64(word >> np.uint64(11)) + 1) * 2.0**-53
    return np.int64(math.log(uniform) / log_zero_probability)


@jit_compile
def _build_gap_table(log_zero_probability: float) -> Array:
    """Return `_compute_gap` for each value of a word's high bits, or −1 if it needs the rest."""
    table = np.empty(1 << _TABLE_BITS, np.int32)
    for prefix in range(len(table)):
        first_word = np.uint64(prefix) << _TABLE_SHIFT
        last_word = first_word | (np.uint64(1) << _TABLE_SHIFT) - np.uint64(1)
        gap = _compute_gap(first_word, log_zero_probability)
        table[prefix] = gap if gap == _compute_gap(last_word, log_zero_probability) else -1
    return table


@jit_compile
def _draw_ones(
    fixed_indices: Array, fixed_bits: Array, keys: Array, n: int, density: float, capacity: int
) -> tuple[Array, Array]:
    """Return all players' indices of ones, and their counts. Indices past `capacity` are lost."""
    log_zero_probability = math.log1p(-density)
    table = _build_gap_table(log_zero_probability)
    indices, counts = np.empty(capacity + 1, np.int64), np.empty(len(keys), np.int64)
    total = 0
    for player in range(len(keys)):
        key, fixed_index, first, draw_count = keys[player], fixed_indices[player], total, 0
        for start, stop in ((0, fixed_index), (fixed_index + 1, n)):
            index = start
            while True:
                word = compute_splitmix64(key, draw_count)
                draw_count += 1
                gap = np.int64(table[word >> _TABLE_SHIFT])
                index += gap if gap >= 0 else _compute_gap(word, log_zero_probability)
                if index >= stop:
                    break
                indices[np.uint64(min(total, capacity))] = index
                index, total = index + 1, total + 1
            if stop == fixed_index and fixed_bits[player]:
                indices[min(total, capacity)] = fixed_index
                total += 1
        counts[player] = total - first
    return indices[:total], counts


def _estimate_capacity(mean_count: float) -> int:
    return math.ceil(mean_count + 4 * math.sqrt(mean_count))


def draw_sparse_bits(
    coins: PlayerCoins, n: int, density: float, fixed_indices: Array, fixed_bits: Array
) -> codes.Ragged:
    """Draw n bits per player, in time proportional to the number of ones.

    Args:
        coins: The players' private coins.
        n: The number of bits.
        density: The probability that a bit is 1.
        fixed_indices: For each player, the index of one bit that is not drawn.
        fixed_bits: The values of those bits.

    Returns:
        Each player's increasing indices of ones.
    """
    arguments = fixed_indices, fixed_bits, coins.words("noise"), n, density
    capacity = _estimate_capacity(len(fixed_indices) * (1 + n * density))
    indices, counts = _draw_ones(*arguments, capacity)
    if counts.sum() > capacity:  # The same draws, now with their exact number.
        indices, counts = _draw_ones(*arguments, int(counts.sum()))
    return codes.Ragged(indices, counts)


@jit_compile
def _draw_bernoulli_words(keys: Array, word_count: int, threshold: Any) -> Array:
    """Return 64-bit words whose bits are 1 with probability `threshold`/2⁶⁴, independently.

    Each bit compares its own uniform number with the threshold, digit by digit from the top, so
    about eight random words decide all 64 comparisons.
    """
    words = np.empty((len(keys), word_count), np.uint64)
    for player in range(len(keys)):
        for column in range(word_count):
            ones, undecided, level = np.uint64(0), ~np.uint64(0), 0
            while undecided and level < 64:
                for _ in range(8):  # Fewer loop exits, which are unpredictable.
                    digits = compute_splitmix64(keys[player], 64 * column + level)
                    mask = np.uint64(0) - (threshold >> np.uint64(63 - level) & np.uint64(1))
                    ones |= undecided & ~digits & mask
                    undecided &= ~(digits ^ mask)
                    level += 1
            words[player, column] = ones
    return words


def draw_packed_bits(coins: PlayerCoins, n: int, density: float, dtype: type) -> Array:
    """Draw n bits per player that are 1 with probability `density`, packed lowest bit first.

    Returns:
        A row of unsigned words of `dtype` for each player. Bits past n are 0.
    """
    words = _draw_bernoulli_words(coins.words("noise"), -(-n // 64), np.uint64(density * 2.0**64))
    words[:, -1] &= np.uint64(2**64 - 1 >> -n % 64)
    return words.view(dtype)[:, : -(-n // (8 * np.dtype(dtype).itemsize))]
