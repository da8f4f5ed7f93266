"""Distributes independent function calls over local processes or a Ray cluster."""

import contextlib
import itertools
import math
import os
import queue
import signal
import sys
import threading
import time
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from pathlib import Path
from typing import Any, Self

from simulator.config.user_code import SerializedPayload, Sources, collect_sources
from simulator.engines.interrupts import defer_interrupts, mask_child_interrupts
from simulator.errors import InputError, RunError
from simulator.studies.cooperative_threads import CooperativeThreads
from simulator.studies.input_files import InputFiles, SharedFiles, share_input_files

# Starting processes takes about this long, so a shorter study runs in this process.
_SECONDS_BEFORE_POOL = 0.5
# The interval at which a cluster's cores are counted again.
_POLL_SECONDS = 0.25

_Value = typing.TypeVar("_Value")


class Cluster(typing.Protocol):
    """A remote executor for trials, such as `RayEngine`."""

    @property
    def cores(self) -> int: ...

    def share_files(self, files: Mapping[str, Path]) -> SharedFiles: ...

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...


class WorkerDiedError(RunError):
    """A worker process exited during a call."""


def _deserialize_and_call(payload: SerializedPayload, input_files: InputFiles | None) -> Any:
    function, arguments = payload.open()
    with input_files.redirect_paths(arguments) if input_files else contextlib.nullcontext():
        return function(*arguments)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles SIGINT and kills its workers.
    sys.stdout = sys.stderr  # A strategy's output must not corrupt the JSON on standard output.
    threading.Thread(target=_exit_after_parent, args=(parent_pid,), daemon=True).start()


def _exit_after_parent(parent_pid: int) -> None:
    import psutil

    # `os.getppid` is no substitute: on Windows it keeps its value after the parent has exited.
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


class Workers:
    """A process pool, or a share of a cluster, for the duration of a `with` block.

    Args:
        jobs: The number of parallel calls; by default one per core. With 1 and no `cluster`,
            `map` runs in process.
        cluster: The executor to use instead of local processes.
    """

    def __init__(self, jobs: int | None = None, cluster: Cluster | None = None) -> None:
        if jobs is not None and jobs < 1:
            raise InputError(f"The number of jobs must be at least 1; got {jobs}.")
        self._jobs, self._cluster = jobs, cluster
        self._core_count, self._core_count_expiry = 0, -math.inf
        self._pool: Any = None
        self._in_process_seconds = 0.0
        self._pending_count = 0
        self._threads = CooperativeThreads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_pool()

    @property
    def size(self) -> int:
        """The number of calls that run in parallel. It changes with a cluster's nodes."""
        if self._cluster is None:
            from joblib import cpu_count

            self._core_count = self._core_count or self._jobs or cpu_count()
            return self._core_count
        if time.monotonic() >= self._core_count_expiry:
            self._core_count = self._cluster.cores
            self._core_count_expiry = time.monotonic() + _POLL_SECONDS
        return min(self._core_count, self._jobs or self._core_count)

    @property
    def max_pending_count(self) -> int:
        """The most calls that are running or queued.

        Ray's autoscaler adds nodes for queued tasks, so it doubles a cluster while calls remain,
        or grows it to `jobs` cores. Ray would run any call beyond `jobs` on an idle core.
        """
        return self._jobs if self._jobs and self._cluster is not None else 2 * self.size

    @property
    def has_independent_calls(self) -> bool:
        """Whether other calls survive the death of a worker. A local pool loses all of them."""
        return self._cluster is not None

    def map(
        self, function: Callable[..., Any], calls: Iterable[Sequence[Any]], classes: Iterable[type]
    ) -> Iterator[tuple[Sequence[Any], Any]]:
        """(arguments, `function(*arguments)`) for each of `calls`, as each finishes.

        `calls` is polled again after every result, up to `max_pending_count`. `classes` are those
        whose code the calls need, such as `Experiment.classes`. A call should take tens of
        milliseconds or more. On a cluster, the files of each `Experiment` in a call's arguments
        are sent with it.

        Raises:
            WorkerDiedError: At once, or after all other calls if `has_independent_calls`.
        """
        calls, sources = iter(calls), collect_sources(classes)
        while self._should_run_in_process() and (arguments := next(calls, None)) is not None:
            start_time = time.monotonic()
            value = function(*arguments)
            self._in_process_seconds += time.monotonic() - start_time
            yield arguments, value
        failure: BaseException | None = None
        try:
            for arguments, future in self._complete_calls(function, calls, sources):
                if self.has_independent_calls and isinstance(future.exception(), BrokenExecutor):
                    failure = future.exception()
                else:
                    yield arguments, future.result()
        except BrokenExecutor as error:
            self._stop_pool()
            failure = error
        if failure is not None:
            raise WorkerDiedError(
                "A worker process died; it may have run out of memory."
            ) from failure

    def _complete_calls(
        self, function: Callable[..., Any], calls: Iterator[Sequence[Any]], sources: Sources
    ) -> Iterator[tuple[Sequence[Any], Future[Any]]]:
        """Submit `calls` as capacity allows, and yield each with its finished future."""
        pending_calls: dict[Future[Any], Sequence[Any]] = {}
        try:
            while True:
                capacity = max(0, self.max_pending_count - self._pending_count)
                for arguments in itertools.islice(calls, capacity):
                    pending_calls[self._submit_call(function, arguments, sources)] = arguments
                    self._pending_count += 1
                if capacity and not pending_calls:
                    return
                with self._threads.suspend_thread():
                    if not pending_calls:  # Other threads' calls take all of the capacity.
                        time.sleep(_POLL_SECONDS)
                    # The timeout lets new nodes receive calls before any running call ends.
                    finished_futures = wait(pending_calls, _POLL_SECONDS, FIRST_COMPLETED).done
                for future in finished_futures:
                    self._pending_count -= 1
                    yield pending_calls.pop(future), future
        finally:
            self._pending_count -= len(pending_calls)

    def run_interleaved(self, functions: Sequence[Callable[[], _Value]]) -> list[_Value]:
        """The results of `functions`, which call `map` and are independent of each other.

        On a cluster, one runs while the others wait in `map`, so that their calls add up.
        """
        if self._cluster is None or len(functions) < 2:
            return [function() for function in functions]
        return self._threads.run_functions(functions)

    def _submit_call(
        self, function: Callable[..., Any], arguments: Sequence[Any], sources: Sources
    ) -> Future[Any]:
        cluster = self._cluster
        input_files = None if cluster is None else share_input_files(arguments, cluster.share_files)
        payload = SerializedPayload.from_value((function, arguments), sources)
        return self.submit(_deserialize_and_call, payload, input_files)

    def start(self) -> None:
        """Make `map` use worker processes from its first call, unless `jobs` is 1."""
        self._in_process_seconds = float("inf")

    def _should_run_in_process(self) -> bool:
        return self._cluster is None and (
            self.size == 1 or self._in_process_seconds < _SECONDS_BEFORE_POOL
        )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start one call in another process. User code must be passed in a `SerializedPayload`."""
        if self._cluster is not None:
            return self._cluster.submit(function, *arguments)
        from joblib.externals.loky import ProcessPoolExecutor

        # An interrupt inside `submit` would leave processes that the pool does not know of.
        with defer_interrupts():
            self._pool = self._pool or ProcessPoolExecutor(
                self.size,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
                env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
            with mask_child_interrupts():
                return typing.cast(Future[Any], self._pool.submit(function, *arguments))

    def _stop_pool(self) -> None:
        """Kill the workers. No pending future may have been cancelled.

        Loky's manager thread raises on a cancelled future before it kills the workers, and the
        interpreter then waits for them at exit.
        """
        if self._pool is None:
            return
        with defer_interrupts():
            pool, self._pool = self._pool, None
            # The manager thread also raises, after the kill, on any call that is not dispatched.
            with contextlib.suppress(queue.Empty):
                while True:
                    pool._work_ids.get_nowait()
            pool.shutdown(wait=True, kill_workers=True)
