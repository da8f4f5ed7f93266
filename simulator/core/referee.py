"""The referee's API, `Players`, and the interfaces that it is built on."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simulator.arrays import Array
from simulator.core.hook_types import StepName, get_step_name
from simulator.core.hooks import Hooks
from simulator.core.replies import Replies
from simulator.core.rounds import RoundCounter
from simulator.core.selection import PlayerSelection, PublicSubset, SubsetSampler
from simulator.errors import RunError
from simulator.randomness import Coins


class Executor(typing.Protocol):
    """The part of `ExchangeExecutor` that `Players` calls."""

    def run_query(self, kind: str, arguments: tuple[Any, ...]) -> bool: ...

    def run_queries(self, kind: str, arguments: tuple[Array, ...]) -> Array: ...

    def run_exchange(
        self, step: str, selection: PlayerSelection, value: Any, each: Any
    ) -> Replies: ...


@dataclass
class Annotations:
    """What the referee reports to the user. No player receives it."""

    notes: list[str] = field(default_factory=list)
    resolved: dict[str, Any] = field(default_factory=dict)

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class Players:
    """The referee's only interface to the players: the `players` argument of `Protocol.referee`.

    `len(players)` is the number of players.

    >>> def referee(self, task, players: Players):
    ...     subset = players.sample(10)
    ...     return players.ask("gradient", task.start, who=subset).mean()
    """

    def __init__(
        self,
        executor: Executor,
        rounds: RoundCounter,
        annotations: Annotations,
        player_count: int,
        public_coins: Coins,
        private_coins: Coins,
        hooks: Hooks | None,
    ) -> None:
        self._executor, self._rounds, self._annotations = executor, rounds, annotations
        self._player_count, self._private_coins, self._hooks = player_count, private_coins, hooks
        self._sampler = SubsetSampler(public_coins, player_count)

    def __len__(self) -> int:
        return self._player_count

    @property
    def private(self) -> Coins:
        """The referee's own coins."""
        return self._private_coins

    def sample(self, count: int) -> PublicSubset:
        """Draw a subset of the players by public coin, for `who=`.

        The subset is not counted, so `count`, the number of draws and the use of each draw must not
        depend on the data. To have it counted, pass `who=subset.index` with `adaptive = True`.

        Args:
            count: The number of distinct players.

        Returns:
            The subset, with its sorted player indices as `index`.
        """
        if self._hooks is not None:
            self._hooks.observe_draw(self._rounds.next_index, count)
        return self._sampler.draw_subset(count)

    def note(self, text: str) -> None:
        """Add `text` to `Result.notes`, for example a warning that the data were too few."""
        self._annotations.add_note(text)

    def report_resolved(self, **values: float | str) -> None:
        """Record the values in use for settings left to a default, for `Result.resolved`."""
        self._annotations.resolved |= values

    def query(self, kind: str, *arguments: Any) -> bool:
        """Query the task's oracle. Queries are counted by kind, separately from the bits.

        Args:
            kind: The name of a method of `Task.oracle`.
            arguments: Its arguments, as plain data.

        Returns:
            The oracle's answer.
        """
        return self._executor.run_query(kind, arguments)

    def query_each(self, kind: str, *arguments: ArrayLike) -> Array:
        """Make one `query` for each row of the arguments, as in `query_each("label", points)`.

        Args:
            kind: The name of a method of `Task.oracle`. If the oracle also has a method with the
                suffix `_each`, it may receive the whole arrays instead.
            arguments: One or more arrays with a row per query.

        Returns:
            The oracle's answers, as a boolean array.
        """
        arrays = tuple(map(np.asarray, arguments))
        if len(lengths := {array.shape[:1] for array in arrays}) != 1 or () in lengths:
            shapes = [array.shape for array in arrays]
            raise RunError(f"query_each needs arrays with equal row counts; got shapes {shapes}")
        return self._executor.run_queries(kind, arrays)

    def ask(
        self,
        step: StepName,
        value: Any = None,
        *,
        each: Any = None,
        who: PublicSubset | Array | Sequence[int] | int | None = None,
    ) -> Replies:
        """Run one exchange.

        Args:
            step: A method declared with `@exchange`, or its name.
            value: The message for all selected players.
            each: Alternatively, one message per selected player: a batch, or a list of values.
            who: A range, a mask, increasing player indices or a `sample`. By default all players.

        Returns:
            The decoded replies, as a stream. Their bits count whether or not they are read.
        """
        selection = PlayerSelection(who, len(self), self._sampler.get_draw_number(who))
        return self._executor.run_exchange(get_step_name(step), selection, value, each)
