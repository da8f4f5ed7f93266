"""Chooses each experiment's best value of some settings, on trials that are not reported."""

import hashlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.errors import InputError, RunError, format_suggestion
from simulator.experiment import Experiment, find_varied_names
from simulator.reporting.records import format_assignment
from simulator.runs.identity import ExperimentIdentity
from simulator.studies.store import Trial
from simulator.studies.summary import RESOURCE_COLUMNS, get_trial_value
from simulator.studies.trial_execution import TrialRequest, execute_trials
from simulator.studies.tuning_record import Tuning
from simulator.studies.workers import Workers

DEFAULT_GRIDS = {"step_multiplier": [2.0**exponent for exponent in range(-3, 7)]}
MAX_TUNING_TRIALS = 3
# Above any trial index that a sweep can report.
FIRST_TUNING_TRIAL = 2 * 10**9
# With a target, all candidates run under a round limit that grows until the winner is known.
_FIRST_ROUND_LIMIT, _ROUND_LIMIT_GROWTH = 100, 4
# Final errors below this fraction of the first round's differ by rounding only.
_ROUNDING_LEVEL = 1e-12


def add_default_grids(names: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with candidate values for each tuned name that has none."""
    for name in names:
        if name not in settings and name not in DEFAULT_GRIDS:
            raise InputError(f"Tuning {name} needs its candidate values, as in {name}=1,2,4.")
    return {**settings, **{n: DEFAULT_GRIDS[n] for n in names if n not in settings}}


@dataclass(frozen=True)
class _Evaluation:
    """A candidate's trials. `rank` sorts the best first."""

    rank: tuple[float, ...]
    value: float
    is_eligible: bool  # Every trial finished, and reached the target if there is one.
    is_truncated: bool


class Tuner:
    """Tunes the settings `names`.

    Args:
        criterion: A resource or a metric; by default `bits_total` if runs stop at a target, and
            otherwise the headline metric.
        progress: Called with the tuning trials done, and those known to be needed.
    """

    def __init__(
        self,
        names: Sequence[str],
        criterion: str | None,
        trial_count: int,
        seed: int,
        workers: Workers,
        progress: Callable[[int, int], None],
    ) -> None:
        self._names, self._criterion, self._seed, self._workers = names, criterion, seed, workers
        self._trial_count, self._progress = min(trial_count, MAX_TUNING_TRIALS), progress
        self._done_count = 0

    def select_experiments(
        self, experiments: Sequence[Experiment], stored: Sequence[Tuning]
    ) -> Iterator[tuple[Experiment, list[Tuning]]]:
        """Yield the best of each group that differs only in the tuned settings, with its records.

        A group whose tuning is among `stored` is not run again.
        """
        groups: dict[str, list[Experiment]] = {}
        for experiment in experiments:
            others = {
                k: v for k, v in experiment.get_explicit_settings().items() if k not in self._names
            }
            groups.setdefault(repr((experiment.name, others)), []).append(experiment)
        for name in self._names:
            if not any(
                find_varied_names([name], [e.params for e in group]) for group in groups.values()
            ):
                raise InputError(f"Tuning {name} needs two or more values, as in {name}=1,2,4.")
        given_names = (
            n for e in experiments for n in e.get_explicit_settings() if n not in self._names
        )
        label_names = find_varied_names(given_names, [e.params for e in experiments])
        for group in groups.values():
            if len(group) == 1:
                yield group[0], []
                continue
            key = self._compute_key(group)
            records = list({t.setting: t for t in stored if t.key == key}.values())
            records = records or self._tune_group(group, key, label_names)
            is_best = (all(e.params[t.setting] == t.best for t in records) for e in group)
            yield group[list(is_best).index(True)], records

    def _compute_key(self, group: Sequence[Experiment]) -> str:
        fingerprints = [ExperimentIdentity(experiment).fingerprint for experiment in group]
        identity = fingerprints, self._criterion, self._seed, self._trial_count
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def _tune_group(
        self, group: Sequence[Experiment], key: str, label_names: Sequence[str]
    ) -> list[Tuning]:
        first = group[0]
        has_target = first.task.get_target() is not None
        criterion = self._criterion or ("bits_total" if has_target else first.task.headline)
        evaluations = self._evaluate_candidates(group, criterion)
        best = group[min(range(len(group)), key=lambda index: evaluations[index].rank)].params
        label = " ".join(
            [first.name, *(format_assignment(n, best[n]) for n in label_names if n in best)]
        )
        records = []
        for name in find_varied_names(self._names, [experiment.params for experiment in group]):
            axis_points = [  # The candidates at the best values of the other tuned settings.
                (experiment.params[name], evaluation.value if evaluation.is_eligible else None)
                for experiment, evaluation in zip(group, evaluations, strict=True)
                if all(experiment.params.get(n) == best.get(n) for n in self._names if n != name)
            ]
            values, scores = map(list, zip(*axis_points, strict=True))
            numbers = [value for value in values if type(value) in (int, float)]
            at_edge = len(numbers) == len(values) and best[name] in (min(numbers), max(numbers))
            outcome = best[name], at_edge, criterion or "the first metric", values, scores
            records.append(Tuning(first.name, label, name, *outcome, self._trial_count, key))
        return records

    def _evaluate_candidates(
        self, group: Sequence[Experiment], criterion: str | None
    ) -> list[_Evaluation]:
        first = group[0]
        can_prune = (
            criterion in RESOURCE_COLUMNS
            and first.task.get_target() is not None
            and inspect.isgeneratorfunction(first.protocol.referee)
        )
        round_limit = _FIRST_ROUND_LIMIT if can_prune else math.inf
        evaluations: dict[int, _Evaluation] = {}
        pending = list(range(len(group)))
        while pending:
            trials = self._run_candidates({index: group[index] for index in pending}, round_limit)
            for index in pending:
                is_limited = round_limit < (group[index].conditions.rounds or 0)
                evaluations[index] = _evaluate_candidate(
                    group[index], trials[index], criterion, is_limited
                )
            best_value = min(
                (e.value for e in evaluations.values() if e.is_eligible), default=math.inf
            )
            pending = [i for i, e in evaluations.items() if e.is_truncated and e.value < best_value]
            round_limit *= _ROUND_LIMIT_GROWTH
        if all(math.isnan(evaluation.value) for evaluation in evaluations.values()):
            error = next(iter(trials.values()))[0].error
            raise RunError(f"Every tuning trial of {first.name} failed. {error}")
        return [evaluations[index] for index in range(len(group))]

    def _run_candidates(
        self, candidates: Mapping[int, Experiment], round_limit: float
    ) -> dict[int, list[Trial]]:
        limited = {
            index: e.changed(rounds=round_limit) if round_limit < (e.conditions.rounds or 0) else e
            for index, e in candidates.items()
        }
        requests = [
            TrialRequest(index, experiment, FIRST_TUNING_TRIAL + trial)
            for index, experiment in limited.items()
            for trial in range(self._trial_count)
        ]
        trials: dict[int, list[Trial]] = {index: [] for index in candidates}
        total = self._done_count + len(requests)
        arguments = len(requests), limited.values(), self._seed, self._workers
        for finished in execute_trials(requests, *arguments):
            for trial in finished:
                trials[trial.experiment].append(trial)
            self._done_count += len(finished)
            self._progress(self._done_count, total)
        return {index: sorted(items, key=lambda t: t.trial) for index, items in trials.items()}


def _evaluate_candidate(
    experiment: Experiment, trials: Sequence[Trial], criterion: str | None, is_limited: bool
) -> _Evaluation:
    finished = [trial for trial in trials if trial.error is None]
    failure_count, target = len(trials) - len(finished), experiment.task.get_target()
    if not finished:
        return _Evaluation((failure_count,), math.nan, False, False)
    metrics = finished[0].metrics or {}
    criterion = criterion or next(iter(metrics))
    if criterion not in (*RESOURCE_COLUMNS, *metrics):
        known = [*RESOURCE_COLUMNS, *metrics]
        raise InputError(f"Cannot tune by {criterion!r}. {format_suggestion(criterion, known)}")

    def compute_mean(name: str) -> float:
        return float(np.mean([get_trial_value(trial, name) for trial in finished]))

    def compute_loss(name: str) -> float:
        return -compute_mean(name) if name.endswith("accuracy") else compute_mean(name)

    miss_count = sum(not trial.succeeded for trial in finished) if target else 0
    loss = compute_loss(target.metric if target and miss_count else criterion)
    curves = [t.curves[criterion] for t in finished if t.curves and criterion in t.curves]
    area = 0.0
    if curves and criterion not in RESOURCE_COLUMNS and 0 <= loss <= _ROUNDING_LEVEL * curves[0][0]:
        # The candidate that reached the rounding level first wins.
        level = _ROUNDING_LEVEL * curves[0][0]
        loss, area = 0.0, float(np.mean([(curve > level).sum() for curve in curves]))
    return _Evaluation(
        rank=(failure_count, miss_count, loss, area),
        value=compute_mean(criterion),
        is_eligible=not failure_count and not miss_count,
        is_truncated=is_limited and miss_count > 0 and not failure_count,
    )
