"""Mean estimation: draw each player's vector, quantise it, and average."""

import math

import numpy as np

from arithmetic.case import Case
from arithmetic.private import get_signal_fraction, randomize_values
from arithmetic.sampling import CHUNK_SIZE, create_generator, iterate_chunks, transform_hadamard

# The Lloyd-Max quantiser of the standard normal distribution, at two bits.
THRESHOLD, INNER_LEVEL, OUTER_LEVEL = np.float32([0.9816, 0.4528, 1.5104])
KASHIN_STEP_COUNT = 5


def iterate_vectors(params, generator):
    """Yield float32 matrices with a row per player, from `normal` or `clustered`."""
    d, spread = params["d"], params.get("source.spread")
    center = generator.standard_normal(d, np.float32)
    for _, size in iterate_chunks(params["players"], CHUNK_SIZE // d):
        vectors = generator.standard_normal((size, d), np.float32)
        yield vectors if spread is None else center + spread * vectors


def compute_nmse(pairs):
    """`pairs` yields the players' vectors and their estimates."""
    error = squared_norm = count = 0
    for vectors, estimates in pairs:
        error += (estimates - vectors).sum(axis=0, dtype=np.float64)
        squared_norm, count = squared_norm + np.vdot(vectors, vectors), count + len(vectors)
    return error @ error / (count * squared_norm)


def draw_signs(generator, shape):
    """Random ±1/√width, which make `transform_hadamard` a rotation."""
    bits = np.unpackbits(generator.integers(256, size=math.prod(shape) // 8, dtype=np.uint8))
    return (1 - 2 * bits.reshape(shape).astype(np.float32)) * shape[-1] ** -0.5


def estimate_by_eden(result):
    generator = create_generator()

    def compress_vectors(vectors):
        signs = draw_signs(generator, vectors.shape)
        rotated = transform_hadamard(signs * vectors)
        squared_norms = np.vecdot(rotated, rotated)[:, None]
        is_outer = np.abs(rotated) > THRESHOLD * np.sqrt(squared_norms / vectors.shape[1])
        levels = np.copysign(INNER_LEVEL + (OUTER_LEVEL - INNER_LEVEL) * is_outer, rotated)
        levels *= squared_norms / np.vecdot(levels, rotated)[:, None]
        return vectors, signs * transform_hadamard(levels)

    return compute_nmse(map(compress_vectors, iterate_vectors(result.params, generator)))


def estimate_by_correlated_rounding(result):
    generator, count = create_generator(), result.players
    chunks = list(iterate_vectors(result.params, generator))
    low, high = min(map(np.min, chunks)), max(map(np.max, chunks))
    ranks = iter(np.split(generator.permutation(count), np.cumsum(list(map(len, chunks)))))
    shifts = generator.random(result.params["d"], np.float32)

    def round_vectors(vectors):
        thresholds = generator.random(vectors.shape, np.float32)
        thresholds += next(ranks).astype(np.float32)[:, None]
        thresholds = thresholds / count + shifts
        thresholds -= thresholds >= 1
        return vectors, low + (high - low) * (low + (high - low) * thresholds < vectors)

    return compute_nmse(map(round_vectors, chunks))


def estimate_by_sqkr(result):
    params, generator = result.params, create_generator()
    d, bits = params["d"], result.bits.up // result.players
    limit = params["kashin_level"] / math.sqrt(2 * d)
    scale = 2 * d * limit / (bits * get_signal_fraction(params["privacy"], 2**bits))

    def privatize_vectors(vectors):
        vectors /= np.maximum(1, np.linalg.norm(vectors, axis=1, keepdims=True))
        signs = draw_signs(generator, (len(vectors), 2 * d))
        padded = np.zeros_like(signs)
        for _ in range(KASHIN_STEP_COUNT):
            padded[:, :d] = vectors
            coefficients = transform_hadamard(signs * padded).clip(-limit, limit)
            padded = signs * transform_hadamard(coefficients)
        shape = bits, len(vectors)
        positions = generator.integers(2 * d, size=shape) + 2 * d * np.arange(shape[1])
        is_positive = generator.uniform(-limit, limit, shape) < coefficients.take(positions)
        powers = 2 ** np.arange(bits)
        words = randomize_values(generator, params["privacy"], 2**bits, powers @ is_positive)
        weights = np.where(words & powers[:, None], scale, -scale)
        sparse = np.bincount(positions.ravel(), weights.ravel(), signs.size).astype(np.float32)
        return vectors, (signs * transform_hadamard(sparse.reshape(signs.shape)))[:, :d]

    return compute_nmse(map(privatize_vectors, iterate_vectors(params, generator)))


def estimate_by_comparisons(generator, mean, threshold, player_count):
    from scipy.special import ndtri

    counts = sum(
        (generator.standard_normal((size, len(mean))) + mean > threshold).sum(axis=0)
        for _, size in iterate_chunks(player_count, CHUNK_SIZE // len(mean))
    )
    return threshold + ndtri(np.clip(counts, 0.5, player_count - 0.5) / player_count)


def estimate_normal_mean(result):
    generator, pilot_size = create_generator(), result.resolved.get("pilot", 0)
    mean = generator.uniform(-1, 1, result.params["d"])
    threshold = pilot_size and estimate_by_comparisons(generator, mean, 0, pilot_size)
    estimate = estimate_by_comparisons(generator, mean, threshold, result.players - pilot_size)
    return np.mean((estimate - mean) ** 2)


def create_case(run_reference, player_count, d, metric="nmse", tolerance=0.4):
    return Case(
        lambda scale: {"players": round(player_count * scale), "d": d},
        run_reference,
        metric,
        tolerance,
    )


CASES = {
    "compressed-mean": create_case(estimate_by_eden, 1000, 1024),
    "correlated-mean": create_case(estimate_by_correlated_rounding, 1000, 1024),
    "sqkr": create_case(estimate_by_sqkr, 4000, 64, tolerance=0.5),
    "one-bit-mean": create_case(estimate_normal_mean, 6000, 256, "mse"),
    "two-round-mean": create_case(estimate_normal_mean, 6000, 256, "mse"),
}
