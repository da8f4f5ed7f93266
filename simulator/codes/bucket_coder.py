"""Range coding of signed integers, with frequencies that adapt after every value.

Magnitudes fall in buckets: 0, 1, 2, 3, and then two for each power of two. A bucket's frequency
grows each time it occurs in the message. The sign and the offset in the bucket follow uncompressed.
"""

import functools
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from simulator.arrays import Array, jit_compile, make_read_only_view
from simulator.codes import range_coder
from simulator.codes.packing import append_bits, make_mask, peek_bits
from simulator.codes.reader import Reader, run_decoder
from simulator.codes.writer import Writer, run_encoder
from simulator.errors import CodeError

_ZERO, _ONE, _TWO, _THREE = (np.uint64(value) for value in range(4))
# Frequencies: that of one observation, of the whole prior, and the prior's least for a bucket.
_INCREMENT, _PRIOR_FREQUENCY, _MIN_FREQUENCY = np.uint64(1024), 6 * 1024, 1
_MAX_MAGNITUDE = 2**62 - 1
_MAX_BUCKET_BITS = 48


def write_buckets(writer: Writer, values: Array, scale: float) -> None:
    """Write each row of the int64 matrix `values` as one message."""
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    if largest > _MAX_MAGNITUDE:
        writer.integers(values, -_MAX_MAGNITUDE, _MAX_MAGNITUDE + 1)
    max_bits = values.shape[1] * _MAX_BUCKET_BITS + 2
    digits = np.empty(max_bits // 16 + 1, np.uint32)
    max_bits += values.shape[1] * largest.bit_length()
    arguments = np.ascontiguousarray(values), _build_prior(scale), digits
    run_encoder(writer, _encode_integers, writer.count * max_bits, *arguments)


def read_buckets(reader: Reader, size: int, scale: float) -> Array:
    """Read the `size` integers of each message that `write_buckets` wrote."""
    values = np.empty((reader.count, size), np.int64)
    run_decoder(reader, "AdaptiveIntegers", _decode_integers, _build_prior(scale), values)
    return values


@functools.lru_cache(maxsize=256)
def _build_prior(scale: float) -> Array:
    """Return the initial frequency of each bucket, from Student's t with 5 degrees of freedom.

    Only correctly rounded operations are used, so every machine gets the same frequencies.
    """
    if not 2.0**-60 <= scale <= _MAX_MAGNITUDE:
        raise CodeError(f"scale must be from 2^-60 to 2^62; got {scale}")
    buckets = np.arange(2 * _MAX_MAGNITUDE.bit_length())
    widths = np.ldexp(1.0, np.maximum(buckets // 2 - 1, 0))
    midpoints = np.where(buckets < 2, buckets, (2 + buckets % 2) * widths + (widths - 1) / 2)
    bases = 1 / (1 + np.square(midpoints / scale) / 4)
    weights = np.where(buckets > 0, 2 * widths, 1) * bases * bases * bases
    frequencies = np.rint(weights * (_PRIOR_FREQUENCY / np.cumsum(weights)[-1])) + _MIN_FREQUENCY
    return make_read_only_view(frequencies.astype(np.uint64))


@jit_compile
def _count_offset_bits(magnitude: Any) -> Any:
    return np.uint64(62) - np.uint64(leading_zeros(magnitude | _TWO))


@jit_compile
def _update_bounds(bounds: Any, bucket: Any) -> Any:
    """Count `bucket` in `bounds`: the cumulative frequencies after buckets 0, 1, 2 and all.

    The most common buckets are then coded from registers, without unpredictable branches.
    """
    return (
        bounds[0] + _INCREMENT * np.uint64(bucket < _ONE),
        bounds[1] + _INCREMENT * np.uint64(bucket < _TWO),
        bounds[2] + _INCREMENT * np.uint64(bucket < _THREE),
        bounds[3] + _INCREMENT,
    )


@jit_compile
def _get_interval(bounds: Any, bucket: Any) -> Any:
    """Return the cumulative frequency and the frequency of bucket 0, 1 or 2."""
    is_first, is_last = np.uint64(bucket == _ZERO), bucket >> _ONE
    start = bounds[0] * (bucket & _ONE) + bounds[1] * is_last
    stop = bounds[0] * is_first + bounds[1] * (bucket & _ONE) + bounds[2] * is_last
    return start, stop - start


@jit_compile
def _get_initial_bounds(prior: Array) -> Any:
    return prior[0], prior[0] + prior[1], prior[0] + prior[1] + prior[2], prior.sum()


@jit_compile
def _encode_integers(
    words: Array, cursors: Array, values: Array, prior: Array, digits: Array
) -> None:
    frequencies, initial_bounds = prior.copy(), _get_initial_bounds(prior)
    for row in range(len(values)):
        low, width, digit_count, bounds = _ZERO, range_coder.FULL_WIDTH, _ZERO, initial_bounds
        for bucket_index in range(len(prior)):
            frequencies[bucket_index] = prior[bucket_index]
        for column in range(values.shape[1]):
            bucket = np.uint64(abs(values[row, column]))
            if bucket < _THREE:
                start, frequency = _get_interval(bounds, bucket)
            else:
                offset_bits, start = _count_offset_bits(bucket), bounds[2]
                bucket = _TWO * offset_bits + (bucket >> offset_bits)
                for earlier in range(_THREE, bucket):
                    start += frequencies[earlier]
                frequency = frequencies[bucket]
                frequencies[bucket] += _INCREMENT
            unit = width // bounds[3]
            digit_count, low, width = range_coder.emit_digits(
                digits, digit_count, low + unit * start, unit * frequency
            )
            bounds = _update_bounds(bounds, bucket)
        position = range_coder.finish_encoding(words, cursors[row], digits, digit_count, low, width)
        cursors[row + 1] = _pack_offsets(words, position, values[row])


@jit_compile
def _pack_offsets(words: Array, position: int, values: Array) -> Any:
    """Append the sign and the offset within its bucket of each non-zero value."""
    word, filled = np.uint64(position >> 6), np.uint64(position & 63)
    pending = words[word]
    for value in values:
        magnitude = np.uint64(abs(value))
        offset_bits = _count_offset_bits(magnitude)
        field = (magnitude & make_mask(offset_bits)) << _ONE | np.uint64(value < 0)
        word, filled, pending = append_bits(
            words, word, filled, pending, field, offset_bits + np.uint64(value != 0)
        )
    words[word] = pending
    return np.int64(word * np.uint64(64) + filled)


@jit_compile
def _decode_integers(words: Array, end: int, cursors: Array, prior: Array, values: Array) -> int:
    limit, frequencies, initial_bounds = np.uint64(end), prior.copy(), _get_initial_bounds(prior)
    for row in range(len(values)):
        position, width, bounds = np.uint64(cursors[row]), range_coder.FULL_WIDTH, initial_bounds
        window = offset = range_coder.start_decoding(words, position)
        for bucket_index in range(len(prior)):
            frequencies[bucket_index] = prior[bucket_index]
        for column in range(values.shape[1]):
            unit = width // bounds[3]
            if offset < unit * bounds[2]:
                bucket = np.uint64(offset >= unit * bounds[0]) + np.uint64(
                    offset >= unit * bounds[1]
                )
                start, frequency = _get_interval(bounds, bucket)
            elif offset < unit * bounds[3]:
                bucket, start = _THREE, bounds[2]
                while offset >= unit * (start + frequencies[bucket]):
                    bucket, start = bucket + _ONE, start + frequencies[bucket]
                frequency = frequencies[bucket]
                frequencies[bucket] += _INCREMENT
            else:
                return row
            position, window, offset, width = range_coder.consume_digits(
                words, limit, position, window, offset - unit * start, unit * frequency
            )
            values[row, column], bounds = bucket, _update_bounds(bounds, bucket)
        offsets_start = range_coder.finish_decoding(limit, position, window, offset, width)
        if offsets_start < 0:
            return row
        cursors[row + 1] = _unpack_offsets(words, limit, np.uint64(offsets_start), values[row])
        if cursors[row + 1] > end:
            return row
    return len(values)


@jit_compile
def _unpack_offsets(words: Array, end: Any, position: Any, values: Array) -> Any:
    """Replace each bucket in `values` by its value, and return the new position."""
    for column in range(len(values)):
        bucket = np.uint64(values[column])
        offset_bits = max(bucket >> _ONE, _ONE) - _ONE
        field_bits = offset_bits + np.uint64(bucket > _ZERO)
        field = peek_bits(words, min(position, end)) & make_mask(field_bits)
        magnitude = np.int64((bucket - _TWO * offset_bits) << offset_bits | field >> _ONE)
        values[column] = magnitude * (1 - 2 * np.int64(field & _ONE))
        position += field_bits
    return np.int64(position)
