import itertools

import numpy as np
import pytest
from scipy.stats import entropy

from simulator.theory.information import (
    compute_class_sizes,
    compute_information,
    compute_max_guess_probability,
    symmetrize_table,
)


def enumerate_information(table, gamma, pair):
    """H(M | other signs) − H(M | all signs), over every choice of signs."""
    n, differences = len(table), []
    for signs in itertools.product((-1, 1), repeat=n // 2):
        distributions = []
        for sign in (-1, 1):
            biases = np.array([*signs[:pair], sign, *signs[pair + 1 :]]) * gamma
            distributions.append(
                np.bincount(table, np.column_stack([1 + biases, 1 - biases]).ravel() / n)
            )
        differences.append(
            entropy(np.mean(distributions, axis=0), base=2)
            - entropy(distributions, base=2, axis=1).mean()
        )
    return np.mean(differences)


@pytest.mark.parametrize("gamma", [0.1, 0.5, 1.0])
def test_information_matches_enumeration(gamma):
    generator = np.random.default_rng(0)
    for message_count in (1, 2, 3, 5):
        table = generator.integers(message_count, size=6)
        expected = [enumerate_information(table, gamma, pair) for pair in range(3)]
        assert compute_information(table, gamma) == pytest.approx(expected, abs=1e-12)


def test_conditional_sum_bounds_joint_information():
    # Together these two tables give 0.250 bits on the first sign; the plain sum is 0.189.
    tables = np.array([[0, 1, 0, 1], [0, 0, 1, 2]])
    assert sum(compute_information(table, 1.0)[0] for table in tables) == pytest.approx(
        0.311, abs=5e-4
    )


def test_symmetrisation_and_classes():
    table = np.array([0, 1, 1, 0, 0, 2, 3, 3])
    assert symmetrize_table(table).tolist() == [0, 2, 2, 0, 1, 3, 4, 4]
    assert compute_class_sizes(table).tolist() == [2, 2, 1, 1]


def test_guess_probability_inverts_binary_entropy():
    assert compute_max_guess_probability(
        np.array([1 - entropy([0.7, 0.3], base=2)])
    ) == pytest.approx(0.7)
