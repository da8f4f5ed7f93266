"""Locally private learning and heavy hitters, at the default privacy level."""

import functools
import math

import numpy as np

from arithmetic.case import Case
from arithmetic.learning import create_case, estimate_by_hashing
from arithmetic.sampling import (
    CHUNK_SIZE,
    create_generator,
    get_zipf_sampler,
    iterate_chunks,
    span_rows,
    transform_hadamard,
)


def estimate_from_support(counts, player_count, true_positive_rate, false_positive_rate):
    return (counts / player_count - false_positive_rate) / (
        true_positive_rate - false_positive_rate
    )


def randomize_values(generator, privacy, size, values):
    """Randomised response on 0 … size − 1."""
    draws = (generator.random(values.shape) * (size + math.expm1(privacy))).astype(values.dtype)
    return np.where(draws < size, draws, values)


def get_signal_fraction(privacy, size):
    return math.expm1(privacy) / (size + math.expm1(privacy))


def estimate_by_randomized_response(params, sampler, generator):
    n, privacy = params["n"], params["privacy"]
    counts = sum(
        np.bincount(
            randomize_values(generator, privacy, n, sampler.draw_samples(generator, size)),
            minlength=n,
        )
        for _, size in iterate_chunks(params["players"])
    )
    return 1 / n + (counts / params["players"] - 1 / n) / get_signal_fraction(privacy, n)


def estimate_by_local_hashing(params, sampler, generator):
    privacy, size = params["privacy"], 2 ** params["message_bits"]
    randomize_hashes = functools.partial(randomize_values, generator, privacy, size)
    estimate = estimate_by_hashing(params, sampler, generator, randomize_hashes)
    return estimate / get_signal_fraction(privacy, size)


def estimate_by_hadamard_response(params, sampler, generator):
    n, group_count = params["n"], params["groups"]
    group_size = -(-n // group_count)
    width, signal = (
        1 << group_size.bit_length(),
        get_signal_fraction(params["privacy"], 2 * group_count),
    )
    groups, rows = np.divmod(np.arange(n), group_size)
    rows, columns = rows[:, None] + 1, np.arange(width)
    # By element and uniform column: a column of the element's group in which its row is +1.
    moved = groups[:, None] * width + (
        columns ^ (rows & -rows) * (np.bitwise_count(rows & columns) & 1)
    )
    counts = np.zeros(group_count * width, np.int64)
    for _, size in iterate_chunks(params["players"]):
        reports = generator.integers(len(counts), size=size)
        kept = moved.take(sampler.draw_samples(generator, size) * width + (reports & width - 1))
        reports = np.where(generator.random(size) < signal, kept, reports)
        counts += np.bincount(reports, minlength=len(counts))
    sums = transform_hadamard(counts.reshape(-1, width))[:, 1 : group_size + 1]
    return sums.ravel()[:n] / (signal * params["players"])


def estimate_by_subsets(params, sampler, generator):
    """The other elements are drawn with replacement, which is cheaper and as accurate."""
    n, k, ratio = params["n"], params["subset_size"], math.exp(params["privacy"])
    rate, counts = k * ratio / (k * ratio + n - k), np.zeros(n, np.int64)
    for _, size in iterate_chunks(params["players"], CHUNK_SIZE // 4):
        samples, subsets = (
            sampler.draw_samples(generator, size),
            generator.integers(n - 1, size=(k, size)),
        )
        subsets += subsets >= samples
        subsets[0] = np.where(generator.random(size) < rate, samples, subsets[0])
        counts += np.bincount(subsets.ravel(), minlength=n)
    return estimate_from_support(counts, params["players"], rate, (k - rate) / (n - 1))


@functools.cache
def list_orthogonal_points(n, prime):
    """The hyperplane of each element in a projective plane, and the number of points."""
    points = np.array([(0, 0, 1), *((0, 1, z) for z in range(prime))])
    points = np.vstack([points, [(1, y, z) for y in range(prime) for z in range(prime)]])
    return (points[:n] @ points.T % prime == 0).nonzero()[1].reshape(n, -1), len(points)


def estimate_by_projective_response(params, sampler, generator):
    hyperplanes, point_count = list_orthogonal_points(params["n"], params["prime"])
    excess, width = math.expm1(params["privacy"]), hyperplanes.shape[1]
    total_weight, counts = point_count + excess * width, np.zeros(point_count, np.int64)
    for _, size in iterate_chunks(params["players"]):
        draws = (generator.random(size) * total_weight).astype(np.intp)
        positions = sampler.draw_samples(generator, size) * width + generator.integers(
            width, size=size
        )
        reports = np.where(draws < point_count, draws, hyperplanes.take(positions))
        counts += np.bincount(reports, minlength=point_count)
    rates = (excess + 1) * width / total_weight, (excess + width) / total_weight
    return estimate_from_support(counts[hyperplanes].sum(axis=1), params["players"], *rates)


def estimate_by_unary_encoding(params, sampler, generator):
    """The ones of all players form one Bernoulli process, drawn by its geometric gaps."""
    n, rate = params["n"], 1 / (math.exp(params["privacy"]) + 1)
    counts = np.zeros(n, np.int64)
    for _, size in iterate_chunks(params["players"], CHUNK_SIZE // 16):
        samples, mean = sampler.draw_samples(generator, size), size * n * rate
        gaps = generator.standard_exponential(int(mean + 6 * mean**0.5)) / -math.log1p(-rate)
        positions = np.cumsum(gaps.astype(np.intp) + 1) - 1
        owners = positions[: positions.searchsorted(size * n)] // n
        elements = positions[: len(owners)] - n * owners
        counts += np.bincount(elements[elements != samples.take(owners)], minlength=n)
        counts += np.bincount(samples.compress(generator.random(size) < 0.5), minlength=n)
    return estimate_from_support(counts, params["players"], 0.5, rate)


def estimate_by_sketch(params, sampler, generator):
    n, width, flip = params["n"], params["width"], 1 / (math.exp(params["privacy"] / 2) + 1)
    bits, spectrum = width.bit_length() - 1, np.zeros(1 << (n - 1).bit_length())
    for _, size in iterate_chunks(params["players"], 2 * CHUNK_SIZE // width):
        samples = sampler.draw_samples(generator, size)
        rows = generator.integers(len(spectrum), size=(bits, size))
        sketches = generator.random((size, width), np.float32) < flip
        cells = 2 ** np.arange(bits) @ (np.bitwise_count(rows & samples) & 1)
        sketches[np.arange(size), cells] ^= True
        weights = transform_hadamard(sketches.astype(np.float32)).T
        spectrum += np.bincount(span_rows(rows).ravel(), weights.ravel(), len(spectrum))
    counts, rate = transform_hadamard(spectrum)[:n] / width, flip + (1 - 2 * flip) / width
    return estimate_from_support(counts, params["players"], 1 - flip, rate)


def hash_keys(rows, keys):
    """The linear hash with these `rows`, as an integer."""
    return sum((np.bitwise_count(row & keys) & 1) << index for index, row in enumerate(rows))


def find_heavy_hitters(result):
    """A prefix's hash is the XOR of those of its parent and of its last byte."""
    params, generator = result.params | result.resolved, create_generator()
    bits, sampler = params["message_bits"], get_zipf_sampler(params["n"])
    keys, prefixes = (
        generator.integers(2**32, size=params["n"], dtype=np.uint32),
        np.zeros(1, np.uint32),
    )
    for shift in (24, 16, 8, 0):
        support = np.zeros((len(prefixes), 256), np.int64)
        for _, size in iterate_chunks(params["players"] // 4, 255):
            rows = generator.integers(2**32, size=(bits, size, 1), dtype=np.uint32)
            hashes = hash_keys(rows, keys[sampler.draw_samples(generator, (size, 1))] >> shift)
            reports = randomize_values(generator, params["privacy"], 2**bits, hashes)
            required = reports ^ hash_keys(rows, prefixes << 8)
            byte_hashes = hash_keys(rows.astype(np.uint8), np.arange(256, dtype=np.uint8))
            matches = required[:, :, None] == byte_hashes[:, None]
            support += matches.view(np.uint8).sum(axis=0, dtype=np.uint8)
        best = np.argsort(-support, axis=None)[: params["candidates"]].astype(np.uint32)
        prefixes = prefixes[best >> 8] << 8 | best & 255
    return np.isin(keys[: params["top"]], prefixes[: params["top"]]).mean()


CASES = {
    "randomized-response": create_case(estimate_by_randomized_response, 2 * 10**6),
    "local-hashing": create_case(estimate_by_local_hashing, 10**5, message_bits=6),
    "hadamard-response": create_case(estimate_by_hadamard_response, 10**6),
    "subset-selection": create_case(estimate_by_subsets, 2 * 10**5),
    "projective-response": create_case(estimate_by_projective_response, 10**6),
    "unary-encoding": create_case(estimate_by_unary_encoding, 10**5),
    "count-mean-sketch": create_case(estimate_by_sketch, 2 * 10**4),
    "heavy-hitters": Case(
        lambda scale: {"players": round(2e4 * scale), "top": 4},
        find_heavy_hitters,
        "recall",
        0,
        0.25,
    ),
}
