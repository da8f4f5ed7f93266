"""The driver's part of a run on Ray: it starts the actors, handles events and recovers."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import cloudpickle

from simulator.arrays import Array
from simulator.core.local_reduction import ReducerPlacementError
from simulator.core.placement import BlockPlacement
from simulator.core.player_runtime import BLACKBOARD_KEY, Snapshot
from simulator.engines.base import EngineResult, Job
from simulator.engines.monitor import Monitor
from simulator.engines.ray.actor_pool import ActorPool
from simulator.engines.ray.attempt import AttemptConfig
from simulator.engines.ray.channels import ActorLostError, get_results
from simulator.engines.ray.job_inputs import JobInputs, put_job_inputs
from simulator.errors import RunError

# A run ends after this many actor failures with no snapshot saved between them.
MAX_CONSECUTIVE_FAILURES = 5
_CHUNK_BYTES = 2**22
# Progress is shown more often than snapshots need to be stored.
_PROGRESS_POLL_SECONDS, _MAX_POLL_SECONDS = 0.25, 1.0
_attempt_ids = itertools.count(1)


def run_with_recovery(
    actor_pool: ActorPool, job: Job, monitor: Monitor, timeout: float
) -> EngineResult:
    """Run `job`. If an actor fails, restore the latest snapshot and replay the message log."""
    context = job.run_context
    placement = BlockPlacement(
        context.block_count, context.block_size, actor_pool.player_actor_count
    )
    inputs = put_job_inputs(job, placement)
    failure_count = previous_save_count = recovery_count = 0
    previous_location, can_reduce, isolates_blocks = "", True, False
    while True:
        try:
            log = _start_attempt(
                actor_pool, inputs, placement, monitor, timeout, can_reduce, isolates_blocks
            )
            outcome, frame_bytes = _handle_events(actor_pool.referee_actor, monitor, log)
            actors = actor_pool.player_actors[: placement.process_count]
            player_state = _fetch_scored_state(actor_pool, actors, job)
        except ReducerPlacementError:
            # The log has nothing of the failed request, so the run continues as after a failure.
            can_reduce = False
            continue
        except ActorLostError as error:
            recovery_count += 1
            save_count = monitor.checkpoint.save_count if monitor.checkpoint else 0
            failure_count = 1 if save_count > previous_save_count else failure_count + 1
            previous_save_count = save_count
            is_repeated = bool(error.location) and error.location == previous_location
            if is_repeated and isolates_blocks:
                raise RunError(
                    f"A player actor died repeatedly in {error.location}. Check that their step "
                    f"does not crash, exit or run out of memory. The last error from Ray:\n{error}"
                ) from None
            previous_location, isolates_blocks = error.location, isolates_blocks or is_repeated
            if failure_count >= MAX_CONSECUTIVE_FAILURES:
                raise RunError(
                    f"Actors failed {failure_count} consecutive times without progress. Check "
                    "that every node has bittally and enough memory, and that no step terminates "
                    f"its process. The last error from Ray:\n{error}"
                ) from None
            actor_pool.remove_dead_actors()
            continue
        for actor in actors:
            actor.unload_job.remote()
        return EngineResult(cloudpickle.loads(outcome), frame_bytes, recovery_count, player_state)


def _start_attempt(
    actor_pool: ActorPool,
    inputs: JobInputs,
    placement: BlockPlacement,
    monitor: Monitor,
    timeout: float,
    can_reduce: bool,
    isolates_blocks: bool,
) -> Iterator[bytes]:
    """Start all actors from the latest snapshot. Returns the message log up to that snapshot."""
    actor_pool.start_missing_actors()
    attempt_id, actors = next(_attempt_ids), actor_pool.player_actors[: placement.process_count]
    snapshot, log = monitor.rewind()
    states: list[Snapshot] = [{} for _ in actors]
    for block, state in snapshot.items():
        for index in (
            range(len(actors)) if block == BLACKBOARD_KEY else [placement.get_process(block)]
        ):
            states[index][block] = state
    load_calls = [
        actor.load_job.remote(
            attempt_id, inputs.sources, [job_ref], states[index], timeout, index, len(actors)
        )
        for index, (actor, job_ref) in enumerate(zip(actors, inputs.job_refs, strict=True))
    ]
    actor_pool.wait_for_calls(load_calls)
    checkpoint = monitor.checkpoint
    remaining_bytes = 0 if checkpoint is None else checkpoint.remaining_bytes
    config = AttemptConfig(
        attempt_id=attempt_id,
        timeout=timeout,
        max_log_bytes=math.inf if monitor.write_transcript_entry else remaining_bytes,
        save_every_seconds=None if checkpoint is None else checkpoint.every_seconds,
        is_resumed=bool(snapshot),
        # The last scored round is reported again, since it may be the one that reaches the target.
        first_scored_round=math.inf if monitor.score_round is None else len(monitor.curve),
        has_target=monitor.target is not None,
        has_transcript=monitor.write_transcript_entry is not None,
        can_reduce=can_reduce and not isolates_blocks,
        isolates_blocks=isolates_blocks,
        scores_replies=inputs.scores_replies,
    )
    referee = actor_pool.referee_actor
    actor_pool.wait_for_calls(
        [referee.start_attempt.remote(inputs.sources, [inputs.referee_ref], actors, config)]
    )
    return log


def _handle_events(referee: Any, monitor: Monitor, log: Iterator[bytes]) -> tuple[Any, ...]:
    """Pass the referee's events to `monitor`. Returns the arguments of the "finished" event."""
    handlers: dict[str, Any] = {
        "progress": monitor.progress,
        "record": monitor.record,
        "save": monitor.save,
        "answered": lambda round_, answer: monitor.observe_round(round_, cloudpickle.loads(answer)),
        "read_log": lambda: _read_chunk(log),
    }
    responses: list[Any] = []
    timeout = _PROGRESS_POLL_SECONDS if monitor.shows_progress else _MAX_POLL_SECONDS
    if monitor.checkpoint is not None:
        timeout = min(timeout, max(monitor.checkpoint.every_seconds, _PROGRESS_POLL_SECONDS))
    while True:
        events, needs_response = get_results(referee.poll_events.remote(responses, timeout))
        response = None
        for name, arguments in events:
            if name == "finished":
                return tuple(arguments)
            if name == "failed":
                raise arguments[0]
            response = handlers[name](*arguments)
        responses = [response] if needs_response else []


def _fetch_scored_state(actor_pool: ActorPool, actors: list[Any], job: Job) -> dict[int, Array]:
    if not (name := job.scored_state_name):
        return {}
    calls = [actor.get_state.remote(name) for actor in actors]
    return {b: rows for states in actor_pool.wait_for_calls(calls) for b, rows in states.items()}


def _read_chunk(entries: Iterator[bytes]) -> list[bytes]:
    chunk, byte_count = [], 0
    while byte_count < _CHUNK_BYTES and (entry := next(entries, None)) is not None:
        chunk.append(entry)
        byte_count += len(entry) + 64
    return chunk
