"""Turns a failure inside a strategy into an error that names the step, player and round."""

import contextlib
from collections.abc import Iterator

from simulator.arrays import Array
from simulator.config import user_code
from simulator.config.settings import Part
from simulator.core.view import View
from simulator.errors import (
    BittallyError,
    CodeError,
    DivergenceError,
    InputError,
    NotFiniteError,
    RunError,
)


def format_player_range(index: Array) -> str:
    return f"player {index[0]}" if len(index) == 1 else f"players {index[0]} to {index[-1]}"


def add_error_context(
    error: Exception, source: str, round_index: int, index: Array | None = None
) -> BittallyError:
    """Return `error` with its source (such as a step), the round and the players `index`."""
    if isinstance(error, InputError) or getattr(error, "has_context", False):
        assert isinstance(error, BittallyError)
        return error
    if isinstance(error, CodeError) and error.row is not None and index is not None:
        index = index[error.row : error.row + 1]
    players_text = f", {format_player_range(index)}" if index is not None and len(index) else ""
    location = f"{source}{players_text}, round {round_index}"
    if isinstance(error, NotFiniteError):
        text = f"The run diverged ({location}): a number outgrew its code. Try a smaller step."
        text += "" if "nan" in str(error) else f" {error}."
    elif isinstance(error, BittallyError):
        text = f"In {location}: {str(error).rstrip('.')}."
    else:
        text = f"In {location}: {_describe_user_error(error)}"
    contextual_error = (DivergenceError if isinstance(error, NotFiniteError) else RunError)(text)
    vars(contextual_error)["has_context"] = True
    contextual_error.__cause__ = error
    return contextual_error


def _describe_user_error(error: Exception) -> str:
    """Format the exception and its frames, with a hint if a setting has another owner."""
    text = user_code.format_exception(error)
    if isinstance(error, AttributeError):
        name = error.name
        if isinstance(error.obj, View):
            public = ", ".join(vars(error.obj))
            text += f"\nThe protocol's own settings are read as self.{name}; task has {public}."
        elif isinstance(error.obj, Part) and error.obj.kind == "protocol":
            text += f"\nThe task's settings are read as task.{name}; declare your own in the class."
    return text


@contextlib.contextmanager
def wrap_user_errors(source: str) -> Iterator[None]:
    """Convert an exception from user code outside any round to a `RunError` with its frames."""
    try:
        yield
    except BittallyError:
        raise
    except Exception as error:
        raise RunError(f"In {source}: {user_code.format_exception(error)}") from error
