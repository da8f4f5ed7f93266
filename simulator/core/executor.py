"""The referee's end of the links: runs exchanges and records every bit in the ledger."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from simulator.arrays import Array
from simulator.core import downlink, uplink
from simulator.core.batch import Batch
from simulator.core.blackboard import StoredPost
from simulator.core.context import RunContext
from simulator.core.error_context import add_error_context
from simulator.core.frames import BlockRequest, Request
from simulator.core.ledger import Ledger
from simulator.core.link import Exchange, History
from simulator.core.replies import Replies, ReplyStream
from simulator.core.rounds import RoundCounter
from simulator.core.selection import PlayerSelection
from simulator.core.transport import Reduction, Transport
from simulator.errors import RunError, format_suggestion


class ExchangeExecutor:
    """Runs exchanges and oracle queries over a transport, one at a time.

    Attributes:
        ledger: The tally so far.
        failure: The exception that interrupted an exchange, even if the referee caught it.
    """

    def __init__(
        self,
        run_context: RunContext,
        transport: Transport,
        rounds: RoundCounter,
        report_progress: Callable[[int, int, int], None],
        add_note: Callable[[str], None],
    ) -> None:
        self._run_context, self._transport, self._rounds = run_context, transport, rounds
        self._report_progress, self._add_note = report_progress, add_note
        self._history = History()
        self._unsent_posts: list[StoredPost] = []
        self._exchange_count = 0
        self._pending: tuple[weakref.ref[Replies], Iterator[Batch]] | None = None
        charge_broadcast_once = run_context.conditions.channel != "private"
        self.ledger = Ledger(
            run_context.view.players, list(run_context.steps), charge_broadcast_once
        )
        self.failure: BaseException | None = None

    def run_query(self, kind: str, arguments: tuple[Any, ...]) -> bool:
        self.drain_replies()
        self.ledger.queries[kind] += 1
        return self._transport.query(kind, arguments)

    def run_queries(self, kind: str, arguments: tuple[Array, ...]) -> Array:
        self.drain_replies()
        if query_count := len(arguments[0]):
            self.ledger.queries[kind] += query_count
        return self._transport.query_each(kind, arguments)

    def run_exchange(
        self, step: str, selection: PlayerSelection, value: Any, per_player_values: Any
    ) -> Replies:
        """Encode the downlink, and return the replies as a lazy stream."""
        self.drain_replies()
        run_context, ledger = self._run_context, self.ledger
        if step not in run_context.steps:
            hint = format_suggestion(step, run_context.steps)
            raise RunError(f"{step!r} is not declared with @exchange. {hint}")
        round_index = self._rounds.begin_exchange(run_context.steps[step].setup)
        if run_context.hooks is not None:
            run_context.hooks.observe_exchange(
                round_index, step, selection, per_player_values is not None
            )
        self._exchange_count += 1
        exchange = Exchange(run_context, self._history, self._exchange_count, step)
        ledger.begin_exchange(round_index, step, len(selection))
        is_adaptive = run_context.protocol.adaptive
        header = downlink.encode_header(exchange, selection, ledger) if is_adaptive else step
        try:
            if per_player_values is None:
                sent = downlink.encode_broadcast(exchange, selection, ledger, value)
            elif value is None:
                sent = downlink.encode_per_player(
                    exchange, selection, ledger, per_player_values, round_index
                )
            else:
                raise RunError("Give one value for all, or each=, not both")
        except Exception as error:
            raise add_error_context(error, f"the referee's message for {step}", round_index)  # noqa: B904
        request = Request(exchange.number, round_index, header, sent.broadcast, [], [])
        may_drop = run_context.conditions.dropout and run_context.steps[step].droppable
        stream = ReplyStream(run_context.block_size)
        stream.batches = self._stream_replies(exchange, request, sent.calls, len(selection), stream)
        replies = Replies(
            stream,
            sent.decoded,
            None if may_drop else len(selection),
            lambda: uplink.build_empty_batch(exchange, sent.decoded, per_player_values is not None),
            self._add_note,
        )
        self._pending = weakref.ref(replies), stream.batches
        return replies

    def drain_replies(self) -> None:
        """Finish the pending exchange: its bits count whether or not the referee reads them."""
        if self._pending is not None:
            (reference, stream), self._pending = self._pending, None
            if (replies := reference()) is not None:
                replies.receive_all()  # The referee still holds them, and may read them later.
            for _ in stream:
                pass
        if self.failure is not None:  # A caught exception must not serve as an uncounted message.
            raise self.failure

    def _stream_replies(
        self,
        exchange: Exchange,
        request: Request,
        calls: Iterator[tuple[BlockRequest, Any]],
        asked_count: int,
        stream: ReplyStream,
    ) -> Iterator[Batch]:
        """Yield each block's replies, except those that the transport adds to `stream.tree`."""
        run_context, posts, done_count = self._run_context, [], 0
        has_board = run_context.conditions.channel == "blackboard"
        # The referee's end of the links needs each message that later codes may depend on.
        can_reduce = not has_board and not run_context.steps[exchange.step].keep

        def report_progress(player_count: int) -> None:
            nonlocal done_count
            done_count += player_count
            self._report_progress(request.round, done_count, asked_count)

        try:
            next_call = next(calls, None)
            while next_call is not None:
                reduction = None
                if can_reduce and stream.tree is not None:
                    reduction = Reduction(stream.tree, asked_count, report_progress)
                block_count, is_reduced = self._transport.plan_request(reduction)
                chunk = [next_call, *itertools.islice(calls, block_count - 1)]
                next_call = next(calls, None)
                new_posts, self._unsent_posts = self._unsent_posts, []
                request = Request(*request[:4], new_posts, [call for call, _ in chunk])
                if is_reduced:
                    assert reduction is not None
                    delta = self._transport.reduce_replies(request, reduction, next_call is None)
                    self.ledger.record_delta(delta)
                    stream.reply_count += delta.reply_count
                    continue
                replies = self._transport.fetch_replies(request)
                for (call, decoded_downlink), reply in zip(chunk, replies, strict=True):
                    index = run_context.get_player_indices(call.block, call.rows)
                    report_progress(len(index))
                    link, _ = exchange.open_link(
                        call.block, index, decoded_downlink, call.payload is not None
                    )
                    batch = uplink.decode_reply(exchange, request.round, link, reply, self.ledger)
                    if batch is not None:
                        if has_board and batch.values is not None:
                            posts.append(
                                StoredPost.from_batch(exchange.step, batch.index, batch.values)
                            )
                        stream.reply_count += len(batch.index)
                        yield batch
        except GeneratorExit:
            raise
        except BaseException as error:
            self.failure = error
            raise
        self._history.board += posts
        self._unsent_posts += posts
