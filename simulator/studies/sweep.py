"""`sweep`: protocols × settings × trials, stored as they finish."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.experiment import Experiment, ProtocolLike, format_setting_value
from simulator.studies.grid import expand_grid
from simulator.studies.store import Store, open_store
from simulator.studies.study import Study
from simulator.studies.trial_execution import TrialRequest, execute_trials
from simulator.studies.tuning import Tuner, add_default_grids
from simulator.studies.tuning_record import Tuning
from simulator.studies.workers import Cluster, Workers

MAX_TRIALS = 10**7


def sweep(
    protocols: ProtocolLike | Sequence[ProtocolLike],
    /,
    *,
    trials: int = 10,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: Cluster | None = None,
    progress: Callable[[int, int], None] | None = None,
    tune: str | Sequence[str] = (),
    tune_by: str | None = None,
    **settings: Any,
) -> Study:
    """Run every protocol at every combination of settings. A list is a setting's values.

    Trial t gives all protocols the same data. A failed trial is recorded, and the others continue.

    >>> len(sweep("send-sample", n=[4, 8], players=50, trials=3, jobs=1).trials)
    6

    Args:
        trials: Trials of each combination.
        out: The study file. Trials that it holds already are not run again, unless they failed
            or their code or data have been edited.
        seed: Determines all data and coins, together with the trial index.
        jobs: Parallel trials; by default one per core. With 1, all run in this process.
        cluster: A `RayEngine` to run on instead.
        progress: Called with the number of finished trials and the total number.
        tune: Settings whose values are candidates. Each combination of the other settings is run
            at its best candidate only, which is chosen on trials that are not reported.
        tune_by: The resource or metric that decides; by default `bits_total` with `until=`, and
            otherwise the headline metric.

    Returns:
        A `Study` of the requested trials.
    """
    tuned_names = [tune] if isinstance(tune, str) else list(tune)
    if tune_by is not None and not tuned_names:
        raise InputError(f"Tuning by {tune_by} needs a setting to tune, such as step_multiplier.")
    experiments = expand_grid(protocols, add_default_grids(tuned_names, settings))
    if not 1 <= trials * len(experiments) <= MAX_TRIALS:
        raise InputError(
            f"A sweep may have 1 to {MAX_TRIALS:,} trials; got {trials * len(experiments):,}."
        )
    flags = [part for name in tuned_names for part in ("--tune", name)]
    flags += ["--tune-by", tune_by] if tune_by else []
    flags += ["--trials", str(trials), "--seed", str(seed), "--out", Path(out or "study.db").name]
    command = _format_command(experiments, flags)
    report_progress = progress or (lambda done_count, total_count: None)
    with (
        open_store(None if out is None else Path(out), create=True) as store,
        Workers(jobs, cluster) as workers,
    ):
        previously_outdated = {record.id for record in store.read_experiments() if record.outdated}
        tunings: list[Tuning] = []
        if tuned_names:
            tuner = Tuner(tuned_names, tune_by, trials, seed, workers, report_progress)
            experiments, tunings = _select_tuned(tuner, experiments, store, command)
        by_id = dict(
            zip(store.register_experiments(experiments, command), experiments, strict=True)
        )
        finished = store.read_finished_trials(seed)
        request_count = trials * len(by_id) - finished.count_trials(by_id, trials)
        # Trial by trial, so that an unfinished study already covers the whole grid.
        requests = (
            TrialRequest(experiment_id, experiment, trial)
            for trial in range(trials)
            for experiment_id, experiment in by_id.items()
            if (experiment_id, trial) not in finished
        )
        done_count = 0
        for batch in execute_trials(requests, request_count, by_id.values(), seed, workers):
            store.add_trials(batch)
            done_count += len(batch)
            report_progress(done_count, request_count)
        outdated = {
            record.id for record in store.read_experiments() if record.outdated
        } - previously_outdated
        study = Study.from_trials(store, list(store.read_trials(by_id, seed, trials)), [command])
        return dataclasses.replace(study, tunings=tunings, outdated_count=len(outdated))


def _select_tuned(
    tuner: Tuner, candidates: Sequence[Experiment], store: Store, command: str
) -> tuple[list[Experiment], list[Tuning]]:
    """Return the best experiments and their records, each stored as soon as it is known."""
    experiments, tunings = [], []
    stored = [Tuning(**record) for record in store.get_tunings()]
    for experiment, records in tuner.select_experiments(candidates, stored):
        [experiment_id] = store.register_experiments([experiment], command)
        experiments.append(experiment)
        for record in records:
            tunings.append(dataclasses.replace(record, experiment=experiment_id))
            store.add_tuning(dataclasses.asdict(tunings[-1]))
    return experiments, tunings


def _format_command(experiments: Sequence[Experiment], flags: Sequence[str]) -> str:
    values: dict[str, dict[str, None]] = {}
    for experiment in experiments:
        for name, value in experiment.get_explicit_settings().items():
            values.setdefault(name, {})[format_setting_value(value)] = None
    assignments = [f"{name}={','.join(texts)}" for name, texts in values.items()]
    names = dict.fromkeys(experiment.name for experiment in experiments)
    return shlex.join(["bittally", "sweep", *names, *assignments, *flags])
