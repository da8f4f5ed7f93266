"""The ground truth of active learning, and the tables of user-supplied points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.tasks.active.exact_arithmetic import check_inequalities
from simulator.tasks.active.oracle import HalfSpace

# The maximum number of doubles that fits in one message.
MAX_COORDINATES = 5 * 10**7
# Relative distance between two boundaries that differ on one point: far below float32 precision.
_BOUNDARY_GAP = 1e-12


@dataclass(frozen=True)
class Pool:
    """The points, their exact labels, and the hidden w and b, if there is no label column."""

    points: Array
    weights: Array | None
    offset: float
    labels: Array

    @classmethod
    def from_half_space(cls, points: Array, weights: Array, offset: float) -> Self:
        labels = check_inequalities(points, [HalfSpace.from_weights(weights, offset).vector])
        return cls(points, weights, offset, labels.astype(np.int8))

    def generate_relabellings(self) -> Iterator["Pool"]:
        """The same points under other labels, which incomplete messages often fail to separate."""
        if self.weights is None:
            first_flipped = self.labels ^ (self.points == self.points[0]).all(axis=1)
            for labels in (1 - self.labels, first_flipped, self.labels[::-1]):
                yield Pool(self.points, None, 0.0, labels)
            return
        projections: Array = self.points @ self.weights
        half_spaces = [(-self.weights, -self.offset)]
        # Pairs of nearly equal boundaries, on both sides of one point.
        nearest_index = int(np.abs(projections + self.offset).argmin())
        for projection in projections[[nearest_index, -1]].tolist():
            gap = _BOUNDARY_GAP * np.abs(projections).max()
            half_spaces += [(self.weights, gap - projection), (self.weights, -gap - projection)]
        # Other directions with the same number of positive points.
        for weights in (-self.weights, np.roll(self.weights, 1)):
            positive_count = max(1, int(np.count_nonzero(self.labels)))
            boundary = float(np.sort(self.points @ weights)[-positive_count])
            half_spaces.append((weights, _BOUNDARY_GAP * abs(boundary) - boundary))
        for weights, offset in half_spaces:
            if np.isfinite(offset):
                yield self.from_half_space(self.points, weights, float(offset))


@dataclass(frozen=True)
class PointTable:
    """A user's points. `complete` marks the rows of the input that have no missing value."""

    values: Array
    names: Sequence[str]
    complete: Array
    summary: dict[str, Any]
    labels: Array | None = None
    label_description: str = ""


def validate_pool_size(point_count: int, d: int) -> None:
    if point_count * d > MAX_COORDINATES:
        raise InputError(
            f"points × d must be at most {MAX_COORDINATES:,}; got {point_count * d:,}."
        )


def load_points(
    data: Any, columns: tuple[str, ...], target: str, positive: str, **options: Any
) -> PointTable:
    """Read points, with labels if `target` names a column or `data` is a pair (X, y)."""
    from simulator.files import load_dataset, load_matrix

    if not target and not (isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 2):
        if positive:
            raise InputError("positive= names a class of the label column, so it needs target=.")
        matrix = load_matrix(data, columns=columns, **options)
        return PointTable(matrix.values, matrix.names, matrix.complete, matrix.summary)
    dataset = load_dataset(data, target=target or None, columns=columns, **options)
    features = dataset.features
    validate_pool_size(*features.shape)
    values = features if isinstance(features, np.ndarray) else features.toarray()
    labels, positive = _encode_labels(dataset.target, dataset.target_name, positive)
    description = f"1 where {dataset.target_name} is {positive}, else 0"
    return PointTable(
        values, dataset.feature_names, dataset.complete, dataset.summary, labels, description
    )


def _encode_labels(column: Array, name: str, positive: str) -> tuple[Array, str]:
    """The labels and the positive class, which is by default the later of two in sorted order."""
    classes, class_indices = np.unique(column, return_inverse=True)
    names = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in classes]
    if not positive and len(names) == 2:
        positive = names[1]
    if positive not in names:
        preview = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        raise InputError(
            f"The label column {name!r} has {len(names):,} distinct values ({preview}). "
            f"Name the one that gets label 1, as in positive={names[-1]}."
        )
    return (class_indices == names.index(positive)).astype(np.int8), positive
