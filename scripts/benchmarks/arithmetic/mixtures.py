"""Mixtures of two constituents: draw snapshots, count heads, and solve for the moments."""

import numpy as np

from arithmetic.case import Case
from arithmetic.sampling import AliasSampler, create_generator, iterate_chunks, project_onto_simplex

WEIGHTS, BIASES = np.array([0.4, 0.6]), np.array([0.25, 0.75])
APERTURE, CONCENTRATION = 3, 0.3


def solve_two_coins(head_counts):
    """The weights and increasing biases whose moments match three tosses, by Prony's method."""
    _, one, two, three = head_counts / head_counts.sum()
    moments = [1, (one + 2 * two) / 3 + three, two / 3 + three, three]
    constant, linear = np.linalg.solve([moments[:2], moments[1:3]], moments[2:])
    biases = np.sort(np.roots([1, -linear, -constant]).real)
    return np.linalg.solve([[1, 1], biases], moments[:2]), biases


def compute_transport_error(weights, costs):
    """The transport distance from `WEIGHTS`, given the 2 × 2 ground costs."""
    flows = max(0, weights[0] - WEIGHTS[1]), min(weights[0], WEIGHTS[0])
    plans = [[[f, weights[0] - f], [WEIGHTS[0] - f, weights[1] - WEIGHTS[0] + f]] for f in flows]
    return (costs * plans).sum(axis=(1, 2)).min()


def learn_coins(result):
    generator, counts = create_generator(), np.zeros(APERTURE + 1, np.int64)
    for _, size in iterate_chunks(result.players):
        biases = BIASES.take(generator.random(size) >= WEIGHTS[0])
        heads = (generator.random((APERTURE, size)) < biases).sum(axis=0)
        counts += np.bincount(heads, minlength=APERTURE + 1)
    weights, biases = solve_two_coins(counts)
    return compute_transport_error(weights, np.abs(biases[:, None] - BIASES))


def iterate_snapshots(samplers, generator, count, item_count):
    """Yield arrays with one column per snapshot. Counting does not depend on their order."""
    for _, size in iterate_chunks(count):
        first_count = np.count_nonzero(generator.random(size) < WEIGHTS[0])
        for sampler, column_count in zip(samplers, (first_count, size - first_count), strict=True):
            yield sampler.draw_samples(generator, (item_count, column_count))


def learn_mixture(result):
    n, count, generator = result.params["n"], result.players // 2, create_generator()
    constituents = generator.dirichlet(np.full(n, CONCENTRATION), 2)
    samplers = [AliasSampler(row) for row in constituents]
    pair_counts = sum(
        np.bincount(first * n + second, minlength=n * n)
        for first, second in iterate_snapshots(samplers, generator, count, 2)
    ).reshape(n, n)
    joint = (pair_counts + pair_counts.T) / (2 * count)
    mean = joint.sum(axis=1)
    root = np.sqrt(mean + 0.1 / n)
    axis = np.linalg.eigh((joint - np.outer(mean, mean)) / np.outer(root, root))[1][:, -1]
    table = ((axis / root).clip(-1, 1) + 1) / 2
    head_counts = sum(
        np.bincount(
            (generator.random(items.shape) < table.take(items)).sum(axis=0), minlength=APERTURE + 1
        )
        for items in iterate_snapshots(samplers, generator, count, APERTURE)
    )
    weights, biases = solve_two_coins(head_counts)
    positions = (biases - table @ mean) / (table @ (axis * root))
    estimates = np.array([project_onto_simplex(mean + y * axis * root) for y in positions])
    costs = np.abs(estimates[:, None] - constituents).sum(axis=2) / 2
    return compute_transport_error(weights, costs)


CASES = {
    "coins": Case(
        lambda scale: {"k": 2, "players": round(1e6 * scale)},
        learn_coins,
        "transport_error",
        absolute_tolerance=0.005,
    ),
    "mixture": Case(
        lambda scale: {"n": 100, "k": 2, "players": round(1e6 * scale)},
        learn_mixture,
        "transport_error",
        absolute_tolerance=0.005,
    ),
}
