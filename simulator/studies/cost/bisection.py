"""The search among small integers, where neighbouring values differ too much to pool trials."""

import math
from collections.abc import Callable

from simulator.studies.cost import confidence, fits
from simulator.studies.cost.budget import SearchLimits
from simulator.studies.cost.termination import get_max_value, make_limit_error
from simulator.studies.cost.trials import TrialRunner

BISECTION = "bisection"
# Bisection is used up to _MAX_ANSWER, or if no value above _MAX_RANGE is accepted.
_MAX_ANSWER, _MAX_RANGE = 16, 64
_FIRST_BATCH_SIZE, _BATCH_GROWTH = 16, 3
# The upper limit is sought up to this multiple of the answer.
_MAX_UPPER_LIMIT_FACTOR = 4


def is_small_range(runner: TrialRunner, answer: float) -> bool:
    """Whether `bisect_values` should refine this approximate answer."""
    return answer <= _MAX_ANSWER or runner.find_accepted_value(2 * _MAX_RANGE) <= _MAX_RANGE


def bisect_values(
    runner: TrialRunner, start: int, limits: SearchLimits, uses_errors: bool, lower_tail: float
) -> fits.Estimate:
    """Test single values, assuming only that the failure rate does not rise with the setting.

    The interval runs from the least value that is not shown to fail to the least that is shown
    to succeed.
    """
    delta, threshold = runner.case.delta, runner.threshold
    trial_count, _ = limits.get_trial_range(runner.estimate_work(start), delta, uses_errors)

    def judge_value(value: int) -> tuple[bool, bool, bool]:
        """Whether the value succeeds by the estimate, by the lower and by the upper limit."""
        rows = runner.ensure_trials(value, min(_FIRST_BATCH_SIZE, trial_count))
        while not confidence.is_failure_rate_above(rows, delta) and len(rows) < trial_count:
            rows = runner.ensure_trials(value, min(_BATCH_GROWTH * len(rows), trial_count))
        if uses_errors and threshold is not None:
            quantile, low, high = confidence.estimate_quantile(rows["error"], delta, lower_tail)
            return quantile <= threshold, low <= threshold, high <= threshold
        return (
            bool(rows["failed"].mean() <= delta),
            not confidence.is_failure_rate_above(rows, delta, lower_tail),
            confidence.is_failure_rate_below(rows, delta),
        )

    max_value = runner.find_accepted_value(get_max_value(limits))
    answer = _find_least_value(runner, lambda value: judge_value(value)[0], start, max_value)
    if answer is None:
        if not judge_value(max_value)[1]:
            raise make_limit_error(runner, max_value, limits)
        answer = max_value
    low = _find_least_value(runner, lambda value: judge_value(value)[1], answer, answer)
    max_high = min(max_value, _MAX_UPPER_LIMIT_FACTOR * answer)
    high = _find_least_value(runner, lambda value: judge_value(value)[2], answer, max_high)
    is_fitted = uses_errors and fits.get_error_method(trial_count, delta) == fits.FITTED_ERROR_TAIL
    method = fits.FITTED_ERROR_TAIL if is_fitted else BISECTION
    return fits.Estimate(answer, low or answer, max(high or math.inf, answer), method)


def _find_least_value(
    runner: TrialRunner, is_enough: Callable[[int], bool], start: int, max_value: int
) -> int | None:
    """Exponential search from `start`, then bisection; None if `max_value` is not enough."""

    def test_value(value: int) -> bool:
        return is_enough(runner.find_accepted_value(value))

    low, high, step = start - 1, start, 1
    while not test_value(high):
        if high >= max_value:
            return None
        low, high, step = high, min(high + step, max_value), 2 * step
    while low > 0 and test_value(low):
        low, high, step = max(low - step, 0), low, 2 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if test_value(middle) else (middle, high)
    return runner.find_accepted_value(high)
