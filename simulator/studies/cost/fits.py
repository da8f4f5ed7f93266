"""From trials at several values of a setting to the value at which the failure rate is `delta`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.studies.cost.confidence import (
    TAIL_PROBABILITY,
    count_distribution_free_trials,
    estimate_quantile,
)

ERROR_QUANTILE = "error quantile"
FITTED_ERROR_TAIL = "fitted error tail"
FAILURE_RATES = "failure rates"
# `fit_failure_rates` considers answers within this factor of its centre.
POSTERIOR_WINDOW = 4

_POSTERIOR_GRID_SIZE = 401
_PROBIT_SLOPES = np.geomspace(0.5, 5000, 32)
# Trials within this factor of the centre enter the fit of failure rates.
_FAILURE_RATE_WINDOW = 2.5
# An upper limit above this fraction of the largest candidate is an effect of the window.
_POSTERIOR_EDGE_FRACTION = 0.8
# The exponent is fitted in the first of these windows whose values span _MIN_EXPONENT_SPAN.
_EXPONENT_WINDOWS = (3.5, 20)
_MIN_EXPONENT_SPAN = 1.5
_MIN_EXPONENT, _MAX_EXPONENT = 0.02, 8.0
# The power law is not trusted for an upper limit beyond this multiple of the centre.
_MAX_EXTRAPOLATION = 64
# `has_fixed_size_failures` needs this many failures at smaller values, of which this fraction
# exceed the centre's large errors by at most this factor.
_MIN_COMPARED_FAILURES, _FIXED_SIZE_FRACTION, _FIXED_SIZE_TOLERANCE = 10, 0.75, 1.02
_MAX_LOG_FACTOR = 30
_SMALLEST_RATIO = 1e-300


@dataclass(frozen=True)
class Estimate:
    """The least successful value of a setting and its 95% interval; `high` may be infinite."""

    value: float
    low: float
    high: float
    method: str = ""

    @property
    def relative_half_width(self) -> float:
        return (self.high - self.low) / (2 * self.value)


@dataclass(frozen=True)
class ErrorExponent:
    """b in error ∝ value^−b. The default is the rate of a sample mean, taken as uncertain."""

    value: float = 0.5
    standard_error: float = 0.2


def select_nearby_trials(
    trials: Mapping[int, Array], centre: float, factor: float
) -> dict[int, Array]:
    """The trials at values from centre/factor to centre·factor."""
    return {
        value: rows for value, rows in trials.items() if centre / factor <= value <= centre * factor
    }


def estimate_error_exponent(trials: Mapping[int, Array], centre: float) -> ErrorExponent:
    """Regress the logarithm of the mean error on that of the value, around `centre`."""
    for window in _EXPONENT_WINDOWS:
        nearby = select_nearby_trials(trials, centre, window)
        errors = {value: rows["error"] for value, rows in nearby.items() if rows["error"].any()}
        if not errors or max(errors) < _MIN_EXPONENT_SPAN * min(errors):
            continue
        counts = np.array([len(sample) for sample in errors.values()])
        means = np.array([sample.mean() for sample in errors.values()])
        log_values = np.log(list(errors))
        log_values -= np.average(log_values, weights=counts)
        sum_of_squares = counts @ log_values**2
        exponent = -(counts * log_values) @ np.log(means) / sum_of_squares
        residuals = np.concatenate([sample / sample.mean() - 1 for sample in errors.values()])
        variance = residuals @ residuals / max(1, len(residuals) - len(errors))
        return ErrorExponent(_clip_exponent(exponent), math.sqrt(variance / sum_of_squares))
    return ErrorExponent()


def _clip_exponent(exponent: float) -> float:
    return float(np.clip(exponent, _MIN_EXPONENT, _MAX_EXPONENT))


def has_fixed_size_failures(trials: Mapping[int, Array], centre: int, delta: float) -> bool:
    """Whether failures well below `centre` have no larger errors than those at `centre`.

    A larger value then makes failures rarer but not smaller, as when a learner misses a feature
    entirely, so the errors must not be scaled.
    """
    nearby = select_nearby_trials(trials, centre, _EXPONENT_WINDOWS[0])
    below = [rows["error"][rows["failed"]] for value, rows in nearby.items() if 2 * value <= centre]
    if sum(map(len, below)) < _MIN_COMPARED_FAILURES:
        return False
    large_error = np.quantile(trials[centre]["error"], 1 - delta / 2)
    is_no_larger = np.concatenate(below) <= _FIXED_SIZE_TOLERANCE * large_error
    return bool(is_no_larger.mean() >= _FIXED_SIZE_FRACTION)


def get_error_method(trial_count: int, delta: float) -> str:
    """The name of the method by which `estimate_quantile` treats `trial_count` errors."""
    is_distribution_free = trial_count >= count_distribution_free_trials(delta)
    return ERROR_QUANTILE if is_distribution_free else FITTED_ERROR_TAIL


def fit_errors(
    trials: Mapping[int, Array],
    centre: int,
    exponent: ErrorExponent,
    *,
    threshold: float,
    delta: float,
    lower_tail: float,
) -> Estimate:
    """Scale the errors to `centre`, and solve (their 1 − delta quantile) = threshold.

    The interval covers those for exponents one standard error to either side of the estimate.
    """

    def solve_for_power(power: float) -> list[float]:
        errors = [rows["error"] * (value / centre) ** power for value, rows in trials.items()]
        quantiles = np.array(estimate_quantile(np.concatenate(errors), delta, lower_tail))
        log_factors = np.log(np.maximum(quantiles / threshold, _SMALLEST_RATIO)) / power
        return list(centre * np.exp(np.clip(log_factors, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)))

    powers = [_clip_exponent(exponent.value + z * exponent.standard_error) for z in (0, -1, 1)]
    values, lows, highs = zip(*map(solve_for_power, powers), strict=True)
    high = max(highs) if max(highs) <= _MAX_EXTRAPOLATION * centre else math.inf
    method = get_error_method(sum(map(len, trials.values())), delta)
    return Estimate(float(values[0]), float(min(lows)), float(high), method)


def fit_failure_rates(
    trials: Mapping[int, Array], centre: float, *, delta: float, lower_tail: float
) -> Estimate:
    """Fit a failure rate whose probit is linear in √value, near `centre`.

    The interval is the posterior's, under priors that are flat in the logarithms of the answer
    and of the slope. Its upper limit is infinite if the answer may lie beyond the window.
    """
    from scipy.special import log_ndtr, ndtri

    nearby = select_nearby_trials(trials, centre, _FAILURE_RATE_WINDOW) or trials
    failures = np.array([rows["failed"].sum() for rows in nearby.values()])
    successes = np.array([len(rows) for rows in nearby.values()]) - failures
    answers = centre * np.geomspace(1 / POSTERIOR_WINDOW, POSTERIOR_WINDOW, _POSTERIOR_GRID_SIZE)
    excess = np.sqrt(np.array(list(nearby), float) / answers[:, None]) - 1
    probits = -ndtri(delta) + _PROBIT_SLOPES[:, None, None] * excess
    log_likelihood = log_ndtr(probits) @ successes + log_ndtr(-probits) @ failures
    cumulative = np.cumsum(np.exp(log_likelihood - log_likelihood.max()).sum(axis=0))
    levels = [0.5, lower_tail, 1 - TAIL_PROBABILITY]
    value, low, high = answers[np.searchsorted(cumulative / cumulative[-1], levels)].tolist()
    is_bounded = high < _POSTERIOR_EDGE_FRACTION * answers[-1]
    return Estimate(value, low, high if is_bounded else math.inf, FAILURE_RATES)
