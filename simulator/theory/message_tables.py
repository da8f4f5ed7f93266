"""Players' message tables, computed by running a survey's step and code on every element."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import make_read_only, unstack
from simulator.core.context import RunContext
from simulator.core.frames import BlockRequest, Request, pack
from simulator.core.hooks import EncodedBatch, Hooks
from simulator.core.player_runtime import PlayerRuntime
from simulator.core.task import Task

# The only exchange of a survey, so that the players draw the same coins as in a run.
_REQUEST = Request(1, 1, "message", None, [], [BlockRequest(0, None, None)])


class _ConstantSampleHooks(Hooks):
    """Gives the players `index` the sample `element`, and captures their encoded messages."""

    batch: EncodedBatch

    def __init__(self, index: Array) -> None:
        self._index = make_read_only(index)
        self.element = 0

    def get_block_data(self, block: int) -> tuple[Array, Mapping[str, Any]]:
        sample = make_read_only(np.full(len(self._index), self.element))
        return self._index, {"sample": sample, "samples": sample[:, None]}

    def observe_encoding(self, batch: EncodedBatch) -> None:
        self.batch = batch


def compute_message_tables(
    run_context: RunContext, task: Task, n: int, index: Array
) -> tuple[Array, Array]:
    """Return message ids and bit lengths, with a row per player in `index` and `n` columns.

    Two ids are equal if and only if the decoded messages are equal.
    """
    hooks = _ConstantSampleHooks(index)
    run_context = dataclasses.replace(
        run_context,
        conditions=run_context.conditions.replace(dropout=0.0),
        block_size=run_context.view.players,
        hooks=hooks,
    )
    has_state = bool(run_context.protocol.state(run_context.view))
    runtime = PlayerRuntime(run_context, task, None)
    message_ids, lengths = np.empty((2, n, len(index)), np.int64)
    ids_by_message: dict[bytes, int] = {}
    for element in range(n):
        if has_state:  # Every element starts from the initial state.
            runtime = PlayerRuntime(run_context, task, None)
        hooks.element = element
        next(runtime.handle_request(_REQUEST))
        messages, lengths[element] = hooks.batch.decode()
        message_ids[element] = _assign_ids(messages, ids_by_message)
    return np.ascontiguousarray(message_ids.T), np.ascontiguousarray(lengths.T)


def _assign_ids(messages: Any, ids_by_message: dict[bytes, int]) -> Array | list[int]:
    if isinstance(messages, np.ndarray) and messages.ndim == 1 and messages.dtype.kind in "biu":
        return messages
    return [ids_by_message.setdefault(pack(m), len(ids_by_message)) for m in unstack(messages)]
