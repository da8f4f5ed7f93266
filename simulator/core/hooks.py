"""Instrumentation points of a run. `check` and `meter` install hooks; an ordinary run has none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from simulator.arrays import Array
from simulator.codes import Code
from simulator.codes.stream import Lengths
from simulator.core.frames import Payload
from simulator.core.selection import PlayerSelection
from simulator.randomness import PlayerCoins


@dataclass(frozen=True)
class EncodedBatch:
    """A batch of messages that has just been encoded.

    Attributes:
        index: The senders of an uplink, or the recipients of a downlink; [-1] for a broadcast.
        public_coins: The coins that the decoder gets.
        decode: Returns the decoded batch and the length of each message.
        round_trip_rows: Encodes and decodes only the given rows of a per-player downlink.
    """

    exchange_number: int
    direction: str
    code: Code
    index: Array
    values: Any
    payload: Payload
    public_coins: PlayerCoins
    decode: Callable[[], tuple[Any, Lengths]]
    round_trip_rows: Callable[[Array], tuple[Any, Lengths]]


class Hooks:
    """Callbacks from both ends of the links. The defaults do nothing."""

    def observe_encoding(self, batch: EncodedBatch) -> None:
        """Called after either end encodes a batch."""

    def observe_draw(self, round_index: int, size: int) -> None:
        """Called when the referee draws a subset with `players.sample`."""

    def observe_exchange(
        self, round_index: int, step: str, selection: PlayerSelection, is_per_player: bool
    ) -> None:
        """Called before the referee starts an exchange."""

    def observe_answer(self, round_index: int, answer: Any) -> None:
        """Called with each answer that the referee yields."""

    def get_block_data(self, block: int) -> tuple[Array, Mapping[str, Any]] | None:
        """Return the player indices and data that replace those of `block`, or None."""
        return None

    def select_replying(self, index: Array) -> Array | None:
        """Return a mask of the players in `index` that take the step, or None for all."""
        return None
