"""Sampling and transforms that several references use."""

from functools import cache

import numpy as np

# Arrays of this many samples stay in the CPU cache, which makes NumPy two to three times as fast.
CHUNK_SIZE = 2**15


def create_generator():
    return np.random.default_rng(1)


def iterate_chunks(count, chunk_size=CHUNK_SIZE):
    """Yield the first index and the length of each chunk of `range(count)`."""
    for start in range(0, count, chunk_size):
        yield start, min(chunk_size, count - start)


class AliasSampler:
    """Walker's alias method, which is several times as fast as `Generator.choice`."""

    def __init__(self, probabilities):
        self.probabilities, size = probabilities, len(probabilities)
        masses, aliases = (size * probabilities).tolist(), list(range(size))
        small = [index for index in range(size) if masses[index] < 1]
        large = [index for index in range(size) if masses[index] >= 1]
        while small and large:
            index, donor = small.pop(), large.pop()
            aliases[index] = donor
            masses[donor] -= 1 - masses[index]
            (small if masses[donor] < 1 else large).append(donor)
        self._thresholds = np.arange(size) + masses
        self._outcomes = np.column_stack([np.arange(size), aliases]).ravel()

    def draw_samples(self, generator, shape):
        positions = generator.random(shape)
        positions *= len(self.probabilities)
        buckets = positions.astype(np.intp)
        return self._outcomes.take(2 * buckets + (positions >= self._thresholds.take(buckets)))

    def iterate_samples(self, generator, count):
        """Yield the players' indices and samples, by chunk."""
        for start, size in iterate_chunks(count):
            yield np.arange(start, start + size), self.draw_samples(generator, size)


@cache
def get_zipf_sampler(n):
    weights = 1 / np.arange(1, n + 1)
    return AliasSampler(weights / weights.sum())


def count_rows(values, bin_count):
    """The histogram of each row of `values`."""
    offsets = bin_count * np.arange(len(values))[:, None]
    counts = np.bincount((values + offsets).ravel(), minlength=bin_count * len(values))
    return counts.reshape(-1, bin_count)


def span_rows(rows):
    """The XOR of each subset of `rows`, with the subset's bit mask as the first index."""
    combinations = np.zeros((1, *rows.shape[1:]), rows.dtype)
    for row in rows:
        combinations = np.vstack([combinations, combinations ^ row])
    return combinations


@cache
def get_hadamard_matrix(size):
    indices = np.arange(size)
    return 1 - 2 * (np.bitwise_count(indices[:, None] & indices) & 1).astype(np.float32)


def transform_hadamard(values):
    """The Walsh-Hadamard transform of the last axis, as two matrix products."""
    size = values.shape[-1]
    width = 1 << size.bit_length() // 2
    blocks = (values.reshape(-1, width) @ get_hadamard_matrix(width)).reshape(
        -1, size // width, width
    )
    return (get_hadamard_matrix(size // width) @ blocks).reshape(values.shape)


def project_onto_simplex(values):
    descending = np.sort(values)[::-1]
    threshold = ((np.cumsum(descending) - 1) / np.arange(1, len(values) + 1)).max()
    return np.maximum(values - threshold, 0)
