"""Hypotheses as plain data. The players and the scorer apply them with the same function."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.errors import RunError
from simulator.tasks.active.exact_arithmetic import check_inequalities

UNDECIDED = -1


@dataclass(frozen=True)
class Region:
    """Give `label` to each x with r·(x, 1) ≥ 0 for all r in `weak`, and > 0 for all in `strict`.

    Each r is d + 1 integers; `homogeneous` turns a point into such a vector without rounding.

    Args:
        label: 0 or 1.
        weak: The vectors r of the non-strict inequalities.
        strict: The vectors r of the strict inequalities.

    >>> Region(1, weak=[(1, 0)], strict=[(-1, 2)]).contains(np.array([[0.0], [2.0]]))
    array([ True, False])
    """

    label: int
    weak: Sequence[Sequence[int]] = ()
    strict: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        for name in ("weak", "strict"):
            try:
                vectors = tuple(tuple(map(operator.index, r)) for r in getattr(self, name))
            except TypeError:
                raise RunError(
                    f"A region's {name} must be a list of vectors of integers, so that it is "
                    "exact. Build them from homogeneous(point)."
                ) from None
            object.__setattr__(self, name, vectors)

    def contains(self, points: Array) -> Array:
        """Return the mask of the rows of `points` that the rule labels."""
        functions = [*self.weak, *self.strict]
        if sizes := {len(function) for function in functions} - {points.shape[1] + 1}:
            raise RunError(
                f"A region's vectors need d + 1 = {points.shape[1] + 1} entries; got {min(sizes)}."
            )
        return check_inequalities(points, self.weak, self.strict)


@dataclass(frozen=True)
class Point:
    """Give `label` to all points with these `coordinates`.

    >>> Point(1, [2.0]).contains(np.array([[0.0], [2.0]]))
    array([False,  True])
    """

    label: int
    coordinates: Sequence[float] | Array

    def contains(self, points: Array) -> Array:
        """Return the mask of the rows of `points` that the rule labels."""
        is_inside: Array = points[:, 0] == self.coordinates[0]
        rows = np.flatnonzero(is_inside)
        is_inside[rows] = (points[rows] == self.coordinates).all(axis=1)
        return is_inside


Rule = Region | Point


def apply_rules(rules: Iterable[Rule], points: Array) -> Array:
    """Label each point by the first rule that contains it.

    Args:
        rules: Regions and points, in order of precedence.
        points: One point per row.

    Returns:
        One label per point: 0, 1 or `UNDECIDED`.

    >>> apply_rules([Point(1, [2.0])], np.array([[0.0], [2.0]])).tolist()
    [-1, 1]
    """
    labels = np.full(len(points), UNDECIDED, np.int8)
    rows = np.arange(len(points))
    for rule in rules:
        if not isinstance(rule, Rule) or rule.label not in (0, 1):
            raise RunError(f"Expected a Region or a Point with label 0 or 1; got {rule!r:.80}.")
        if len(rows) and (is_inside := rule.contains(points)).any():
            labels[rows.compress(is_inside)] = rule.label
            rows, points = rows.compress(~is_inside), points.compress(~is_inside, axis=0)
    return labels


@dataclass(frozen=True)
class Labelling:
    """The referee's answer: the rules and labels that it sent to the players.

    Attributes:
        rules: The rules, in the order in which the players applied them.
        rest: The labels returned for all the points that no rule contains, in the pool's order;
            None if those points stay unlabelled.

    >>> Labelling([Point(1, [2.0])], np.array([0])).labels(np.array([[0.0], [2.0]])).tolist()
    [0, 1]
    """

    rules: Sequence[Rule] = ()
    rest: Array | None = None

    def labels(self, points: Array) -> Array:
        """Return the players' final label of each row of `points`."""
        labels = apply_rules(self.rules, points)
        if self.rest is not None:
            is_remaining = labels == UNDECIDED
            if np.shape(self.rest) != (is_remaining.sum(),) or not np.isin(self.rest, (0, 1)).all():
                raise RunError(
                    f"The rules leave {is_remaining.sum():,} points, so `rest` needs as many "
                    f"labels, each 0 or 1; got shape {np.shape(self.rest)}."
                )
            labels[is_remaining] = self.rest
        return labels
