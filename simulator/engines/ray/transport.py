"""Transfers frames and partial results between the referee actor and the player actors."""

import contextlib
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from simulator.config import user_code
from simulator.core import frames
from simulator.core.aggregates import WeightedSum
from simulator.core.context import RunContext
from simulator.core.error_context import format_player_range
from simulator.core.frames import BlockRequest, Reply, Request
from simulator.core.ledger import LedgerDelta
from simulator.core.placement import BlockPlacement
from simulator.core.player_runtime import BLACKBOARD_KEY, Snapshot
from simulator.core.protocol import Protocol
from simulator.core.reducer import MergeTree, PartialResult
from simulator.core.transport import BLOCKS_PER_REQUEST, Reduction, RequestPlan, Transport
from simulator.engines.base import query_oracle
from simulator.engines.ray.actor_client import ActorClient
from simulator.engines.ray.attempt import AttemptConfig
from simulator.engines.ray.channels import ActorLostError
from simulator.engines.ray.player_actor import ReductionStatus
from simulator.errors import BittallyError, RunError

# Back-pressure on frames: the maximum number of pending calls to an actor.
_MAX_PENDING_CALLS = 2
# Added to `timeout`, so that the actor's `StepTimer`, which reports the player index, fires first.
_GRACE_SECONDS = 5.0

CallsByActor = dict[int, list[BlockRequest]]


class ActorTransport(Transport):
    """Routes each block's calls to the actor that `BlockPlacement` gives it."""

    def __init__(
        self, context: RunContext, actors: Sequence[Any], oracle: Any, config: AttemptConfig
    ) -> None:
        self._context, self._oracle, self._timeout = context, oracle, config.timeout
        self._placement = BlockPlacement(context.block_count, context.block_size, len(actors))
        self._actor_count, self._scores_replies = len(actors), config.scores_replies
        self._can_reduce = config.can_reduce and not config.has_transcript
        self._max_pending_count = 1 if config.isolates_blocks else _MAX_PENDING_CALLS
        self._blocks_per_call = 1 if config.isolates_blocks else self._placement.segment_size
        self._request_size = BLOCKS_PER_REQUEST * (1 if config.has_transcript else len(actors))
        self.client = ActorClient(actors, config.attempt_id, config.timeout + _GRACE_SECONDS)
        self._planned_tree: MergeTree | None = None
        self._pickled_reducer: bytes | None = None
        self._reducer_by_actor: dict[int, bytes] = {}

    def plan_request(self, reduction: Reduction | None) -> RequestPlan:
        if reduction is None or not self._can_reduce:
            return RequestPlan(self._request_size)
        if reduction.tree is not self._planned_tree:
            self._planned_tree = reduction.tree
            pickled = self._pickle_reducer(reduction)
            if pickled != self._pickled_reducer:  # Actors keep one that is unchanged.
                self._pickled_reducer = pickled
        return RequestPlan(self._request_size, self._pickled_reducer is not None)

    def _pickle_reducer(self, reduction: Reduction) -> bytes | None:
        """Returns None if the reducer cannot be sent, or if frames are smaller than its results."""
        reducer = reduction.tree.reducer
        if reducer.estimate_element_count() * self._actor_count > reduction.asked_count:
            return None
        with contextlib.suppress(Exception):  # A `key=` may refer to a generator, for example.
            is_plain = type(reducer) is WeightedSum
            return pickle.dumps(reducer) if is_plain else user_code.serialize_value(reducer)
        return None

    def fetch_replies(self, request: Request) -> Iterator[Reply]:
        self.client.begin_request(request[:4])
        pending: deque[tuple[list[int], CallsByActor]] = deque()
        posts = request.posts
        for actor_indices, calls_by_actor in self._split_calls(request.calls):
            # Blackboard posts go to every actor, including those with no calls.
            for index in range(self._actor_count if posts else 0):
                calls_by_actor.setdefault(index, [])
            for index, calls in calls_by_actor.items():
                self._send_calls(index, request.round, "fetch_replies", calls, posts)
            posts = []
            pending.append((actor_indices, calls_by_actor))
            if len(pending) == self._max_pending_count:
                yield from self._receive_replies(request.round, *pending.popleft())
        while pending:
            yield from self._receive_replies(request.round, *pending.popleft())

    def _split_calls(self, calls: list[BlockRequest]) -> Iterator[tuple[list[int], CallsByActor]]:
        """Yield groups of at most a segment per actor, as actors by call and calls by actor."""
        actor_indices: list[int] = []
        calls_by_actor: CallsByActor = {}
        for call in calls:
            index = self._placement.get_process(call.block)
            if len(calls_by_actor.get(index, ())) == self._blocks_per_call:
                yield actor_indices, calls_by_actor
                actor_indices, calls_by_actor = [], {}
            actor_indices.append(index)
            calls_by_actor.setdefault(index, []).append(call)
        yield actor_indices, calls_by_actor

    def _receive_replies(
        self, round_: int, actor_indices: list[int], calls_by_actor: CallsByActor
    ) -> Iterator[Reply]:
        replies: dict[int, Iterator[Any]] = {}
        errors: dict[int, BittallyError] = {}
        for index, calls in calls_by_actor.items():
            actor_replies, errors[index] = self._receive_result(index, round_, calls)
            replies[index] = iter(actor_replies)
        for index in actor_indices:
            # An actor's replies end at its failed block, so the lowest failed block is reported.
            if (reply := next(replies[index], None)) is None:
                raise errors[index]
            yield Reply(*reply)

    def reduce_replies(self, request: Request, reduction: Reduction, is_last: bool) -> LedgerDelta:
        calls_by_actor: CallsByActor = {}
        for call in request.calls:
            calls_by_actor.setdefault(self._placement.get_process(call.block), []).append(call)
        self._start_reduction(request, calls_by_actor)
        delta = LedgerDelta.for_players(self._context.view.players)
        partial_results: list[PartialResult] = []
        errors: dict[int, BittallyError] = {}  # By block. The lowest is reported, as in process.
        active_actors = deque(calls_by_actor)
        while active_actors:
            calls = calls_by_actor[index := active_actors.popleft()]
            status: ReductionStatus = self._receive_result(index, request.round, calls)
            done_count, player_count, error, result = status
            if error is not None:
                errors[calls[done_count].block] = error
            elif result is not None:
                partial_results += map(PartialResult._make, result[0])
                delta.add_delta(LedgerDelta(*result[1]))
            elif not errors or calls[done_count].block < min(errors):
                self.client.send_call(index, "continue_reduction")
                active_actors.append(index)
            reduction.report_progress(player_count)
        if errors:
            raise errors[min(errors)]
        partial_results.sort(key=lambda node: -node.start)
        while partial_results:
            reduction.tree.add_partial_result(partial_results.pop())
        return delta

    def _start_reduction(self, request: Request, calls_by_actor: CallsByActor) -> None:
        reducer = self._pickled_reducer
        assert reducer is not None
        is_cached = all(self._reducer_by_actor.get(index) is reducer for index in calls_by_actor)
        self.client.begin_request((request[:4], None if is_cached else reducer))
        block_range = request.calls[0].block, request.calls[-1].block + 1
        for index, calls in calls_by_actor.items():
            self._reducer_by_actor[index] = reducer
            self._send_calls(index, request.round, "start_reduction", calls, block_range)

    def _send_calls(
        self, index: int, round_: int, method: str, calls: list[BlockRequest], argument: Any
    ) -> None:
        try:  # Plain tuples pickle several times as fast as named ones.
            self.client.send_call(index, method, [*map(tuple, calls)], argument, is_shared=True)
        except (TimeoutError, ActorLostError) as error:
            raise self._locate_error(error, round_, calls) from None

    def _receive_result(self, index: int, round_: int, calls: list[BlockRequest]) -> Any:
        try:
            return self.client.receive_result(index)
        except (TimeoutError, ActorLostError) as error:
            raise self._locate_error(error, round_, calls) from None

    def _locate_error(self, error: Exception, round_: int, calls: list[BlockRequest]) -> RunError:
        """Name the round and the players of an actor that has failed or does not respond."""
        if isinstance(error, ActorLostError):
            error.location = f"round {round_}, {self._format_players(calls)}"
            return error
        return RunError(
            f"In round {round_}, the actor of {self._format_players(calls)} did not respond "
            f"within timeout={self._timeout:g} s. Increase it if the step needs longer."
        )

    def _format_players(self, calls: list[BlockRequest]) -> str:
        names = [
            format_player_range(self._context.get_player_indices(call.block, call.rows))
            for call in calls[:4]
        ]
        return (", ".join(names) or "some players") + (" and others" if calls[4:] else "")

    def query(self, kind: str, arguments: tuple[Any, ...]) -> bool:
        return query_oracle(self._oracle, kind, arguments)

    def create_snapshot(self) -> Snapshot:
        context = self._context
        snapshot = {BLACKBOARD_KEY: frames.pack([])}
        if not (
            self._scores_replies
            or type(context.protocol).state is not Protocol.state
            or context.conditions.channel == "blackboard"
            or any(step.keep for step in context.steps.values())
        ):
            return snapshot
        try:
            for index in range(self._actor_count):
                self.client.send_call(index, "create_snapshot")
            for index in range(self._actor_count):
                snapshot |= self.client.receive_result(index)
        except TimeoutError:
            raise RunError(
                f"A player actor did not respond within timeout={self._timeout:g} s."
            ) from None
        return snapshot
