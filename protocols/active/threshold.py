"""Thresholds on a line, by bisection."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from protocols.active.scheme import CompressionScheme, Message, Oracle
from simulator import Array, InputError
from simulator.tasks.active import PoolView, Region, Rule, apply_rules, homogeneous

# Two labelled values, the lower first. They may be equal.
Bracket = list[tuple[float, int]]


class ActiveThreshold(CompressionScheme):
    """Label points on a line by bisecting random samples, with label queries alone.

    The positive side is unknown, so the ends of a sample are labelled until both labels
    have been seen. From then on a sample of m points takes at most ⌈log₂(m + 1)⌉ queries. The
    message is the two points that bracket the threshold, with their labels: 136 bits.

    With `sample` as large as the pool this is plain bisection: at most 2 + ⌈log₂ u⌉ queries for u
    distinct values. `sample=1` uploads least, and takes about 2 ln n queries.

    >>> from simulator import run
    >>> run("active-threshold", points=1024, sample=1024).metrics["queries"] <= 12
    True
    """

    defaults: ClassVar[Mapping[str, Any]] = {"d": 1}
    sample: int = 15

    def validate(self, task: PoolView) -> None:
        if task.d != 1:
            raise InputError(f"A threshold needs d=1; got {task.d}. Use active-halfspace.")

    def compress(self, task: PoolView, sample: Array, oracle: Oracle, memory: Any) -> Message:
        bracket: Bracket = memory or []
        values = sample[:, 0]
        while len(values):
            if bracket and bracket[0][1] != bracket[1][1]:
                x = values[len(values) // 2]
            else:
                x = values[-1] if bracket and values[0] > bracket[0][0] else values[0]
            bracket = _find_tightest_bracket([*bracket, (float(x), oracle.label([x]))])
            (low, low_label), (high, high_label) = bracket
            if low_label == high_label:
                values = values[(values < low) | (values > high)]
            else:
                values = values[(values > low) & (values < high)]
        return [[x] for x, _ in bracket], [label for _, label in bracket]

    def reconstruct(
        self, task: PoolView, points: Array, bits: Array, memory: Any
    ) -> tuple[Sequence[Rule], Bracket]:
        bracket = list(zip(points[:, 0].tolist(), bits.tolist(), strict=True))
        (low, low_label), (high, high_label) = bracket
        if low_label == high_label:
            interval = [_make_half_line(low, 1), _make_half_line(high, -1)]
            return [Region(low_label, interval)], bracket
        return [
            Region(low_label, [_make_half_line(low, -1)]),
            Region(high_label, [_make_half_line(high, 1)]),
        ], bracket

    def label_remaining_points(
        self, task: PoolView, points: Array, oracle: Oracle, memory: Any
    ) -> Array:
        endpoints, labels = self.compress(task, points, oracle, memory)
        rules, _ = self.reconstruct(task, np.array(endpoints), np.array(labels), memory)
        return apply_rules(rules, points)


def _find_tightest_bracket(bracket: Bracket) -> Bracket:
    """Return the adjacent pair with different labels, or the extremes if all labels are equal."""
    bracket = sorted(bracket)
    return next(([a, b] for a, b in pairwise(bracket) if a[1] != b[1]), [bracket[0], bracket[-1]])


def _make_half_line(value: float, direction: int) -> tuple[int, int]:
    """Return the constraint direction·(x − value) ≥ 0."""
    numerator, denominator = homogeneous([value])
    return direction * denominator, -direction * numerator
