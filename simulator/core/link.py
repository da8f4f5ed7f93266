"""What both ends of a link know, and the coding that both therefore do in the same way."""

from functools import partial
from typing import Any, Literal

import numpy as np

from simulator.arrays import Array
from simulator.codes import Code, Reader, Writer
from simulator.codes.batches import make_read_only, take, unstack
from simulator.codes.stream import Lengths
from simulator.config import user_code
from simulator.core.blackboard import Board, StoredPost
from simulator.core.context import RunContext
from simulator.core.frames import Payload
from simulator.core.hook_types import StepName, get_step_name
from simulator.core.hooks import EncodedBatch
from simulator.errors import BittallyError, CodeError, InputError, RunError
from simulator.randomness import Coins, PlayerCoins

Direction = Literal["down", "up"]
# A broadcast has one row, with an index that no player has.
_BROADCAST_INDEX = make_read_only(np.array([-1]))


class History:
    """One end's record of what the links have carried, as far as the protocol needs it."""

    def __init__(self) -> None:
        self.board: list[StoredPost] = []
        # By block, "step direction" maps to (index, value, is_per_player).
        self.stored_messages: dict[int, dict[str, tuple[Array, Any, bool]]] = {}


class Exchange:
    """One exchange as either end sees it."""

    def __init__(self, run_context: RunContext, history: History, number: int, step: str) -> None:
        self.run_context, self.history, self.number, self.step = run_context, history, number, step
        self.public = run_context.public_coins.fork(number)
        self.private = run_context.private_coins.fork(number)
        self._shared_codes: dict[str, Code | None] = {}
        self._coding_coins: dict[tuple[Coins, str], Coins] = {}

    def get_code(self, direction: Direction, link: "Link") -> Code | None:
        """Return the code for a link, cached unless it depends on the players."""
        if direction in self._shared_codes:
            return self._shared_codes[direction]
        code, depends_on_player = link.build_code(direction)
        if not depends_on_player:
            self._shared_codes[direction] = code
        return code

    def _get_coding_coins(self, coins: Coins, direction: str, index: Array) -> PlayerCoins:
        if (forked := self._coding_coins.get((coins, direction))) is None:
            forked = self._coding_coins[coins, direction] = coins.fork(direction)
        return PlayerCoins(forked, index)

    def encode(self, code: Code, direction: str, index: Array, values: Any) -> Payload:
        payload = self._write_payload(code, direction, index, values)
        if self.run_context.hooks is not None:
            coins = self._get_coding_coins(self.public, direction, index)
            decode = partial(self.decode, code, direction, index, payload)
            round_trip = partial(self._round_trip_downlink, index, values)
            self.run_context.hooks.observe_encoding(
                EncodedBatch(
                    self.number, direction, code, index, values, payload, coins, decode, round_trip
                )
            )
        return payload

    def _write_payload(self, code: Code, direction: str, index: Array, values: Any) -> Payload:
        public = self._get_coding_coins(self.public, direction, index)
        private = self._get_coding_coins(self.private, direction, index)
        writer = Writer(len(index), public, private)
        code.write(writer, values)
        return writer.finish()

    def _round_trip_downlink(self, index: Array, values: Any, rows: Array) -> tuple[Any, Lengths]:
        index = make_read_only(index[rows])
        code = self.get_code(
            "down", Link(self, int(index[0]) // self.run_context.block_size, index)
        )
        assert code is not None
        payload = self._write_payload(code, "down", index, take(values, rows))
        return self.decode(code, "down", index, payload)

    def decode(
        self, code: Code, direction: str, index: Array, payload: Payload
    ) -> tuple[Any, Lengths]:
        """Return the decoded batch and the bit length of each message."""
        public = self._get_coding_coins(self.public, direction, index)
        reader = Reader(payload[0], payload[1], len(index), public)
        try:
            values = code.read(reader)
        except BittallyError:
            raise
        except Exception as error:
            raise CodeError(f"The decoder failed: {user_code.format_exception(error)}") from error
        reader.finish()
        return values, reader.lengths

    def get_broadcast_code(self) -> Code | None:
        link = Link(self, -1, _BROADCAST_INDEX)
        return self.get_code("down", link)

    def encode_broadcast(self, code: Code, value: Any) -> Payload:
        return self.encode(code, "down", _BROADCAST_INDEX, code.stack([value]))

    def decode_broadcast(self, code: Code, payload: Payload) -> Any:
        return unstack(make_read_only(self.decode(code, "down", _BROADCAST_INDEX, payload)[0]))[0]

    def open_link(
        self, block: int, index: Array, down: Any, is_per_player: bool
    ) -> tuple["Link", Array | None]:
        """Record a block's decoded downlink and apply dropout. Both ends call this.

        Returns:
            The link of the players that reply, and their positions in `index`, or None for all.
        """
        link = Link(self, block, index, down, is_per_player)
        if down is not None:
            self.store_message("down", block, index, down, is_per_player)
        replying = self.run_context.select_responding_rows(self.step, self.number, index)
        return link if replying is None else link.select_rows(replying), replying

    def store_message(
        self, direction: Direction, block: int, index: Array, value: Any, is_per_player: bool
    ) -> None:
        if self.run_context.steps[self.step].keep:
            stored_messages = self.history.stored_messages.setdefault(block, {})
            stored_messages[f"{self.step} {direction}"] = (
                index,
                make_read_only(value),
                is_per_player,
            )


class Link:
    """What the referee and a block of players both know. A code may be built from it.

    >>> from simulator import Protocol, codes, exchange
    >>> class VariableWidth(Protocol):
    ...     def reply_code(self, task, link: Link):
    ...         return codes.UInt(link.down)
    ...
    ...     @exchange(down=codes.UInt(6), up=reply_code)
    ...     def report(self, task, player, width):
    ...         return player.sample % 2**width
    """

    def __init__(
        self,
        exchange: Exchange,
        block: int,
        index: Array,
        down: Any = None,
        is_per_player: bool = False,
    ) -> None:
        self._exchange, self._block, self._index = exchange, block, index
        self._down, self._is_per_player = down, is_per_player
        self._depends_on_player = False

    @property
    def index(self) -> Array:
        """The player indices."""
        self._mark_player_dependence()
        return self._index

    @property
    def down(self) -> Any:
        """This exchange's decoded downlink: the broadcast, or a batch with a row per player."""
        self._depends_on_player |= self._is_per_player
        return self._down

    @property
    def is_per_player(self) -> bool:
        """Whether `down` has a row per player."""
        return self._is_per_player

    @property
    def board(self) -> Board:
        """The players' messages of all earlier exchanges, in order."""
        if self._exchange.run_context.conditions.channel != "blackboard":
            raise InputError(
                "This protocol reads earlier messages, so it needs channel=blackboard."
            )
        return Board(self._exchange.history.board)

    def last_down(self, step: StepName) -> Any:
        """Return the downlink of the latest exchange of a step declared `keep=True`."""
        return self.get_stored_message(step, "down")[0]

    def last_up(self, step: StepName) -> Any:
        """Return the decoded uplink of the latest exchange of a step declared `keep=True`."""
        return self.get_stored_message(step, "up")[0]

    def get_stored_message(self, step: StepName, direction: Direction) -> tuple[Any, bool]:
        """Return a message of a `keep=True` step, and whether it has a row per player."""
        self._mark_player_dependence()
        stored_messages = self._exchange.history.stored_messages.get(self._block, {})
        index, value, is_per_player = stored_messages.get(
            f"{get_step_name(step)} {direction}", (_BROADCAST_INDEX, None, False)
        )
        if index is self._index:
            return value, is_per_player
        rows = np.minimum(np.searchsorted(index, self._index), len(index) - 1)
        if not len(index) or (index[rows] != self._index).any():
            raise RunError(
                f"No {direction}link of {get_step_name(step)!r} is kept for these players. "
                "The step needs keep=True, and they must have taken part in its latest exchange."
            )
        return make_read_only(take(value, rows)) if is_per_player else value, is_per_player

    def build_code(self, direction: Direction) -> tuple[Code | None, bool]:
        """Return the step's code for this link, and whether it read anything player-specific."""
        self._depends_on_player = False
        code = self._exchange.run_context.build_code(self._exchange.step, direction, self)
        return code, self._depends_on_player

    def select_rows(self, rows: Array) -> "Link":
        """Return the link of the players in `rows`."""
        down = make_read_only(take(self._down, rows)) if self._is_per_player else self._down
        return Link(
            self._exchange,
            self._block,
            make_read_only(self._index[rows]),
            down,
            self._is_per_player,
        )

    def copy_for_exchange(self, exchange: Exchange) -> "Link":
        """Return this link as the other end sees it, given that end's `exchange`."""
        return Link(exchange, self._block, self._index, self._down, self._is_per_player)

    def _mark_player_dependence(self) -> None:
        if self._index is _BROADCAST_INDEX:
            raise RunError("A broadcast's code cannot depend on the player. Send it with each=.")
        self._depends_on_player = True
