"""`cost`: checks its arguments, decides what to search in each experiment, and runs the grid."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from simulator.errors import InputError, format_suggestion
from simulator.experiment import Experiment, ProtocolLike, configure
from simulator.limits import MAX_PLAYERS
from simulator.studies.cost.budget import MAX_TRIALS, MIN_TRIALS, SearchLimits
from simulator.studies.cost.measurement import Measurement
from simulator.studies.cost.race import CaseRace
from simulator.studies.cost.results import Costs
from simulator.studies.cost.study import CostStudy
from simulator.studies.cost.trials import TrialContext, TrialRunner
from simulator.studies.grid import expand_grid
from simulator.studies.workers import Cluster, Workers

# Receives a description of the current trials, and the seconds left once they can be forecast.
CostProgress = Callable[[str, float | None], None]
# If the default of the searched setting is rejected, the first accepted of these replaces it.
_START_VALUES = tuple(2**power for power in range(MAX_PLAYERS.bit_length()))


def cost(
    protocols: ProtocolLike | Sequence[ProtocolLike],
    /,
    *,
    over: str | None = None,
    seed: int = 0,
    trials: int | None = None,
    max_players: int | None = None,
    jobs: int | None = None,
    cluster: Cluster | None = None,
    progress: CostProgress | None = None,
    **settings: Any,
) -> Costs:
    """Find the least cost of each protocol at each combination of the settings that are axes.

    >>> result = cost("send-sample", n=256, eps=0.25, source="uniform", trials=50)
    >>> 3000 < result.players < 3500, result.bits == 8 * result.players
    (True, True)

    By default the task's resource, usually `players`, is searched. If it is given, or the task has
    none, the bits and the success rate are measured at the given settings.

    Args:
        over: An integer setting to minimize at fixed players. Larger values must not be worse.
        seed: Determines the result, for any number of workers.
        trials: Trials near the answer, per case. By default up to ±5% or a few seconds' work.
        max_players: Search up to this value, even if the error seems to have stopped decreasing.
        jobs, cluster: Where trials run; by default on all of this machine's cores.
        progress: Called with a description and the seconds left. On a cluster it is called from
            other threads, one at a time.
        settings: Those of `run`. `source="worst"`, the default, stands for the task's cases.

    Returns:
        A `Cost` for each protocol and each point of the grid.
    """
    if trials is not None and not MIN_TRIALS <= trials <= MAX_TRIALS:
        raise InputError(f"trials must be from {MIN_TRIALS} to {MAX_TRIALS:,}; got {trials:,}.")
    if max_players is not None and not 1 <= max_players <= MAX_PLAYERS:
        raise InputError(f"max_players must be from 1 to {MAX_PLAYERS:,}; got {max_players:,}.")
    if over is not None and not isinstance(over, str):
        raise InputError(f"over must be the name of one setting; got {over!r}.")
    if over in settings:
        raise InputError(f"{over} is the searched setting, so it takes no value; omit {over}=.")
    experiments = expand_grid(protocols, settings, functools.partial(_configure_start, over))
    if over is not None:
        _validate_searched_setting(over, experiments, settings)
    studies: list[CostStudy] = []
    with Workers(jobs, cluster) as workers:

        def report_progress(runner: TrialRunner, value: int) -> None:
            if progress is not None:
                seconds = sum(study.forecast_seconds() for study in studies) / workers.size
                description = _describe_trials(studies, runner, value)
                progress(description, None if math.isinf(seconds) else seconds)

        limits = SearchLimits(trials, max_players)
        context = TrialContext(seed, workers, report_progress)
        for experiment in experiments:
            setting = over or experiment.task.resource_setting
            if setting is None or setting in settings or setting not in experiment.params:
                studies.append(Measurement(experiment, limits, context))
            else:
                studies.append(CaseRace(experiment, setting, limits, context))
        workers.run_interleaved([study.run_pilots for study in studies])
        return Costs(tuple(workers.run_interleaved([study.compute_cost for study in studies])))


def _configure_start(over: str | None, protocol: ProtocolLike, /, **given: Any) -> Experiment:
    """As `configure`, with a positive value of the searched setting that the protocol accepts."""
    if isinstance(given.get("source"), str) and given["source"] == "worst":
        del given["source"]
    setting = over or "players"

    def find_accepted_experiment() -> Experiment | None:
        for value in () if setting in given else _START_VALUES:
            with contextlib.suppress(InputError):
                return configure(protocol, **given, **{setting: value})
        return None

    try:
        experiment = configure(protocol, **given)
    except InputError:
        if accepted_experiment := find_accepted_experiment():
            return accepted_experiment
        raise
    default = experiment.params.get(setting, 1)
    if default is None or (type(default) is int and default < 1):
        return find_accepted_experiment() or experiment
    return experiment


def _validate_searched_setting(
    over: str, experiments: Sequence[Experiment], settings: Mapping[str, Any]
) -> None:
    values = [experiment.params[over] for experiment in experiments if over in experiment.params]
    if not values:
        names = {name for e in experiments for name, v in e.params.items() if type(v) is int}
        raise InputError(
            f"--over names an unknown setting, {over!r}. {format_suggestion(over, names)}"
        )
    for value in values:
        if type(value) is not int:
            raise InputError(f"--over requires an integer setting, but {over} is {value!r}.")
    for experiment in experiments:
        resource = experiment.task.resource_setting
        if resource not in (None, over) and resource not in settings:
            raise InputError(f"--over {over} searches at fixed {resource}; give {resource}=.")


def _describe_trials(studies: Sequence[CostStudy], runner: TrialRunner, value: int) -> str:
    index = next(index for index, study in enumerate(studies) if runner in study.runners)
    label = f"{studies[index].experiment.name} {runner.case.name}".rstrip()
    return f"{index + 1} of {len(studies)}: {label}, {runner.setting}={value:,}"
