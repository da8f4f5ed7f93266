"""The tally of a run, by direction, exchange, round and player."""

from array import array
from collections import Counter
from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.codes.stream import Lengths, sum_bit_lengths
from simulator.limits import MAX_PLAYERS_WITH_TOTALS

_COLUMNS = (
    "round",
    "step",
    "asked",
    "down",
    "down_broadcast",
    "down_max",
    "replied",
    "up",
    "up_max",
    "work",
    "work_max",
)
# Offsets from the end of the last row.
_ASKED, _DOWN, _DOWN_BROADCAST, _DOWN_MAX, _REPLIED, _UP, _UP_MAX, _WORK, _WORK_MAX = range(
    2 - len(_COLUMNS), 0
)


@dataclass(frozen=True)
class Bits:
    """The bit totals of a run: `Result.bits`.

    >>> import simulator
    >>> simulator.run("send-sample", n=16, players=100).bits
    Bits(up=400, down=0, down_broadcast=0, total=400)

    Attributes:
        up: Bits from the players to the referee.
        down: Bits to the players, with a broadcast counted once per recipient.
        down_broadcast: Bits to the players, with a broadcast counted once.
        total: `up`, plus `down` if `channel="private"` and `down_broadcast` otherwise.
    """

    up: int
    down: int
    down_broadcast: int
    total: int


def _get_max_length(lengths: Lengths) -> int:
    return lengths if isinstance(lengths, int) else int(lengths.max(initial=0))


@dataclass
class LedgerDelta:
    """The uplink counts of some blocks that were decoded beside their players. It is plain data.

    Attributes:
        player_lengths: Pairs of players, as (first index, count) or an array, and their message
            lengths. None if the ledger keeps no totals by player.
    """

    player_lengths: list[tuple[tuple[int, int] | Array, Lengths]] | None
    reply_count: int = 0
    bits: int = 0
    max_length: int = 0
    work: int = 0
    work_max: int = 0

    @classmethod
    def for_players(cls, player_count: int) -> "LedgerDelta":
        """Return an empty delta for a run of `player_count` players."""
        return cls([] if player_count <= MAX_PLAYERS_WITH_TOTALS else None)

    def record_uplinks(self, index: Array, lengths: Lengths) -> None:
        self.reply_count += len(index)
        self.bits += sum_bit_lengths(lengths, len(index))
        self.max_length = max(self.max_length, _get_max_length(lengths))
        if self.player_lengths is not None:
            if not isinstance(lengths, int):
                lengths = lengths.astype(np.min_scalar_type(self.max_length))
            is_range = index[-1] - index[0] < len(index)
            players = (int(index[0]), len(index)) if is_range else index.astype(np.int32)
            self._append_lengths(players, lengths)

    def _append_lengths(self, players: tuple[int, int] | Array, lengths: Lengths) -> None:
        """Append a pair, or extend the last one if it is the preceding range of equal lengths."""
        assert self.player_lengths is not None
        if self.player_lengths and isinstance(players, tuple) and isinstance(lengths, int):
            last, last_lengths = self.player_lengths[-1]
            is_adjacent = isinstance(last, tuple) and sum(last) == players[0]
            if is_adjacent and isinstance(last_lengths, int) and last_lengths == lengths:
                players = last[0], last[1] + players[1]
                self.player_lengths.pop()
        self.player_lengths.append((players, lengths))

    def record_work(self, total: int, maximum: int) -> None:
        self.work += total
        self.work_max = max(self.work_max, maximum)

    def add_delta(self, other: "LedgerDelta") -> None:
        self.reply_count += other.reply_count
        self.bits += other.bits
        self.max_length = max(self.max_length, other.max_length)
        self.record_work(other.work, other.work_max)
        for players, lengths in other.player_lengths or ():
            self._append_lengths(players, lengths)


class Ledger:
    """The bit counts of a run: `Result.ledger`. Only the referee's end of the links writes to it.

    >>> import simulator
    >>> ledger = simulator.run("send-sample", n=16, players=3).ledger
    >>> ledger.up_by_player, ledger.by_round("up")
    (array([4, 4, 4]), array([ 0, 12]))

    Attributes:
        steps: The step names that the `step` column of `exchanges` indexes.
        up_by_player, down_by_player: Bit totals; None above a million players.
        queries: The number of oracle queries, by kind.
        charged_down: The column that `total` adds to `up`.
    """

    def __init__(self, player_count: int, steps: list[str], charge_broadcast_once: bool) -> None:
        self.steps = steps
        self.queries: Counter[str] = Counter()
        has_player_totals = player_count <= MAX_PLAYERS_WITH_TOTALS
        self.up_by_player = np.zeros(player_count, np.int64) if has_player_totals else None
        self.down_by_player = np.zeros(player_count, np.int64) if has_player_totals else None
        self.charged_down = "down_broadcast" if charge_broadcast_once else "down"
        self._rows = array("q")

    def begin_exchange(self, round_index: int, step: str, asked_count: int) -> None:
        """Start the row of a new exchange."""
        self._rows.extend(
            (round_index, self.steps.index(step), asked_count, 0, 0, 0, 0, 0, 0, 0, 0)
        )

    def record_broadcast(self, recipients: slice | Array, bits: int) -> None:
        """Add one message of `bits` bits that all requested players receive."""
        self._rows[_DOWN] += bits * self._rows[_ASKED]
        self._rows[_DOWN_BROADCAST] += bits
        self._rows[_DOWN_MAX] += bits
        if self.down_by_player is not None:
            self.down_by_player[recipients] += bits

    def record_downlinks(self, index: Array, lengths: Lengths) -> None:
        """Add per-player downlinks, which count in full on every channel."""
        bits = sum_bit_lengths(lengths, len(index))
        self._rows[_DOWN] += bits
        self._rows[_DOWN_BROADCAST] += bits
        self._add_to_player_totals(self.down_by_player, index, lengths)

    def record_max_downlink(self, bits: int) -> None:
        """Add the length of the longest of some per-player downlinks to `down_max`."""
        self._rows[_DOWN_MAX] += bits

    def record_uplinks(self, index: Array, lengths: Lengths) -> None:
        """Add the replies of the players `index`."""
        self._rows[_REPLIED] += len(index)
        if isinstance(lengths, int) and not lengths:
            return
        self._rows[_UP] += sum_bit_lengths(lengths, len(index))
        self._rows[_UP_MAX] = max(self._rows[_UP_MAX], _get_max_length(lengths))
        self._add_to_player_totals(self.up_by_player, index, lengths)

    def record_work(self, total: int, maximum: int) -> None:
        """Add a block's row gradients: their total, and the most by one player."""
        self._rows[_WORK] += total
        self._rows[_WORK_MAX] = max(self._rows[_WORK_MAX], maximum)

    def record_delta(self, delta: LedgerDelta) -> None:
        """Add the replies and the work that were counted beside the players."""
        self._rows[_REPLIED] += delta.reply_count
        self._rows[_UP] += delta.bits
        self._rows[_UP_MAX] = max(self._rows[_UP_MAX], delta.max_length)
        self.record_work(delta.work, delta.work_max)
        for players, lengths in delta.player_lengths or ():
            assert self.up_by_player is not None
            rows = slice(players[0], sum(players)) if isinstance(players, tuple) else players
            self.up_by_player[rows] += lengths

    @staticmethod
    def _add_to_player_totals(totals: Array | None, index: Array, lengths: Lengths) -> None:
        if totals is not None and len(index):
            first, last = int(index[0]), int(index[-1])
            totals[slice(first, last + 1) if last - first + 1 == len(index) else index] += lengths

    @property
    def exchanges(self) -> Array:
        """One record per exchange: round, step, asked, down, down_broadcast, down_max, replied,
        up, up_max, work (row gradients) and work_max. Maxima are over players; set-up is round 0.
        """
        return np.frombuffer(self._rows.tobytes(), [(name, np.int64) for name in _COLUMNS])

    @property
    def bits(self) -> Bits:
        table = self.exchanges
        up, down, down_broadcast = (
            int(table[name].sum()) for name in ("up", "down", "down_broadcast")
        )
        return Bits(
            up, down, down_broadcast, up + (down if self.charged_down == "down" else down_broadcast)
        )

    @property
    def dropped(self) -> int:
        """The number of requested replies that were not received."""
        table = self.exchanges
        return int((table["asked"] - table["replied"]).sum())

    def by_round(self, column: str = "total", rounds: int = 0) -> Array:
        """Sum a column over the exchanges of each round.

        Args:
            column: "total" for the charged bits, or a column of `exchanges`.
            rounds: Pad the result with zeros up to this round.

        Returns:
            One sum for each of round 0 (set-up), 1, 2, ….
        """
        table = self.exchanges
        bits = table["up"] + table[self.charged_down] if column == "total" else table[column]
        sums = np.zeros(max(rounds, table["round"].max(initial=0)) + 1, np.int64)
        np.add.at(sums, table["round"], bits)
        return sums
