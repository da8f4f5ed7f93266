"""How many trials each phase of a search may run. Work is measured as in trials.py."""

import math
from dataclasses import dataclass

from simulator.studies.cost.confidence import count_distribution_free_trials

# By default a search stops when its interval's half-width is this fraction of the estimate.
TARGET_PRECISION = 0.05
DEFAULT_MAX_VALUE = 10**9
MIN_TRIALS, MAX_TRIALS = 10, 10**7

# The work of one case near its answer: a few seconds.
_CASE_WORK = 1e8
_MAX_DEFAULT_TRIALS = 2000
# Work that one case may take for a distribution-free interval, or if it has only verdicts.
_DISTRIBUTION_FREE_WORK, _VERDICT_WORK = 4 * _CASE_WORK, 3 * _CASE_WORK
_FITTED_TAIL_TRIALS = 30
# Work omits the referee's computation, so the count of trials with errors is limited too.
_MAX_ERROR_TRIALS, _MAX_ERROR_FAILURES = 200, 12
# Expected failures near the answer, if only verdicts are available.
_MIN_VERDICT_FAILURES, _MAX_VERDICT_FAILURES = 10, 50
_PILOT_WORK, _MIN_PILOT_TRIALS, _MAX_PILOT_TRIALS = _CASE_WORK / 20, 4, 16
_SELECTION_WORK, _MIN_SELECTION_TRIALS, _MAX_SELECTION_TRIALS = _CASE_WORK / 100, 2, 12
_SELECTION_FRACTION = 1 / 8
_CHECK_WORK, _MAX_CHECK_TRIALS, _CHECK_FAILURES, _CHECK_FRACTION = _CASE_WORK / 3, 300, 10, 1 / 4


def _clip_count(count: float, minimum: int, maximum: float) -> int:
    return int(max(minimum, min(count, maximum)))


def _count_trials(expected_failures: int, delta: float) -> int:
    return min(math.ceil(expected_failures / delta), _MAX_DEFAULT_TRIALS)


def count_pilot_trials(work: float) -> int:
    """Trials at each value while the answer is being located."""
    return _clip_count(_PILOT_WORK / work, _MIN_PILOT_TRIALS, _MAX_PILOT_TRIALS)


def count_confirmation_trials(work: float) -> int:
    """The most trials that are spent on deciding whether a failure rate exceeds delta."""
    return _clip_count(_VERDICT_WORK / work, MIN_TRIALS, _MAX_DEFAULT_TRIALS)


@dataclass(frozen=True)
class SearchLimits:
    """The user's limits; None selects the default. `work` is always that of one trial."""

    trials: int | None = None
    max_value: int | None = None

    def get_trial_range(self, work: float, delta: float, uses_errors: bool) -> tuple[int, int]:
        """The minimum and maximum number of trials near the answer."""
        if self.trials is not None:
            return self.trials, self.trials
        if not uses_errors:
            minimum = _count_trials(_MIN_VERDICT_FAILURES, delta)
            maximum = _count_trials(_MAX_VERDICT_FAILURES, delta)
            return minimum, _clip_count(_VERDICT_WORK / work, minimum, maximum)
        minimum = count_distribution_free_trials(delta)
        if minimum > min(_DISTRIBUTION_FREE_WORK / work, _MAX_DEFAULT_TRIALS):
            minimum = _FITTED_TAIL_TRIALS
        maximum = max(_MAX_ERROR_TRIALS, _count_trials(_MAX_ERROR_FAILURES, delta))
        return minimum, _clip_count(_CASE_WORK / work, minimum, maximum)

    def count_selection_trials(self, work: float) -> int:
        """Trials of each value on a case's axes, in the first round of their comparison."""
        count = _SELECTION_WORK / work if self.trials is None else self.trials * _SELECTION_FRACTION
        return _clip_count(count, _MIN_SELECTION_TRIALS, _MAX_SELECTION_TRIALS)

    def count_check_trials(self, work: float, delta: float) -> int:
        """Fresh trials of one case at the answer of a search."""
        if self.trials is not None:
            return _clip_count(self.trials * _CHECK_FRACTION, MIN_TRIALS, MAX_TRIALS)
        maximum = min(_CHECK_FAILURES / delta, _MAX_CHECK_TRIALS)
        return _clip_count(_CHECK_WORK / work, MIN_TRIALS, maximum)
