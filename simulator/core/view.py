"""The public part of a task, which protocols get as `task`."""

from collections.abc import Mapping
from typing import Any

from simulator.randomness import Coins


class View:
    """A task's public settings and the public coins: read-only, and not counted as bits.

    A subclass only annotates names, for type checkers and editors.

    >>> class MeanView(View):
    ...     eps: float
    >>> MeanView({"players": 10, "eps": 0.1}).eps
    0.1

    Args:
        public: The result of `Task.public`. Each item becomes an attribute.
        coins: The coins that all parties share. None while settings are being resolved.

    Attributes:
        players: The number of players.
        dropout: The probability that a player does not reply.
    """

    players: int
    coins: Coins
    dropout: float = 0.0

    def __init__(self, public: Mapping[str, Any], coins: Coins | None = None) -> None:
        # Plain attribute stores keep reads on the interpreter's fast path.
        for name, value in {**public, "coins": coins}.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"The task is read-only; cannot set {name!r}")

    def __repr__(self) -> str:
        return f"View({', '.join(f'{k}={v!r}' for k, v in vars(self).items() if k != 'coins')})"
