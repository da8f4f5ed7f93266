"""The exception classes. The command line maps each to an exit status."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any


class BittallyError(Exception):
    """The base class of every exception that bittally raises deliberately.

    >>> issubclass(InputError, BittallyError) and issubclass(RunError, BittallyError)
    True
    """


class InputError(BittallyError, ValueError):
    """A setting, name or file is invalid. Exit status 2.

    >>> import simulator
    >>> simulator.configure("send-sample", players=0)
    Traceback (most recent call last):
    simulator.errors.InputError: players must be at least 1; got 0.
    """


class RunError(BittallyError):
    """A run or a check failed. Exit status 1.

    >>> import simulator
    >>> simulator.run("send-sample", n=16, max_bits=3)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    simulator.errors.RunError: ...A message of 4 bits is over the budget max_bits=3.

    Attributes:
        curves: As `Result.curves()`, for the rounds that were scored before a run failed.
        ledger: The `Ledger` up to the failure, if it occurred while the referee was running.
    """

    curves: Mapping[str, Any] | None = None
    ledger: Any = None


class DivergenceError(RunError):
    """An answer or its score is not finite, or is far worse than the initial model.

    >>> import simulator
    >>> simulator.run("gd", step=1e30)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    simulator.errors.DivergenceError: The run diverged.
    """


class CodeError(RunError):
    """A value cannot be encoded or decoded.

    >>> from simulator import codes
    >>> codes.Bit().round_trip(2)
    Traceback (most recent call last):
    simulator.errors.CodeError: The value 2 does not fit in 1 bits

    Args:
        reason: The error message.
        row: The index of the invalid message within its batch, if known.
    """

    def __init__(self, reason: str, row: int | None = None) -> None:
        super().__init__(reason)
        self.row = row


class NotFiniteError(CodeError):
    """A number to be sent is infinite, NaN or too large for its format: the run diverged."""


def format_suggestion(name: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest of `known`, or else a list of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(choices) > 40 else ""
    return f"Choose from: {', '.join(choices[:40])}{more}." if choices else "There are none."
