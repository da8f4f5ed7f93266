"""What the two halves of a part see: `player` and `referee`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from simulator import Array, Coins, PlayerCoins, PlayerState


class _SinglePlayerCoins:
    """The draws of `PlayerCoins` for one player, without the leading axis."""

    def __init__(self, coins: PlayerCoins) -> None:
        self._coins = coins

    def __getattr__(self, method: str) -> Any:
        draw = getattr(self._coins, method)
        return lambda *arguments, **options: draw(*arguments, **options)[0]


@dataclass(slots=True)
class PlayerContext:
    """The `player` of a part. In a vectorised part, per-player attributes have a row per player.

    Attributes:
        index: The player's number.
        shard: Its rows, in the coordinates that the model and the step apply to.
        state: What the parts declared in `declare_player_state`.
        private, public: Its coins in this round.
        round: The round, counted from 1.
        step: The step size of this round, after the schedule.
        broadcast: The vectors that the referee sent, starting with the model.
        setup: By part, the result of its `combine_setup_messages`.
    """

    index: Any
    shard: Any
    state: Any
    private: Any
    public: Any
    round: int
    step: float
    broadcast: tuple[Array, ...]
    setup: Mapping[Any, Any]

    def __len__(self) -> int:
        return len(self.index)

    def select_players(self, rows: slice) -> "PlayerContext":
        """Return the context of some of a block's players."""
        return self._restrict_rows(rows, self.shard[rows], self.private[rows], self.public[rows])

    def __iter__(self) -> Iterator["PlayerContext"]:
        for row, shard in enumerate(self.shard):
            coins = (_SinglePlayerCoins(c[row : row + 1]) for c in (self.private, self.public))
            yield self._restrict_rows(row, shard, *coins)

    def _restrict_rows(
        self, rows: int | slice, shard: Any, private: Any, public: Any
    ) -> "PlayerContext":
        return replace(
            self,
            index=self.index[rows],
            shard=shard,
            state=PlayerState(self.state, lambda: rows),
            private=private,
            public=public,
            broadcast=tuple(v[rows] if v.ndim > 1 else v for v in self.broadcast),
        )


@dataclass(slots=True)
class RefereeContext:
    """The `referee` of a part.

    Attributes:
        state: What this part declared in `declare_referee_state`.
        private: The referee's own coins, fresh in every round.
        round: The round, counted from 1.
        step: The players' step size in this round.
        server_step: The step size of the server optimiser.
        sampling_factor: The factor that makes a weighted sum over the players who replied
            estimate the sum over all; 1 where a hook sees a single player's vector.
        setup: By part, the result of its `combine_setup_messages`.
    """

    state: Any
    private: Coins
    round: int = 0
    step: float = 0.0
    server_step: float = 1.0
    sampling_factor: float = 1.0
    setup: Mapping[Any, Any] = field(default_factory=dict)
