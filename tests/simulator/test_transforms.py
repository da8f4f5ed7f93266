import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.optimize import brentq

from simulator import InputError
from simulator.transforms import apply_walsh_hadamard, project_onto_simplex


def test_projection_shifts_and_clips_each_row():
    rows = np.random.default_rng(0).normal(size=(5, 9))
    for row, projected in zip(rows, project_onto_simplex(rows), strict=True):
        shift = brentq(lambda t, row=row: np.maximum(row - t, 0).sum() - 1, -10, 10)
        assert projected == pytest.approx(np.maximum(row - shift, 0))


def test_projection_handles_huge_values():
    assert project_onto_simplex([1e30, 1e30, 0]).tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize("length", [1, 2, 64])
def test_walsh_hadamard_multiplies_by_the_hadamard_matrix(length):
    values = np.random.default_rng(0).normal(size=(length, 3)).T
    expected = values @ hadamard(length)
    assert apply_walsh_hadamard(values) == pytest.approx(expected)
    assert values @ hadamard(length) == pytest.approx(expected)  # The input is unchanged.


@pytest.mark.parametrize(
    ("transform", "values"),
    [
        (apply_walsh_hadamard, [1, 2, 3]),
        (apply_walsh_hadamard, []),
        (project_onto_simplex, [np.nan, 1]),
        (project_onto_simplex, []),
    ],
)
def test_invalid_input_is_rejected(transform, values):
    with pytest.raises(InputError, match=transform.__name__):
        transform(values)
