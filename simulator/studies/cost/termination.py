"""When a search stops increasing its setting, and the finding that it then reports."""

import math
from typing import Literal

import numpy as np

from simulator.arrays import Array
from simulator.studies.cost import budget
from simulator.studies.cost.confidence import is_failure_rate_above, is_failure_rate_below
from simulator.studies.cost.trials import TrialRunner

Status = Literal["succeeds", "never succeeds", "limit reached", "below target"]

# A plateau must span this factor in the setting, and end at a trial of at least this work.
_PLATEAU_SPAN = 64
_PLATEAU_ERROR_WORK, _PLATEAU_VERDICT_WORK = 2e6, 2e7
_PLATEAU_TOTAL_WORK = 1e8
# A setting that adds little work is followed up to this multiple of its default.
_MAX_GROWTH = _PLATEAU_SPAN**3
# Improvement over the span: the failure rate falls to this ratio, or the log error by this much.
_IMPROVED_FAILURE_RATIO, _MIN_LOG_ERROR_DECREASE = 0.75, 0.02
# The decrease has stalled if the last step, a factor of at least _LAST_STEP_SPAN, gave less than
# _STALLED_FRACTION of it, and _MAX_REMAINING_STEPS such steps would not reach the threshold.
_LAST_STEP_SPAN, _STALLED_FRACTION, _MAX_REMAINING_STEPS = 3, 1 / 4, 8
# An observed failure rate of at most delta is accepted once this many failures were expected.
_MIN_EXPECTED_FAILURES = 5
_SMALLEST_ERROR = 1e-300


class SearchFailedError(Exception):
    """There is no least cost: the case of `runner` fails at `value`, the last one considered."""

    def __init__(
        self, runner: TrialRunner, value: int, reason: str, status: Status = "never succeeds"
    ) -> None:
        super().__init__(f"{_describe_failures(runner, value)} {reason}")
        self.runner, self.value, self.status = runner, value, status


def _describe_failures(runner: TrialRunner, value: int) -> str:
    rows = runner.trials[value]
    text = f"With {runner.setting}={value:,}, {rows['failed'].sum()} of {len(rows)} trials fail"
    if runner.threshold is None:
        return f"{text}; {100 * runner.case.delta:.3g}% may."
    mean_error = f"{runner.error_name} averages {rows['error'].mean():.3g}"
    return f"{text}: {mean_error}, and {runner.threshold:.3g} is allowed."


def confirm_failure(runner: TrialRunner, value: int) -> bool:
    """Double the trials at `value` until the failure rate is clearly above delta, or seems not."""
    rows, delta = runner.ensure_trials(value, 1), runner.case.delta
    max_count = budget.count_confirmation_trials(runner.estimate_work(value))
    while not is_failure_rate_above(rows, delta):
        expected_failures = delta * len(rows)
        is_plausible = expected_failures >= max(_MIN_EXPECTED_FAILURES, rows["failed"].sum())
        if len(rows) >= max_count or is_plausible or is_failure_rate_below(rows, delta):
            return False
        rows = runner.ensure_trials(value, min(2 * len(rows), max_count))
    return True


def get_max_value(limits: budget.SearchLimits) -> int:
    return limits.max_value or budget.DEFAULT_MAX_VALUE


def make_limit_error(
    runner: TrialRunner, value: int, limits: budget.SearchLimits
) -> SearchFailedError:
    """The finding for a case that fails at the largest value that may be tried."""
    if value >= get_max_value(limits):
        return SearchFailedError(runner, value, "Raise --max-players to continue.", "limit reached")
    return SearchFailedError(runner, value, f"Larger values are rejected: {runner.rejection}")


def increase_value(
    runner: TrialRunner, value: int, factor: float, limits: budget.SearchLimits, uses_errors: bool
) -> int:
    """The next value to try after `value`; `value` itself if it is the largest that is allowed.

    Raises:
        SearchFailedError: If the case clearly fails at the largest value or on a plateau.
    """
    next_value = runner.find_accepted_value(min(value * factor, get_max_value(limits)))
    if next_value <= value:
        if confirm_failure(runner, value):
            raise make_limit_error(runner, value, limits)
        return value
    start = max((known for known in runner.trials if known * _PLATEAU_SPAN <= value), default=None)
    has_plateau = _has_error_plateau if uses_errors else _has_failure_rate_plateau
    if limits.max_value is None and start is not None and has_plateau(runner, start, value):
        quantity = runner.error_name if uses_errors else "the failure rate"
        raise SearchFailedError(
            runner,
            value,
            f"From {runner.setting}={start:,} on, {quantity} has almost stopped decreasing. "
            "To search further, give --max-players.",
        )
    return next_value


def _is_cheap_to_continue(runner: TrialRunner, value: int, min_work: float) -> bool:
    return runner.estimate_work(value) < min_work and value < _MAX_GROWTH * runner.start


def _has_failure_rate_plateau(runner: TrialRunner, start: int, value: int) -> bool:
    """Whether the upper half of the range, on a log scale, fails about as often as the lower."""
    middle = math.sqrt(start * value)
    lower = np.concatenate([rows for v, rows in runner.trials.items() if start <= v <= middle])
    upper = np.concatenate([rows for v, rows in runner.trials.items() if v > middle])
    # A moderate failure rate takes many trials at each value, so their total work counts too.
    has_spent_enough = (
        value >= _PLATEAU_SPAN * runner.start and upper["work"].sum() >= _PLATEAU_TOTAL_WORK
    )
    if not has_spent_enough and _is_cheap_to_continue(runner, value, _PLATEAU_VERDICT_WORK):
        return False
    min_rate = _IMPROVED_FAILURE_RATIO * lower["failed"].mean()
    last = runner.trials[value]
    return bool(
        upper["failed"].mean() >= min_rate
        and is_failure_rate_above(upper, runner.case.delta)
        and last["failed"].mean() >= max(min_rate, runner.case.delta)
    )


def _has_error_plateau(runner: TrialRunner, start: int, value: int) -> bool:
    """Whether the error is too large at `value`, and has not decreased or has stalled."""
    if _is_cheap_to_continue(runner, value, _PLATEAU_ERROR_WORK):
        return False
    assert runner.threshold is not None
    trials = runner.trials
    first, last = trials[start], trials[value]
    previous = trials[max(known for known in trials if _LAST_STEP_SPAN * known <= value)]
    decrease = _compute_log_error_decrease(first, last)
    last_decrease = _compute_log_error_decrease(previous, last)
    reachable_error = runner.threshold * math.exp(_MAX_REMAINING_STEPS * last_decrease)
    has_stalled = (
        last_decrease < _STALLED_FRACTION * decrease and last["error"].mean() > reachable_error
    )
    return (decrease < _MIN_LOG_ERROR_DECREASE or has_stalled) and confirm_failure(runner, value)


def _compute_log_error_decrease(earlier: Array, later: Array) -> float:
    earlier_mean, later_mean = (max(r["error"].mean(), _SMALLEST_ERROR) for r in (earlier, later))
    return math.log(earlier_mean) - math.log(later_mean)
