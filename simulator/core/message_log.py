"""Records the referee's requests and their replies, and replays them.

A generator cannot be serialized, but a referee is a pure function of the replies that it gets.
So one log serves for crash recovery, checkpoints and transcripts: the referee runs again from the
start, and reads replies from the log until that is exhausted.
"""

import time
import typing
import zlib
from collections.abc import Iterator
from typing import Any

from simulator.core import frames
from simulator.core.frames import Reply, Request
from simulator.core.ledger import LedgerDelta
from simulator.core.player_runtime import Snapshot
from simulator.core.reducer import PartialResult, Reducer
from simulator.core.transport import Reduction, RequestPlan, Transport
from simulator.errors import RunError


class Recorder(typing.Protocol):
    """The destination of a log."""

    @property
    def is_full(self) -> bool:
        """Whether all further entries and snapshots are discarded, and so need not be created."""

    def record(self, entry: bytes) -> None: ...

    def save(self, snapshot: Snapshot) -> None:
        """Store the players' state as it is after the entries recorded so far."""


class MismatchError(RunError):
    """A referee that is rerun from a log deviates from it.

    Attributes:
        observation: The deviation alone, without the probable cause that the message may give.
    """

    def __init__(self, message: str, observation: str | None = None) -> None:
        super().__init__(message)
        self.observation = observation


def is_reduced_entry(entry: bytes) -> bool:
    """Whether a log entry holds partial results. Only those entries are msgpack maps."""
    return entry[0] >> 4 == 8


def _compute_checksum(request: Request, reducer: Reducer) -> int:
    """Hash a reduced request, apart from its step's name, which a later release may change."""
    step = "" if isinstance(request.step, str) else request.step
    checksum = zlib.crc32(frames.pack_request(request._replace(step=step, broadcast=None)))
    checksum = zlib.crc32(type(reducer).__name__.encode(), checksum)
    return checksum if request.broadcast is None else zlib.crc32(request.broadcast[0], checksum)


def _create_request_error(request: Request) -> MismatchError:
    return MismatchError(
        f"In round {request.round} the referee sent something other than what is "
        "recorded. It depends on more than its messages and coins, or it was edited.",
        f"the referee's request in round {request.round} differs from the recorded one",
    )


class RecordingTransport(Transport):
    """A transport that answers from `past` first, then from `live`, recording the latter.

    The log is a sequence of msgpack entries: a request followed by its replies, a reduced request
    with its partial results, or a query with its answer. While the log lasts it also determines
    how exchanges are split into requests, so that another engine can continue it.
    """

    def __init__(
        self,
        live: Transport,
        past: Iterator[bytes],
        recorder: Recorder,
        save_every_seconds: float | None,
    ) -> None:
        self._live, self._past, self._recorder = live, past, recorder
        self._save_interval = save_every_seconds
        self._next_save_time = time.monotonic() + (save_every_seconds or 0)
        self._planned_entry: bytes | None = None  # The logged request that `plan_request` read.
        self._planned_fields: Any = None

    def plan_request(self, reduction: Reduction | None) -> RequestPlan:
        entry = self._planned_entry = next(self._past, None)
        if entry is None:
            return self._live.plan_request(reduction)
        fields = self._planned_fields = frames.unpack(entry)
        if is_reduced_entry(entry):
            return RequestPlan(fields["block_count"], reduction is not None)
        # Any other kind of entry is reported by `fetch_replies`.
        return RequestPlan(max(1, len(fields[-1])) if isinstance(fields[-1], list) else 1)

    def fetch_replies(self, request: Request) -> Iterator[Reply]:
        if self._planned_entry is None and self._recorder.is_full:
            yield from self._live.fetch_replies(request)
            return
        entry = frames.pack_request(request)
        if self._planned_entry is not None:
            if self._planned_entry != entry:
                raise _create_request_error(request)
            for _ in request.calls:
                if (logged := next(self._past, None)) is None:
                    raise MismatchError(f"The record ends in the middle of round {request.round}.")
                yield frames.unpack_reply(logged)
            return
        self._save_snapshot_if_due()
        self._recorder.record(entry)
        for reply in self._live.fetch_replies(request):
            self._recorder.record(frames.pack_reply(reply))
            yield reply

    def reduce_replies(self, request: Request, reduction: Reduction, is_last: bool) -> LedgerDelta:
        if self._planned_entry is None and self._recorder.is_full:
            return self._live.reduce_replies(request, reduction, is_last)
        tree = reduction.tree
        checksum = _compute_checksum(request, tree.reducer)
        if self._planned_entry is not None:
            fields = self._planned_fields
            if fields["checksum"] != checksum:
                raise _create_request_error(request)
            tree.nodes = [PartialResult(*node) for node in fields["partial_results"]]
            delta = LedgerDelta(*fields["ledger_delta"])
            reduction.report_progress(delta.reply_count)
            return delta
        self._save_snapshot_if_due()
        delta = self._live.reduce_replies(request, reduction, is_last)
        if is_last:
            tree.compute_root()
        fields = {
            "block_count": len(request.calls),
            "checksum": checksum,
            "partial_results": [list(node) for node in tree.nodes],
            "ledger_delta": list(vars(delta).values()),
        }
        self._recorder.record(frames.pack(fields))
        return delta

    def query(self, kind: str, arguments: tuple[Any, ...]) -> bool:
        query_entry = frames.pack([kind, *arguments])
        logged = next(self._past, None)
        if logged is None:
            answer = self._live.query(kind, arguments)
            self._recorder.record(frames.pack([query_entry, answer]))
            return answer
        recorded = frames.unpack(logged)
        if is_reduced_entry(logged) or recorded[0] != query_entry:
            raise MismatchError("The referee asked the oracle something other than is recorded.")
        return bool(recorded[1])

    def _save_snapshot_if_due(self) -> None:
        start_time = time.monotonic()
        if self._save_interval is not None and start_time >= self._next_save_time:
            self._recorder.save(self._live.create_snapshot())
            # Large state is saved less often, so that saving stays a small part of the run.
            now = time.monotonic()
            self._next_save_time = now + (
                self._save_interval and max(self._save_interval, 20 * (now - start_time))
            )
