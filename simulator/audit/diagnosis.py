"""Describes the error of a replay in one process for the author of the protocol."""

import re
import traceback

from simulator.audit.reachability import is_user_code
from simulator.core.message_log import MismatchError
from simulator.errors import BittallyError

SEND_HINT = (
    "Players share no globals or class attributes with the referee or with each other, so the "
    "value must be sent in a message."
)
_STEP_LOCATION = re.compile(r"^In (?:\w+\.|the reply to )(\w+)(?=,)")


def describe_replay_error(error: BittallyError, hook_names: list[str]) -> str:
    """Return the text of `error`, located in user code and with its probable cause.

    Args:
        hook_names: The user functions that were called with data in the replay.
    """
    if isinstance(error, MismatchError) and error.observation:
        return (
            f"With the same messages and no players, {error.observation}. It depends on something "
            "else, such as a global, a class attribute, a file or unseeded randomness."
        )
    causes: list[BaseException] = [error]
    while causes[-1].__cause__ is not None:
        causes.append(causes[-1].__cause__)
    frames = traceback.walk_tb(causes[-1].__traceback__)
    raising_hooks = [frame.f_code.co_qualname for frame, _ in frames if is_user_code(frame.f_code)]
    hook_names, text = raising_hooks[:1] or hook_names, str(error)
    location = _STEP_LOCATION.match(text)
    if location and hook_names and location[1] not in {n.split(".")[-1] for n in hook_names}:
        text = f"In {' or '.join(hook_names)}{text[location.end() :]}"
    if isinstance(causes[-1], BittallyError):
        return text
    # The same code raised nothing when both ends were in one process.
    return f"{text}\nThis happens only in a separate process. {SEND_HINT}"
