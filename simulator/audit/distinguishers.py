"""Finds a set of messages that is much more likely under one input than under another.

A set is a threshold on a linear score of one kind of feature. Finding it is a heuristic, which
affects only the power of the privacy rule: the rule counts the set's messages in new draws.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.audit.message_sampler import Messages
from simulator.codes import Ragged

_BUCKET_COUNT = 2**16
# The standard errors by which counts are discounted when thresholds are compared.
_SELECTION_MARGIN = 3.0
# A NumPy array or a SciPy sparse array, with a row per draw.
Matrix = Any


def _count_tokens(tokens: Array, counts: Array | None = None) -> Matrix:
    """Return how often each row has each token, modulo the buckets. By default a row has one."""
    from scipy.sparse import csr_array

    offsets = np.arange(len(tokens) + 1) if counts is None else np.r_[0, np.cumsum(counts)]
    columns = tokens.astype(np.int64, copy=False) & (_BUCKET_COUNT - 1)
    return csr_array((np.ones(len(tokens)), columns, offsets), (len(offsets) - 1, _BUCKET_COUNT))


def iterate_fields(batch: Any) -> Iterator[Array | Ragged]:
    """Yield each numeric field of a batch as a matrix, or as a `Ragged` of numbers."""
    if isinstance(batch, tuple):
        for field in batch:
            yield from iterate_fields(field)
    elif isinstance(batch, Ragged):
        for items in iterate_fields(batch.items):
            if isinstance(items, np.ndarray):
                yield Ragged(items.ravel(), batch.counts * items.shape[1])
    elif isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        yield batch.reshape(len(batch), math.prod(batch.shape[1:]))


def _extract_values(messages: Messages) -> Matrix:
    fields = [
        field.counts[:, None] if isinstance(field, Ragged) else field
        for field in iterate_fields(messages.decoded)
    ]
    values = np.hstack([np.zeros((messages.count, 0), np.uint8), *fields])
    if values.dtype.kind == "f":
        return np.clip(np.nan_to_num(values.astype(np.float64)), -1e100, 1e100)
    return values


def _extract_elements(messages: Messages) -> Matrix:
    matrices = []
    fields = list(iterate_fields(messages.decoded))
    for field in fields:
        if not isinstance(field, Ragged):
            # A single integer is covered by the bit string.
            if field.dtype.kind not in "iu" or field.shape[1] == len(fields) == 1:
                continue
            # Zeros are omitted, as in a bit vector they are most of the values.
            field = Ragged(field[field != 0], np.count_nonzero(field, axis=1))
        if field.items.dtype.kind in "iu":
            matrices.append(_count_tokens(field.items, field.counts))
    return sum(matrices[1:], matrices[0]) if matrices else np.zeros((messages.count, 0))


_EXTRACTORS: dict[str, Callable[[Messages], Matrix]] = {
    "length": lambda messages: _count_tokens(messages.lengths),
    "bit string": lambda messages: _count_tokens(messages.hashes),
    "bits": lambda messages: messages.bits,
    "decoded values": _extract_values,
    "decoded elements": _extract_elements,
}


@dataclass(frozen=True)
class Score:
    """A weighted sum of the `columns` of one kind of feature.

    Attributes:
        limits: Two rows, with the bounds to which each column is clipped; None for no clipping.
    """

    feature: str
    columns: Array
    weights: Array
    limits: Array | None = None

    def evaluate(self, matrix: Matrix) -> Array:
        is_present = self.columns < matrix.shape[1]
        columns, weights = self.columns[is_present], self.weights[is_present]
        if self.limits is not None:
            return np.asarray(np.clip(matrix[:, columns], *self.limits[:, is_present]) @ weights)
        if isinstance(matrix, np.ndarray):
            return np.asarray(matrix[:, columns] @ weights)
        return np.asarray(matrix @ np.bincount(columns, weights, matrix.shape[1]))


@dataclass(frozen=True)
class Event:
    """The messages whose score is above `threshold`.

    Attributes:
        is_reversed: Whether the second of the two inputs is the one that makes it likely.
        log_ratio: A conservative estimate of the log-ratio of its probabilities.
    """

    score: Score
    threshold: float
    is_reversed: bool
    log_ratio: float

    def count_messages(self, batches: Iterable[Messages]) -> int:
        extract = _EXTRACTORS[self.score.feature]
        return sum(int((self.score.evaluate(extract(b)) > self.threshold).sum()) for b in batches)


def _add_padded(first: Array, second: Array) -> Array:
    """Add along the last axis, which is longer for a batch with a longer message."""
    shorter, longer = sorted((first, second), key=lambda array: array.shape[-1])
    total = longer.astype(np.float64)
    total[..., : shorter.shape[-1]] += shorter
    return total


def _sum_features(batches: Iterable[Messages]) -> dict[str, Array]:
    """Return two rows for each kind of feature: the sums of its columns, and of their squares."""
    sums = dict.fromkeys(_EXTRACTORS, np.zeros((2, 0)))
    for messages in batches:
        for feature, extract in _EXTRACTORS.items():
            if isinstance(matrix := extract(messages), np.ndarray):
                totals = matrix.sum(axis=0, dtype=np.float64)
                squares = (
                    totals if feature == "bits" else np.square(matrix, dtype=float).sum(axis=0)
                )
            else:  # A token is taken to occur at most once in a message.
                totals = squares = np.bincount(matrix.indices, matrix.data, _BUCKET_COUNT)
            sums[feature] = _add_padded(sums[feature], np.stack([totals, squares]))
    return sums


def fit_scores(first: Iterable[Messages], second: Iterable[Messages], count: int) -> list[Score]:
    """Fit diagonal linear discriminants to `count` draws under each of two inputs.

    Each kind of feature gives a score of the columns whose means differ significantly, which
    suits long messages, and a score of all columns, which suits many small differences.
    """
    scores, second_sums = [], _sum_features(second)
    for feature, sums in _sum_features(first).items():
        differences = _add_padded(sums, -second_sums[feature])[0] / count
        columns = np.flatnonzero(differences)
        means, squares = _add_padded(sums, second_sums[feature])[:, columns] / (2 * count)
        differences = differences[columns]
        variances = np.maximum(squares - means**2, np.maximum(differences**2 / 4, 1e-300))
        cutoff = 2 * math.log(len(columns) + 1) + 4
        is_significant = count * differences**2 / (2 * variances) > cutoff
        weights = differences / variances
        if is_significant.any():
            scores.append(Score(feature, columns[is_significant], weights[is_significant]))
            if feature == "decoded values":
                # The log-likelihood ratio of Laplace noise is linear only between the two means.
                limits = means + np.array([[-0.5], [0.5]]) * np.abs(differences)
                scores.append(replace(scores[-1], limits=limits[:, is_significant]))
        if not is_significant.all():
            scores.append(Score(feature, columns, weights))
    return scores


def _evaluate_scores(scores: list[Score], batches: Iterable[Messages]) -> list[Array]:
    """Return the sorted values of each score."""
    values: list[list[Array]] = [[] for _ in scores]
    for messages in batches:
        matrices = {name: _EXTRACTORS[name](messages) for name in {s.feature for s in scores}}
        for parts, score in zip(values, scores, strict=True):
            parts.append(score.evaluate(matrices[score.feature]))
    return [np.sort(np.concatenate(parts)) for parts in values]


def _select_threshold(likely: Array, unlikely: Array) -> tuple[float, float]:
    """Return the threshold with the largest discounted log-ratio of counts, and that log-ratio."""
    # Equal messages may have scores that differ by rounding.
    tolerance = 1e-9 * max(abs(likely[0]), abs(likely[-1])) + 1e-300
    starts = np.flatnonzero(np.r_[True, np.diff(likely) > tolerance])
    thresholds = likely[starts] - tolerance
    unlikely_counts = len(unlikely) - np.searchsorted(unlikely, thresholds, side="right")
    # The square root of a count has a standard error of at most about ½.
    lower = np.maximum(np.sqrt(len(likely) - starts) - _SELECTION_MARGIN / 2, 1e-9)
    log_ratios = 2 * np.log(lower / (np.sqrt(unlikely_counts + 1) + _SELECTION_MARGIN / 2))
    best = log_ratios.argmax()
    return float(thresholds[best]), float(log_ratios[best])


def select_event(
    scores: list[Score], first: Iterable[Messages], second: Iterable[Messages]
) -> Event | None:
    """Return the best event on draws that `scores` were not fitted to; None without scores."""
    events = []
    values = zip(
        scores, _evaluate_scores(scores, first), _evaluate_scores(scores, second), strict=True
    )
    for score, high, low in values:
        threshold, log_ratio = _select_threshold(high, low)
        events.append(Event(score, threshold, False, log_ratio))
        threshold, log_ratio = _select_threshold(-low[::-1], -high[::-1])
        negated = replace(score, weights=-score.weights)
        events.append(Event(negated, threshold, True, log_ratio))
    return max(events, key=lambda event: event.log_ratio, default=None)
