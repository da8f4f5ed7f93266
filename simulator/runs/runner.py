"""Runs an experiment on an engine and scores it."""

import contextlib
import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.core.error_context import wrap_user_errors
from simulator.core.session import Outcome
from simulator.core.task import Metrics
from simulator.engines.base import Engine, EngineResult, Job, limit_blas_threads
from simulator.engines.in_process import InProcess
from simulator.engines.monitor import Monitor, Progress
from simulator.engines.player_answers import resolve_scored_answer
from simulator.engines.reply_scores import run_and_score_replies
from simulator.errors import DivergenceError, InputError, RunError
from simulator.experiment import Experiment, ProtocolLike, configure
from simulator.runs.evidence import explain_invalid_success
from simulator.runs.identity import open_checkpoint
from simulator.runs.result import Result, build_curves
from simulator.runs.transcript import TranscriptWriter

FilePath = str | os.PathLike[str]


def run(
    protocol: ProtocolLike | Experiment,
    /,
    *,
    seed: int = 0,
    trial: int = 0,
    engine: Engine | None = None,
    curve: bool = False,
    transcript: FilePath | None = None,
    checkpoint: FilePath | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Run a protocol once.

    >>> run("send-sample", n=1024, players=100_000).bits.up
    1000000

    Args:
        protocol: An installed name, "file.py:Class", a class, an instance or an `Experiment`.
        seed, trial: Together they determine all data and coins.
        engine: By default the run stays in this process; see `RayEngine`.
        curve: Score every round's answer, for `Result.curve`.
        transcript: The file to write every message to, for `replay`.
        checkpoint: The file that the run is periodically saved to, and resumed from.
        progress: Called often with the round and the numbers of replies received and requested.
        settings: Those of the protocol, its task, the run and the network.

    Returns:
        The output, its metrics and the bit counts.

    Raises:
        InputError: If a setting or a file is invalid.
        RunError: If the protocol fails or diverges.
    """
    if isinstance(protocol, Experiment):
        experiment = protocol.changed(**settings) if settings else protocol
    else:
        experiment = configure(protocol, **settings)
    if transcript is not None and checkpoint is not None and Path(transcript) == Path(checkpoint):
        raise InputError("The transcript and the checkpoint must be different files.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        job = experiment.create_job(seed, trial)
        monitor = create_monitor(job, curve, progress)
        if checkpoint is not None:
            opened_checkpoint = open_checkpoint(Path(checkpoint), experiment, seed, trial)
            monitor.checkpoint = stack.enter_context(opened_checkpoint)
        writer = None
        if transcript is not None:
            if monitor.checkpoint is not None:
                monitor.checkpoint.require_frames()
            writer = stack.enter_context(
                TranscriptWriter(Path(transcript), experiment, job.run_context)
            )
            monitor.write_transcript_entry = writer.write
        engine, engine_result = engine or InProcess(), None
        try:
            engine_result, reply_metrics = run_and_score_replies(engine, job, monitor)
            result = _create_result(experiment, job, engine_result, reply_metrics, monitor)
            if result.succeeded and monitor.target is not None:
                result = _validate_success(result, job, engine_result.outcome, monitor, engine)
        except RunError as error:
            ledger = error.ledger if engine_result is None else engine_result.outcome.ledger
            error.curves = build_curves(experiment, seed, trial, ledger, _copy_curves(monitor))
            raise
        if writer is not None:
            writer.finish(engine_result.outcome, result.output, result.metrics)
    return result


def create_monitor(job: Job, curve: bool = False, progress: Progress | None = None) -> Monitor:
    """Return a monitor that scores each round if `curve` or the task's target needs that."""
    target = job.task.get_target()
    is_tracked = curve or target is not None
    score_round = functools.partial(_score_round, job, curve) if is_tracked else None
    return Monitor(score_round, target, progress)


def _validate_success(
    result: Result, job: Job, outcome: Outcome, monitor: Monitor, engine: Engine
) -> Result:
    """Return `result`, marked as failed if it reached its target without the players' data."""
    reason = explain_invalid_success(job, outcome, monitor, engine)
    if reason is None:
        return result
    notes = (*result.notes, f"This is not a success. {reason}")
    return dataclasses.replace(result, succeeded=False, notes=notes)


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "fc" or bool(np.isfinite(value).all())
    return not isinstance(value, float | np.floating) or math.isfinite(value)


def _require_finite(value: Any) -> None:
    if not _is_finite(value):
        raise DivergenceError("The run diverged: its answer or score is not a finite number.")


def _copy_curves(monitor: Monitor) -> dict[str, Array]:
    return {name: np.array(values) for name, values in monitor.curves.items()}


def _score_round(job: Job, complete: bool, answer: Any) -> dict[str, float]:
    _require_finite(answer)
    with wrap_user_errors(f"{type(job.task).__name__}.score"), np.errstate(all="ignore"):
        metrics = job.task.compute_round_metrics(job.truth, answer, complete)
    _require_finite(metrics)
    return metrics


def _create_result(
    experiment: Experiment,
    job: Job,
    engine_result: EngineResult,
    reply_metrics: Metrics,
    monitor: Monitor,
) -> Result:
    task, outcome = job.task, engine_result.outcome
    if outcome.answer is None:
        raise RunError(f"{experiment.name} gave no answer. Its referee must return or yield one.")
    _require_finite(outcome.answer)
    with wrap_user_errors(f"{type(task).__name__}.score"), np.errstate(all="ignore"):
        answer, answer_notes = resolve_scored_answer(job, outcome, engine_result.player_state)
        metrics = task.compute_metrics(job.truth, answer) | reply_metrics
        _require_finite(metrics)
        queries = outcome.ledger.queries
        if kinds := sorted({*queries, *task.query_kinds}):
            metrics["queries"] = queries.total()
            metrics |= {f"{kind}_queries": queries[kind] for kind in kinds}
        succeeded = task.succeeded(metrics)
        output = task.output(job.truth, answer)
        notes = [*task.input_notes, *answer_notes, *task.notes(job.truth, metrics), *outcome.notes]
        notes += _get_round_limit_notes(job, outcome, monitor)
    protocol = job.run_context.protocol
    with wrap_user_errors(f"{type(protocol).__name__}.compute_guarantees"):
        metrics |= protocol.compute_guarantees(job.run_context.view, outcome.rounds)
    return Result(
        experiment=experiment,
        seed=job.run_context.seed,
        trial=job.run_context.trial,
        output=output,
        metrics=metrics,
        succeeded=None if succeeded is None else bool(succeeded),
        rounds=outcome.rounds,
        ledger=outcome.ledger,
        metric_curves=_copy_curves(monitor),
        resolved=outcome.resolved | task.get_resolved_settings(),
        notes=tuple(notes),
        transport_bytes=engine_result.transport_bytes,
        recoveries=engine_result.recoveries,
        truth=job.truth,
    )


def _get_round_limit_notes(job: Job, outcome: Outcome, monitor: Monitor) -> list[str]:
    if outcome.ending == "cap" and monitor.target is not None:
        return [f"Hit the cap of {outcome.rounds:,} rounds before the target; raise rounds=."]
    return []
