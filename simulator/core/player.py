"""The `player` argument of a vectorized step."""

import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from simulator.arrays import Array
from simulator.core.blackboard import Board
from simulator.core.hook_types import StepName
from simulator.core.state import BlockState
from simulator.errors import RunError
from simulator.randomness import Coins, PlayerCoins


class PlayerLink(typing.Protocol):
    """The part of `Link` that players read."""

    @property
    def index(self) -> Array: ...

    @property
    def board(self) -> Board: ...

    def select_rows(self, rows: Array) -> Self: ...

    def get_stored_message(
        self, step: StepName, direction: typing.Literal["down", "up"]
    ) -> tuple[Any, bool]: ...


class StepInput(NamedTuple):
    """What the replying players of one block have in one exchange, apart from the downlink."""

    link: PlayerLink
    data: Mapping[str, Any]
    state: BlockState
    private_coins: Coins
    public_coins: Coins
    round_index: int
    is_adaptive: bool


class Player:
    """The `player` argument of a step.

    In a vectorized step it is a block of players, and each attribute has one row per player.
    Otherwise it is one player, and attributes are plain values. Every key of the dictionary that
    `Task.deal` returns is an attribute too.

    >>> from simulator import Protocol, codes, exchange
    >>> class Parity(Protocol):
    ...     @exchange(up=codes.Bit())
    ...     def report(self, task, player: Player):
    ...         return player.sample % 2

    Attributes:
        index: The player indices.
        state: The names that `Protocol.state` declares, which persist between rounds.
    """

    if TYPE_CHECKING:
        sample: Array
        """The player's sample, in the sampling, junta and mixture tasks."""
        samples: Array
        """All of the player's samples, in the same tasks."""
        vector: Array
        """In `mean-estimation` and `normal-mean`: the player's d numbers."""
        shard: Any
        """In `optimization`: a `Shard`, or `Shards` in a vectorized step."""
        points: Any
        """In `active-learning`: an array of points, or a `Ragged` in a vectorized step."""

    def __init__(self, step_input: StepInput) -> None:
        self._input = step_input
        self.index = step_input.link.index
        self.state: Any = step_input.state

    def __getattr__(self, name: str) -> Any:
        data = self._input.data
        if name not in data:
            raise AttributeError(f"Players hold {', '.join(data)}, not {name!r}")
        return data[name]

    def __len__(self) -> int:
        return len(self.index)

    @property
    def private(self) -> PlayerCoins:
        """Coins that only this player knows, independent in every exchange."""
        return self._input.private_coins.for_players(self.index)

    @property
    def public(self) -> PlayerCoins:
        """Coins for this player and exchange that the referee gets as `batch.public`."""
        return self._input.public_coins.for_players(self.index)

    @property
    def round(self) -> int:
        """The round, counted from 1; 0 during set-up."""
        if self._input.is_adaptive:
            raise RunError(
                "An adaptive referee could signal by the round, so players cannot see it"
            )
        return self._input.round_index

    @property
    def board(self) -> Board:
        """The messages of earlier exchanges, with `channel=blackboard`."""
        return self._input.link.board

    def last_down(self, step: StepName) -> Any:
        """Return the downlink of the latest exchange of a step declared `keep=True`."""
        return self._input.link.get_stored_message(step, "down")[0]

    def last_up(self, step: StepName) -> Any:
        """Return the decoded uplink of the latest exchange of a step declared `keep=True`."""
        return self._input.link.get_stored_message(step, "up")[0]
