"""The two ways in which the referee actor calls a player actor: Ray calls, and a TCP connection.

A Ray call costs its caller about ten times the processor time of a message on a socket, which
limits a run of many short rounds. Such a run therefore opens one connection to each player actor.
"""

import contextlib
import pickle
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

import ray

from simulator.errors import BittallyError, RunError

_ACTOR_FAILURES = (
    ray.exceptions.RayActorError,
    ray.exceptions.ActorUnschedulableError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
)
_CONNECTION_FAILURES = (OSError, EOFError, AuthenticationError)
_CONNECT_TIMEOUT_SECONDS = 3.0
_WATCHDOG_INTERVAL_SECONDS = 0.5


class ActorLostError(RunError):
    """An actor or its node failed.

    Attributes:
        location: The round and the players that the actor was running; empty if unknown.
    """

    location = ""


def get_results(references: Any, timeout: float | None = None) -> Any:
    """`ray.get`, with Ray's exceptions converted to bittally's."""
    try:
        return ray.get(references, timeout=timeout)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, BittallyError):
            raise error.cause from None
        raise RunError(f"An actor failed: {error}") from None
    except _ACTOR_FAILURES as error:
        raise ActorLostError(str(error)) from None


class RayChannel:
    """Sends messages to one actor and receives its responses, in order.

    Both methods raise `ActorLostError` if the actor has failed, and `TimeoutError` after `timeout`.
    """

    def __init__(self, actor: Any, timeout: float) -> None:
        self._actor, self._timeout = actor, timeout
        self._pending: deque[Any] = deque()

    def send(self, message: bytes, shared: Any) -> None:
        """Send `message` with `shared`: bytes that all actors get, or their object reference."""
        self._pending.append(self._actor.handle_message.remote(message, shared))

    def receive(self) -> Any:
        return get_results(self._pending.popleft(), self._timeout)


def _create_connection(tcp_socket: socket.socket) -> Connection:
    """Return a blocking `Connection` on a duplicate of the socket."""
    tcp_socket.settimeout(None)
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(tcp_socket.dup().detach())


def _interrupt_socket(tcp_socket: socket.socket) -> None:
    """Make a blocked read or write in another thread fail. A `Connection` has no timeouts."""
    with contextlib.suppress(OSError):
        tcp_socket.shutdown(socket.SHUT_RDWR)


class SocketChannel:
    """Like `RayChannel`, for an actor that runs `serve_connection` as the call `serve_ref`."""

    def __init__(
        self, tcp_socket: socket.socket, connection: Connection, serve_ref: Any, timeout: float
    ) -> None:
        self._socket, self._connection = tcp_socket, connection
        self._serve_ref, self._timeout = serve_ref, timeout
        self._deadline: float | None = None  # Set while a read or write is in progress.
        # Only the first is in transit. Otherwise both ends could block, each on a full buffer.
        self._frames: deque[bytes] = deque()

    def send(self, message: bytes, shared: bytes) -> None:
        self._frames.append(pickle.dumps((message, shared)))
        if len(self._frames) == 1:
            self._call_connection(self._connection.send_bytes, self._frames[0])

    def receive(self) -> Any:
        response = self._call_connection(self._connection.recv_bytes)
        self._frames.popleft()
        if self._frames:
            self._call_connection(self._connection.send_bytes, self._frames[0])
        return response

    def _call_connection(self, method: Callable[..., Any], *arguments: bytes) -> Any:
        deadline = self._deadline = time.monotonic() + self._timeout
        try:
            return method(*arguments)
        except _CONNECTION_FAILURES as error:
            if time.monotonic() > deadline:
                raise TimeoutError from None
            with contextlib.suppress(TimeoutError):  # Ray's error names the cause.
                get_results(self._serve_ref, _CONNECT_TIMEOUT_SECONDS)
            raise ActorLostError(f"The connection to a player actor failed: {error!r}") from None
        finally:
            self._deadline = None

    def interrupt_if_stalled(self) -> None:
        """End a read or write that is late, or whose node has failed without closing the socket."""
        if (deadline := self._deadline) is not None and (
            time.monotonic() > deadline or ray.wait([self._serve_ref], timeout=0)[0]
        ):
            _interrupt_socket(self._socket)


def _start_watchdog(channels: list[SocketChannel], exit_stack: contextlib.ExitStack) -> None:
    is_closed = threading.Event()

    def watch_channels() -> None:
        while not is_closed.wait(_WATCHDOG_INTERVAL_SECONDS):
            for channel in channels:
                channel.interrupt_if_stalled()

    exit_stack.callback(is_closed.set)
    threading.Thread(target=watch_channels, daemon=True).start()


def _authenticate_actor(tcp_socket: socket.socket, connection: Connection, key: bytes) -> int:
    """Prove to each other that both ends have `key`, and return the actor's index."""
    timer = threading.Timer(_CONNECT_TIMEOUT_SECONDS, _interrupt_socket, [tcp_socket])
    timer.start()
    try:
        deliver_challenge(connection, key)
        answer_challenge(connection, key)
        return int(connection.recv_bytes())
    finally:
        timer.cancel()


def open_socket_channels(
    actors: Sequence[Any], timeout: float, exit_stack: contextlib.ExitStack
) -> list[SocketChannel] | None:
    """Connect to all `actors` until `exit_stack` closes; None if one cannot connect in time.

    The port is open only during this call. The actors receive its random key through Ray.
    """
    host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    key = secrets.token_bytes(32)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    serve_refs: list[Any] = []
    channels_by_index = {}
    with contextlib.ExitStack() as cleanup, contextlib.suppress(*_CONNECTION_FAILURES):
        with socket.create_server((host, 0), family=family, backlog=len(actors)) as listener:
            listener.settimeout(_CONNECT_TIMEOUT_SECONDS)
            for index, actor in enumerate(actors):
                address = listener.getsockname()[:2]
                serve_refs.append(actor.serve_connection.remote(address, key, index))
            for _ in actors:
                tcp_socket = cleanup.enter_context(listener.accept()[0])
                connection = cleanup.enter_context(_create_connection(tcp_socket))
                index = _authenticate_actor(tcp_socket, connection, key)
                channels_by_index[index] = SocketChannel(
                    tcp_socket, connection, serve_refs[index], timeout
                )
        channels = [channels_by_index[index] for index in range(len(actors))]
        exit_stack.push(cleanup.pop_all())
        _start_watchdog(channels, exit_stack)
        return channels
    with contextlib.suppress(TimeoutError):
        get_results(serve_refs, timeout)  # Raises if the cause is a lost actor.
    return None


def serve_connection(
    address: tuple[str, int],
    key: bytes,
    actor_index: int,
    handle_message: Callable[[bytes, bytes], bytes],
) -> None:
    """Connect to the referee, and respond to its messages until it disconnects.

    If the connection cannot be opened, the referee's wait ends and it continues with Ray calls.
    """
    with (
        contextlib.suppress(*_CONNECTION_FAILURES),
        socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS) as tcp_socket,
        _create_connection(tcp_socket) as connection,
    ):
        answer_challenge(connection, key)
        deliver_challenge(connection, key)
        connection.send_bytes(b"%d" % actor_index)
        while True:
            connection.send_bytes(handle_message(*pickle.loads(connection.recv_bytes())))
