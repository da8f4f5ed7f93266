"""The bits and the success rate of an experiment in which no setting is searched."""

import math
from typing import Any

from simulator.arrays import Array
from simulator.experiment import Experiment
from simulator.studies.cost.budget import MIN_TRIALS, SearchLimits
from simulator.studies.cost.cases import select_hardest_runner
from simulator.studies.cost.confidence import is_failure_rate_above
from simulator.studies.cost.results import Cost
from simulator.studies.cost.study import CostStudy, forecast_runner_seconds
from simulator.studies.cost.trials import TrialContext, TrialRunner

# Each case is tested once, so the level can be higher than within a search.
_BELOW_TARGET_LEVEL = 0.005
# A task without a resource is measured for its mean bits, which takes few trials.
_MAX_TRIALS_WITHOUT_RESOURCE = 30


class Measurement(CostStudy):
    """Runs every case with the experiment's players."""

    def __init__(self, experiment: Experiment, limits: SearchLimits, context: TrialContext) -> None:
        super().__init__(experiment, None, limits, context)
        self._players = self.runners[0].start
        self._selected_runners: list[TrialRunner] | None = None
        self._checks: dict[TrialRunner, Array] = {}

    def run_pilots(self) -> None:
        selected_runners = []
        for runners in self.runners_by_case:
            runners[0].run_trials(self._players, 1)
            work = runners[0].estimate_work(self._players)
            hardest = select_hardest_runner(runners, self._players, work, self._limits)
            selected_runners.append(hardest)
        self._selected_runners = selected_runners

    def forecast_seconds(self) -> float:
        if self._selected_runners is None:
            return math.inf
        return sum(
            forecast_runner_seconds(
                runner, self._players, runner.pending_count or self._count_trials(runner)
            )
            for runner in self._selected_runners
            if runner not in self._checks
        )

    def _count_trials(self, runner: TrialRunner) -> int:
        if self._limits.trials is not None:
            return self._limits.trials
        if self._has_target:
            return MIN_TRIALS
        work = runner.estimate_work(self._players)
        count = self._limits.count_check_trials(work, runner.case.delta)
        has_resource = self.experiment.task.resource_setting is not None
        return count if has_resource else min(count, _MAX_TRIALS_WITHOUT_RESOURCE)

    def compute_cost(self) -> Cost:
        players, checks = self._players, self._checks
        for runner in self._selected_runners or ():
            checks[runner] = runner.run_trials(players, self._count_trials(runner))
        failing_runners = [
            runner
            for runner, rows in checks.items()
            if rows["failed"].all()
            or is_failure_rate_above(rows, runner.case.delta, _BELOW_TARGET_LEVEL)
        ]
        worst = max(
            failing_runners or checks, key=lambda r: checks[r]["failed"].mean() / r.case.delta
        )
        fields: dict[str, Any] = {}
        if costliest := self._find_costliest_runner(checks):
            fields |= self._estimate_bits(checks[costliest])
        if failing_runners:
            fields |= {"status": "below target", "finding": self._describe_shortfall(worst)}
        return self._make_cost(
            worst,
            players,
            checks[worst],
            None,
            players=players,
            players_interval=(players, players),
            method="bits to target" if self._has_target else "given players",
            cases=self._summarize_checks(checks),
            **fields,
        )

    def _describe_shortfall(self, runner: TrialRunner) -> str:
        rows, resource = self._checks[runner], self.experiment.task.resource_setting
        text = (
            f"With players={self._players:,}, {(~rows['failed']).sum()} of {len(rows)} trials "
            f"succeed; {100 * (1 - runner.case.delta):.10g}% must."
        )
        if self._has_target:
            return f"{text} Raise the target, or rounds= if the protocol is iterative."
        if resource is None:
            return text
        return f"{text} Omit {resource}= to search it, or search another setting with --over."
