"""Tests of the hypothesis that all columns outside a learnt junta are independent fair bits."""

import math
from collections.abc import Sequence

import numpy as np

from protocols.juntas.null_samples import MAX_D, compute_p_values
from simulator import Array
from simulator.tasks.juntas import ParitySums, cell_numbers, count_odd_parities

# The probability that one test rejects a true junta.
_LEVEL = 0.001
_MAX_HIGH_ORDER_SETS = 10_000
# Below this standardised excess of coincidences, the p-value simulation is skipped.
_MIN_SUSPICIOUS_EXCESS = 2.5


def is_fit_rejected(
    columns: Sequence[int], sums: ParitySums, rows: Array | None, generator: np.random.Generator
) -> bool:
    """Whether the data contradict every junta on `columns`, at a level of at most 0.004.

    Args:
        sums: The parity sums of all samples.
        rows: Some of the samples, if players sent them whole.
    """
    if not sums.samples or len(columns) == sums.d:
        return False
    if _has_biased_parity(columns, sums) or _has_biased_columns(columns, sums):
        return True
    return rows is not None and (
        _has_biased_high_order_parity(columns, rows, sums.order)
        or _has_excess_coincidences(columns, rows, generator)
    )


def _has_biased_parity(columns: Sequence[int], sums: ParitySums) -> bool:
    """Hoeffding's bound on all the parities at once."""
    threshold = math.sqrt(2 * math.log(2 * len(sums.odd) / _LEVEL) / sums.samples)
    return sums.find_strongest_outside(columns) > threshold


def _has_biased_columns(columns: Sequence[int], sums: ParitySums) -> bool:
    """Pearson's test on the other columns' means, which adds up many small biases."""
    from scipy.special import chdtri

    others = np.delete(np.arange(sums.d), columns)
    statistic = np.sum(sums.get_sums(others[:, None]).astype(float) ** 2) / sums.samples
    return bool(statistic > chdtri(len(others), _LEVEL))


def _has_biased_high_order_parity(columns: Sequence[int], rows: Array, known_order: int) -> bool:
    d, order, set_count = rows.shape[1], 0, 0
    while order < d and set_count + math.comb(d, order + 1) <= _MAX_HIGH_ORDER_SETS:
        order += 1
        set_count += math.comb(d, order)
    if order <= known_order:
        return False
    sums = ParitySums(d, order, len(rows), count_odd_parities(rows[None], order)[0])
    return _has_biased_parity(columns, sums)


def _has_excess_coincidences(
    columns: Sequence[int], rows: Array, generator: np.random.Generator
) -> bool:
    """The test of `junta-test` on one set of columns, which detects a dependence of any order."""
    selected = [*columns, *np.delete(np.arange(rows.shape[1]), columns)][:MAX_D]
    arguments = cell_numbers(rows[:, selected]), len(selected), np.arange(len(columns))[None]
    if compute_p_values(*arguments, 0, generator)[1][0] < _MIN_SUSPICIOUS_EXCESS:
        return False
    return bool(compute_p_values(*arguments, round(1 / _LEVEL) - 1, generator)[0][0] <= _LEVEL)
