"""The cases that a protocol must pass, and the hardest values on a case's axes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simulator.core.error_context import wrap_user_errors
from simulator.core.task import Case
from simulator.errors import InputError
from simulator.experiment import Experiment
from simulator.studies.cost.budget import SearchLimits
from simulator.studies.cost.trials import TrialRunner


def get_cases(experiment: Experiment) -> list[Case]:
    """The task's cases, or a single one if the user has given a setting that they vary."""
    with wrap_user_errors(f"{type(experiment.task).__name__}.cases"):
        cases = experiment.task.cases()
    if not cases or not all(0 < case.delta < 1 and expand_axes(case) for case in cases):
        raise InputError(
            f"{type(experiment.task).__name__}.cases must return at least one case, each with a "
            "delta between 0 and 1 and no empty list among its settings."
        )
    varied_names = {name.split(".")[0] for case in cases for name in case.settings}
    given_names = sorted(varied_names & {name.split(".")[0] for name in experiment.given})
    if not given_names:
        return cases
    values = {name: str(experiment.params[name]) for name in given_names}
    matching_cases = [
        case
        for case in cases
        if all(str(case.settings.get(name)) == value for name, value in values.items())
    ]
    return [Case(" ".join(values.values()), {}, (matching_cases or cases)[-1].delta)]


def expand_axes(case: Case) -> list[dict[str, Any]]:
    """Every combination of the case's settings that are lists.

    >>> expand_axes(Case("example", {"n": 4, "eps": [0.1, 0.2]}, 0.05))
    [{'eps': 0.1}, {'eps': 0.2}]
    """
    axes = {name: values for name, values in case.settings.items() if isinstance(values, list)}
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def select_hardest_runner(
    runners: Sequence[TrialRunner], value: int, work: float, limits: SearchLimits
) -> TrialRunner:
    """Successive halving at one value: keep the harder half of the runners and double the trials.

    The winner's trials are discarded, since their selection biases them upwards.
    """
    remaining = [runner for runner in runners if runner.get_experiment(value)]
    if len(remaining) < 2:
        return (remaining or runners)[0]
    trial_count = limits.count_selection_trials(work)
    while len(remaining) > 1:
        for runner in remaining:
            runner.ensure_trials(value, trial_count)
        uses_errors = all(runner.has_error_threshold() for runner in remaining)
        difficulty = {r: _measure_difficulty(r, value, uses_errors) for r in remaining}
        remaining.sort(key=difficulty.__getitem__, reverse=True)
        remaining, trial_count = remaining[: (len(remaining) + 1) // 2], 2 * trial_count
    remaining[0].trials.clear()
    return remaining[0]


def _measure_difficulty(runner: TrialRunner, value: int, uses_errors: bool) -> float:
    """The mean of the larger half of the errors over the threshold, or else the failure rate."""
    rows = runner.trials[value]
    if not uses_errors or runner.threshold is None:
        return float(rows["failed"].mean())
    return float(np.sort(rows["error"])[len(rows) // 2 :].mean() / runner.threshold)
