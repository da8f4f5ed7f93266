"""Defers Ctrl-C over code that cannot be interrupted safely."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver a SIGINT that arrives during the `with` block at the end of the block."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    deferred_signals: list[int] = []
    previous_handler = signal.signal(
        signal.SIGINT, lambda number, frame: deferred_signals.append(number)
    )
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if deferred_signals:
            signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def mask_child_interrupts() -> Iterator[None]:
    """Make `multiprocessing` children that start in the block inherit a mask that blocks SIGINT.

    A terminal sends SIGINT to the whole process group, and a child that is still importing would
    print a traceback. Windows has no signal masks.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Its first start unblocks SIGINT in the calling thread.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
