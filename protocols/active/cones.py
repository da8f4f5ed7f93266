"""The cone scheme for half-planes."""

from collections.abc import Sequence
from typing import Any

from protocols.active.scheme import CompressionScheme, Message, Oracle
from simulator import Array, InputError
from simulator.tasks.active import Point, PoolView, Region, Rule, Vector, dot, homogeneous


class ActiveCones(CompressionScheme):
    """Label points in the plane by one cone per class, with label and comparison queries.

    In each class of a sample, comparisons find the apex p, the point nearest the boundary. Seen
    from p, let a be the most clockwise point of the class and c the most anticlockwise. Every
    p + λ(a − p) + μ(c − p) with λ, μ ≥ 0 is no nearer the boundary than p, so it has p's label.

    A round uses 40 labels and at most 39 comparisons. Its message is at most 6 points, and 2 bits
    per class for the number of its points: at most 782 bits. At least 3 rounds in 4 label half of
    the undecided points, so O(log n) queries are expected, on any pool. No label is ever wrong.

    >>> from simulator import run
    >>> run("active-cones", points=1000).metrics["wrong_labels"]
    0

    After the active compression schemes of Lovett, Moran and Zhang.
    """

    def validate(self, task: PoolView) -> None:
        if task.d != 2:
            raise InputError(
                f"Cones need points in the plane, d=2; got {task.d}. Use active-halfspace, "
                "or choose two of a file's columns with columns=a+b."
            )

    def compress(self, task: PoolView, sample: Array, oracle: Oracle, memory: Any) -> Message:
        labelled = [(x, oracle.label(x)) for x in sample.tolist()]
        points, bits = [], []
        for label in (0, 1):
            corners = _find_corners(
                [x for x, x_label in labelled if x_label == label], label, oracle
            )
            points += corners
            bits += list(divmod(len(corners), 2))
        return points, bits

    def reconstruct(
        self, task: PoolView, points: Array, bits: Array, memory: Any
    ) -> tuple[Sequence[Rule], None]:
        negative_count = 2 * bits[0] + bits[1]
        classes = enumerate((points[:negative_count], points[negative_count:]))
        return [_make_cone_rule(label, corners) for label, corners in classes if len(corners)], None


def _find_corners(class_points: list[Any], label: int, oracle: Oracle) -> list[Any]:
    """Return the apex and the most clockwise and anticlockwise points, without repeats."""
    if len(class_points) < 2:
        return class_points
    # Ties go to the lexicographically first, which is a vertex of the class's convex hull. So
    # the cone is narrower than a half-plane, and "clockwise" orders the other points.
    apex = class_points[0]
    for x in class_points[1:]:
        if oracle.is_nearer(x, apex, label):
            apex = x
    others = [x for x in class_points if x is not apex]
    clockwise = anticlockwise = others[0]
    for x in others[1:]:
        left_of_x = _make_left_side_function(apex, x)
        if dot(left_of_x, homogeneous(clockwise)) > 0:
            clockwise = x
        if dot(left_of_x, homogeneous(anticlockwise)) < 0:
            anticlockwise = x
    return [apex, clockwise] if clockwise is anticlockwise else [apex, clockwise, anticlockwise]


def _make_left_side_function(start: Any, end: Any) -> Vector:
    """Return the affine function that is positive to the left of the line from `start` to `end`."""
    (x, y, scale), (u, v, end_scale) = homogeneous(start), homogeneous(end)
    return y * end_scale - scale * v, scale * u - x * end_scale, x * v - y * u


def _make_cone_rule(label: int, corners: Array) -> Rule:
    apex = corners[0]
    if len(corners) == 1:
        return Point(label, apex)
    edges = [
        _make_left_side_function(apex, corners[1]),
        _make_left_side_function(corners[-1], apex),
    ]
    if len(corners) == 2:  # The edges are collinear, so only the ray from the apex is implied.
        x, y, scale = homogeneous(apex)
        direction_x, direction_y = edges[0][1], -edges[0][0]
        edges.append(
            (direction_x * scale, direction_y * scale, -(direction_x * x + direction_y * y))
        )
    return Region(label, edges)
