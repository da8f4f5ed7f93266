import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

from simulator import RunError, configure
from simulator.tasks.juntas import Junta, ParitySums, count_odd_parities, list_subsets


def compute_full_table(junta, d):
    """All 2^d probabilities, straight from the definition."""
    cells = [
        int("".join(str(x[c]) for c in junta.columns), 2)
        for x in itertools.product((0, 1), repeat=d)
    ]
    return junta.probabilities[cells] / 2 ** (d - len(junta.columns))


def make_random_junta(columns, seed):
    return Junta(columns, np.random.default_rng(seed).dirichlet(np.ones(2 ** len(columns))))


@pytest.mark.parametrize("other", [[0, 2, 4], [1, 2], [3], [1, 3, 5]])
def test_distance_equals_the_sum_over_the_whole_cube(other):
    a, b = make_random_junta([0, 2, 4], 0), make_random_junta(other, 1)
    assert a.distance(b) == pytest.approx(
        np.abs(compute_full_table(a, 6) - compute_full_table(b, 6)).sum()
    )


@pytest.mark.parametrize("seed", range(3))
def test_distance_to_juntas_equals_a_linear_programme(seed):
    junta, best = make_random_junta([0, 1, 2, 3], seed), 2
    for columns in itertools.combinations(range(4), 2):
        embedding = np.array([compute_full_table(Junta(columns, cell), 4) for cell in np.eye(4)]).T
        solution = linprog(
            np.r_[np.zeros(4), np.ones(16)],
            np.block([[embedding, -np.eye(16)], [-embedding, -np.eye(16)]]),
            np.r_[junta.probabilities, -junta.probabilities],
            [np.r_[np.ones(4), np.zeros(16)]],
            [1],
        )
        best = min(best, solution.fun)
    assert junta.compute_distance_to_juntas(2) == pytest.approx(best)


@pytest.mark.parametrize(("d", "k"), [(3, 2), (4, 2), (12, 2), (9, 4)])
def test_far_source_has_the_requested_distance(d, k):
    experiment = configure("junta-test", d=d, k=k, source="far", **{"source.distance": 0.3})
    assert experiment.create_job().truth.junta.compute_distance_to_juntas(k) == pytest.approx(0.3)


def test_uniform_column_is_not_relevant():
    assert Junta([2, 7], np.array([0.1, 0.1, 0.4, 0.4])).find_relevant_columns() == [2]


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 200])
def test_parity_sums_and_cells_agree_with_direct_counting(count):
    rows = np.random.default_rng(count).integers(2, size=(count, 6))
    sums = ParitySums(6, 3, count, count_odd_parities(rows[None], 3)[0])
    for size in (1, 2, 3):
        sets = list_subsets(6, size)
        assert sums.get_sums(sets).tolist() == [((-1) ** rows[:, s].sum(1)).sum() for s in sets]
    cells = 4 * rows[:, 0] + 2 * rows[:, 3] + rows[:, 5]
    assert sums.count_cells([0, 3, 5]).tolist() == np.bincount(cells, minlength=8).tolist()


@pytest.mark.statistical
def test_assigned_samples_follow_the_junta():
    settings = {"source": "random-cells", "players": 4, "samples_per_player": 50_000}
    job = configure("junta-learn", d=5, k=2, **settings).create_job()
    index = np.arange(4)
    samples = job.task.deal(
        job.truth, index, job.run_context.derive_coins("data").for_players(index)
    )["samples"]
    observed = np.bincount(samples.reshape(-1, 5) @ [16, 8, 4, 2, 1], minlength=32) / 200_000
    # The expected L1 error is at most √(32/200,000) = 0.013.
    assert np.abs(observed - compute_full_table(job.truth.junta, 5)).sum() < 0.02


@pytest.mark.parametrize(
    ("columns", "cells"),
    [([1, 0], [0.25] * 4), ([0, 9], [0.25] * 4), ([0], [0.6, 0.6]), ([0], [1.5, -0.5]), ([0], [1])],
)
def test_malformed_juntas_are_rejected(columns, cells):
    with pytest.raises(RunError):
        Junta(columns, cells).validate(5)
