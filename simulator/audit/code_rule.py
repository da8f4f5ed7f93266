"""The rule that codes round-trip and are prefix-free, tested on the messages of a real run."""

from typing import Any

import numpy as np

from simulator.audit.comparison import are_batches_close, flatten_batch
from simulator.codes import Code, Reader
from simulator.codes.batches import take
from simulator.core import frames
from simulator.core.hooks import EncodedBatch

_SUFFIX_BITS = 256


def find_code_violation(batch: EncodedBatch) -> str | None:
    """Return what is wrong with the code of `batch`, or None."""
    decoded, lengths = batch.decode()
    name = type(batch.code).__name__
    if not _is_lossy(batch.code) and not _preserves_integers(batch.values, decoded):
        return (
            f"{name} does not decode the integers that it was given. "
            "If that is intended, set lossy = True on the class."
        )
    if not _ignores_following_bits(batch, decoded):
        return (
            f"{name} is not prefix-free: it decodes differently when more bits follow, "
            "so a message's length carries information."
        )
    if batch.direction == "down" and not _separates_recipients(batch, decoded, lengths):
        return (
            f"With each=, {name} decodes one player's message from bits that are charged to "
            "another. To send one value to several players, pass it without each=."
        )
    return None


def _ignores_following_bits(batch: EncodedBatch, decoded: Any) -> bool:
    (data, bit_count), row_count = batch.payload, len(batch.index)
    message, expected = int.from_bytes(data, "little"), frames.pack(list(flatten_batch(decoded)))
    suffixes = (0, _SUFFIX_BITS), (2**_SUFFIX_BITS - 1, _SUFFIX_BITS), (message, bit_count)
    for suffix, suffix_bits in suffixes:
        stream_bit_count = bit_count + suffix_bits
        stream = (message | suffix << bit_count).to_bytes((stream_bit_count + 7) // 8, "little")
        reader = Reader(stream, stream_bit_count, row_count, batch.public_coins)
        try:
            actual = frames.pack(list(flatten_batch(batch.code.read(reader))))
        except Exception:
            return False
        if actual != expected or np.sum(np.broadcast_to(reader.lengths, row_count)) != bit_count:
            return False
    return True


def _separates_recipients(batch: EncodedBatch, decoded: Any, lengths: Any) -> bool:
    """Whether the first and last recipients get the same message when each is the only one."""
    row_count = len(batch.index)
    if row_count == 1:
        return True
    for rows in (np.array([0]), np.array([row_count - 1])):
        actual, actual_lengths = batch.round_trip_rows(rows)
        expected = take(decoded, rows), np.broadcast_to(lengths, row_count)[rows]
        if not are_batches_close(expected, (actual, np.broadcast_to(actual_lengths, 1))):
            return False
    return True


def _is_lossy(code: Any) -> bool:
    if isinstance(code, tuple):
        return any(map(_is_lossy, code))
    return isinstance(code, Code) and (code.lossy or _is_lossy(tuple(vars(code).values())))


def _preserves_integers(values: Any, decoded: Any) -> bool:
    if isinstance(values, list):  # Not yet a batch, so its fields cannot be aligned with one.
        return True
    return all(
        np.array_equal(sent, received)
        for sent, received in zip(flatten_batch(values), flatten_batch(decoded), strict=False)
        if sent.dtype.kind in "iub" and received.dtype.kind in "iub"
    )
