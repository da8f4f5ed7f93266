"""The decoded messages of one block of players."""

from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

from simulator.arrays import Array
from simulator.errors import RunError
from simulator.randomness import Coins, PlayerCoins


class ReplyUsageError(RunError, TypeError):
    """Replies or a batch were used as if they were the messages themselves."""


class NotAnArray:
    """Raises `ReplyUsageError` with `_usage_hint` wherever a number or an array is expected."""

    _usage_hint: ClassVar[str]

    def _raise_usage_error(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ReplyUsageError(self._usage_hint)

    __array__ = __array_function__ = __array_ufunc__ = __getitem__ = __len__ = _raise_usage_error
    __int__ = __float__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = (
        _raise_usage_error
    )
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __mod__ = (
        _raise_usage_error
    )
    __truediv__ = __floordiv__ = __and__ = __lshift__ = __rshift__ = _raise_usage_error

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, NotAnArray | None) else self._raise_usage_error()

    def __hash__(self) -> int:
        return id(self)


@dataclass(frozen=True, eq=False)
class Batch(NotAnArray):
    """The decoded messages of one block of players. Iterating over `Replies` yields these.

    >>> def decide(self, task, inbox):
    ...     return sum(batch.values @ batch.public.normal("weight") for batch in inbox)

    Attributes:
        index: The indices of the senders, in increasing order.
        values: Their messages, one row each.
    """

    index: Array
    values: Any
    _coins: Coins

    _usage_hint: ClassVar[str] = (
        "Iterating over the replies gives one batch for each block of players, not one message: "
        "write `for message in inbox.values()`, or read `batch.values`"
    )
    # Otherwise `if message:` and `Counter(inbox)` would silently count batches.
    __bool__ = __hash__ = __iter__ = NotAnArray._raise_usage_error

    @property
    def public(self) -> PlayerCoins:
        """The coins that these players had as `player.public`."""
        return self._coins.for_players(self.index)
