"""Half-spaces in any dimension, with label and comparison queries."""

import bisect
from collections.abc import Iterable
from functools import cmp_to_key
from itertools import pairwise
from typing import Any

from protocols.active.inference import Inference
from protocols.active.scheme import Message, Oracle
from protocols.active.version_space import combine_vectors, negate_vector
from simulator import Array
from simulator.tasks.active import PoolView, Vector


class ActiveHalfspace(Inference):
    """Label points in up to 8 dimensions by inference from labels and comparisons.

    Each round labels 2(d + 1) undecided points and sorts each class by binary insertion, nearest
    the boundary first. For positives x₁, x₂, … this gives 0 ≤ f(x₁) ≤ f(x₂) ≤ …, and likewise for
    negatives. Players label a point when every f consistent with all rounds gives it the same
    label.

    The message is the sorted sample with its labels: 64d + 1 bits a point, and two lengths. No
    label is ever wrong. O(log n) queries suffice for points with a margin or of bounded bit
    length; without such an assumption Ω(n) can be needed when d ≥ 3.

    >>> from simulator import run
    >>> run("active-halfspace", points=1000, d=3).metrics["wrong_labels"]
    0

    Kane, Lovett, Moran and Zhang (2017). In place of a linear programme for each point, players
    test their points against the extreme rays of the consistent f.
    """

    def compress(self, task: PoolView, sample: Array, oracle: Oracle, memory: Any) -> Message:
        labelled = [(x, oracle.label(x)) for x in sample.tolist()]
        negatives, positives = (
            _sort_by_distance([x for x, x_label in labelled if x_label == label], label, oracle)
            for label in (0, 1)
        )
        return negatives + positives, [0] * len(negatives) + [1] * len(positives)

    def derive_constraints(self, class_points: list[Vector], label: int) -> Iterable[Vector]:
        differences = [combine_vectors(x[-1], y, y[-1], x) for x, y in pairwise(class_points)]
        chain = class_points[:1] + differences
        return chain if label else map(negate_vector, chain)


def _sort_by_distance(class_points: list[Any], label: int, oracle: Oracle) -> list[Any]:
    def compare_distances(x: Any, y: Any) -> int:
        return -1 if oracle.is_nearer(x, y, label) else 1

    chain: list[Any] = []
    for x in class_points:
        bisect.insort(chain, x, key=cmp_to_key(compare_distances))
    return chain
