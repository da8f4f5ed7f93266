"""Sampling from a fixed distribution in constant time, by Walker's alias method."""

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.limits import MAX_DOMAIN_SIZE

# A bucket is one 64-bit word, so one memory access: the alias in these bits, the threshold above.
_ALIAS_MASK = np.uint64(2 ** MAX_DOMAIN_SIZE.bit_length() - 1)


@jit_compile
def _build_entries(scaled: Array, entries: Array) -> None:
    """Fill each underfull bucket from an overfull one, by two scans and without work lists."""
    n = len(scaled)
    overfull = 0
    for bucket in range(n):
        underfull = bucket
        # A donor that becomes underfull is filled immediately if the scan has passed it.
        while underfull <= bucket and scaled[underfull] < 1:
            while overfull < n and scaled[overfull] < 1:
                overfull += 1
            if overfull == n:  # Only rounding error is left.
                return
            threshold = np.uint64(max(scaled[underfull], 0.0) * 2.0**64)
            entries[underfull] = threshold & ~_ALIAS_MASK | np.uint64(overfull)
            scaled[overfull] -= 1 - scaled[underfull]
            underfull = overfull


@jit_compile
def _sample_entries(words: Array, entries: Array) -> Array:
    """The low bits of a word select a bucket; the high bits select the bucket or its alias."""
    bucket_mask = np.uint64(len(entries) - 1)
    samples = np.empty(len(words), np.int64)
    for index in range(len(words)):
        word = words[index]
        bucket = word & bucket_mask
        entry = entries[bucket]
        alias = entry & _ALIAS_MASK
        keep_mask = np.uint64(0) - np.uint64((word | _ALIAS_MASK) < entry)  # Branch-free.
        samples[index] = alias ^ ((bucket ^ alias) & keep_mask)
    return samples


class AliasTable:
    """Maps uniform 64-bit words to draws from `probabilities`."""

    def __init__(self, probabilities: Array) -> None:
        # Padding to a power of two lets a bit mask select the bucket.
        bucket_count = 1 << (len(probabilities) - 1).bit_length()
        scaled = np.zeros(bucket_count)
        np.multiply(probabilities, bucket_count, out=scaled[: len(probabilities)])
        # A bucket that is never filled is its own alias, so its threshold is irrelevant.
        self._entries = np.arange(bucket_count, dtype=np.uint64)
        _build_entries(scaled, self._entries)

    def sample(self, words: Array) -> Array:
        return _sample_entries(words.ravel(), self._entries).reshape(words.shape)
