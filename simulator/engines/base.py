"""The engine interface, its input and result types, and the limit on BLAS threads."""

import contextlib
import ctypes
import sys
import threading
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.machinery import PathFinder
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import Settings
from simulator.core.context import RunContext
from simulator.core.player_runtime import REPLY_TOTALS, PlayerRuntime
from simulator.core.player_scored import get_scored_state_name
from simulator.core.session import Outcome
from simulator.core.task import Task
from simulator.engines.monitor import Monitor
from simulator.errors import RunError

# Freeing an allocation this large raises glibc's dynamic mmap and trim thresholds. Otherwise every
# block of players page-faults its arrays again, which takes a third of a survey's time.
np.empty(30 * 2**20, np.uint8)


@dataclass(frozen=True)
class Job:
    """One trial. The referee receives only `run_context`."""

    run_context: RunContext
    task: Task
    truth: Any
    scores_replies: bool = False  # See `PlayerRuntime`.

    @property
    def scored_state_name(self) -> str | None:
        """The name of the players' state that an engine returns at the end of the run, if any."""
        return REPLY_TOTALS if self.scores_replies else get_scored_state_name(self.task)

    def create_runtime(self, local_player_count: int | None = None) -> PlayerRuntime:
        return PlayerRuntime(
            self.run_context, self.task, self.truth, None, local_player_count, self.scores_replies
        )

    @property
    def classes(self) -> list[type]:
        return [*iterate_classes(self.run_context.protocol), *iterate_classes(self.task)]


@dataclass(frozen=True)
class EngineResult:
    """An outcome with transport statistics, which are not counted as communication cost."""

    outcome: Outcome
    transport_bytes: int = 0
    recoveries: int = 0
    # The state that `Job.scored_state_name` names, by block index.
    player_state: Mapping[int, Array] = field(default_factory=dict)


class Engine(typing.Protocol):
    def run(self, job: Job, monitor: Monitor) -> EngineResult: ...


def iterate_classes(settings: Settings) -> Iterator[type]:
    """The classes of some settings and of all their parts, and the classes that they refer to."""
    yield type(settings)
    yield from settings.get_referenced_classes()
    for name in settings.fields():
        if isinstance(part := getattr(settings, name), Settings):
            yield from iterate_classes(part)


def query_oracle(oracle: Any, kind: str, arguments: tuple[Any, ...]) -> bool:
    if kind.startswith("_") or not hasattr(oracle, kind):
        raise RunError(f"This task has no oracle for {kind!r} queries")
    return bool(getattr(oracle, kind)(*arguments))


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """The search takes milliseconds, so it is repeated only when `module_count` has changed."""
    import scipy
    from threadpoolctl import ThreadpoolController

    # SciPy has its own BLAS, which a protocol may load during the run. Loading the extension that
    # links to it takes milliseconds, whereas importing scipy.linalg takes 0.13 s.
    spec = PathFinder.find_spec("cython_blas", [f"{scipy.__path__[0]}/linalg"])
    assert spec is not None, "scipy.linalg.cython_blas is a public module of SciPy"
    ctypes.CDLL(spec.origin)
    return ThreadpoolController()


class _ThreadPoolLimiter:
    """Limits thread pools to one thread for runs that may overlap in different Python threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run_count = 0
        self._deferred_sizes: dict[Any, int] = {}  # Restored when `_run_count` reaches 0.

    def limit_pools(self, controller: Any) -> dict[Any, int]:
        """Returns the previous size of each pool that was changed."""
        with self._lock:
            sizes = {p: size for p in controller.lib_controllers if (size := p.num_threads) != 1}
            for pool in sizes:
                pool.set_num_threads(1)
            self._run_count += 1
            return sizes

    def restore_pools(self, controller: Any, sizes: dict[Any, int]) -> None:
        with self._lock:
            self._run_count -= 1
            if self._run_count:
                self._deferred_sizes |= {p: sizes.pop(p) for p in _select_process_wide([*sizes])}
            else:
                sizes, self._deferred_sizes = sizes | self._deferred_sizes, {}
            for pool, size in sizes.items():
                pool.set_num_threads(size)
            # threadpoolctl 3.8 ignores other threads' changes until this one leaves such a block.
            with controller.limit(limits=None):
                pass


def _select_process_wide(limited_pools: list[Any]) -> list[Any]:
    """The pools whose limit a new thread also sees. The scope depends on library and version."""
    selected: list[Any] = []
    if limited_pools:
        candidates = (pool for pool in limited_pools if pool.num_threads == 1)
        thread = threading.Thread(target=selected.extend, args=(candidates,))
        thread.start()
        thread.join()
    return selected


_limiter = _ThreadPoolLimiter()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, since the last bits of results depend on the count.

    Blocks in different threads may overlap. The last one to exit restores the process-wide limits.
    """
    controller = _find_thread_pools(len(sys.modules))
    # PyTorch links its BLAS statically, so threadpoolctl cannot limit it.
    torch = sys.modules.get("torch")
    torch_thread_count = torch.get_num_threads() if torch else 1
    previous_sizes = _limiter.limit_pools(controller)
    try:
        if torch and torch_thread_count > 1:
            torch.set_num_threads(1)
        yield
    finally:
        if torch and torch_thread_count > 1:
            torch.set_num_threads(torch_thread_count)
        _limiter.restore_pools(controller, previous_sizes)
