"""The least value of a setting at which every case succeeds: the cases' searches, raced."""

import math
from typing import Any

from simulator.arrays import Array
from simulator.experiment import Experiment
from simulator.studies.cost import confidence
from simulator.studies.cost.budget import MIN_TRIALS, SearchLimits
from simulator.studies.cost.cases import select_hardest_runner
from simulator.studies.cost.fits import FITTED_ERROR_TAIL
from simulator.studies.cost.results import Cost
from simulator.studies.cost.search import FEWEST_ACCEPTED, CaseSearch
from simulator.studies.cost.study import CostStudy, forecast_runner_seconds
from simulator.studies.cost.termination import SearchFailedError, confirm_failure
from simulator.studies.cost.trials import TrialContext, TrialRunner

# A case's axes are searched again if their hardest point needs this multiple of the value at
# which it was selected.
_RESELECTION_FACTOR, _MAX_SELECTION_COUNT = 1.5, 3
_MAX_REOPENING_COUNT = 4
# Fresh trials that fail at this level are followed up at the interval's upper limit.
_FOLLOW_UP_LEVEL = 0.05
# A case whose errors have shown it to be easier gets this fraction of the fresh trials.
_EASIER_CASE_FRACTION, _MIN_EASIER_CASE_TRIALS = 1 / 4, 4
_CONSTANT_BITS_TRIALS = 2
_NOTES = {
    FITTED_ERROR_TAIL: "The trials were too few to observe the 1 − delta quantile, so the estimate "
    "and its upper limit extrapolate the error's tail. More --trials remove that assumption.",
    FEWEST_ACCEPTED: "No clear failure was seen even at the least value that is accepted.",
}
_NO_INTERVAL_NOTE = "These trials establish no upper limit, so no interval is given."


class CaseRace(CostStudy):
    """Advances the case that may need most, and checks the answer on fresh trials of all cases."""

    def __init__(
        self, experiment: Experiment, over: str, limits: SearchLimits, context: TrialContext
    ) -> None:
        super().__init__(experiment, over, limits, context)
        # The lower limit is the largest of the cases' limits, so they share its error rate.
        self._lower_tail = confidence.TAIL_PROBABILITY / len(self.runners_by_case)
        self._searches: list[CaseSearch] = []
        self._checks: dict[TrialRunner, Array] = {}
        self._cost: Cost | None = None
        self._is_located = False

    def run_pilots(self) -> None:
        try:
            self._searches = [self._start_search(runners) for runners in self.runners_by_case]
            while searches := [s for s in self._get_active_searches() if not s.is_located]:
                max(searches, key=lambda search: search.estimate.high).advance()
        except SearchFailedError as error:
            self._cost = self._make_failure(error)
        self._is_located = True

    def compute_cost(self) -> Cost:
        if self._cost is None:
            try:
                self._cost = self._run_race()
            except SearchFailedError as error:
                self._cost = self._make_failure(error)
        return self._cost

    def forecast_seconds(self) -> float:
        if self._cost is not None or not self._is_located:
            return 0.0 if self._is_located else math.inf
        value = max(search.estimate.value for search in self._searches)
        active_searches, seconds = self._get_active_searches(), 0.0
        for search in self._searches:
            runner = search.runner
            count = search.forecast_trial_count() if search in active_searches else 0
            count = max(count, runner.pending_count)
            count += 0 if runner in self._checks else self._count_check_trials(runner, value)
            seconds += forecast_runner_seconds(runner, value, count)
        return seconds

    def _start_search(self, runners: list[TrialRunner]) -> CaseSearch:
        """The search of a case; if it has axes, at their hardest point near its answer."""
        runner = runners[len(runners) // 2]
        search = CaseSearch(runner, runner.start, self._limits, self._lower_tail)
        selection_value = 0
        for _ in range(_MAX_SELECTION_COUNT if len(runners) > 1 else 0):
            while not search.is_located and not search.is_done:
                search.advance()
            value = search.clip_value(search.estimate.value)
            if value <= _RESELECTION_FACTOR * selection_value:
                break
            work, selection_value = runner.estimate_work(value), value
            runner = select_hardest_runner(runners, value, work, self._limits)
            search = CaseSearch(runner, value, self._limits, self._lower_tail)
        return search

    def _get_active_searches(self) -> list[CaseSearch]:
        """The unfinished searches that may still raise the answer or its upper limit."""
        finished = [search.estimate for search in self._searches if search.is_done]
        value = max((estimate.value for estimate in finished), default=0)
        high = max((estimate.high for estimate in finished), default=0)
        low = max(search.estimate.low for search in self._searches)
        return [
            search
            for search in self._searches
            if not search.is_done
            and search.estimate.high >= low
            and (
                search.estimate.high > high
                or search.estimate.value > value
                or math.isinf(search.estimate.high)
            )
        ]

    def _run_race(self) -> Cost:
        for _ in range(_MAX_REOPENING_COUNT):
            while searches := self._get_active_searches():
                max(searches, key=lambda search: search.estimate.high).advance()
            finished = [search for search in self._searches if search.is_done]
            worst = max(finished, key=lambda search: search.estimate.value)
            value = worst.clip_value(worst.estimate.value)
            interval = self._combine_intervals(finished, worst.runner, value)
            self._checks = {}
            for search in self._searches:
                self._checks[search.runner] = self._check_case(search, value, search is worst)
            upper_limit = interval[1] if interval else value
            refutations = {
                search: failing_value
                for search in self._searches
                if (failing_value := self._find_failing_value(search.runner, value, upper_limit))
            }
            if not refutations:
                return self._make_success(worst, value, interval)
            for search, failing_value in refutations.items():
                search.reopen(failing_value)
        reason = "Fresh trials failed at every value that was found."
        raise SearchFailedError(search.runner, refutations[search], reason)

    @staticmethod
    def _combine_intervals(
        searches: list[CaseSearch], runner: TrialRunner, value: int
    ) -> tuple[int, int] | None:
        """The interval of the largest answer, in accepted values; None without an upper limit."""
        high = max(search.estimate.high for search in searches)
        if math.isinf(high) or (accepted_high := runner.find_accepted_value(high)) < high:
            return None
        low = max(search.estimate.low for search in searches)
        return min(runner.find_accepted_value(low), value), max(accepted_high, value)

    def _count_check_trials(self, runner: TrialRunner, value: float) -> int:
        return self._limits.count_check_trials(runner.estimate_work(value), runner.case.delta)

    def _check_case(self, search: CaseSearch, value: int, is_worst: bool) -> Array:
        """Fresh trials of a case at the answer. An easier case gets fewer."""
        runner, delta = search.runner, search.runner.case.delta
        if runner.get_experiment(value) is None:
            reason = f"Another case needs {self.over}={value:,}: {runner.rejection}"
            raise SearchFailedError(runner, max(runner.trials), reason)
        count = self._count_check_trials(runner, value)
        if is_worst:
            return runner.run_trials(value, count)
        if runner.threshold is not None:
            count = max(_MIN_EASIER_CASE_TRIALS, int(_EASIER_CASE_FRACTION * count))
        first_index = len(runner.trials.get(value, ()))
        rows = runner.run_trials(
            value, min(count, confidence.count_distribution_free_trials(delta))
        )
        if confidence.is_failure_rate_below(rows, delta):
            return rows
        return runner.ensure_trials(value, first_index + count)[first_index:]

    def _find_failing_value(self, runner: TrialRunner, value: int, upper_limit: int) -> int | None:
        """The answer or its upper limit, if fresh trials of this case clearly fail there."""
        rows, delta = self._checks[runner], runner.case.delta
        if confidence.is_failure_rate_above(rows, delta):
            return value
        is_suspect = confidence.is_failure_rate_above(rows, delta, _FOLLOW_UP_LEVEL)
        if is_suspect and runner.get_experiment(upper_limit):
            return upper_limit if confirm_failure(runner, upper_limit) else None
        return None

    def _make_success(
        self, worst: CaseSearch, value: int, interval: tuple[int, int] | None
    ) -> Cost:
        costliest = self._find_costliest_runner(self._checks)
        assert costliest is not None
        rows = self._checks[costliest]
        # Bits need not be proportional to the setting, so they are measured at both limits.
        count = MIN_TRIALS if rows["bits"].std() else _CONSTANT_BITS_TRIALS
        limits = [end for end in interval or () if end != value and costliest.get_experiment(end)]
        fields = self._estimate_bits(rows, *(costliest.run_trials(end, count) for end in limits))
        if interval is None:
            fields["bits_interval"] = None
        method = worst.estimate.method
        return self._make_cost(
            worst.runner,
            value,
            self._checks[worst.runner],
            _NOTES.get(method) if interval else _NO_INTERVAL_NOTE,
            value=value,
            value_interval=interval,
            method=method,
            cases=self._summarize_checks(self._checks),
            **self._get_player_fields(value, interval),
            **fields,
        )

    def _get_player_fields(
        self, value: int | None, interval: tuple[int, int] | None
    ) -> dict[str, Any]:
        if self.over == "players":
            return {"players": value, "players_interval": interval}
        players = self.experiment.public["players"]
        return {"players": players, "players_interval": (players, players)}

    def _make_failure(self, error: SearchFailedError) -> Cost:
        axis_values = [f"{name}={value}" for name, value in error.runner.axis_values.items()]
        return self._make_cost(
            error.runner,
            error.value,
            error.runner.trials[error.value],
            f"The failing case has {' '.join(axis_values)}." if axis_values else None,
            status=error.status,
            finding=str(error),
            **self._get_player_fields(None, None),
        )
