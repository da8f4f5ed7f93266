"""The referee actor's calls to the player actors, over whichever channels suit their size."""

import contextlib
import os
import pickle
from collections.abc import Sequence
from typing import Any, ClassVar

import ray

from simulator.engines.ray.channels import RayChannel, SocketChannel, open_socket_channels

# From this size, what all actors receive is put in the object store, which sends it once per node.
_MIN_STORED_BYTES = 2**17
# Connections are opened after this many consecutive smaller requests.
_SMALL_REQUESTS_BEFORE_CONNECTING = 8


class ActorClient:
    """Calls methods of `PlayerActor`. Each actor responds in the order of the calls.

    Attributes:
        byte_count: The size of everything sent and received.
    """

    # A connection is not encrypted, and a firewall that blocked one will block the next.
    can_connect: ClassVar[bool] = os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true")

    def __init__(self, actors: Sequence[Any], attempt_id: int, timeout: float) -> None:
        self._actors, self._attempt_id, self._timeout = actors, attempt_id, timeout
        self._ray_channels = [RayChannel(actor, timeout) for actor in actors]
        self._channels: Sequence[RayChannel | SocketChannel] = self._ray_channels
        self._connections = contextlib.ExitStack()
        self._small_request_count = self._shared_byte_count = self.byte_count = 0
        self._shared: Any = b""

    def begin_request(self, shared_value: Any) -> None:
        """Set the value for calls with `is_shared`. No response may be outstanding."""
        self._shared = pickle.dumps(shared_value, pickle.HIGHEST_PROTOCOL)
        self._shared_byte_count = len(self._shared)
        if self._shared_byte_count >= _MIN_STORED_BYTES:
            self.close_connections()
            self.byte_count += self._shared_byte_count
            self._shared, self._shared_byte_count = ray.put(self._shared), 0
            return
        self._small_request_count += 1
        if self._small_request_count == _SMALL_REQUESTS_BEFORE_CONNECTING and self.can_connect:
            channels = open_socket_channels(self._actors, self._timeout, self._connections)
            ActorClient.can_connect = channels is not None
            self._channels = channels or self._ray_channels

    def close_connections(self) -> None:
        """Return to Ray calls. While an actor is connected, it runs no other call."""
        self._connections.close()
        self._channels, self._small_request_count = self._ray_channels, 0

    def send_call(self, index: int, method: str, *arguments: Any, is_shared: bool = False) -> None:
        """Call a method of actor `index`; with `is_shared`, it gets the shared value first."""
        message = pickle.dumps((self._attempt_id, method, arguments), pickle.HIGHEST_PROTOCOL)
        self.byte_count += len(message) + is_shared * self._shared_byte_count
        self._channels[index].send(message, self._shared if is_shared else b"")

    def receive_result(self, index: int) -> Any:
        """Return the result of the oldest outstanding call to actor `index`, or raise its error."""
        response = self._channels[index].receive()
        self.byte_count += len(response)
        result, error = pickle.loads(response)
        if error is not None:
            raise error
        return result
