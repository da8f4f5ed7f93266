"""`RayEngine`. Ray is imported only on entry, since its privacy settings must come first."""

import contextlib
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from simulator.engines.base import EngineResult, Job
from simulator.engines.checkpoint import Checkpoint
from simulator.engines.monitor import Monitor
from simulator.engines.ray.cluster import connect_to_cluster
from simulator.engines.ray.versions import get_package_versions
from simulator.errors import BittallyError, InputError, RunError

if TYPE_CHECKING:
    from simulator.engines.ray.actor_pool import ActorPool
    from simulator.engines.ray.shared_files import FileBundle, FileStore


class RayEngine:
    """Runs protocols on a referee actor and player actors, inside a `with` block.

    It joins the cluster at `address`, or the one this program is connected to, and leaves it
    running. Otherwise it starts a private cluster, and stops it at the end of the block.
    Threads may share an engine; their runs execute one at a time.

    Args:
        actors: The number of player actors; by default one per core of the cluster, or one per GPU
            if the task needs them.
        address: HOST:PORT of a cluster's head, or "auto".
        timeout: Seconds that an actor may take over one call before the run fails.
        save_every: Seconds between the snapshots that recovery restores. With None nothing is
            logged, and recovery restarts the run.

    >>> with RayEngine(actors=2) as engine:  # doctest: +SKIP
    ...     result = run("send-sample", n=1024, engine=engine)
    """

    def __init__(
        self,
        actors: int | None = None,
        *,
        address: str | None = None,
        timeout: float = 600.0,
        save_every: float | None = 1.0,
    ) -> None:
        if actors is not None and not 1 <= actors <= 10_000:
            raise InputError(f"The number of actors must be 1 to 10,000; got {actors}.")
        if not 0 < timeout <= 1e8:
            raise InputError(f"The timeout must be above 0 and at most 1e8 seconds; got {timeout}.")
        self._actor_count, self._address = actors, address
        self._timeout, self._save_every = timeout, save_every
        self._exit_stack: contextlib.ExitStack | None = None
        self._actor_pool: ActorPool | None = None
        self._file_store: FileStore | None = None
        self._task_refs: set[Any] = set()
        self._entry_lock = threading.Lock()  # Held for the whole `with` block.
        self._run_lock = threading.RLock()
        self._is_running = False

    def __enter__(self) -> Self:
        if not self._entry_lock.acquire(blocking=False):
            raise InputError("This RayEngine is already in a `with` block. Enter it only once.")
        with contextlib.ExitStack() as stack:
            stack.callback(self._entry_lock.release)
            stack.enter_context(connect_to_cluster(self._address))
            stack.callback(self._release_resources)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        stack, self._exit_stack = self._exit_stack, None
        if stack is not None:
            stack.close()

    def _release_resources(self) -> None:
        import ray

        for task_ref in list(self._task_refs) if ray.is_initialized() else []:
            ray.cancel(task_ref, force=True)
        if self._actor_pool is not None:
            self._actor_pool.close()
        with self._run_lock:  # A run in another thread must end before Ray is disconnected.
            if self._actor_pool is not None:
                self._actor_pool.remove_all_actors()
            self._actor_pool = None
        file_store, self._file_store = self._file_store, None
        if file_store is not None:
            file_store.close()

    def _require_connection(self) -> None:
        if self._exit_stack is None:
            raise InputError("Use the engine inside a block: with RayEngine() as engine: ...")
        import ray

        # A Ray call on a disconnected driver would start a cluster with Ray's public defaults.
        if not ray.is_initialized():
            raise RunError("Ray was shut down inside the RayEngine's `with` block.")

    @property
    def cores(self) -> int:
        """The number of cores in the cluster."""
        self._require_connection()
        import ray

        return max(1, math.floor(ray.cluster_resources().get("CPU", 0)))

    @property
    def actor_pool(self) -> "ActorPool":
        return self._select_actor_pool(self._actor_pool is not None and self._actor_pool.uses_gpus)

    def _select_actor_pool(self, uses_gpus: bool) -> "ActorPool":
        """Return the pool, after replacing it if it differs in `uses_gpus`."""
        self._require_connection()
        from simulator.engines.ray.actor_pool import ActorPool

        if self._actor_pool is None or self._actor_pool.uses_gpus != uses_gpus:
            count = self._actor_count or (None if uses_gpus else self.cores)
            previous_pool, self._actor_pool = self._actor_pool, ActorPool(count, uses_gpus)
            if previous_pool is not None:
                previous_pool.close()
        return self._actor_pool

    def run(self, job: Job, monitor: Monitor) -> EngineResult:
        with self._run_lock, contextlib.ExitStack() as stack:
            if self._is_running:
                raise InputError(
                    "A run cannot start inside another run on the same RayEngine, such as from "
                    "its progress= callback. Use a second engine."
                )
            actor_pool = self._select_actor_pool(job.task.needs_gpu())
            from simulator.engines.ray.driver import run_with_recovery

            if monitor.checkpoint is None and self._save_every is not None:
                temporary = Checkpoint(None, None, every_seconds=self._save_every)
                monitor.checkpoint = stack.enter_context(contextlib.closing(temporary))
            try:
                self._is_running = True
                return run_with_recovery(actor_pool, job, monitor, self._timeout)
            except BaseException:
                actor_pool.remove_all_actors()  # They may still be executing the failed run.
                raise
            finally:
                self._is_running = False

    def share_files(self, files: Mapping[str, Path]) -> "FileBundle":
        """Send `files` to the cluster, each under the relative path that is its key.

        The copies on the nodes are removed at the end of the `with` block.
        """
        self._require_connection()
        from simulator.engines.ray.shared_files import FileStore

        with self._run_lock:
            self._file_store = self._file_store or FileStore()
            return self._file_store.share_files(files)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Run `function(*arguments)` as a Ray task. Studies distribute their trials this way."""
        self._require_connection()
        from simulator.engines.ray.tasks import call_function

        task_ref = call_function.remote(get_package_versions(), function, arguments)
        self._task_refs.add(task_ref)
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def forward_result(ray_future: Future[Any]) -> None:
            self._task_refs.discard(task_ref)
            if (error := ray_future.exception()) is None:
                future.set_result(ray_future.result())
            elif (cause := getattr(error, "cause", None)) is None:
                future.set_exception(BrokenExecutor(str(error)))
            else:
                future.set_exception(cause if isinstance(cause, BittallyError) else RunError(error))

        task_ref.future().add_done_callback(forward_result)
        return future
