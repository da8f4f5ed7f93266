"""Time the mean estimators against bare NumPy: `python scripts/benchmarks/means.py [--memory]`.

The bare versions generate the vectors, apply the same arithmetic and compute the same errors, with
no bit stream. `--memory` instead prints the CPU time and peak memory of large runs.
"""

import argparse
import math
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from scipy.fft import dct, idct
from scipy.special import ndtri

from simulator import Array, run

BLOCK_COORDINATES = 2**17
generator = np.random.default_rng(0)


def generate_blocks(d: int, players: int) -> Iterator[Array]:
    block_size = max(1, BLOCK_COORDINATES // d)
    for first in range(0, players, block_size):
        yield generator.standard_normal((min(block_size, players - first), d))


def compute_errors(compress: Callable[[Array], Array], d: int, players: int) -> tuple[float, float]:
    error_sum, distortion, norm_total = np.zeros(d), 0.0, 0.0
    for vectors in generate_blocks(d, players):
        errors = compress(vectors) - vectors
        error_sum += errors.sum(axis=0)
        distortion += np.vdot(errors, errors)
        norm_total += np.vdot(vectors, vectors)
    return error_sum @ error_sum / (players * norm_total), distortion / norm_total


def compress_signs(vectors: Array) -> Array:
    return np.abs(vectors).mean(axis=1, keepdims=True) * np.sign(vectors)


def run_bare_sign(d: int, players: int) -> Any:
    return compute_errors(compress_signs, d, players)


def run_bare_correlated(d: int, players: int) -> Any:
    ranks = iter(generator.permutation(players))

    def compress(vectors: Array) -> Array:
        low, high = vectors.min(), vectors.max()
        block_ranks = np.fromiter(ranks, int, len(vectors))[:, None]
        shifted = (block_ranks + generator.integers(players, size=d)) % players
        thresholds = (shifted + generator.random(vectors.shape)) / players
        return np.where(thresholds < (vectors - low) / (high - low), high, low)

    return compute_errors(compress, d, players)


def run_bare_sqkr(d: int, players: int) -> Any:
    """25 Kashin steps, the mean number at K = 2.2, with one signed DCT as the frame."""
    limit = 2.2 / math.sqrt(2 * d)

    def compress(vectors: Array) -> Array:
        norms, signs = np.linalg.norm(vectors, axis=1)[:, None], generator.choice([-1, 1], 2 * d)
        coefficients = np.zeros((len(vectors), 2 * d))
        for _ in range(25):
            padded = signs * idct(coefficients, norm="ortho")
            padded[:, :d] = vectors / norms
            coefficients = dct(signs * padded, norm="ortho").clip(-limit, limit)
        return norms * (signs * idct(coefficients, norm="ortho"))[:, :d]

    return compute_errors(compress, d, players)


def run_bare_one_bit(d: int, players: int) -> Any:
    return ndtri(sum((block > 0).sum(axis=0) for block in generate_blocks(d, players)) / players)


# The protocol, its settings, its bare version, and (d, players) at two sizes.
WORKLOADS = [
    ("compressed-mean", {"compressor": "sign"}, run_bare_sign, [(1024, 100), (1024, 10_000)]),
    ("correlated-mean", {"source": "normal"}, run_bare_correlated, [(1024, 100), (1024, 10_000)]),
    ("sqkr", {"source": "normal"}, run_bare_sqkr, [(16, 5000), (1024, 500)]),
    ("one-bit-mean", {}, run_bare_one_bit, [(1, 10**5), (1, 10**7)]),
    ("two-round-mean", {}, run_bare_one_bit, [(1, 10**5), (1, 10**7)]),
]
LARGE_RUNS = [
    ("compressed-mean", {"compressor": "eden", "d": 10**6, "players": 4}),
    ("compressed-mean", {"compressor": "eden", "d": 10**7, "players": 4}),
    ("compressed-mean", {"compressor": "eden", "d": 10**7, "players": 16}),
    ("compressed-mean", {"compressor": "eden", "d": 64, "players": 10**5}),
    ("compressed-mean", {"compressor": "eden", "d": 64, "players": 10**6}),
    ("correlated-mean", {"d": 64, "players": 10**6}),
]


def measure_seconds(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    """Return the least CPU time of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def measure_large_run(protocol: str, settings: dict[str, Any]) -> tuple[float, float]:
    """Return the CPU seconds of one run, and the peak resident megabytes of this process."""
    run(protocol, **settings | {"d": 64, "players": 4})
    start = time.process_time()
    run(protocol, **settings)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_memory_table() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for protocol, settings in LARGE_RUNS:
            seconds, megabytes = executor.submit(measure_large_run, protocol, settings).result()
            size = f"{settings['d']:,} | {settings['players']:,}"
            print(f"| `{protocol}` | {size} | {seconds:.2f} | {megabytes:,.0f} |", flush=True)


def print_speed_table() -> None:
    for protocol, settings, run_bare, sizes in WORKLOADS:
        for d, players in sizes:
            seconds = measure_seconds(run, protocol, d=d, players=players, **settings)
            bare_seconds = measure_seconds(run_bare, d, players)
            times = f"{1000 * seconds:,.1f} | {1000 * bare_seconds:,.1f}"
            print(
                f"| `{protocol}` | {d:,} | {players:,} | {times} | {seconds / bare_seconds:.1f} |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true")
    print_memory_table() if parser.parse_args().memory else print_speed_table()
