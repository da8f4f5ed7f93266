import math
from itertools import combinations

import numpy as np
import pytest

from protocols.active.version_space import VersionSpace
from simulator.core import frames
from simulator.tasks.active import apply_rules


def enumerate_extreme_rays(constraints):
    """By brute force: the feasible null vectors, by cofactors, of every D − 1 constraints."""
    size, rays = constraints.shape[1], set()
    for rows in map(np.array, combinations(constraints, size - 1)):
        ray = [(-1) ** k * round(np.linalg.det(np.delete(rows, k, 1))) for k in range(size)]
        for sign in (1, -1):
            if any(ray) and (sign * constraints @ ray >= 0).all():
                rays.add(tuple(sign * entry // math.gcd(*ray) for entry in ray))
    return sorted(rays)


@pytest.mark.statistical
@pytest.mark.parametrize("max_entry", [1, 9])  # Entries of −1, 0 and 1 make degenerate cones.
@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_rays_match_brute_force_across_saves(size, max_entry):
    generator = np.random.default_rng(size)
    for _ in range(4):
        constraints = generator.integers(-max_entry, max_entry + 1, (11, size))
        constraints[constraints @ generator.normal(size=size) < 0] *= -1
        space = VersionSpace(size)
        for constraint in constraints.tolist():
            space = VersionSpace(size, frames.unpack(frames.pack(space.get_state())))
            space.add_constraint(tuple(constraint))
        assert not space.lines
        assert sorted(space.rays) == enumerate_extreme_rays(constraints)


def test_a_point_that_may_lie_on_the_boundary_is_not_called_negative():
    space = VersionSpace(2)
    space.add_constraint((0, -1))  # f(0) < 0
    space.add_constraint((2, 1))  # f(2) ≥ 0
    points = np.array([[-1.0], [0.0], [1.0], [2.0], [3.0]])
    assert apply_rules(space.compute_regions((0, 1)), points).tolist() == [0, 0, -1, 1, 1]
    assert apply_rules(space.compute_regions(None), points).tolist() == [-1, -1, -1, 1, 1]
