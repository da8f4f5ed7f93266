"""The referee actor: a process that runs the referee and receives only frames.

The referee is blocking code, so it runs in its own thread. Its notifications and requests to the
driver go through an event queue, which the driver polls.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import Any

import cloudpickle

from simulator.config import user_code
from simulator.core.message_log import RecordingTransport
from simulator.core.player_runtime import Snapshot
from simulator.core.session import run_session
from simulator.core.transport import Transport
from simulator.engines.base import limit_blas_threads
from simulator.engines.ray.attempt import AttemptConfig
from simulator.engines.ray.player_actor import Actor
from simulator.engines.ray.transport import ActorTransport
from simulator.errors import BittallyError, RunError

_FULL_COLLECTION_THRESHOLD = 1000
_MAX_QUEUE_BYTES = 2**22  # Above this, the referee blocks until the driver has polled.

Event = tuple[str, tuple[Any, ...]]  # A name and its arguments.


class _EventQueue:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._events: list[Event] = []
        self._byte_count = 0
        self._is_flushed = False
        self._responses: list[Any] = []
        self.progress: tuple[int, int, int] | None = None

    def enqueue_event(self, byte_count: int, name: str, *arguments: Any) -> None:
        if self._byte_count + byte_count > _MAX_QUEUE_BYTES:
            self.send_request(name, *arguments)
            return
        with self._condition:
            self._events.append((name, arguments))
            self._byte_count += byte_count + 64

    def send_request(self, name: str, *arguments: Any) -> Any:
        """Flush an event, and block until the driver responds."""
        with self._condition:
            self.flush_event(name, *arguments)
            self._condition.wait_for(lambda: self._responses)
            return self._responses.pop()

    def flush_event(self, name: str, *arguments: Any) -> None:
        """Enqueue an event, and end the driver's current poll."""
        with self._condition:
            self._events.append((name, arguments))
            self._is_flushed = True
            self._condition.notify_all()

    def drain_events(self, responses: list[Any], timeout: float) -> tuple[list[Event], bool]:
        """The queued events, and whether the last of them needs a response."""
        with self._condition:
            self._responses += responses
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._is_flushed, timeout)
            events, needs_response = self._events, self._is_flushed
            self._events, self._is_flushed, self._byte_count = [], False, 0
        return ([("progress", self.progress)] if self.progress else []) + events, needs_response


class _MonitorProxy:
    """Forwards calls from the referee's thread to the driver's `Monitor`."""

    def __init__(self, queue: _EventQueue, config: AttemptConfig) -> None:
        self._queue, self._config = queue, config
        self._remaining_bytes = config.max_log_bytes

    def progress(self, round_: int, reply_count: int, request_count: int) -> None:
        self._queue.progress = round_, reply_count, request_count

    def observe_round(self, round_: int, answer: Any) -> bool:
        if round_ < self._config.first_scored_round:
            return False
        pickled = cloudpickle.dumps(answer)  # Copied now, since the referee may mutate it.
        if self._config.has_target:
            return bool(self._queue.send_request("answered", round_, pickled))
        self._queue.enqueue_event(len(pickled), "answered", round_, pickled)
        return False

    @property
    def is_full(self) -> bool:
        return self._remaining_bytes < 0

    def record(self, entry: bytes) -> None:
        if not self.is_full:
            self._remaining_bytes -= len(entry)
            self._queue.enqueue_event(len(entry), "record", entry)

    def save(self, snapshot: Snapshot) -> None:
        if not self.is_full:
            self._queue.enqueue_event(sum(map(len, snapshot.values())), "save", snapshot)

    def read_log(self) -> Iterator[bytes]:
        while self._config.is_resumed and (entries := self._queue.send_request("read_log")):
            yield from entries


class RefereeActor(Actor):
    """Runs one attempt at a time."""

    def __init__(self) -> None:
        super().__init__()
        # The calls of one large request would trigger a full collection, which costs several times
        # as much as the request. Young objects are still collected as usual.
        gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)

    def start_attempt(
        self,
        sources: user_code.Sources,
        wrapped_context_ref: list[Any],
        player_actors: list[Any],
        config: AttemptConfig,
    ) -> None:
        context, oracle = self._load_object(sources, wrapped_context_ref)
        self._player_actors = player_actors  # Ray would otherwise reconnect to them in every run.
        queue = self._queue = _EventQueue()
        monitor = _MonitorProxy(queue, config)
        actor_transport = ActorTransport(context, player_actors, oracle, config)
        transport: Transport = actor_transport
        if config.max_log_bytes or config.is_resumed:
            log = monitor.read_log()
            transport = RecordingTransport(actor_transport, log, monitor, config.save_every_seconds)

        def run_referee() -> None:
            try:
                with contextlib.ExitStack() as stack:
                    stack.callback(actor_transport.client.close_connections)
                    # The limits of MKL and OpenMP are thread-local.
                    stack.enter_context(limit_blas_threads())
                    outcome = cloudpickle.dumps(run_session(context, transport, monitor))
                queue.flush_event("finished", outcome, actor_transport.client.byte_count)
            except BittallyError as error:
                queue.flush_event("failed", error)
            except BaseException as error:  # Without an event, the driver would poll forever.
                description = user_code.format_exception(error)
                queue.flush_event("failed", RunError(f"In the referee: {description}"))

        threading.Thread(target=run_referee, daemon=True).start()

    def poll_events(self, responses: list[Any], timeout: float) -> tuple[list[Event], bool]:
        return self._queue.drain_events(responses, timeout)
