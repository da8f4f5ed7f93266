"""A network's buffers, such as batch-norm statistics, in the messages of a first-order method.

They travel as float32 beside the vectors, in both directions, and the referee takes their weighted
mean. No compressor, transform or server optimiser sees them, so a variance stays positive. With no
buffers, every function here returns its input unchanged.
"""

import contextlib
import inspect
from collections.abc import Generator
from typing import Any

import numpy as np

from simulator import Array, codes
from simulator.tasks.optimization import OptimizationView


def extend_code(task: OptimizationView, code: codes.Code | None) -> codes.Code | None:
    """Return the code of a message of `code`, which may be None, together with the buffers."""
    if not task.buffer_count:
        return code
    buffer_code = codes.AsType(codes.Float32(task.buffer_count), np.float32)
    return buffer_code if code is None else codes.Record(code, buffer_code)


def extend_message(message: Any, buffers: Array | None) -> Any:
    """Return the value for a code from `extend_code`."""
    if buffers is None:
        return message
    return buffers if message is None else (message, buffers)


def split_message(task: OptimizationView, value: Any) -> tuple[Any, Array | None]:
    """Return the message and the buffers: the inverse of `extend_message`."""
    if not task.buffer_count:
        return value, None
    return value if isinstance(value, tuple) else (None, value)


def extend_reply(reply: Any, buffers: Array) -> Any:
    """Like `extend_message`, for a step that may be a generator."""
    return _extend_generator(reply, buffers) if inspect.isgenerator(reply) else (reply, buffers)


def _extend_generator(reply: Generator[Any, Any, Any], buffers: Array) -> Generator[Any, Any, Any]:
    decoded, _ = yield next(reply), buffers
    with contextlib.suppress(StopIteration):
        yield reply.send(decoded)  # Reached only if `reply` yields twice, which the engine rejects.


def extend_model(model: Array, buffers: Array | None) -> Array:
    """Return the referee's answer: the parameters, followed by the buffers."""
    return model if buffers is None else np.concatenate([model, buffers])
