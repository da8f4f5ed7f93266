"""The oracles: a hidden half-space, which answers queries exactly, and a label column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError, RunError
from simulator.tasks.active.exact_arithmetic import Vector, check_inequalities, dot, homogeneous


@dataclass(frozen=True)
class HalfSpace:
    """f(x) = w·x + b, stored as integers that are a positive multiple of (w, b).

    >>> oracle = HalfSpace.from_weights([1.0, -1.0], 0.0)
    >>> oracle.label([2, 2]), oracle.compare([0, 1], [1, 0])
    (True, False)
    """

    vector: Vector

    @classmethod
    def from_weights(cls, weights: Sequence[float] | Array, offset: float) -> Self:
        return cls(homogeneous([*weights, offset])[:-1])

    def label(self, x: Sequence[float]) -> bool:
        """Whether f(x) ≥ 0."""
        return dot(self.vector, self._to_homogeneous(x)) >= 0

    def label_each(self, points: Array) -> Array:
        """The `label` of each row of `points`."""
        d = len(self.vector) - 1
        if points.shape[1:] != (d,) or not np.isfinite(points).all():
            raise RunError(f"Queries need rows of d = {d} finite coordinates; got {points!r:.80}.")
        return check_inequalities(points.astype(np.float64, copy=False), [self.vector])

    def compare(self, x: Sequence[float], y: Sequence[float]) -> bool:
        """Whether f(x) ≥ f(y)."""
        left, right = self._to_homogeneous(x), self._to_homogeneous(y)
        return dot(self.vector, left) * right[-1] >= dot(self.vector, right) * left[-1]

    def _to_homogeneous(self, x: Sequence[float]) -> Vector:
        if len(x) != len(self.vector) - 1:
            raise RunError(f"A query needs d = {len(self.vector) - 1} coordinates; got {len(x)}.")
        return homogeneous(x)


@dataclass(frozen=True)
class LabelColumn:
    """The labels of a table's rows. Rows with equal coordinates get the label of the first."""

    points: Array
    labels: Array

    @cached_property
    def _label_by_point(self) -> dict[tuple[float, ...], int]:
        keys = map(tuple, self.points[::-1].tolist())
        return dict(zip(keys, self.labels[::-1].tolist(), strict=True))

    def label(self, x: Sequence[float]) -> bool:
        """Whether the row with the coordinates x has label 1."""
        if (point := tuple(map(float, x))) not in self._label_by_point:
            raise RunError(f"A label column can label only the table's own rows; got {point}")
        return bool(self._label_by_point[point])

    def compare(self, x: Sequence[float], y: Sequence[float]) -> bool:
        raise InputError(
            "A label column cannot answer comparisons: use active-labels, active-threshold or "
            "active-send-all, or replace target= with weights=."
        )
