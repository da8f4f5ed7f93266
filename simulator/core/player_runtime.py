"""The players' end of the links: it holds blocks of players and answers requests with frames."""

import copy
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import get_batch_size, make_read_only, take
from simulator.core import frames
from simulator.core.batch import Batch
from simulator.core.blackboard import StoredPost
from simulator.core.context import RunContext
from simulator.core.error_context import add_error_context
from simulator.core.frames import BlockRequest, Reply, Request
from simulator.core.link import Exchange, History, Link
from simulator.core.player import StepInput
from simulator.core.reply_scored import ReplyScoredTask
from simulator.core.state import BlockState, StateStore
from simulator.core.step_runner import NO_DOWNLINK, PerPlayerStepRunner, VectorizedStepRunner
from simulator.core.task import Task
from simulator.errors import RunError

# Serialized state by block index. The key `BLACKBOARD_KEY` holds the blackboard.
Snapshot = dict[int, bytes]
BLACKBOARD_KEY = -1
# No identifier, so that it differs from every name in `player.state`.
REPLY_TOTALS = "reply totals"


class PlayerRuntime:
    """Runs the steps of the requested blocks, and holds their data and state.

    Args:
        history: The blackboard and stored messages to start from.
        local_player_count: The number of players that this runtime holds, for the memory estimate
            of their state. By default all.
        scores_replies: Sum the reply measure of a `ReplyScoredTask`, as the state `REPLY_TOTALS`.
    """

    def __init__(
        self,
        run_context: RunContext,
        task: Task,
        truth: Any,
        history: History | None = None,
        local_player_count: int | None = None,
        scores_replies: bool = False,
    ) -> None:
        # A copy builds its own codes, so that the two ends share none even in one process.
        self._run_context, self._task, self._truth = copy.copy(run_context), task, truth
        self._data_coins = run_context.derive_coins("data")
        self._history = history or History()
        self._local_player_count = local_player_count or run_context.view.players
        self._is_memory_checked = False
        self._scored_step, self._reply_measure = None, None
        if scores_replies and isinstance(task, ReplyScoredTask):
            self._reply_measure = task.create_reply_measure(run_context.protocol, run_context.view)
            self._scored_step = task.scored_step
        self._data_cache: dict[int, tuple[Array, Mapping[str, Any]]] = {}
        self._was_requested = np.zeros(run_context.block_count, bool)

    @cached_property
    def _state(self) -> StateStore:
        """Created on first use, so that an error in `Protocol.state` is reported with its step."""
        run_context = self._run_context
        initial_values = run_context.protocol.state(run_context.view) or {}
        return StateStore(initial_values, run_context.view.players, run_context.block_size)

    def handle_request(self, request: Request) -> Iterator[Reply]:
        """Yield one reply for each call of the request, in order."""
        return (reply for _, _, reply in self.run_calls(request))

    def run_calls(self, request: Request) -> Iterator[tuple[Exchange, Link, Reply]]:
        """Like `handle_request`, but also yield the exchange and the replying players' link."""
        run_context = self._run_context
        self._history.board.extend(StoredPost(*post) for post in request.posts)
        if not request.calls:
            return
        exchange = Exchange(
            run_context, self._history, request.exchange, self._decode_step_name(request)
        )
        broadcast, index = NO_DOWNLINK, None
        for call in request.calls:
            try:
                if request.broadcast is not None and broadcast is NO_DOWNLINK:
                    code = exchange.get_broadcast_code()
                    assert code is not None
                    broadcast = exchange.decode_broadcast(code, request.broadcast)
                index = None
                if not self._is_memory_checked:  # At the first call, as set-up can take minutes.
                    self._state.require_memory(self._local_player_count)
                    self._is_memory_checked = True
                link, step_input, received = self._receive_call(
                    exchange, request.round, call, broadcast
                )
                index = link.index
                reply = self._run_step(exchange, call.block, link, step_input, received)
            except Exception as error:
                location = self._format_location(exchange)
                raise add_error_context(error, location, request.round, index)  # noqa: B904
            yield exchange, link, reply

    def _decode_step_name(self, request: Request) -> str:
        if isinstance(request.step, str):
            return request.step
        header_exchange = Exchange(self._run_context, self._history, request.exchange, "")
        step_index: int = header_exchange.decode_broadcast(
            self._run_context.step_code, request.step
        )
        return list(self._run_context.steps)[step_index]

    def _format_location(self, exchange: Exchange) -> str:
        return f"{type(self._run_context.protocol).__name__}.{exchange.step}"

    def load_block_data(self, block: int) -> tuple[Array, Mapping[str, Any]]:
        """Return a block's player indices and data, cached from the second request on."""
        hooks = self._run_context.hooks
        if hooks is not None and (replacement := hooks.get_block_data(block)) is not None:
            return replacement
        if block in self._data_cache:
            return self._data_cache[block]
        index = self._run_context.get_player_indices(block)
        columns = self._task.deal(self._truth, index, self._data_coins.for_players(index))
        if not isinstance(columns, Mapping) or any(
            not hasattr(rows, "__len__") or get_batch_size(rows) != len(index)
            for rows in columns.values()
        ):
            raise RunError(
                f"{type(self._task).__name__}.deal must return a dictionary such as "
                f'{{"sample": rows}}, with a row for each of the {len(index):,} players in index'
            )
        data = {name: make_read_only(rows) for name, rows in columns.items()}
        if self._was_requested[block] and self._task.caches_data:
            self._data_cache[block] = index, data
        self._was_requested[block] = True
        return index, data

    def _receive_call(
        self, exchange: Exchange, round_index: int, call: BlockRequest, broadcast: Any
    ) -> tuple[Link, StepInput, Any]:
        """Return the link and the input of a call's replying players, and their downlink."""
        block_index, data = self.load_block_data(call.block)
        rows = call.rows
        index = block_index if rows is None else make_read_only(block_index[rows])
        down, is_per_player = broadcast, call.payload is not None
        if call.payload is not None:
            code = exchange.get_code("down", Link(exchange, call.block, index))
            assert code is not None
            down = make_read_only(exchange.decode(code, "down", index, call.payload)[0])
        decoded = None if down is NO_DOWNLINK else down
        link, replying = exchange.open_link(call.block, index, decoded, is_per_player)
        if replying is not None:
            rows = replying if rows is None else rows[replying]
        state = BlockState(self._state, call.block, rows)
        if rows is not None:
            data = {name: make_read_only(take(column, rows)) for name, column in data.items()}
        is_adaptive = self._run_context.protocol.adaptive
        step_input = StepInput(
            link, data, state, exchange.private, exchange.public, round_index, is_adaptive
        )
        return link, step_input, down if down is NO_DOWNLINK else link.down

    def _run_step(
        self, exchange: Exchange, block: int, link: Link, step_input: StepInput, received: Any
    ) -> Reply:
        if not len(link.index):
            return Reply(block, b"", 0)
        protocol, step = self._run_context.protocol, self._run_context.steps[exchange.step]
        method = getattr(protocol, exchange.step)
        code = exchange.get_code("up", link)
        vectorized = protocol.vectorized if step.vectorized is None else step.vectorized
        view, location = self._run_context.view, self._format_location(exchange)
        runner = (
            VectorizedStepRunner(method, view, step_input)
            if vectorized
            else PerPlayerStepRunner(method, view, step_input, link.is_per_player, location)
        )
        messages = runner.start_step(received)
        if code is None:
            if runner.generators or any(
                m is not None for m in ([messages] if vectorized else messages)
            ):
                raise RunError("The step returns a message but declares no up= code")
            payload = (b"", 0)
        else:
            values = messages if vectorized else code.stack(messages)
            payload = exchange.encode(code, "up", link.index, values)
            measure = self._reply_measure if exchange.step == self._scored_step else None
            if runner.generators or step.keep or measure:
                decoded = make_read_only(exchange.decode(code, "up", link.index, payload)[0])
                exchange.store_message("up", block, link.index, decoded, True)
                runner.resume_step(decoded)
                if measure:
                    totals = measure(step_input.data, Batch(link.index, decoded, exchange.public))
                    self._state.add_to_totals(block, REPLY_TOTALS, totals)
        step_input.state.commit_changes()
        return Reply(block, *payload, *self._task.collect_work(step_input.data))

    def get_state(self, name: str) -> dict[int, Array]:
        """Return the rows of `player.state.<name>` by block, for the blocks that have used it."""
        return self._state.get_arrays(name)

    def create_snapshot(self) -> Snapshot:
        """Serialize the player state, the stored messages and the blackboard."""
        stored_messages, states = self._history.stored_messages, self._state.export_blocks()
        try:
            serialized = {
                block: frames.pack([states.get(block, {}), stored_messages.get(block, {})])
                for block in states.keys() | stored_messages.keys()
            }
            return serialized | {BLACKBOARD_KEY: frames.pack(self._history.board)}
        except TypeError as error:
            raise RunError(f"Players' state cannot be saved for recovery: {error}.") from error

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        for block, serialized in snapshot.items():
            if block == BLACKBOARD_KEY:
                self._history.board = [StoredPost(*post) for post in frames.unpack(serialized)]
            else:
                plain, stored_messages = frames.unpack(serialized)
                self._state.import_block(block, plain)
                self._history.stored_messages[block] = {
                    name: make_read_only(entry) for name, entry in stored_messages.items()
                }
