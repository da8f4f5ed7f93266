"""Runs functions in threads that switch only where they wait, so shared state needs no locks."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

_MAX_THREAD_COUNT = 64

_Value = TypeVar("_Value")


class CooperativeThreads:
    """At most one of the functions runs outside `suspend_thread` at any time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_active = self._is_cancelled = False

    def run_functions(self, functions: Sequence[Callable[[], _Value]]) -> list[_Value]:
        """Return the results in order, or raise the first error in that order.

        After an error or an interrupt, the other functions are cancelled in `suspend_thread`.
        """
        self._is_active, self._is_cancelled = True, False
        executor = ThreadPoolExecutor(_MAX_THREAD_COUNT)
        try:
            return list(executor.map(self._run_function, functions))
        finally:
            self._is_cancelled = True
            executor.shutdown(cancel_futures=True)
            self._is_active = False

    def _run_function(self, function: Callable[[], _Value]) -> _Value:
        with self._lock:
            self._raise_if_cancelled()
            return function()

    @contextlib.contextmanager
    def suspend_thread(self) -> Iterator[None]:
        """Let other functions run during the `with` block. No effect outside `run_functions`."""
        if not self._is_active:
            yield
            return
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
        self._raise_if_cancelled()

    def _raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise CancelledError
