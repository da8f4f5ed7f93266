"""Juntas: draw d-bit samples, and score every set of k columns."""

import itertools
import math

import numpy as np

from arithmetic.case import Case
from arithmetic.sampling import AliasSampler, create_generator, iterate_chunks, transform_hadamard

CELL_WEIGHTS = {2: (2, 1, 1, 0), 3: (8, 1, 2, 6, 3, 7, 4, 1)}
SIMULATION_COUNT = 399


def get_cell_probabilities(k):
    return np.divide(CELL_WEIGHTS[k], sum(CELL_WEIGHTS[k]))


def count_joint_samples(result, generator):
    """The histogram of the samples, with one axis per column. The first k columns matter."""
    d, k = result.params["d"], result.params["k"]
    sampler, counts = AliasSampler(get_cell_probabilities(k)), np.zeros(2**d, np.int64)
    for _, size in iterate_chunks(result.players):
        samples = sampler.draw_samples(generator, size) << d - k
        samples |= generator.integers(2 ** (d - k), size=size)
        counts += np.bincount(samples, minlength=2**d)
    return counts.reshape((2,) * d)


def learn_by_parities(result):
    """A column is a row of 64-bit words, so that one XOR serves 64 samples."""
    d, k, generator = result.params["d"], result.params["k"], create_generator()
    probabilities = get_cell_probabilities(k)
    sampler, word_count = AliasSampler(probabilities), -(-result.players // 64)
    columns = generator.bit_generator.random_raw((d, word_count))
    for start, size in iterate_chunks(word_count, 512):
        cells = sampler.draw_samples(generator, 64 * size).astype(np.uint8)
        for column in range(k):
            columns[column, start : start + size] = np.packbits(cells & 1 << k - 1 - column).view(
                np.uint64
            )
    sums = {(): 64 * word_count}
    for size in range(k):
        for prefix in itertools.combinations(range(d - 1), size):
            first = prefix[-1] + 1 if prefix else 0
            parities = columns[first:] ^ np.bitwise_xor.reduce(columns[list(prefix)])
            odd_counts = np.bitwise_count(parities).sum(axis=1, dtype=np.uint32).tolist()
            sums |= {(*prefix, first + i): sums[()] - 2 * odd for i, odd in enumerate(odd_counts)}
    masks, sets = list(itertools.product((0, 1), repeat=k)), itertools.combinations(range(d), k)
    spectra = np.array(
        [[sums[tuple(itertools.compress(s, m))] for m in masks] for s in sets], float
    )
    frequencies = transform_hadamard(spectra[(spectra**2).sum(axis=1).argmax()]) / (sums[()] << k)
    return np.abs(frequencies - probabilities).sum()


def learn_by_cover(result):
    d, k, grid = (result.params[name] for name in ("d", "k", "grid"))
    frequencies = count_joint_samples(result, create_generator()).ravel() / result.players
    tables = np.array(
        [t for t in itertools.product(range(grid + 1), repeat=2**k) if sum(t) == grid]
    )
    bits = np.indices((2,) * d).reshape(d, -1)
    cells = [2 ** np.arange(k)[::-1] @ bits[list(s)] for s in itertools.combinations(range(d), k)]
    candidates = np.vstack([tables[:, c] for c in cells]).astype(np.float32) / (grid << d - k)
    residuals = (candidates - frequencies).astype(np.float32)
    gaps = [
        np.abs((candidate > candidates).astype(np.float32) @ residual).max()
        for candidate, residual in zip(candidates, residuals, strict=True)
    ]
    truth = get_cell_probabilities(k)[cells[0]] / 2 ** (d - k)
    return np.abs(candidates[np.argmin(gaps)] - truth).sum()


def run_junta_test(result):
    """Pearson's statistic per set of columns, against null samples that all sets share."""
    d, k, generator = result.params["d"], result.params["k"], create_generator()
    counts, value_count = count_joint_samples(result, generator), 2 ** (d - k)

    def compute_statistic(tables):
        sizes = np.maximum(tables.sum(axis=-1), 1)
        return ((tables * tables).sum(axis=-1) * value_count / sizes - sizes).sum(axis=-1)

    observed = min(
        compute_statistic(np.moveaxis(counts, columns, range(k)).reshape(2**k, -1))
        for columns in itertools.combinations(range(d), k)
    )
    cell_size, shape = math.ceil(result.players / 2**k), (SIMULATION_COUNT, 2**k)
    tables = generator.multinomial(cell_size, np.full(value_count, 1 / value_count), shape)
    return "junta" if (compute_statistic(tables) >= observed).any() else "far"


def create_settings_function(players, k, **settings):
    source = {"k": k, "source": "cells", "source.weights": CELL_WEIGHTS[k]}
    return lambda scale: {"players": round(players * scale), **source, **settings}


CASES = {
    "junta-learn": Case(
        create_settings_function(5e5, d=20, k=3), learn_by_parities, "l1_error", 0.75
    ),
    "junta-cover": Case(
        create_settings_function(1e6, d=6, k=2, grid=4), learn_by_cover, "l1_error", 0, 1e-6
    ),
    "junta-test": Case(create_settings_function(2e5, d=12, k=2), run_junta_test, "output"),
}
