"""The search in one case: a few trials to locate the answer, then many trials near it."""

import math
from collections.abc import Generator, Iterator

from simulator.studies.cost import bisection, budget, fits
from simulator.studies.cost.confidence import is_failure_rate_above
from simulator.studies.cost.fits import Estimate
from simulator.studies.cost.termination import SearchFailedError, get_max_value, increase_value
from simulator.studies.cost.trials import TrialRunner

FEWEST_ACCEPTED = "fewest accepted"

# Trials count towards an answer if their value is within this factor of it.
_POOLING_FACTOR = 1.3
# Locating: the usual and the largest factor of a step, and the factor at which it ends.
_STEP_FACTOR, _MAX_STEP_FACTOR, _LOCATED_FACTOR = 4, 16, 2.1
# Below this exponent the predicted step is unreliable, and _STEP_FACTOR is used.
_MIN_RELIABLE_EXPONENT = 0.25
# While the exponent's relative standard error is above _EXPONENT_PRECISION, each batch has a
# fraction more trials at these multiples of its value.
_EXPONENT_PRECISION = 0.1
_EXPONENT_PROBES = ((1 / 3, 1 / 2), (3, 1 / 4))
# An estimate from errors is final if it is within the first factor of the value that was run,
# or within the second while its interval contains that value.
_CONVERGED_FACTOR, _CONSISTENT_FACTOR = 1.1, 1.5
_MAX_OUT_OF_WINDOW_COUNT, _MAX_VERDICT_BATCH_COUNT = 6, 40
# Trials at this fraction of the estimate show how steeply the failure rate falls.
_SLOPE_PROBE_FRACTION = 0.65
_MIN_PROBE_SIZE, _MIN_BATCH_SIZE, _FIRST_BATCH_SIZE = 2, 8, 16
_MAX_FORECAST_WIDTH_RATIO = 100


class CaseSearch:
    """Advances by one batch of trials at a time, so that cases can be raced.

    Args:
        lower_tail: The allowed probability that the estimate's lower limit is too high.

    Attributes:
        estimate: The current estimate. Its upper limit is infinite until one is known.
        is_located: The answer is known approximately.
    """

    def __init__(
        self, runner: TrialRunner, start: float, limits: budget.SearchLimits, lower_tail: float
    ) -> None:
        self.runner, self._limits, self._lower_tail = runner, limits, lower_tail
        self._delta = runner.case.delta
        self.estimate = Estimate(start, 1, math.inf)
        self.is_located = self.is_done = False
        self._trusts_errors = True
        self._steps = self._search(self.clip_value(start))

    def advance(self) -> None:
        self.is_done = next(self._steps, True) is True

    def reopen(self, value: int) -> None:
        """Continue by verdicts from a value at which the case has clearly failed."""
        self.estimate = Estimate(value, value, math.inf)
        self.is_done = self._trusts_errors = False
        self._steps = self._search(value)

    def forecast_trial_count(self) -> int:
        """The trials that this search is expected to run from now on."""
        if self.is_done or not self.runner.trials:
            return 0
        pooled_count = self._count_pooled_trials(self.estimate.value)
        minimum, maximum = self._get_trial_range()
        width_ratio = self.estimate.relative_half_width / budget.TARGET_PRECISION
        required_count = pooled_count * min(width_ratio, _MAX_FORECAST_WIDTH_RATIO) ** 2
        return max(0, round(min(max(required_count, minimum), maximum)) - pooled_count)

    @property
    def _uses_errors(self) -> bool:
        return self._trusts_errors and self.runner.has_continuous_errors()

    def _search(self, start: int) -> Iterator[None]:
        if not (yield from self._locate(start)):
            return
        self.is_located = True
        yield
        if bisection.is_small_range(self.runner, self.estimate.value):
            start = self.clip_value(self.estimate.value)
            self.estimate = bisection.bisect_values(
                self.runner, start, self._limits, self._uses_errors, self._lower_tail
            )
        elif not self._uses_errors:
            yield from self._refine_by_verdicts()
        elif not (yield from self._refine_by_errors()):
            self._trusts_errors = False
            yield from self._search(max(self.runner.trials))

    def _locate(self, value: int) -> Generator[None, None, bool]:
        """Step to the answer's neighbourhood, and return whether there is anything to refine."""
        runner, visited_values = self.runner, set()
        while value not in visited_values:
            visited_values.add(value)
            if not runner.trials:
                runner.run_trials(value, _MIN_PROBE_SIZE)
            runner.ensure_trials(value, budget.count_pilot_trials(runner.estimate_work(value)))
            uses_errors = self._uses_errors
            factor = self._step_by_errors(value) if uses_errors else self._step_by_verdicts(value)
            if factor == 1:
                break
            next_value = self._scale_value(value, factor)
            if next_value == value and factor < 1 and not uses_errors:
                self.estimate = Estimate(value, value, value, FEWEST_ACCEPTED)
                return False
            value = next_value
            yield
        return True

    def _step_by_errors(self, value: int) -> float:
        """Update the estimate, and return the factor of the next step; 1 if located."""
        fit = self._fit_errors(value)
        factor = fit.value / value
        if factor <= _LOCATED_FACTOR:
            self.estimate = fit
            return 1 if factor > 1 / _LOCATED_FACTOR else max(factor, 1 / _MAX_STEP_FACTOR)
        factor = min(factor, _MAX_STEP_FACTOR)
        self.estimate = Estimate(factor * value, min(value, fit.low), math.inf, fit.method)
        exponent = fits.estimate_error_exponent(self.runner.trials, value)
        return factor if exponent.value > _MIN_RELIABLE_EXPONENT else _STEP_FACTOR

    def _step_by_verdicts(self, value: int) -> float:
        """As `_step_by_errors`, by bracketing the answer."""
        trials = self.runner.trials
        failing = [known for known in trials if is_failure_rate_above(trials[known], self._delta)]
        if not failing:
            # A pilot misses a moderate failure rate, so the answer may be somewhat higher.
            self.estimate = Estimate(value, 1, fits.POSTERIOR_WINDOW * value)
            return 1 / _STEP_FACTOR
        low = max(failing)
        high = min((known for known in trials if known > low), default=math.inf)
        self.estimate = Estimate(min(high, _STEP_FACTOR * low), low, math.inf)
        if high == math.inf:
            return _STEP_FACTOR * low / value
        return 1 if high <= _LOCATED_FACTOR * low else math.sqrt(low * high) / value

    def _fit_errors(self, centre: int) -> Estimate:
        trials, threshold = self.runner.trials, self.runner.threshold
        assert threshold is not None
        return fits.fit_errors(
            fits.select_nearby_trials(trials, centre, _POOLING_FACTOR),
            centre,
            fits.estimate_error_exponent(trials, centre),
            threshold=threshold,
            delta=self._delta,
            lower_tail=self._lower_tail,
        )

    def _refine_by_errors(self) -> Generator[None, None, bool]:
        """Run trials at the estimate until it is precise. Return False if it does not converge."""
        runner, out_of_window_count = self.runner, 0
        centre = self.clip_value(self.estimate.value)
        while out_of_window_count < _MAX_OUT_OF_WINDOW_COUNT:
            batch_size = self._get_batch_size(centre)
            runner.run_trials(centre, batch_size)
            exponent = fits.estimate_error_exponent(runner.trials, centre)
            if exponent.standard_error > _EXPONENT_PRECISION * exponent.value:
                for multiple, fraction in _EXPONENT_PROBES:
                    self._run_probe(multiple * centre, fraction * batch_size)
            if not self._uses_errors or fits.has_fixed_size_failures(
                runner.trials, centre, self._delta
            ):
                return False
            self.estimate = fit = self._fit_errors(centre)
            factor = min(max(fit.value / centre, 1 / _STEP_FACTOR), _STEP_FACTOR)
            next_centre = self._scale_value(centre, factor)
            distance = max(next_centre / centre, centre / next_centre)
            is_consistent = fit.low <= centre <= fit.high and distance <= _CONSISTENT_FACTOR
            if (is_consistent or distance <= _CONVERGED_FACTOR) and self._has_converged(centre):
                return True
            # Following noise out of the pooling window would discard the trials.
            if not is_consistent or distance <= _CONVERGED_FACTOR:
                out_of_window_count += distance > _POOLING_FACTOR
                centre = next_centre
            yield
        return False

    def _refine_by_verdicts(self) -> Iterator[None]:
        runner, centre = self.runner, self.clip_value(self.estimate.value)
        for _ in range(_MAX_VERDICT_BATCH_COUNT):
            batch_size, fit = self._get_batch_size(centre), self.estimate
            below = max(math.sqrt(fit.low * centre), centre / _POOLING_FACTOR)
            above = min(math.sqrt(fit.high * centre), centre * _POOLING_FACTOR)
            self._run_probe(_SLOPE_PROBE_FRACTION * centre, batch_size / 4)
            self._run_probe(below - 1, batch_size / 2)
            self._run_probe(above, batch_size / 2)
            self.estimate = fit = fits.fit_failure_rates(
                runner.trials, centre, delta=self._delta, lower_tail=self._lower_tail
            )
            largest_value = max(runner.trials)
            if fit.value > largest_value:  # Raises at a limit or on a plateau.
                self._scale_value(largest_value, fit.value / largest_value)
            centre = self.clip_value(fit.value)
            if self._has_converged(centre) and (fit.high < math.inf or centre == largest_value):
                return
            yield
        raise SearchFailedError(runner, max(runner.trials), "The estimate does not converge.")

    def _run_probe(self, value: float, count: float) -> None:
        self.runner.run_trials(self.clip_value(value), max(_MIN_PROBE_SIZE, int(count)))

    def clip_value(self, value: float) -> int:
        """The accepted value next to `value`, within the search's limit."""
        return self.runner.find_accepted_value(min(value, get_max_value(self._limits)))

    def _scale_value(self, value: int, factor: float) -> int:
        if factor > 1:
            return increase_value(self.runner, value, factor, self._limits, self._uses_errors)
        return self.runner.find_accepted_value(value * factor)

    def _count_pooled_trials(self, centre: float) -> int:
        pool = fits.select_nearby_trials(self.runner.trials, max(centre, 1), _POOLING_FACTOR)
        return sum(map(len, pool.values()))

    def _get_trial_range(self) -> tuple[int, int]:
        work = self.runner.estimate_work(self.estimate.value)
        return self._limits.get_trial_range(work, self._delta, self._uses_errors)

    def _get_batch_size(self, centre: int) -> int:
        """Enough to triple the trials near `centre`, as far as they are required."""
        pooled_count = self._count_pooled_trials(centre)
        required_count = max(self.forecast_trial_count(), pooled_count // 4)
        allowed_count = self._get_trial_range()[1] - pooled_count
        tripling_count = max(2 * pooled_count, _FIRST_BATCH_SIZE)
        return max(_MIN_BATCH_SIZE, min(tripling_count, required_count, allowed_count))

    def _has_converged(self, centre: int) -> bool:
        pooled_count, fit = self._count_pooled_trials(centre), self.estimate
        minimum, maximum = self._get_trial_range()
        is_precise = fit.relative_half_width <= budget.TARGET_PRECISION
        is_precise |= fit.high < math.inf and math.ceil(fit.high) - math.ceil(fit.low) <= 1
        return pooled_count >= maximum or (pooled_count >= minimum and is_precise)
