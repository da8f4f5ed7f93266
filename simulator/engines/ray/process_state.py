"""Overrides and restores the process-wide state that Ray reads or changes."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping


def _update_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables during a `with` block. A value of None removes a variable."""
    previous_values = {name: os.environ.get(name) for name in values}
    _update_environment(values)
    try:
        yield
    finally:
        _update_environment(previous_values)


@contextlib.contextmanager
def override_constants(**values: object) -> Iterator[None]:
    """Override constants that Ray reads from the environment at import, which may be past."""
    from ray._private import ray_constants

    previous_values = {name: getattr(ray_constants, name) for name in values}
    vars(ray_constants).update(values)
    try:
        yield
    finally:
        vars(ray_constants).update(previous_values)


def reset_token_cache() -> None:
    """Make Ray read its authentication mode and token again. It caches the first it uses."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")  # First, or a closing connection could cache the previous token again.
    AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def preserve_hooks(connection: contextlib.ExitStack) -> Iterator[None]:
    """Undo the changes of `import ray` and `ray.init` to `breakpoint()` and the exception hook.

    A program's own SIGTERM handler is restored too. If it has none, Ray's handler, which raises
    `SystemExit` and so stops a private cluster, stays until `connection` is closed.
    """
    exception_hook, sigterm_handler = sys.excepthook, signal.getsignal(signal.SIGTERM)
    with contextlib.ExitStack() as stack:
        if sigterm_handler is not None and threading.current_thread() is threading.main_thread():
            owner = connection if sigterm_handler is signal.SIG_DFL else stack
            owner.callback(signal.signal, signal.SIGTERM, sigterm_handler)
        stack.callback(setattr, sys, "excepthook", exception_hook)
        stack.callback(
            _update_environment, {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}
        )
        yield
