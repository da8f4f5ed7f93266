"""The reducers behind `Replies.sum`, `mean` and `counts`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from simulator.arrays import Array
from simulator.core.batch import Batch
from simulator.core.histogram import add_counts
from simulator.core.reducer import Reducer
from simulator.errors import RunError


def map_fields(function: Callable[..., Any], *values: Any) -> Any:
    """Apply `function` to `values`, or to their corresponding fields if they are tuples."""
    if isinstance(values[0], tuple):
        return tuple(map_fields(function, *fields) for fields in zip(*values, strict=True))
    return function(*values)


def _sum_rows(row_weights: Array | None, rows: Array) -> Any:
    if row_weights is None:
        return rows.sum(axis=0)
    if rows.dtype == np.float32:  # Float64 weights would make NumPy convert a copy of `rows`.
        row_weights = row_weights.astype(np.float32)
    return row_weights @ rows if rows.ndim <= 2 else np.tensordot(row_weights, rows, 1)


def _add_in_place(left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray) and (left.dtype, left.shape) == (right.dtype, right.shape):
        return np.add(left, right, out=left)
    return left + right


class WeightedSum(Reducer):
    """The reducer of `Replies.sum` and `mean`. Its result is (Σ weight·message, Σ weight).

    The first is a tuple of sums if the code is a `Record`, and None if no player replied. Messages
    that decode to float32 are summed in float32.

    >>> def referee(self, task, players):
    ...     total, replied_weight = players.ask("gradient").reduce(WeightedSum(self.weights))

    Args:
        weights: One weight for every player of the run. By default, 1.
    """

    def __init__(self, weights: Array | None = None) -> None:
        self.weights = None if weights is None else np.asarray(weights, np.float64)

    def initialize(self) -> tuple[Any, float]:
        return None, 0.0

    def accumulate(self, partial: tuple[Any, float], batch: Batch) -> tuple[Any, float]:
        weights = None if self.weights is None else self.weights[batch.index]
        total = map_fields(lambda rows: _sum_rows(weights, rows), batch.values)
        weight = float(len(batch.index) if weights is None else weights.sum())
        return self.merge(partial, (total, weight))

    def merge(self, left: tuple[Any, float], right: tuple[Any, float]) -> tuple[Any, float]:
        if left[0] is None or right[0] is None:
            return right if left[0] is None else left
        return map_fields(_add_in_place, left[0], right[0]), left[1] + right[1]


@dataclass(frozen=True)
class Counts(Reducer):
    """The reducer of `Replies.counts`."""

    size: int
    key: Callable[[Batch], Array] | None

    exact: ClassVar[bool] = True

    def initialize(self) -> Array:
        return np.zeros(self.size, np.int64)

    def accumulate(self, partial: Array, batch: Batch) -> Array:
        add_counts(batch.values if self.key is None else self.key(batch), partial)
        return partial

    def merge(self, left: Array, right: Array) -> Array:
        left += right
        return left

    def estimate_element_count(self) -> int:
        return self.size


# Increasing group indices, and for each the weighted sum of its messages and its total weight.
GroupTotals = tuple[Array, Array, Array]


def _sum_by_group(groups: Array, rows: Array, weights: Array | float) -> GroupTotals:
    first, last = (int(groups.min()), int(groups.max())) if len(groups) else (0, -1)
    if last - first < len(groups):  # A dense range needs no sorting.
        distinct_groups, positions = np.arange(first, last + 1), groups - first
    else:
        distinct_groups, positions = np.unique(groups, return_inverse=True)
    sums = np.zeros((len(distinct_groups), *rows.shape[1:]))
    group_weights = np.zeros(len(distinct_groups))
    np.add.at(sums, positions, rows)
    np.add.at(group_weights, positions, weights)
    return distinct_groups, sums, group_weights


@dataclass(frozen=True)
class GroupSums(Reducer):
    """The reducer of `Replies.mean(by=...)`. It omits absent groups, which may be most of them."""

    weights: Array | None
    by: Callable[[Array], Array]

    def initialize(self) -> None:
        return None

    def accumulate(self, partial: GroupTotals | None, batch: Batch) -> GroupTotals:
        groups = np.broadcast_to(self.by(batch.index), batch.index.shape)
        if groups.min(initial=0) < 0:
            raise RunError(f"Groups are numbered from 0; got {groups.min()}")
        rows = np.asarray(batch.values, np.float64)
        if self.weights is None:
            return self.merge(partial, _sum_by_group(groups, rows, 1.0))
        weights = self.weights[batch.index]
        return self.merge(partial, _sum_by_group(groups, (rows.T * weights).T, weights))

    def merge(self, left: GroupTotals | None, right: GroupTotals) -> GroupTotals:
        if left is None:
            return right
        if np.array_equal(left[0], right[0]):
            return left[0], left[1] + right[1], left[2] + right[2]
        return _sum_by_group(*map(np.concatenate, zip(left, right, strict=True)))


def compute_group_means(totals: GroupTotals, min_group_count: int) -> Array:
    """Return one row per group, which is 0 if the group has no weight."""
    groups, sums, weights = totals
    means = np.zeros((max(min_group_count, int(groups.max(initial=-1)) + 1), *sums.shape[1:]))
    means[groups] = (sums.T / np.where(weights != 0, weights, 1)).T
    return means
