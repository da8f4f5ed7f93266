"""The rule that a success does not come from knowledge of the instance written into the protocol.

A protocol that succeeds on the given instance is run on other instances. Failures there are
attributed to chance unless it keeps succeeding on the given instance with other coins, and to a
harder instance if more players remove them.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simulator.audit.recording import Recording, record_run
from simulator.config import registry
from simulator.core.error_context import wrap_user_errors
from simulator.core.protocol import Protocol
from simulator.core.task import Task
from simulator.engines.base import Job
from simulator.errors import BittallyError
from simulator.experiment import Experiment, configure
from simulator.runs.variants import has_equal_data
from simulator.tasks.data_source import DataSource
from simulator.tasks.optimization import Optimization

# Runs on the given instance, on other seeds, and on each other source. A protocol that ignores the
# instance succeeds in 8 runs and then fails in 9 of 12 with probability under 0.0004.
_REPEAT_COUNT, _SEED_COUNT, _SOURCE_TRIAL_COUNT = 8, 12, 4
_MIN_FAILURE_RATE = 0.75
_PLAYER_FACTOR, _MAX_SCALED_PLAYERS, _SCALED_TRIAL_COUNT = 16, 4_000_000, 3
# With 16 times the players, a sampling error falls to 0.25 of its value, and a bias stays at 1.
_PERSISTENT_ERROR_RATIO = 0.75
_HINT = (
    "Its bits are not comparable with those of a protocol for the whole task. Look for hard-coded "
    "indices, parameters or assumptions about the source, and estimate them from messages."
)


@dataclass(frozen=True)
class InstanceFinding:
    """A dependence on the instance. Unless `is_conclusive`, it is reported as a warning."""

    detail: str
    is_conclusive: bool


@dataclass(frozen=True)
class _Score:
    """The verdict of a run, or None if it has none, and its headline metric if that is an error."""

    verdict: bool | None
    error: float | None = None


def find_instance_dependence(experiment: Experiment, seed: int) -> InstanceFinding | None:
    """Compare the success of `run(..., seed=seed)` with that on other seeds and other sources."""
    if isinstance(experiment.task, Optimization):
        return None  # Rounds to a target are not comparable between data sets.
    job = experiment.create_job(seed)
    if not _score_run(job).verdict:
        return None
    finding = _test_other_seeds(experiment, job, seed) or _test_other_sources(experiment, seed)
    repeats = (experiment.create_job(seed, trial) for trial in range(1, _REPEAT_COUNT))
    if finding is None or not all(
        _score_run(dataclasses.replace(repeat, truth=job.truth)).verdict for repeat in repeats
    ):
        return None
    return InstanceFinding(
        f"The protocol succeeds in {_REPEAT_COUNT} of {_REPEAT_COUNT} runs on the instance of "
        f"seed={seed}, but {finding.detail}. {_HINT}",
        finding.is_conclusive,
    )


def _test_other_seeds(experiment: Experiment, job: Job, seed: int) -> InstanceFinding | None:
    if has_equal_data(job, dataclasses.replace(job, truth=experiment.create_job(seed, 1).truth)):
        return None  # The source has one instance.
    failures = _collect_failures(experiment, seed, _SEED_COUNT)
    if not failures:
        return None
    detail = f"fails on {len(failures)} of {_SEED_COUNT} other instances of the same source"
    scaled = _scale_players(experiment)
    if scaled is None:
        return InstanceFinding(detail, True)
    if _find_persistent_trial(scaled, seed, failures) is None:
        return InstanceFinding(f"{detail}, which may only be harder: more players help", False)
    return InstanceFinding(f"{detail}, even with {_PLAYER_FACTOR} times as many players", True)


def _test_other_sources(experiment: Experiment, seed: int) -> InstanceFinding | None:
    sources = dict(_generate_other_sources(experiment))
    solver_names, has_error_metric = {}, False
    for name, other in sources.items():
        failures = _collect_failures(other, seed, _SOURCE_TRIAL_COUNT)
        if not failures or (scaled := _scale_players(other)) is None:
            continue
        trial = _find_persistent_trial(scaled, seed, failures)
        # Without a protocol that succeeds, the source may be too hard for these settings.
        if trial is not None and (solver_name := _find_solver(scaled.task, seed, trial)):
            solver_names[name], has_error_metric = solver_name, failures[trial].error is not None
    if not solver_names:
        return None
    return InstanceFinding(
        f"fails on {len(solver_names)} of {len(sources)} sources ({', '.join(solver_names)}), even "
        f"with {_PLAYER_FACTOR} times as many players, where "
        f"{' or '.join(dict.fromkeys(solver_names.values()))} succeeds",
        # A tester has no error whose trend shows whether still more players would help.
        has_error_metric and 2 * len(solver_names) > len(sources),
    )


def _score_run(job: Job) -> _Score:
    outcome, task = record_run(job, Recording()).outcome, job.task
    if outcome is None:
        return _Score(None)
    try:
        with wrap_user_errors(f"{type(task).__name__}.score"), np.errstate(all="ignore"):
            metrics = task.compute_metrics(job.truth, outcome.answer)
            verdict, threshold = task.succeeded(metrics), task.get_success_threshold(metrics)
    except BittallyError:
        return _Score(None)
    error = None if threshold is None else metrics[task.headline or next(iter(metrics))]
    return _Score(None if verdict is None else bool(verdict), error)


def _generate_other_sources(experiment: Experiment) -> Iterator[tuple[str, Experiment]]:
    """Yield the task's cases, or else its installed sources, that exist for these settings."""
    task, coins = experiment.task, experiment.create_job().run_context.derive_coins("truth")
    sources = {case.name: case.settings for case in task.cases() if case.settings} or {
        source: {name: source}
        for name, field in task.fields().items()
        if field.part is not None and issubclass(field.part, DataSource)
        for source in registry.get_names(field.part.kind)
    }
    # A setting that a file determined, such as n, must keep its value without the file.
    pinned = {name: value for name, value in experiment.public.items() if name in task.fields()}
    for name, settings in sources.items():
        # A list is an axis of values, of which the middle one is used.
        changes = {k: v[len(v) // 2] if isinstance(v, list) else v for k, v in settings.items()}
        try:
            with wrap_user_errors(name):
                other_task = task.build(pinned | changes, task).settled()
                other_task.draw(coins)
        except BittallyError:
            continue
        yield name, dataclasses.replace(experiment, task=other_task)


def _collect_failures(experiment: Experiment, seed: int, trial_count: int) -> dict[int, _Score]:
    """Return the failed runs by trial, or none once `_MIN_FAILURE_RATE` is out of reach."""
    failures = {}
    for trial in range(1, trial_count + 1):
        score = _score_run(experiment.create_job(seed, trial))
        if score.verdict is False:
            failures[trial] = score
        elif trial - len(failures) > (1 - _MIN_FAILURE_RATE) * trial_count:
            return {}
    return failures


def _scale_players(experiment: Experiment) -> Experiment | None:
    """Return `experiment` with more players; None if that is impossible or adds no samples."""
    task = experiment.task
    player_count = _PLAYER_FACTOR * (task.players or 1)
    if task.resource_setting != "players" or player_count > _MAX_SCALED_PLAYERS:
        return None
    try:
        with wrap_user_errors(type(task).__name__):
            task = task.replace(players=player_count).settled()
    except BittallyError:
        return None
    return dataclasses.replace(experiment, task=task, public={**experiment.public, **task.public()})


def _find_persistent_trial(
    scaled: Experiment, seed: int, failures: dict[int, _Score]
) -> int | None:
    """Return a trial that fails as badly with more players, if most of the sampled ones do."""
    trials = []
    for trial, before in list(failures.items())[:_SCALED_TRIAL_COUNT]:
        after = _score_run(scaled.create_job(seed, trial))
        if after.verdict is False and (
            before.error is None
            or after.error is None
            or after.error > _PERSISTENT_ERROR_RATIO * before.error
        ):
            trials.append(trial)
    return trials[0] if 2 * len(trials) > _SCALED_TRIAL_COUNT else None


def _find_solver(task: Task, seed: int, trial: int) -> str | None:
    """Return the name of an installed protocol that succeeds on this trial of `task`."""
    for name in registry.get_names("protocol"):
        with contextlib.suppress(BittallyError):
            if not isinstance(task, Task.find(Protocol.find(name).task)):
                continue
            if _score_run(configure(name, task=task).create_job(seed, trial)).verdict:
                return name
    return None
