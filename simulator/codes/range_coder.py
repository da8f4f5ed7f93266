"""The steps of a range coder whose messages are prefix-free, for use in compiled kernels.

A message narrows the interval [0, 1) once per symbol. Its codeword is the shortest binary fraction
whose continuations all lie in the final interval, so it is less than 2 bits longer than −log₂ of
the interval's width. The decoder looks ahead, but the bits that follow a codeword cannot change
what it decodes, and it derives the codeword's length from the interval as the encoder does.

`low` and `width` are the interval within a window of 63 bits. The window advances by a digit of 16
bits whenever `width` falls below 2⁴⁷. All arithmetic is on unsigned integers.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from simulator.arrays import Array, jit_compile
from simulator.codes.packing import append_bits, peek_bits

_ONE = np.uint64(1)
_WINDOW_BITS, _DIGIT_BITS, _MIN_WIDTH_BITS = np.uint64(63), np.uint64(16), np.uint64(47)
_DIGIT_MASK, _WINDOW_MASK = np.uint64(2**16 - 1), np.uint64(2**63 - 1)
_MIN_WIDTH = np.uint64(2**47)
FULL_WIDTH = np.uint64(2**63)
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


@jit_compile
def _reverse_digit(digit: Any) -> Any:
    """A stream starts at the least significant bit, and a fraction at the most significant."""
    high = np.uint64(_REVERSED_BYTES[digit & np.uint64(255)])
    return high << np.uint64(8) | np.uint64(_REVERSED_BYTES[digit >> np.uint64(8) & np.uint64(255)])


@jit_compile
def _select_codeword(low: Any, width: Any) -> Any:
    """Return (offset from `low`, log₂ size) of the first largest aligned block in the interval."""
    exponent = _WINDOW_BITS - np.uint64(leading_zeros(width))
    padding = (~low + _ONE) & ((_ONE << exponent) - _ONE)
    if padding + (_ONE << exponent) > width:
        exponent -= _ONE
    return padding & ((_ONE << exponent) - _ONE), exponent


@jit_compile
def emit_digits(digits: Array, digit_count: Any, low: Any, width: Any) -> Any:
    """Advance the encoder's window, and return (digit_count, low, width).

    Bit 16 of a stored digit is a carry into the previous one.
    """
    while width < _MIN_WIDTH:
        digits[digit_count] = low >> _MIN_WIDTH_BITS
        digit_count, low = digit_count + _ONE, low << _DIGIT_BITS & _WINDOW_MASK
        width <<= _DIGIT_BITS
    return digit_count, low, width


@jit_compile
def finish_encoding(
    words: Array, position: int, digits: Array, digit_count: Any, low: Any, width: Any
) -> Any:
    """Write the codeword of a message at bit `position`, and return the position after it."""
    padding, exponent = _select_codeword(low, width)
    tail = low + padding
    carry = tail >> _WINDOW_BITS
    for index in range(np.int64(digit_count) - 1, -1, -1):
        digit = np.uint64(digits[index]) + carry
        digits[index], carry = digit & _DIGIT_MASK, digit >> _DIGIT_BITS
    word, filled = np.uint64(position >> 6), np.uint64(position & 63)
    pending = words[word]
    for index in range(digit_count):
        reversed_digit = _reverse_digit(np.uint64(digits[index]))
        word, filled, pending = append_bits(
            words, word, filled, pending, reversed_digit, _DIGIT_BITS
        )
    # The tail has at most 17 bits, and only zeros follow them in the window.
    reversed_tail = _reverse_digit(tail >> _MIN_WIDTH_BITS)
    reversed_tail |= (tail >> (_MIN_WIDTH_BITS - _ONE) & _ONE) << _DIGIT_BITS
    word, filled, pending = append_bits(
        words, word, filled, pending, reversed_tail, _WINDOW_BITS - exponent
    )
    words[word] = pending
    return np.int64(word * np.uint64(64) + filled)


@jit_compile
def start_decoding(words: Array, position: Any) -> Any:
    """Return the 63 bits from `position`, most significant first."""
    bits, window = peek_bits(words, position), np.uint64(0)
    for _ in range(4):
        window, bits = window << _DIGIT_BITS | _reverse_digit(bits), bits >> _DIGIT_BITS
    return window >> _ONE


@jit_compile
def consume_digits(
    words: Array, end: Any, position: Any, window: Any, offset: Any, width: Any
) -> Any:
    """Advance the decoder's window, and return (position, window, offset, width).

    `window` holds the stream's bits from `position`, and `offset` is `window` − `low`.
    """
    while width < _MIN_WIDTH:
        digit = _reverse_digit(peek_bits(words, min(position + _WINDOW_BITS, end)))
        window, offset = window << _DIGIT_BITS | digit, offset << _DIGIT_BITS | digit
        position, width = position + _DIGIT_BITS, width << _DIGIT_BITS
    return position, window, offset, width


@jit_compile
def finish_decoding(end: Any, position: Any, window: Any, offset: Any, width: Any) -> Any:
    """Return the position after the codeword, or −1 if the encoder cannot have written it."""
    padding, exponent = _select_codeword(window - offset, width)
    position += _WINDOW_BITS - exponent
    is_valid = position <= end and offset - padding < _ONE << exponent
    return np.int64(position) if is_valid else -1
