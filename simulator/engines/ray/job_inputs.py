"""Puts a job's inputs in Ray's object store, so that each actor receives only what it needs."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray

from simulator.config import user_code
from simulator.core.error_context import wrap_user_errors
from simulator.core.placement import BlockPlacement
from simulator.core.task import Task
from simulator.engines.base import Job
from simulator.errors import BittallyError, RunError


@dataclass(frozen=True)
class JobInputs:
    """Users' source files, and references to the referee's input and each player actor's job."""

    sources: user_code.Sources
    referee_ref: Any
    job_refs: list[Any]
    scores_replies: bool


def _can_select_inputs(task_class: type) -> bool:
    """Whether the class has a `select_player_inputs` that was written for its `deal`."""
    for base in task_class.__mro__:
        if "select_player_inputs" in vars(base):
            return base is not Task
        if "deal" in vars(base):
            break
    return False


def generate_actor_jobs(job: Job, placement: BlockPlacement) -> Iterator[Job]:
    """Yield the job of each actor, or only `job` if all of them need the whole of it."""
    if not _can_select_inputs(type(job.task)):
        yield job
        return
    context = job.run_context
    for process in range(placement.process_count):
        blocks = (block for segment in placement.iterate_segments(process) for block in segment)
        index = np.concatenate([context.get_player_indices(block) for block in blocks])
        with wrap_user_errors(f"{type(job.task).__name__}.select_player_inputs"):
            task, truth = job.task.select_player_inputs(job.truth, index)
        yield replace(job, task=task, truth=truth)


def put_job_inputs(job: Job, placement: BlockPlacement) -> JobInputs:
    sources = user_code.collect_sources(job.classes)
    ray.util.register_serializer(
        user_code.CACHED_FUNCTION_TYPE,
        serializer=user_code.serialize_value,
        deserializer=pickle.loads,
    )
    try:
        job_refs = [ray.put(actor_job) for actor_job in generate_actor_jobs(job, placement)]
        job_refs *= placement.process_count // len(job_refs)
        referee_ref = ray.put((job.run_context, job.task.oracle(job.truth)))
    except BittallyError:
        raise
    except Exception as error:
        raise RunError(f"The strategy or its data cannot be sent to Ray: {error}") from error
    return JobInputs(sources, referee_ref, job_refs, job.scores_replies)
