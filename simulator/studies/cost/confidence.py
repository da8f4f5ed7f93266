"""Tests of a failure rate and confidence limits of an error's quantile, from one sample."""

import math
from functools import lru_cache

import numpy as np

from simulator.arrays import Array

# Each end of a 95% interval.
TAIL_PROBABILITY = 0.025
# A search makes dozens of tests, and a tester's false alarms are exactly at their level in each.
_CLEAR_FAILURE_LEVEL = 1e-4
_MIN_TAIL_COUNT = 2
_QUADRATURE_POINT_COUNT = 256
_TAIL_FACTOR_BRACKET = (1e-9, 1e9)
# error^⅔ is nearly normal when error² is a multiple of a χ² (Wilson and Hilferty).
_NORMALIZING_POWER = 2 / 3


def is_failure_rate_above(trials: Array, delta: float, level: float = _CLEAR_FAILURE_LEVEL) -> bool:
    """Whether a one-sided binomial test at `level` rejects a failure rate of at most `delta`."""
    from scipy.special import bdtrc

    failure_count = int(trials["failed"].sum())
    return failure_count > 0 and bool(bdtrc(failure_count - 1, len(trials), delta) < level)


def is_failure_rate_below(trials: Array, delta: float) -> bool:
    """Whether the upper confidence limit of the failure rate is below `delta`."""
    from scipy.special import bdtr

    return bool(bdtr(int(trials["failed"].sum()), len(trials), delta) <= TAIL_PROBABILITY)


def count_distribution_free_trials(delta: float) -> int:
    """The fewest trials whose maximum is an upper confidence limit of the 1 − delta quantile.

    >>> count_distribution_free_trials(0.05), count_distribution_free_trials(0.01)
    (72, 368)
    """
    return math.ceil(math.log(TAIL_PROBABILITY) / math.log1p(-delta))


def estimate_quantile(
    errors: Array, delta: float, lower_tail: float = TAIL_PROBABILITY
) -> tuple[float, float, float]:
    """The 1 − delta quantile of non-negative errors, and its lower and upper confidence limits.

    Both limits are order statistics, valid for any distribution, if there are enough errors.
    With fewer, the estimate and the upper limit are extrapolated.

    Args:
        lower_tail: The allowed probability that the lower limit exceeds the quantile.
    """
    from scipy.special import bdtr

    count, ordered = len(errors), np.sort(errors)
    rank_probabilities = bdtr(np.arange(count + 1), count, 1 - delta)
    low_rank, high_index = np.searchsorted(rank_probabilities, [lower_tail, 1 - TAIL_PROBABILITY])
    low = float(ordered[low_rank - 1]) if low_rank else 0.0
    if high_index < count:
        quantile = float(np.quantile(ordered, 1 - delta, method="median_unbiased"))
        return quantile, low, float(ordered[high_index])
    high = _extrapolate_upper_limit(ordered, delta)
    return min(max(_fit_normal_quantile(ordered, delta), low), high), low, high


def _fit_normal_quantile(errors: Array, delta: float) -> float:
    from scipy.special import ndtri

    powers = errors**_NORMALIZING_POWER
    quantile = powers.mean() - ndtri(delta) * powers.std(ddof=1)
    return float(max(quantile, 0) ** (1 / _NORMALIZING_POWER))


def _extrapolate_upper_limit(ordered: Array, delta: float) -> float:
    """An upper confidence limit from an exponential tail fitted to the largest values of √error.

    It is exact if the error's tail is exp(−c·√x), and conservative for one that decays faster, such
    as a normal or exponential tail. It cannot allow for a rare, separate mode of large errors.
    """
    count, roots = len(ordered), np.sqrt(ordered)
    tail_count = max(_MIN_TAIL_COUNT, min(count // 4, math.isqrt(4 * count)))
    if count <= tail_count:
        return math.inf
    base = roots[-tail_count - 1]
    mean_excess = roots[-tail_count:].mean() - base
    limit = base + _compute_tail_factor(count, tail_count, delta) * mean_excess
    return float(max(limit**2, ordered[-1]))


@lru_cache(maxsize=1024)
def _compute_tail_factor(count: int, k: int, delta: float) -> float:
    """t such that base + t·(mean excess) is below the quantile with TAIL_PROBABILITY.

    The probability above the (k + 1)-th largest value, the base, is U ~ Beta(k + 1, count − k). In
    an exponential tail the k excesses sum to an independent G ~ Gamma(k), in units of the tail's
    scale. The limit is too low if t·G/k < ln(U/delta).
    """
    from scipy.optimize import brentq
    from scipy.special import betaincinv, gammainc

    levels = (np.arange(_QUADRATURE_POINT_COUNT) + 0.5) / _QUADRATURE_POINT_COUNT
    log_ratios = np.maximum(np.log(betaincinv(k + 1, count - k, levels) / delta), 0)

    def compute_excess_miss_rate(factor: float) -> float:
        return float(gammainc(k, k * log_ratios / factor).mean()) - TAIL_PROBABILITY

    if compute_excess_miss_rate(_TAIL_FACTOR_BRACKET[0]) <= 0:
        return 0.0
    return float(brentq(compute_excess_miss_rate, *_TAIL_FACTOR_BRACKET))
