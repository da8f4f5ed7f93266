"""The frames that engines carry, and their msgpack form. Framing is transport, never cost."""

import dataclasses
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import msgpack
import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged

Payload = tuple[bytes, int]  # A bit stream and its length in bits.
_ARRAY, _TUPLE, _RAGGED, _BIG_INTEGER, _SCALAR, _SET = range(6)


class BlockRequest(NamedTuple):
    """The part of a request that addresses one block."""

    block: int
    rows: Array | None  # The asked players within the block; None for all.
    payload: Payload | None  # Their own messages, if the referee sends one each.


class Request(NamedTuple):
    """Part of an exchange, from the referee."""

    exchange: int
    round: int
    step: str | Payload  # An adaptive protocol sends the step in counted bits.
    broadcast: Payload | None
    posts: list[Any]  # The blackboard posts since the previous request.
    calls: list[BlockRequest]


class Reply(NamedTuple):
    """One block's messages, and the work that they took. The referee never sees the work."""

    block: int
    payload: bytes
    bits: int
    work: int = 0  # Row gradients evaluated by all players of the block.
    work_max: int = 0  # The most that any one of them evaluated.


def _encode_extension(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            raise TypeError("an array of Python objects is not plain data")
        type_code = _ARRAY if isinstance(value, np.ndarray) else _SCALAR
        return msgpack.ExtType(
            type_code, pack([value.dtype.str, list(value.shape), value.tobytes()])
        )
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, pack(list(value)))
    if isinstance(value, Ragged):
        return msgpack.ExtType(_RAGGED, pack([value.items, value.counts]))
    if isinstance(value, int):
        return msgpack.ExtType(_BIG_INTEGER, hex(value).encode())
    if isinstance(value, set):
        return msgpack.ExtType(_SET, pack(sorted(value, key=pack)))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(
        f"a {type(value).__name__} is not plain data: use numbers, strings, arrays, "
        "and lists, tuples, sets or dictionaries of them"
    )


def _decode_extension(type_code: int, data: bytes) -> Any:
    if type_code == _BIG_INTEGER:
        return int(data, 16)
    parts = unpack(data)
    if type_code in (_ARRAY, _SCALAR):
        array = np.frombuffer(parts[2], parts[0]).reshape(parts[1])
        return array.copy() if type_code == _ARRAY else array[()]
    return (
        Ragged(*parts)
        if type_code == _RAGGED
        else set(parts)
        if type_code == _SET
        else tuple(parts)
    )


def pack(value: Any) -> bytes:
    """Serialize plain data as msgpack. A dataclass becomes a dictionary."""
    # msgpack's default buffer is far larger than most frames, and is allocated on every call.
    packer = msgpack.Packer(default=_encode_extension, strict_types=True, buf_size=256)
    return bytes(packer.pack(value))


def unpack(data: bytes) -> Any:
    """The inverse of `pack`. It builds plain data only, and runs no code."""
    return msgpack.unpackb(data, ext_hook=_decode_extension, strict_map_key=False)


def unpack_stream(file: BinaryIO) -> Iterator[Any]:
    """Yield the msgpack objects of a file, one at a time."""
    yield from msgpack.Unpacker(
        file, ext_hook=_decode_extension, strict_map_key=False, max_buffer_size=0
    )


def _convert_tuple_to_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def pack_request(request: Request) -> bytes:
    calls = [[block, rows, payload and list(payload)] for block, rows, payload in request.calls]
    return pack([*map(_convert_tuple_to_list, request[:-1]), calls])


def unpack_request(frame: bytes) -> Request:
    exchange, round_index, step, broadcast, posts, calls = unpack(frame)
    return Request(
        exchange, round_index, step, broadcast, posts, [BlockRequest(*call) for call in calls]
    )


def pack_reply(reply: Reply) -> bytes:
    return pack(list(reply))


def unpack_reply(frame: bytes) -> Reply:
    return Reply(*unpack(frame))
