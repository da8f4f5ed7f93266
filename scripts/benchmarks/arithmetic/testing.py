"""Uniformity testing on a far source, where the threshold takes every null simulation."""

import numpy as np

from arithmetic.case import Case
from arithmetic.learning import DOMAIN_SIZE, count_group_reports, count_samples
from arithmetic.sampling import create_generator, get_zipf_sampler, iterate_chunks

# The defaults at alpha=0.05: the verdict is "far" if fewer than 10 of 199 simulations reach it.
SIMULATION_COUNT, MAX_RANK = 199, 10


def decide_verdict(observed, simulated):
    return "far" if np.count_nonzero(np.asarray(simulated) >= observed) < MAX_RANK else "uniform"


def create_dense_reference(compute_statistic):
    """A central tester with far more samples than elements."""

    def run_reference(result):
        n, generator = result.params["n"], create_generator()
        counts = count_samples(get_zipf_sampler(n), generator, result.players)
        tables = generator.multinomial(result.players, np.full(n, 1 / n), SIMULATION_COUNT)
        return decide_verdict(compute_statistic(counts), compute_statistic(tables))

    return run_reference


def compute_collision_statistic(counts):
    return (counts * counts).sum(axis=-1)


def compute_tv_statistic(counts):
    return np.abs(counts - counts.mean(axis=-1, keepdims=True)).sum(axis=-1)


def count_singletons(samples):
    is_distinct = np.diff(np.sort(samples)) != 0
    return np.count_nonzero(is_distinct[1:] & is_distinct[:-1]) + is_distinct[[0, -1]].sum()


def run_unique_test(result):
    """The source is `hard` at distance 1: one element of each pair has the pair's probability."""
    n, count, generator = result.params["n"], result.players, create_generator()
    signs = generator.integers(2, size=n // 2, dtype=np.uint32)
    pairs = generator.integers(n // 2, size=count, dtype=np.uint32)
    simulated = [
        -count_singletons(generator.integers(n, size=count, dtype=np.uint32))
        for _ in range(SIMULATION_COUNT)
    ]
    return decide_verdict(-count_singletons(2 * pairs + signs[pairs]), simulated)


def run_public_coin_test(result):
    n, generator = result.params["n"], create_generator()
    cell_count = 2 ** result.params["message_bits"]
    group_count, cells = -(-16 // (cell_count - 1)), np.arange(n) % cell_count
    group_size, probabilities = result.players // group_count, np.bincount(cells) / n
    counts = [
        np.bincount(
            generator.permutation(cells), count_samples(get_zipf_sampler(n), generator, group_size)
        )
        for _ in range(group_count)
    ]
    tables = generator.multinomial(group_size, probabilities, (SIMULATION_COUNT, group_count))
    statistics = (np.vstack([[counts], tables]) ** 2 / probabilities).sum(axis=(1, 2))
    return decide_verdict(statistics[0], statistics[1:])


def run_private_coin_test(result):
    n, generator = result.params["n"], create_generator()
    counts, player_counts = count_group_reports(result.params, get_zipf_sampler(n), generator)
    tables = np.vstack([counts, generator.binomial(player_counts, 1 / n, (SIMULATION_COUNT, n))])
    statistics = (tables * (n * (tables - 1.0) - 2 * (player_counts - 1))).sum(axis=1)
    return decide_verdict(statistics[0], statistics[1:])


def run_closeness_test(result):
    """The first group follows `zipf`, and the second the uniform reference."""
    n, size, generator = result.params["n"], result.players // 2, create_generator()
    counts = count_samples(get_zipf_sampler(n), generator, size)
    pooled = counts + sum(
        np.bincount(generator.integers(n, size=count), minlength=n)
        for _, count in iterate_chunks(size)
    )
    tables = np.vstack(
        [counts, generator.multivariate_hypergeometric(pooled, size, SIMULATION_COUNT)]
    )
    statistics = ((tables - pooled / 2) ** 2 / np.maximum(pooled, 1)).sum(axis=1)
    return decide_verdict(statistics[0], statistics[1:])


def create_dense_settings(scale):
    return {"n": DOMAIN_SIZE, "source": "zipf", "players": round(3e6 * scale)}


def create_sparse_settings(scale):
    return {"n": round(4e5 * scale), "eps": 1, "source": "hard", "players": round(4e4 * scale)}


REFERENCES = {
    "collision-test": create_dense_reference(compute_collision_statistic),
    "identity-test": create_dense_reference(compute_collision_statistic),
    "tv-test": create_dense_reference(compute_tv_statistic),
    "public-coin-test": run_public_coin_test,
    "private-coin-test": run_private_coin_test,
    "closeness-test": run_closeness_test,
}
CASES = {name: Case(create_dense_settings, run, "output") for name, run in REFERENCES.items()}
CASES["unique-test"] = Case(create_sparse_settings, run_unique_test, "output")
