"""Runs of one case of an experiment, at the values of a setting that a search requests."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.core.error_context import wrap_user_errors
from simulator.core.task import Case, Metrics
from simulator.errors import InputError, RunError
from simulator.experiment import Experiment
from simulator.limits import MAX_PLAYERS
from simulator.runs.result import Result
from simulator.runs.runner import run
from simulator.studies.workers import Workers

TRIAL = np.dtype(
    [("error", float), ("failed", bool), ("bits", float), ("exchanges", int), ("work", float)]
)
# A shorter call is dominated by its overhead, and a longer one delays the progress report.
_MIN_SECONDS_PER_CALL, _MAX_SECONDS_PER_CALL = 0.01, 0.25
# A protocol may accept only multiples of a group size, so this many consecutive values are tried.
_NEIGHBOUR_COUNT = 64
# The work of a run's other parts, in units of one sample of a vectorized player.
_WORK_PER_SCALAR_PLAYER, _WORK_PER_EXCHANGE, _WORK_PER_BIT = 5, 20_000, 1 / 64
# Errors are continuous enough to scale if they have this many distinct values, and few zeros.
_MIN_DISTINCT_ERRORS, _MAX_ZERO_ERROR_FRACTION = 3, 1 / 3


@dataclass(frozen=True)
class TrialContext:
    """What all trials of one `cost` call share. `report` is called after each worker call."""

    seed: int
    workers: Workers
    report: Callable[["TrialRunner", int], None]


def _measure_work(result: Result) -> float:
    """A proxy for a run's time. Budgets use it, not the clock, so one seed gives one result."""
    experiment, exchanges = result.experiment, result.ledger.exchanges
    work_per_player = experiment.task.get_player_sample_count()
    work_per_player += 0 if experiment.protocol.vectorized else _WORK_PER_SCALAR_PLAYER
    player_count = max(result.players, int(exchanges["asked"].sum()))
    overhead = _WORK_PER_BIT * result.bits.up + _WORK_PER_EXCHANGE * (1 + len(exchanges))
    return float(player_count * work_per_player + overhead)


def _run_batch(experiment: Experiment, seed: int, indices: range) -> tuple[Array, Metrics, float]:
    """A `TRIAL` record for each trial index, the first trial's metrics, and the seconds taken."""
    start_time, rows, first_metrics = time.monotonic(), [], None
    task = experiment.task
    for index in indices:
        try:
            result = run(experiment, seed=seed, trial=index)
        except RunError as error:
            command = f"{experiment.command()} --seed {seed} --trial {index}"
            raise RunError(f"{error}\nTo repeat this trial: {command}") from error
        if result.succeeded is None:
            raise InputError(
                f"cost requires a success criterion, but {type(task).__name__}.succeeded() "
                f"returned None. {task.success_criterion_hint}"
            )
        first_metrics = first_metrics or result.metrics
        metric = result.metrics.get(_get_error_name(experiment, result.metrics))
        error_value = metric if isinstance(metric, float) else math.nan
        exchange_count, work = len(result.ledger.exchanges), _measure_work(result)
        rows.append((error_value, not result.succeeded, result.bits.total, exchange_count, work))
    return np.array(rows, TRIAL), first_metrics or {}, time.monotonic() - start_time


def _get_error_name(experiment: Experiment, metrics: Metrics) -> str:
    return experiment.task.headline or next(iter(metrics))


class TrialRunner:
    """Runs and stores the trials of one case. No two of its trials have the same index.

    Attributes:
        setting: The name of the integer setting that varies between trials; `start` is its default.
        axis_values: The values that this runner takes on the case's axes.
        trials: The `TRIAL` records, by value of the setting.
        trial_count, pending_count: All trials that have finished, and those still running.
        error_name, threshold: The headline metric, and its largest successful value, if any.
        rejection: The message of the latest error that rejected a value.
        seconds_per_work: The measured speed. It sizes calls and forecasts, and affects no result.
    """

    def __init__(
        self,
        experiment: Experiment,
        setting: str,
        case: Case,
        axis_values: Mapping[str, Any],
        context: TrialContext,
    ) -> None:
        self.setting, self.case, self.axis_values = setting, case, dict(axis_values)
        self.start = int(experiment.params[setting])
        self._context = context
        fixed_settings = {"players": experiment.public["players"], setting: self.start}
        self._experiment = experiment.changed(**{**case.settings, **axis_values, **fixed_settings})
        self._experiments: dict[int, Experiment | None] = {self.start: self._experiment}
        self.trials: dict[int, Array] = {}
        self.trial_count = self.pending_count = 0
        self.error_name = self.rejection = ""
        self.threshold: float | None = None
        self.seconds_per_work = 0.0
        self._work_by_value: dict[int, float] = {}

    def get_experiment(self, value: int) -> Experiment | None:
        """The case with this value of the setting; None if the value is rejected."""
        if value not in self._experiments:
            try:
                self._experiments[value] = self._experiment.changed(**{self.setting: value})
            except InputError as error:
                self._experiments[value], self.rejection = None, str(error)
        return self._experiments[value]

    def find_accepted_value(self, requested: float) -> int:
        """The least accepted value from `requested` on, or else the end of the accepted range."""
        rejected = math.ceil(min(max(requested, 1), MAX_PLAYERS))
        for value in range(rejected, rejected + _NEIGHBOUR_COUNT):
            if self.get_experiment(value):
                return value
        accepted = self.start
        while abs(accepted - rejected) > 1:
            middle = (accepted + rejected) // 2
            if self.get_experiment(middle):
                accepted = middle
            else:
                rejected = middle
        return accepted

    def estimate_work(self, value: float) -> float:
        """The work of one trial, scaled from the closest value that has been run."""
        closest = min(self._work_by_value, key=lambda known: abs(math.log(known / max(value, 1))))
        return self._work_by_value[closest] * max(value, 1) / closest

    def has_error_threshold(self) -> bool:
        """Whether every trial so far has failed exactly if its error exceeded `threshold`."""
        if self.threshold is None:
            return False
        rows = np.concatenate(list(self.trials.values()))
        errors = rows["error"]
        is_consistent = (errors > self.threshold) == rows["failed"]
        is_consistent |= np.isclose(errors, self.threshold, atol=0)
        return bool(is_consistent.all() and (errors >= 0).all())

    def has_continuous_errors(self) -> bool:
        """Whether success is a threshold on an error that takes many values."""
        errors = np.concatenate([rows["error"] for rows in self.trials.values()])
        return bool(
            self.has_error_threshold()
            and len(np.unique(errors)) >= _MIN_DISTINCT_ERRORS
            and (errors == 0).mean() < _MAX_ZERO_ERROR_FRACTION
        )

    def ensure_trials(self, value: int, count: int) -> Array:
        """All trials at an accepted value, after running any that are missing from `count`."""
        if (missing_count := count - len(self.trials.get(value, ()))) > 0:
            self.run_trials(value, missing_count)
        return self.trials[value]

    def run_trials(self, value: int, count: int) -> Array:
        """Run `count` more trials at an accepted value, and return them."""
        experiment, workers = self.get_experiment(value), self._context.workers
        assert experiment is not None
        call_size = 1
        if self.seconds_per_work:
            seconds_per_trial = self.seconds_per_work * self.estimate_work(value)
            call_seconds = seconds_per_trial * count / workers.max_pending_count
            call_seconds = min(max(call_seconds, _MIN_SECONDS_PER_CALL), _MAX_SECONDS_PER_CALL)
            call_size = math.ceil(call_seconds / seconds_per_trial)
        indices = range(self.trial_count, self.trial_count + count)
        calls = [
            (experiment, self._context.seed, indices[offset : offset + call_size])
            for offset in range(0, count, call_size)
        ]
        batches, total_seconds, self.pending_count = {}, 0.0, count
        for call, (rows, metrics, seconds) in workers.map(_run_batch, calls, experiment.classes):
            batches[call[2].start] = rows
            total_seconds += seconds
            self.pending_count -= len(rows)
            if call[2].start == 0:
                self._read_threshold(experiment, metrics)
            self._context.report(self, value)
        new_rows: Array = np.concatenate([batches[first] for first in sorted(batches)])
        self.seconds_per_work = total_seconds / new_rows["work"].sum()
        self.trials[value] = np.concatenate([self.trials.get(value, new_rows[:0]), new_rows])
        self._work_by_value[value] = float(self.trials[value]["work"].mean())
        self.trial_count += count
        return new_rows

    def _read_threshold(self, experiment: Experiment, metrics: Metrics) -> None:
        task = experiment.task
        self.error_name = _get_error_name(experiment, metrics)
        # A run that is stopped at a target ends just below it, whatever the setting's value.
        if task.get_target() is None:
            with wrap_user_errors(f"{type(task).__name__}.succeeded"):
                self.threshold = task.get_success_threshold(metrics)
