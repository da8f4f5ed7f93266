"""The `player` argument of a step that is not vectorized: a cursor over a block, for speed."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from simulator.codes.batches import unstack
from simulator.core.blackboard import Board
from simulator.core.hook_types import StepName
from simulator.core.player import Player, StepInput
from simulator.core.state import PlayerState
from simulator.core.view import View
from simulator.randomness import PlayerCoins


class _CursorCoins:
    """The current player's row of a block's coins, as plain numbers."""

    def __init__(self, get_row: Callable[[], int], coins: PlayerCoins) -> None:
        self._get_row, self._coins = get_row, coins
        self._columns: dict[tuple[str, str], list[Any]] = {}

    def _draw_values(self, method: str, name: str, size: int | None) -> Any:
        if size is not None:
            return getattr(self._select_row(), method)(name, size)[0]
        if (column := self._columns.get((method, name))) is None:
            column = self._columns[method, name] = getattr(self._coins, method)(name).tolist()
        return column[self._get_row()]

    def _select_row(self) -> PlayerCoins:
        row = self._get_row()
        return self._coins[row : row + 1]

    def words(self, name: str, size: int | None = None) -> Any:
        return self._draw_values("words", name, size)

    def uniform(self, name: str, size: int | None = None) -> Any:
        return self._draw_values("uniform", name, size)

    def normal(self, name: str, size: int | None = None) -> Any:
        return self._draw_values("normal", name, size)

    def integers(self, name: str, high: int, size: int | None = None) -> Any:
        if size is None and high >= 1:
            return self._draw_values("words", name, None) * int(high) >> 64
        return self._select_row().integers(name, high, size)[0]

    def subset(self, name: str, population: int, size: int, repeats: int | None = None) -> Any:
        return self._select_row().subset(name, population, size, repeats)[0]


class PlayerCursor:
    """One player of a block at a time, with the attributes of `Player` as plain values.

    The slot `_first_value` holds the first data column, and other columns are read on access.
    """

    __slots__ = (
        "_block",
        "_columns",
        "_first_value",
        "_input",
        "_rows",
        "index",
        "private",
        "public",
        "state",
    )

    if TYPE_CHECKING:
        _first_value: Any

    def __init__(self, step_input: StepInput) -> None:
        self._input, self._block = step_input, (block := Player(step_input))
        self._columns: dict[str, list[Any]] = {}
        first, last = int(block.index[0]), int(block.index[-1])
        is_consecutive = last - first + 1 == len(block)
        # The first player index, or else the row of each player index.
        self._rows = (
            first if is_consecutive else {i: row for row, i in enumerate(block.index.tolist())}
        )
        self.index = first
        self.private = _CursorCoins(self._get_row, block.private)
        self.public = _CursorCoins(self._get_row, block.public)
        self.state = PlayerState(step_input.state, self._get_row)

    def map_step(self, step: Callable[..., Any], task: View) -> list[Any]:
        """Call `step(task, player)` for each player. This is the hot loop of a survey."""
        return [step(task, self) for self.index, self._first_value in self._zip_rows()]

    def map_values(self, function: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
        """Call `function` on each of `values`, with the cursor on the corresponding player."""
        return [function(value) for self.index, self._first_value, value in self._zip_rows(values)]

    def _zip_rows(self, *columns: Iterable[Any]) -> Iterable[tuple[Any, ...]]:
        rows = self._rows
        indices = range(rows, rows + len(self._block)) if isinstance(rows, int) else rows
        first_column = unstack(next(iter(self._input.data.values()), self._block.index))
        return zip(indices, first_column, *columns, strict=True)

    def _get_row(self) -> int:
        return self.index - self._rows if isinstance(self._rows, int) else self._rows[self.index]

    def _get_column_value(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = unstack(self._input.data[name])
        return self._columns[name][self._get_row()]

    @property
    def round(self) -> int:
        return self._block.round

    @property
    def board(self) -> Board:
        return self._block.board

    def last_down(self, step: StepName) -> Any:
        return self._get_stored_message(step, "down")

    def last_up(self, step: StepName) -> Any:
        return self._get_stored_message(step, "up")

    def _get_stored_message(self, step: StepName, direction: Literal["down", "up"]) -> Any:
        link = self._input.link.select_rows(np.array([self._get_row()]))
        value, is_per_player = link.get_stored_message(step, direction)
        return unstack(value)[0] if is_per_player else value


def create_cursor(step_input: StepInput) -> PlayerCursor:
    """Return a cursor with an attribute for each of the block's data columns."""
    return _make_cursor_class(tuple(step_input.data))(step_input)


@cache
def _make_cursor_class(names: tuple[str, ...]) -> type[PlayerCursor]:
    members: dict[str, Any] = {
        name: property(lambda self, name=name: self._get_column_value(name))  # type: ignore[misc]
        for name in names[1:]
    }
    members |= {name: vars(PlayerCursor)["_first_value"] for name in names[:1]}
    return type("Player", (PlayerCursor,), members | {"__slots__": ()})
