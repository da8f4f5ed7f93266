"""Obtains the answer that the players end with, for a `PlayerScoredTask`."""

import copy
import functools
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import unstack
from simulator.core.hook_types import StepName, get_step_name
from simulator.core.player_scored import Observation, PlayerScoredTask
from simulator.core.referee import Players
from simulator.core.replies import Replies
from simulator.core.selection import PlayerSelection
from simulator.core.session import Outcome
from simulator.core.task import View
from simulator.engines.base import Job
from simulator.engines.in_process import InProcess
from simulator.engines.monitor import Monitor

_HASH_MULTIPLIER = 0x100000001B3


def resolve_scored_answer(
    job: Job, outcome: Outcome, state_by_block: Mapping[int, Array]
) -> tuple[Any, Sequence[str]]:
    """The answer to score, and notes for the user. For most tasks it is the referee's answer."""
    if not isinstance(job.task, PlayerScoredTask):
        return outcome.answer, ()
    state = _concatenate_state(job, job.task.scored_state, state_by_block)
    observe = functools.partial(_observe_run, job)
    reached_round_limit = outcome.ending == "cap"
    return job.task.resolve_answer(job.truth, outcome.answer, state, reached_round_limit, observe)


def _concatenate_state(job: Job, name: str, state_by_block: Mapping[int, Array]) -> Array | None:
    run_context = job.run_context
    initial = run_context.protocol.state(run_context.view).get(name)
    if not isinstance(initial, np.ndarray) or initial.dtype.kind not in "biuf":
        return None
    state = np.repeat(initial[None], run_context.view.players, axis=0)
    for block, rows in state_by_block.items():
        state[run_context.get_player_indices(block)] = rows
    return state


def _observe_run(job: Job, truth: Any) -> Observation:
    run_context = job.run_context
    view_hashes = np.zeros(run_context.view.players, np.int64)
    has_blackboard = run_context.conditions.channel == "blackboard"

    def referee(task: View, players: Players) -> Any:
        recorder = _ViewRecorder(players, view_hashes, has_blackboard)
        return run_context.protocol.referee(task, cast(Players, recorder))

    protocol = copy.copy(run_context.protocol)
    vars(protocol)["referee"] = referee
    observed_job = Job(replace(run_context, protocol=protocol), job.task, truth)
    return Observation(InProcess().run(observed_job, Monitor()).outcome.answer, view_hashes)


class _ViewRecorder:
    """A proxy of `Players` that adds each exchange to the hashes of the players it reaches."""

    def __init__(self, players: Players, view_hashes: Array, has_blackboard: bool) -> None:
        self._players, self._view_hashes = players, view_hashes
        self._has_blackboard = has_blackboard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._players, name)

    def __len__(self) -> int:
        return len(self._players)

    def ask(
        self, step: StepName, value: Any = None, *, each: Any = None, who: Any = None
    ) -> Replies:
        replies = self._players.ask(step, value, each=each, who=who)
        if len(recipients := PlayerSelection(who, len(self), None)):
            messages = [replies.sent] if each is None else unstack(replies.sent)
            self._update_hashes(recipients.selector, [(get_step_name(step), m) for m in messages])
        if self._has_blackboard:
            posts = [(b.index, b.values) for b in replies.stored() if b.values is not None]
            if posts:
                self._update_hashes(slice(None), [posts])
        return replies

    def _update_hashes(self, selector: slice | Array, messages: Sequence[Any]) -> None:
        hashes = np.array([hash(pickle.dumps(message)) for message in messages], np.int64)
        self._view_hashes[selector] = self._view_hashes[selector] * _HASH_MULTIPLIER + hashes
