"""The player actor: a process that runs some blocks of players."""

import contextlib
import pickle
import signal
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray

from simulator.arrays import Array
from simulator.config import user_code
from simulator.core.aggregates import WeightedSum
from simulator.core.frames import BlockRequest, Request
from simulator.core.local_reduction import LocalReducer, ReducerPlacementError
from simulator.core.placement import BlockPlacement
from simulator.core.player_runtime import Snapshot
from simulator.engines.base import Job, limit_blas_threads
from simulator.engines.ray import channels
from simulator.engines.ray.versions import get_package_versions
from simulator.errors import BittallyError, RunError

# A reduction returns its progress after the first block that ends later than this.
_SLICE_SECONDS = 5.0

# The number of calls done so far, the number of players in those of this slice, the error of the
# next call if it failed, and after the last call the partial results and the ledger delta.
ReductionStatus = tuple[int, int, BittallyError | None, tuple[list[Any], list[Any]] | None]


class Actor:
    """The base class of the player actor and the referee actor."""

    def __init__(self) -> None:
        self._thread_limit = contextlib.ExitStack()

    def get_versions(self) -> dict[str, str]:
        return get_package_versions()

    def _load_object(self, sources: user_code.Sources, wrapped_ref: list[Any]) -> Any:
        """Install `sources`, then unpickle an object. Ray would resolve a bare reference first."""
        user_code.install_sources(sources)
        try:
            value = ray.get(wrapped_ref[0])
        except ray.exceptions.RaySystemError as error:
            cause = error.client_exc
            raise RunError(f"A node cannot load the strategy or its data: {cause!r}") from error
        self._thread_limit.close()
        self._thread_limit.enter_context(limit_blas_threads())
        return value


class StepTimer:
    """Raises TimeoutError inside a block after `timeout` seconds, so that it has a traceback.

    It does nothing on Windows, which has no SIGALRM. The referee's timeout then ends the run.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._is_supported = hasattr(signal, "SIGALRM")
        if self._is_supported:
            signal.signal(signal.SIGALRM, self._raise_timeout)

    def _raise_timeout(self, signal_number: int, frame: Any) -> None:
        raise TimeoutError(f"the step exceeded timeout={self._timeout:g} s. Increase the timeout")

    def __enter__(self) -> None:
        if self._is_supported:
            signal.setitimer(signal.ITIMER_REAL, self._timeout)

    def __exit__(self, *exception_info: object) -> None:
        if self._is_supported:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _build_request(header: tuple[Any, ...], posts: list[Any], calls: list[Any]) -> Request:
    """`header` has the fields that all actors share, up to the broadcast."""
    return Request._make((*header, posts, [BlockRequest(*call) for call in calls]))


class PlayerSession:
    """One attempt's blocks on one actor. The referee calls its public methods."""

    def __init__(self, job: Job, timeout: float, actor_index: int, actor_count: int) -> None:
        context = self._context = job.run_context
        placement = BlockPlacement(context.block_count, context.block_size, actor_count)
        player_count = placement.count_blocks(actor_index) * context.block_size
        self.runtime = job.create_runtime(min(player_count, context.view.players))
        self._local_reducer = LocalReducer(context, self.runtime, placement)
        self._timer, self._slice_seconds = StepTimer(timeout), min(_SLICE_SECONDS, timeout / 10)
        self._reducer: Any = None
        self._reducer_state = b""
        self._calls: list[BlockRequest] = []
        self._progress: Iterator[None] = iter(())
        self._done_count = 0

    def fetch_replies(
        self, header: tuple[Any, ...], calls: list[Any], posts: list[Any]
    ) -> tuple[list[Any], BittallyError | None]:
        """Return the blocks' replies; after a failure, the preceding replies and the error."""
        replies: list[Any] = []
        request = _build_request(header, posts, calls)
        try:
            with self._timer:
                for reply in self.runtime.handle_request(request):
                    replies.append(tuple(reply))
        except BittallyError as error:
            return replies, error
        return replies, None

    def start_reduction(
        self, shared: tuple[Any, bytes | None], calls: list[Any], blocks: tuple[int, int]
    ) -> ReductionStatus:
        """Reduce the replies to a request. `shared` has its header, and the reducer if new."""
        header, pickled_reducer = shared
        if pickled_reducer is not None:
            try:
                self._reducer = pickle.loads(pickled_reducer)
            except Exception as error:
                raise ReducerPlacementError(f"The reducer cannot be loaded: {error!r}") from None
            self._reducer_state = self._serialize_reducer()
        request = _build_request(header, [], calls)
        self._calls, self._done_count = request.calls, 0
        self._progress = self._local_reducer.reduce_request(request, self._reducer, range(*blocks))
        return self.continue_reduction()

    def continue_reduction(self) -> ReductionStatus:
        end_time, player_count = time.monotonic() + self._slice_seconds, 0
        try:
            with self._timer:
                for _ in self._progress:
                    player_count += self._context.count_players(*self._calls[self._done_count][:2])
                    self._done_count += 1
                    if self._done_count < len(self._calls) and time.monotonic() > end_time:
                        return self._done_count, player_count, None, None
        except BittallyError as error:
            return self._done_count, player_count, error, None
        partial_results = [tuple(node) for node in self._local_reducer.pop_partial_results()]
        if self._serialize_reducer() != self._reducer_state:
            raise ReducerPlacementError("The reducer modified its attributes")
        delta = list(vars(self._local_reducer.delta).values())
        return self._done_count, player_count, None, (partial_results, delta)

    def _serialize_reducer(self) -> bytes:
        """Return what a reducer must leave unchanged, such as a random generator of `key=`."""
        if type(self._reducer) is WeightedSum:
            return b""
        try:
            return user_code.serialize_value(self._reducer)
        except Exception as error:
            raise ReducerPlacementError(f"The reducer cannot be pickled: {error!r}") from None

    def create_snapshot(self) -> Snapshot:
        return self.runtime.create_snapshot()


class PlayerActor(Actor):
    """Each message carries its attempt ID, and those of an abandoned attempt are rejected."""

    _attempt_id = 0
    _session: PlayerSession

    def load_job(
        self,
        attempt_id: int,
        sources: user_code.Sources,
        wrapped_job_ref: list[Any],
        snapshot: Snapshot,
        timeout: float,
        actor_index: int,
        actor_count: int,
    ) -> None:
        job = self._load_object(sources, wrapped_job_ref)
        self._attempt_id = attempt_id
        self._session = PlayerSession(job, timeout, actor_index, actor_count)
        self._session.runtime.restore_snapshot(snapshot)

    @np.errstate(over="ignore", invalid="ignore")
    def handle_message(self, message: bytes, shared: bytes) -> bytes:
        """Call a method of the session, as `ActorClient.send_call` requests.

        The arguments and the result are bytes, which Ray transfers without pickling.
        """
        attempt_id, method, arguments = pickle.loads(message)
        try:
            if attempt_id != self._attempt_id:
                raise RunError("A player actor has unloaded this run.")
            if shared:
                arguments = pickle.loads(shared), *arguments
            response = getattr(self._session, method)(*arguments), None
        except BittallyError as error:
            return pickle.dumps((None, error))
        return pickle.dumps(response, pickle.HIGHEST_PROTOCOL)

    def serve_connection(self, address: tuple[str, int], key: bytes, actor_index: int) -> None:
        channels.serve_connection(address, key, actor_index, self.handle_message)

    def get_state(self, name: str) -> dict[int, Array]:
        return self._session.runtime.get_state(name)

    def unload_job(self) -> None:
        self._attempt_id = 0
        vars(self).pop("_session", None)
