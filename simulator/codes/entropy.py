"""Entropy coding of symbols under a given model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simulator.arrays import Array, jit_compile
from simulator.codes import range_coder
from simulator.codes.base import Code, Size, require_resolved_size, validate_shape
from simulator.codes.models import PRECISION_BITS, FrequencyModel
from simulator.codes.reader import Reader, run_decoder
from simulator.codes.stream import to_shape
from simulator.codes.writer import Writer, run_encoder

_ZERO, _ONE = np.uint64(0), np.uint64(1)
_PRECISION = np.uint64(PRECISION_BITS)


class Entropy(Code):
    """Symbols 0 … n − 1 in a range code: less than 2 bits more than −log₂ of their probability.

    Each message is coded on its own, and the `size` symbols of one message share the overhead.
    Integer arithmetic adds at most 0.00005 bits a symbol.

    >>> Entropy([0.9, 0.1], size=20).round_trip([0] * 19 + [1])[1]
    7

    Args:
        probabilities: n non-negative weights, or a `FrequencyModel`.
        size: The shape of a message, or the name of a public setting; by default one symbol.
    """

    def __init__(self, probabilities: ArrayLike | FrequencyModel, size: Size = None) -> None:
        self.model = (
            probabilities
            if isinstance(probabilities, FrequencyModel)
            else FrequencyModel(probabilities)
        )
        self.size = size

    def write(self, writer: Writer, values: Any) -> None:
        model = self.model
        symbols = writer.integers(
            validate_shape(writer, values, self.size), 0, model.transitions.shape[1]
        )
        rows = np.ascontiguousarray(symbols).reshape(writer.count, self.estimate_element_count())
        max_bits = rows.shape[1] * model.max_symbol_bits + 2
        digits, invalid = np.empty(max_bits // 16 + 1, np.uint32), np.full(1, -1)
        arguments = rows, model.cumulative, model.transitions, digits, invalid
        run_encoder(writer, _encode_symbols, writer.count * max_bits, *arguments)
        if invalid[0] >= 0:
            writer.reject(rows, np.arange(rows.size) == invalid[0], "has probability 0")

    def read(self, reader: Reader) -> Array:
        model = self.model
        symbols = np.empty((reader.count, *to_shape(require_resolved_size(self.size))), np.int64)
        rows = symbols.reshape(reader.count, self.estimate_element_count())
        arguments = model.cumulative, model.transitions, model.lookup, rows
        run_decoder(reader, "this Entropy code", _decode_symbols, *arguments)
        return symbols


@jit_compile
def _encode_symbols(
    words: Array,
    cursors: Array,
    symbols: Array,
    cumulative: Array,
    transitions: Array,
    digits: Array,
    invalid: Array,
) -> None:
    """Stop at a symbol of frequency 0, with its flat index in `invalid[0]`."""
    for row in range(len(symbols)):
        low, width, digit_count, state = _ZERO, range_coder.FULL_WIDTH, _ZERO, _ZERO
        for column in range(symbols.shape[1]):
            symbol, unit = np.uint64(symbols[row, column]), width >> _PRECISION
            start = cumulative[state, symbol]
            low, width = low + unit * start, unit * (cumulative[state, symbol + _ONE] - start)
            if not width:
                invalid[0] = row * symbols.shape[1] + column
                return
            digit_count, low, width = range_coder.emit_digits(digits, digit_count, low, width)
            if len(cumulative) > 1:
                state = np.uint64(transitions[state, symbol])
        cursors[row + 1] = range_coder.finish_encoding(
            words, cursors[row], digits, digit_count, low, width
        )


@jit_compile
def _decode_symbols(
    words: Array,
    end: int,
    cursors: Array,
    cumulative: Array,
    transitions: Array,
    lookup: Array,
    symbols: Array,
) -> int:
    limit, part_count = np.uint64(end), np.uint64(lookup.shape[1] - 1)
    for row in range(len(symbols)):
        position, width, state = np.uint64(cursors[row]), range_coder.FULL_WIDTH, _ZERO
        window = offset = range_coder.start_decoding(words, position)
        for column in range(symbols.shape[1]):
            unit = width >> _PRECISION
            target = offset // unit
            if target >> _PRECISION:
                return row
            part = target * part_count >> _PRECISION
            symbol, last = np.uint64(lookup[state, part]), np.uint64(lookup[state, part + _ONE])
            while cumulative[state, symbol + _ONE] <= target:
                middle = (symbol + last + _ONE) >> _ONE
                if cumulative[state, middle] <= target:
                    symbol = middle
                else:
                    last = middle - _ONE
            start = cumulative[state, symbol]
            offset, width = offset - unit * start, unit * (cumulative[state, symbol + _ONE] - start)
            position, window, offset, width = range_coder.consume_digits(
                words, limit, position, window, offset, width
            )
            symbols[row, column] = symbol
            if len(cumulative) > 1:
                state = np.uint64(transitions[state, symbol])
        cursors[row + 1] = range_coder.finish_decoding(limit, position, window, offset, width)
        if cursors[row + 1] < 0:
            return row
    return len(symbols)
