"""Kernels that code increasing indices as the Rice-coded runs of zeros between them.

A run of r zeros is ⌊r/2^k⌋ zeros, a one, and the k low bits of r.
"""

import functools
import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from simulator.arrays import Array, jit_compile
from simulator.codes.packing import append_bits, make_mask, peek_bits

_ZERO, _ONE = np.uint64(0), np.uint64(1)
_WORD_BITS = np.uint64(64)
MAX_INDEX_BITS = 62


@functools.lru_cache(maxsize=256)
def select_rice_parameter(mean: float) -> int:
    """Return the k for which `Rice(k)` is shortest on geometric values with this `mean`.

    It minimises k + 1/(1 − θ^(2^k)), for θ = mean/(1 + mean). Only correctly rounded operations are
    used, so every machine gets the same k.

    >>> [select_rice_parameter(mean) for mean in (1, 3, 1000)]
    [0, 1, 9]
    """
    # k + 1 is shorter than k exactly if θ^(2^k) exceeds the golden ratio's reciprocal.
    complement, parameter = 1 / (1 + mean), 0
    while complement < (3 - math.sqrt(5)) / 2 and parameter < MAX_INDEX_BITS:
        complement, parameter = complement * (2 - complement), parameter + 1
    return parameter


@jit_compile
def find_unordered_index(indices: Array, counts: Array, n: int) -> int:
    """Return the position of the first index that does not increase in its row or is not below n.

    Returns −1 if there is none.
    """
    position = 0
    for count in counts:
        row = indices[position : position + count]
        violation_count = 0
        for column in range(1, count):  # No early exit, so that the loop uses SIMD.
            violation_count += row[np.uint64(column)] <= row[np.uint64(column - 1)]
        if violation_count or (count and (row[0] < 0 or row[-1] >= n)):
            for column in range(count):
                if not (row[column - 1] if column else -1) < row[column] < n:
                    return position + column
        position += count
    return -1


@jit_compile
def encode_runs(
    words: Array, cursors: Array, indices: Array, counts: Array, parameter: int, sentinel: int
) -> None:
    """Encode `counts[i]` increasing indices as message i, then `sentinel` unless it is −1."""
    word, filled = np.uint64(cursors[0] >> 6), np.uint64(cursors[0] & 63)
    pending, first, k = words[word], _ZERO, np.uint64(parameter)
    mask, max_quotient = make_mask(k), np.uint64(63) - k
    for row in range(len(counts)):
        last, run_start = first + np.uint64(counts[row]), _ZERO
        for item in range(first, last + np.uint64(sentinel >= 0)):
            index = np.uint64(indices[item] if item < last else sentinel)
            run, run_start = index - run_start, index + _ONE
            quotient = run >> k
            while quotient > max_quotient:
                zero_count = min(quotient, _WORD_BITS)
                word, filled, pending = append_bits(words, word, filled, pending, _ZERO, zero_count)
                quotient -= zero_count
            codeword = ((run & mask) << _ONE | _ONE) << quotient
            word, filled, pending = append_bits(
                words, word, filled, pending, codeword, quotient + k + _ONE
            )
        first, cursors[row + 1] = last, word * _WORD_BITS + filled
    words[word] = pending


@jit_compile
def decode_runs(
    words: Array, end: int, cursors: Array, n: int, parameter: int, counts: Array, indices: Array
) -> int:
    """Decode `counts[i]` indices below n as message i, into `indices`.

    Where `counts[i]` is −1, decode up to the sentinel n and store the count.
    """
    position, limit, k = np.uint64(cursors[0]), np.uint64(end), np.uint64(parameter)
    mask, size, item = make_mask(k), np.uint64(n), _ZERO
    lookahead, lookahead_bits = _ZERO, _ZERO
    for row in range(len(counts)):
        first, run_start, has_sentinel = item, _ZERO, counts[row] < 0
        while has_sentinel or item - first < np.uint64(counts[row]):
            quotient = np.uint64(trailing_zeros(lookahead))
            length = quotient + k + _ONE
            if length < lookahead_bits:
                run = quotient << k | lookahead >> (quotient + _ONE) & mask
                lookahead >>= length
                position, lookahead_bits = position + length, lookahead_bits - length
            else:
                quotient, zero_count = _ZERO, _WORD_BITS
                while zero_count == _WORD_BITS and position + quotient < limit:
                    zero_count = np.uint64(trailing_zeros(peek_bits(words, position + quotient)))
                    quotient += zero_count
                position += quotient + _ONE
                if position + k > limit or quotient > size >> k:
                    return row
                lookahead = peek_bits(words, position)
                run, lookahead = quotient << k | lookahead & mask, lookahead >> k
                position += k
                lookahead_bits = min(_WORD_BITS - k, limit - position)
            index = run_start + run
            if index >= size or item == len(indices):
                if index == size and has_sentinel:
                    break
                return row
            indices[item] = index
            item, run_start = item + _ONE, index + _ONE
        counts[row], cursors[row + 1] = item - first, position
    return len(counts)
