"""The half-spaces consistent with the queries so far, as a cone with exact integer generators."""

import math
from itertools import compress
from typing import Any

import numpy as np

from simulator import Array
from simulator.tasks.active import Region, Vector, compute_certain_signs, dot, round_vectors


def negate_vector(vector: Vector) -> Vector:
    return tuple(-entry for entry in vector)


def combine_vectors(a: int, u: Vector, b: int, v: Vector) -> Vector:
    """Return a·u − b·v in lowest terms."""
    entries = [a * x - b * y for x, y in zip(u, v, strict=True)]
    divisor = math.gcd(*entries) or 1
    return tuple([entry // divisor for entry in entries])


class VersionSpace:
    """The cone of the v = (w, b) with a·v ≥ 0 for each constraint a, by double description.

    Every such v is a sum of multiples of `lines` and non-negative multiples of `rays`.

    >>> space = VersionSpace(2)
    >>> space.add_constraint((1, 0)), space.add_constraint((-1, 2))
    (None, None)
    >>> space.lines, sorted(space.rays)
    ([], [(0, 1), (2, 1)])
    """

    def __init__(self, size: int, state: Any = None) -> None:
        self.size = size
        self.lines: list[Vector] = [tuple(row) for row in np.eye(size, dtype=int).tolist()]
        self.rays: list[Vector] = []
        self._floats = np.zeros((0, size))  # The rays in floating point.
        # The (ray, constraint) index pairs whose dot product is 0, as two rows.
        self._tight = np.zeros((2, 0), np.int64)
        self._constraints = 0
        vars(self).update(state or {})

    def get_state(self) -> dict[str, Any]:
        """Return the `state` for the constructor: plain data that is never mutated."""
        return dict(vars(self))

    def add_constraint(self, constraint: Vector) -> None:
        """Keep only the v with constraint·v ≥ 0."""
        pivot = next((line for line in self.lines if dot(constraint, line)), None)
        if pivot is None:
            self._intersect_rays(constraint)
        else:
            self._convert_line_to_ray(constraint, pivot)

    def allows_negative(self, point: Vector) -> bool:
        """Whether some v is strictly negative on a point that is constrained to point·v ≤ 0."""
        return any(dot(point, ray) for ray in self.rays)

    def compute_regions(self, negative: Vector | None) -> list[Region]:
        """Return the regions where all v agree, given a strictly `negative` point or None."""
        generators = [*self.rays, *self.lines, *map(negate_vector, self.lines)]
        if negative is None:
            return [Region(1, generators)]
        # The true v gives weight to a generator that is negative there, so a point that is
        # negative on all of those, and positive on none, is strictly negative too.
        weak: list[Vector] = []
        strict: list[Vector] = []
        for generator in generators:
            (strict if dot(negative, generator) else weak).append(negate_vector(generator))
        return [Region(1, generators), Region(0, weak, strict)]

    def _convert_line_to_ray(self, constraint: Vector, pivot: Vector) -> None:
        ray = pivot if dot(constraint, pivot) > 0 else negate_vector(pivot)

        def project_onto_constraint(vector: Vector) -> Vector:
            return combine_vectors(dot(constraint, ray), vector, dot(constraint, vector), ray)

        count, constraint_index = len(self.rays), self._constraints
        self.lines = [project_onto_constraint(line) for line in self.lines if line is not pivot]
        self.rays = [*map(project_onto_constraint, self.rays), ray]
        self._floats = round_vectors(self.rays, self.size)
        pairs = [
            _make_pairs(np.arange(count), constraint_index),
            _make_pairs(count, np.arange(constraint_index)),
        ]
        self._tight = np.hstack([self._tight, *pairs])
        self._constraints += 1

    def _intersect_rays(self, constraint: Vector) -> None:
        rays = self.rays
        signs = compute_certain_signs(self._floats, [(*constraint, 0)])
        for row in np.flatnonzero(signs == 0).tolist():
            value = dot(constraint, rays[row])
            signs[row] = (value > 0) - (value < 0)
        is_kept = signs >= 0
        if is_kept.all():
            return
        inner, outer, shared_pairs = self._find_crossing_edges(signs)
        values = {row: dot(constraint, rays[row]) for row in {*inner, *outer}}
        new_rays = [
            combine_vectors(values[i], rays[j], values[j], rays[i])
            for i, j in zip(inner, outer, strict=True)
        ]
        new_indices, count = np.cumsum(is_kept) - 1, np.count_nonzero(is_kept)
        kept_pairs = self._tight.compress(is_kept[self._tight[0]], axis=1)
        tight_rays = np.concatenate([new_indices[signs == 0], count + np.arange(len(new_rays))])
        self._tight = np.hstack(
            [
                _make_pairs(new_indices[kept_pairs[0]], kept_pairs[1]),
                _make_pairs(count + shared_pairs[0], shared_pairs[1]),
                _make_pairs(tight_rays, self._constraints),
            ]
        )
        self.rays = [*compress(rays, is_kept.tolist()), *new_rays]
        self._floats = np.vstack(
            [self._floats.compress(is_kept, axis=0), round_vectors(new_rays, self.size)]
        )
        self._constraints += 1

    def _find_crossing_edges(self, signs: Array) -> tuple[list[int], list[int], Array]:
        """Return the adjacent rays of opposite sign, and the (edge, tight constraint) pairs."""
        min_shared_count = self.size - len(self.lines) - 2
        ray, constraint = self._tight
        # Consider only constraints tight on a removed ray, and rays tight on enough of those.
        is_involved = np.zeros(self._constraints, bool)
        is_involved[constraint[signs[ray] < 0]] = True
        is_candidate = (
            np.bincount(ray[is_involved[constraint]], minlength=len(signs)) >= min_shared_count
        )
        rows, columns = np.flatnonzero(is_candidate), np.flatnonzero(is_involved)
        is_used = is_candidate[ray] & is_involved[constraint]
        incidence = np.zeros((len(rows), len(columns)), np.float32)
        incidence[rows.searchsorted(ray[is_used]), columns.searchsorted(constraint[is_used])] = 1

        inside, outside = np.flatnonzero(signs[rows] > 0), np.flatnonzero(signs[rows] < 0)
        i, j = np.nonzero(incidence[inside] @ incidence[outside].T >= min_shared_count)
        inner, outer = inside[i], outside[j]
        common = incidence[inner] * incidence[outer]
        # A ray with the fewest possible tight constraints has independent ones, so sharing
        # enough of them makes an edge. Otherwise no third ray may be tight on them all.
        is_degenerate = np.bincount(ray, minlength=len(signs))[rows] > min_shared_count + 1
        is_edge = np.ones(len(inner), bool)
        for pair in np.flatnonzero(is_degenerate[inner] & is_degenerate[outer]):
            is_edge[pair] = np.count_nonzero(incidence @ common[pair] == common[pair].sum()) == 2
        edge, column = np.nonzero(common[is_edge])
        ends = rows[inner[is_edge]].tolist(), rows[outer[is_edge]].tolist()
        return *ends, _make_pairs(edge, columns[column])


def _make_pairs(rays: Array | int | np.integer[Any], constraints: Array | int) -> Array:
    pairs = np.empty((2, np.broadcast(rays, constraints).size), np.int64)
    pairs[0], pairs[1] = rays, constraints
    return pairs
