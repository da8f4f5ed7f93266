"""Starting a private Ray cluster, or joining the user's."""

import contextlib
import logging
import os
import secrets
import shutil
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from simulator.engines.interrupts import defer_interrupts
from simulator.engines.ray.process_state import (
    override_constants,
    override_environment,
    preserve_hooks,
    reset_token_cache,
)
from simulator.errors import InputError, RunError

# Ray creates sockets in its directory. A socket path may have 107 bytes on Linux and 103 on macOS.
_MAX_PARENT_PATH_BYTES = 21
# `os.path.expanduser` reads HOME on POSIX and USERPROFILE on Windows.
_HOME_VARIABLES = ("HOME", "USERPROFILE")
# `ray job submit` sets these. They refer to the job's cluster and to packages stored in it.
_JOB_VARIABLES = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_ADDRESS")

_connection_condition = threading.Condition()
# The thread of each engine that uses a connection that it did not open.
_sharing_threads: list[threading.Thread] = []


def _create_temporary_directory() -> Path:
    """A directory whose path is short enough for Ray's sockets. On Windows, Ray uses TCP."""
    parent = tempfile.gettempdir()
    if sys.platform != "win32" and len(os.fsencode(parent)) > _MAX_PARENT_PATH_BYTES:
        try:
            return Path(tempfile.mkdtemp(prefix="bittally-", dir="/tmp"))
        except OSError as error:
            raise InputError(
                f"The temporary directory {parent} is too long for Ray's sockets, and /tmp cannot "
                f"be used ({error.strerror}). Set TMPDIR to a path of at most "
                f"{_MAX_PARENT_PATH_BYTES} bytes."
            ) from error
    return Path(tempfile.mkdtemp(prefix="bittally-"))


@contextlib.contextmanager
def configure_private_cluster() -> Iterator[tuple[Path, Mapping[str, str]]]:
    """Configure Ray to listen on loopback only, require a token and make no outbound requests.

    Yields a temporary directory for Ray, and the variables that its processes must start with.
    """
    session_variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    temporary_directory = _create_temporary_directory()
    start_variables = dict.fromkeys((*_HOME_VARIABLES, "TMPDIR"), str(temporary_directory))
    start_variables["PYTHONUSERBASE"] = site.getuserbase()
    try:
        # Without this file in its home directory, Ray queries cloud metadata addresses.
        (temporary_directory / "ray_bootstrap_config.yaml").write_bytes(b"{}\n")
        with (
            override_environment(session_variables),
            override_constants(ENABLE_RAY_CLUSTER=False),
        ):
            reset_token_cache()
            yield temporary_directory, start_variables
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        if "ray" in sys.modules:
            reset_token_cache()


@contextlib.contextmanager
def _start_private_cluster() -> Iterator[None]:
    home = os.path.expanduser("~")  # Unchanged if the user has no home directory.
    actor_variables = {name: os.environ.get(name, home) for name in _HOME_VARIABLES if home != "~"}
    with configure_private_cluster() as (temporary_directory, start_variables):
        import ray
        from joblib import cpu_count

        try:
            # Ray cannot clean up after an interrupted start or shutdown.
            # Under `uv run`, Ray would upload the working directory and build a new environment.
            with (
                defer_interrupts(),
                override_environment({**dict.fromkeys(_JOB_VARIABLES), **start_variables}),
                override_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
            ):
                try:
                    ray.init(
                        address="local",
                        num_cpus=cpu_count(),  # Ray's own count ignores the affinity mask.
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        runtime_env={"env_vars": actor_variables},
                        _temp_dir=str(temporary_directory),
                    )
                except Exception as error:
                    raise RunError(f"Ray did not start: {error}") from error
            yield
        finally:
            with defer_interrupts():
                _stop_cluster(temporary_directory)


def _stop_cluster(temporary_directory: Path) -> None:
    """Shut down Ray, and kill its agent processes, which would otherwise exit a minute later."""
    import psutil
    import ray

    marker, processes = str(temporary_directory), []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TMPDIR") == marker or marker in " ".join(process.cmdline()):
                processes += [process, *process.children(recursive=True)]
    ray.shutdown()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=0.2)


@contextlib.contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    _require_listener(address)
    # With its default timeouts, Ray retries for about 14 minutes.
    timeout_variables = {
        "RAY_gcs_server_port_wait_time_s": "1",
        "RAY_py_gcs_connect_timeout_s": "5",
    }
    with override_environment(timeout_variables):
        import ray

        reset_token_cache()
        try:
            with override_constants(
                RAY_ENABLE_UV_RUN_RUNTIME_ENV=False, GCS_SERVER_REQUEST_TIMEOUT_SECONDS=5
            ):
                ray.init(address=address, logging_level=logging.ERROR)
        except Exception as error:
            ray.shutdown()
            raise InputError(
                f"Cannot join Ray at {address}: {_format_connection_error(error)}"
            ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        target = parts.hostname, parts.port
    except ValueError:
        target = None, None
    if "://" in address or not target[0] or not target[1]:
        raise InputError(
            f"An address is HOST:PORT, as `ray start --head` prints it, or auto; got {address!r}."
        )
    try:
        socket.create_connection((target[0], target[1]), timeout=5).close()
    except OSError as error:
        raise InputError(
            f"No server is listening at {address} ({error.strerror or error}). Check it with "
            "`ray status --address`, or use --ray for a private cluster."
        ) from error


def _format_connection_error(error: Exception) -> str:
    text = " ".join(str(error).split())
    if "version mismatch" in text.lower():
        return f"{text} Install the cluster's versions of Ray and Python here."
    if "token" in text.lower():
        return text
    return f"{text} Run this on one of the cluster's nodes, with the address of its head."


@contextlib.contextmanager
def connect_to_cluster(address: str | None) -> Iterator[None]:
    """Connect to Ray for the duration of a `with` block, or share this process's connection."""
    with contextlib.ExitStack() as stack:
        with _connection_condition:
            ray = sys.modules.get("ray")
            if ray is None or not ray.is_initialized():
                stack.enter_context(_open_connection(address))
            else:
                current_address = ray.get_runtime_context().gcs_address
                if address not in (None, "auto", current_address):
                    raise InputError(
                        f"This program is connected to Ray at {current_address}, not {address}."
                    )
                _sharing_threads.append(threading.current_thread())
                stack.callback(_release_shared_connection, threading.current_thread())
        yield


@contextlib.contextmanager
def _open_connection(address: str | None) -> Iterator[None]:
    """Connect, and disconnect only when the engines of all other threads have exited.

    The connection cannot be handed over: Ray's processes die with the thread that started them.
    """
    with contextlib.ExitStack() as stack, preserve_hooks(stack):
        stack.enter_context(_start_private_cluster() if address is None else _join_cluster(address))
        connection = stack.pop_all()
    try:
        yield
    finally:
        with _connection_condition, connection:
            _connection_condition.wait_for(
                lambda: set(_sharing_threads) <= {threading.current_thread()}
            )


def _release_shared_connection(thread: threading.Thread) -> None:
    with _connection_condition:
        _sharing_threads.remove(thread)
        _connection_condition.notify_all()


def get_cpu_node_ids() -> list[str]:
    """The IDs of the live nodes that have CPUs, sorted."""
    import ray

    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return sorted(n["NodeID"] for n in nodes if n["Alive"] and n["Resources"].get("CPU"))
