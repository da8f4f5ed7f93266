"""Half-spaces in any dimension, with label queries alone."""

from collections.abc import Iterable, Sequence
from typing import Any

from protocols.active.inference import Inference
from protocols.active.scheme import Message, Oracle
from protocols.active.version_space import negate_vector
from simulator import Array
from simulator.tasks.active import Point, PoolView, Rule, Vector


class ActiveLabels(Inference):
    """Label points in up to 8 dimensions by inference from label queries alone.

    Each round labels 2(d + 1) undecided points and broadcasts them, at 64d + 1 bits a point and
    two lengths. Players label a point when every half-space that fits all rounds agrees on it.

    No label is ever wrong. On Gaussian pools it needs fewer queries than `active-halfspace`. On
    `source=circle` no negative answer implies the label of another point, so it needs about n/2.

    >>> from simulator import run
    >>> run("active-labels", points=1000).metrics["compare_queries"]
    0
    """

    def compress(self, task: PoolView, sample: Array, oracle: Oracle, memory: Any) -> Message:
        return sample, [oracle.label(x) for x in sample]

    def derive_constraints(self, class_points: list[Vector], label: int) -> Iterable[Vector]:
        return class_points if label else map(negate_vector, class_points)

    def reconstruct(
        self, task: PoolView, points: Array, bits: Array, memory: Any
    ) -> tuple[Sequence[Rule], Any]:
        regions, memory = super().reconstruct(task, points, bits, memory)
        # The negative region is open, and the sample's negatives may lie on its edge.
        return [*(Point(0, x) for x in points[bits == 0]), *regions], memory
