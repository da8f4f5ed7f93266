"""Distribution learning: draw each player's samples, form its report, and estimate."""

import math

import numpy as np

from arithmetic.case import Case
from arithmetic.sampling import (
    CHUNK_SIZE,
    count_rows,
    create_generator,
    get_zipf_sampler,
    iterate_chunks,
    project_onto_simplex,
    span_rows,
    transform_hadamard,
)

DOMAIN_SIZE = 777


def count_samples(sampler, generator, count):
    n = len(sampler.probabilities)
    return sum(
        np.bincount(sampler.draw_samples(generator, size), minlength=n)
        for _, size in iterate_chunks(count)
    )


def estimate_frequencies(params, sampler, generator):
    count = params["players"] * params["samples_per_player"]
    return count_samples(sampler, generator, count) / count


def count_group_reports(params, sampler, generator):
    """The reports of each element, and the players of its group."""
    n, width = params["n"], 2 ** params["message_bits"] - 1
    group_count, groups = -(-n // width), np.arange(n) // width
    assignments = np.arange(CHUNK_SIZE) % group_count
    counts = np.zeros(n, np.int64)
    for _, size in iterate_chunks(params["players"], CHUNK_SIZE // group_count * group_count):
        samples = sampler.draw_samples(generator, size)
        counts += np.bincount(samples[groups.take(samples) == assignments[:size]], minlength=n)
    return counts, -((groups - params["players"]) // group_count)


def estimate_by_grouping(params, sampler, generator):
    counts, player_counts = count_group_reports(params, sampler, generator)
    return counts / player_counts


def estimate_by_hashing(params, sampler, generator, randomize_hashes=None):
    n, bits = params["n"], params["message_bits"]
    padded_size, shifts = 1 << (n - 1).bit_length(), np.arange(bits, dtype=np.uint16)[:, None]
    spectrum = np.zeros(2 * padded_size)
    for _, size in iterate_chunks(params["players"], 4 * CHUNK_SIZE >> bits):
        samples = sampler.draw_samples(generator, size).astype(np.uint16)
        rows = generator.integers(padded_size, size=(bits, size), dtype=np.uint16)
        parities = np.bitwise_count(rows & samples) & 1
        if randomize_hashes is not None:
            parities = (
                randomize_hashes((parities << shifts).sum(axis=0, dtype=np.uint16)) >> shifts & 1
            )
        # The lowest bit holds the hash, so that one XOR adds both a row and its parity.
        spectrum += np.bincount(span_rows(rows << 1 | parities).ravel(), minlength=len(spectrum))
    matches = transform_hadamard(spectrum[::2] - spectrum[1::2])[:n]
    return (matches / params["players"] - 1) / (2**bits - 1)


def estimate_by_hadamard(params, sampler, generator):
    n, bits = params["n"], params["message_bits"]
    low_bit_count = (n - 1).bit_length() - bits + 1
    row_count = 1 << low_bit_count
    table = np.zeros(row_count << bits, np.int64)
    for indices, samples in sampler.iterate_samples(generator, params["players"]):
        rows = indices & row_count - 1
        keys = rows << bits | samples >> low_bit_count << 1 | np.bitwise_count(samples & rows) & 1
        table += np.bincount(keys, minlength=len(table))
    table = table.reshape(row_count, -1, 2)
    spectrum = (table[..., 0] - table[..., 1]).T / table.sum(axis=(1, 2))
    return transform_hadamard(spectrum).ravel()[:n] / row_count


def estimate_by_simulation(params, sampler, generator):
    n, width = params["n"], 2 ** params["message_bits"] - 1
    group_count, groups = -(-n // width), np.arange(n) // width
    counts, team_size = np.zeros(n, np.int64), 2 * group_count
    for _, team_count in iterate_chunks(params["players"] // team_size, CHUNK_SIZE // team_size):
        samples = sampler.draw_samples(generator, (2, team_count, group_count))
        is_reported = groups.take(samples) == np.arange(group_count)
        is_reported[is_reported] = generator.random(np.count_nonzero(is_reported)) < 0.5
        teams, roles = is_reported[0].nonzero()
        is_accepted = (np.bincount(teams)[teams] == 1) & ~is_reported[1, teams, roles]
        counts += np.bincount(samples[0, teams, roles][is_accepted], minlength=n)
    return counts / counts.sum()


def estimate_by_rounding(params, sampler, generator, step=None):
    n, sample_count = params["n"], params["samples_per_player"]
    step, levels = step or max(1, math.isqrt(sample_count // n)), np.zeros(n)
    for _, size in iterate_chunks(params["players"], max(1, CHUNK_SIZE // sample_count)):
        counts = count_rows(sampler.draw_samples(generator, (size, sample_count)), n)
        levels += ((counts + generator.integers(step, size=counts.shape)) // step).sum(axis=0)
    return levels * step / (sample_count * params["players"])


def estimate_by_pooled_rounding(params, sampler, generator):
    return estimate_by_rounding(params, sampler, generator, params["step"])


def create_case(estimate, sample_count=3 * 10**6, samples_per_player=1, **settings):
    """A case on `zipf`, with `sample_count` samples at scale 1."""

    def create_settings(scale):
        return {
            "n": DOMAIN_SIZE,
            "source": "zipf",
            "samples_per_player": samples_per_player,
            "players": round(scale * sample_count / samples_per_player),
            **settings,
        }

    def run_reference(result):
        params, sampler = result.params | result.resolved, get_zipf_sampler(result.params["n"])
        probabilities = project_onto_simplex(estimate(params, sampler, create_generator()))
        return np.abs(probabilities - sampler.probabilities).sum()

    return Case(create_settings, run_reference, "l1_error", relative_tolerance=0.3)


CASES = {
    "send-sample": create_case(estimate_frequencies),
    "grouping": create_case(estimate_by_grouping),
    "hashing": create_case(estimate_by_hashing, 4 * 10**5),
    "hadamard": create_case(estimate_by_hadamard, 2 * 10**6),
    "simulate-infer": create_case(estimate_by_simulation),
    "multiset": create_case(estimate_frequencies, 10**6, samples_per_player=250),
    "quantized-histogram": create_case(estimate_by_rounding, 2 * 10**6, samples_per_player=4000),
    "two-round": create_case(estimate_frequencies, 2 * 10**6),
    "sequential-huffman": create_case(estimate_frequencies, 2 * 10**6),
    "pooled-histogram": create_case(estimate_by_pooled_rounding, 10**6, 4000, eps=0.02),
}
