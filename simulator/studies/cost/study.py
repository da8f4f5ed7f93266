"""What a search and a measurement share: the runners of one experiment, and its `Cost`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from simulator.arrays import Array
from simulator.experiment import Experiment
from simulator.studies.cost.budget import SearchLimits
from simulator.studies.cost.cases import expand_axes, get_cases
from simulator.studies.cost.results import CaseCheck, Cost
from simulator.studies.cost.trials import TrialContext, TrialRunner
from simulator.studies.summary import compute_margin
from simulator.theory.bound_comparison import compare_with_bounds


class CostStudy(ABC):
    """The cost of one experiment, in two phases so that the time left can be forecast.

    Attributes:
        over: The searched setting; None if the given settings are measured.
        runners_by_case: For each case, a runner for each point on its axes.
    """

    def __init__(
        self, experiment: Experiment, over: str | None, limits: SearchLimits, context: TrialContext
    ) -> None:
        self.experiment, self.over = experiment, over
        self._limits, self._seed = limits, context.seed
        self.runners_by_case = [
            [
                TrialRunner(experiment, over or "players", case, axis_values, context)
                for axis_values in expand_axes(case)
            ]
            for case in get_cases(experiment)
        ]
        self._has_target = experiment.task.get_target() is not None

    @property
    def runners(self) -> list[TrialRunner]:
        return [runner for runners in self.runners_by_case for runner in runners]

    @abstractmethod
    def run_pilots(self) -> None:
        """Run the few trials after which `forecast_seconds` is finite."""

    @abstractmethod
    def compute_cost(self) -> Cost:
        """Run the remaining trials."""

    @abstractmethod
    def forecast_seconds(self) -> float:
        """The time left on one worker; infinite before `run_pilots` has returned."""

    def _select_bits(self, rows: Array) -> Array:
        """A run that misses its target says nothing about the bits that reach the target."""
        return rows["bits"][~rows["failed"]] if self._has_target else rows["bits"]

    def _find_costliest_runner(self, checks: Mapping[TrialRunner, Array]) -> TrialRunner | None:
        bits = {runner: self._select_bits(rows) for runner, rows in checks.items()}
        means = {runner: float(sample.mean()) for runner, sample in bits.items() if len(sample)}
        return max(means, key=means.__getitem__, default=None)

    def _estimate_bits(self, *samples: Array) -> dict[str, Any]:
        """`bits` from the first sample, and an interval that spans those of all samples' means."""
        bits = [selected for rows in samples if len(selected := self._select_bits(rows))]
        low = min(sample.mean() - compute_margin(sample) for sample in bits)
        high = max(sample.mean() + compute_margin(sample) for sample in bits)
        return {"bits": round(bits[0].mean()), "bits_interval": (max(0, round(low)), round(high))}

    def _summarize_checks(self, checks: Mapping[TrialRunner, Array]) -> tuple[CaseCheck, ...]:
        return tuple(
            CaseCheck(
                name=runner.case.name,
                delta=runner.case.delta,
                trials=len(rows),
                success_rate=_compute_success_rate(rows),
                bits=round(bits.mean()) if len(bits := self._select_bits(rows)) else None,
                settings=runner.axis_values,
            )
            for runner, rows in checks.items()
        )

    def _make_cost(
        self, worst: TrialRunner, value: int, rows: Array, remark: str | None, /, **fields: Any
    ) -> Cost:
        """The result for `rows`, which are trials of the case `worst` at `value`."""
        experiment = worst.get_experiment(value)
        assert experiment is not None
        exchange_count = max(
            int(trials["exchanges"].max())
            for runner in self.runners
            for trials in runner.trials.values()
        )
        # A task whose bound holds for only one of its cases lists that case first.
        first_case = self.runners[0].get_experiment(value) or experiment
        given_names = [name for name in self.experiment.given if name != self.over]
        return Cost(
            experiment=experiment,
            settings={name: self.experiment.params[name] for name in given_names},
            seed=self._seed,
            over=self.over,
            worst_case=worst.case.name,
            success_rate=_compute_success_rate(rows),
            trials=len(rows),
            total_trials=sum(runner.trial_count for runner in self.runners),
            standing=compare_with_bounds(
                first_case.task, exchange_count, fields.get("bits"), first_case.protocol
            ),
            notes=(*experiment.task.input_notes, *filter(None, [remark])),
            **fields,
        )


def forecast_runner_seconds(runner: TrialRunner, value: float, trial_count: int) -> float:
    """The time of `trial_count` more trials at `value`, on one worker."""
    if not runner.seconds_per_work or not math.isfinite(value):
        return 0.0
    return trial_count * runner.estimate_work(value) * runner.seconds_per_work


def _compute_success_rate(rows: Array) -> float:
    return float((~rows["failed"]).mean())
