"""The base of junta learning and testing: the settings, and the assignment of d-bit samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.config.settings import setting
from simulator.core.task import Metrics, Task
from simulator.errors import InputError, RunError
from simulator.files import Matrix
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.alias import AliasTable
from simulator.tasks.juntas.junta import Junta
from simulator.tasks.juntas.sources import MAX_COLUMNS, JuntaSource, Parity, Table
from simulator.tasks.juntas.view import JuntaView

MAX_BITS_PER_PLAYER = 5 * 10**7
_BITS_PER_BLOCK = 2**17
_BYTE_SHIFT, _BIT_MASK = np.uint64(3), np.uint64(7)


@jit_compile
def _build_samples(random_bytes: Array, cells: Array, columns: Array, d: int) -> Array:
    """Unpack each player's `random_bytes` into samples, and write their `cells` to `columns`."""
    player_count, sample_count = cells.shape
    samples = np.empty((player_count, sample_count * d), np.uint8)
    for player in range(player_count):
        source, bits = random_bytes[player], samples[player]
        for index in range(np.uint64(len(bits))):
            bits[index] = source[index >> _BYTE_SHIFT] >> (~index & _BIT_MASK) & 1
        for sample in range(sample_count):
            cell = cells[player, sample]
            for position in range(len(columns)):
                bits[sample * d + columns[position]] = cell >> len(columns) - 1 - position & 1
    return samples.reshape(player_count, sample_count, d)


@dataclass(frozen=True, eq=False)
class JuntaInstance:
    """The ground truth of a synthetic source. For a table it is the shuffled `Matrix` instead."""

    junta: Junta
    sampler: AliasTable


class JuntaTask(Task[JuntaInstance | Matrix]):
    """Players hold `samples`, of the shape (samples_per_player, d); `sample` is the first."""

    has_curve: ClassVar[bool] = False
    budget_settings: ClassVar[tuple[str, ...]] = ("players", "samples_per_player")
    default_d: ClassVar[int]
    success_criterion_hint: ClassVar[str] = (
        "A file has no ground truth. Use a synthetic source, or sweep players= on the file."
    )

    d: int | None = setting(
        None, "bits in a sample; by default 8 to learn, 12 to test, or a table's columns", least=1
    )
    k: int = setting(3, "number of bits that may matter", least=1, most=10)
    eps: float = setting(0.25, "allowed L1 error", least=1e-6, most=1)
    samples_per_player: int = setting(1, "samples that each player holds", least=1)
    source: JuntaSource = setting(Parity(), "the distribution, or a 0/1 table", secret=True)

    @property
    def width(self) -> int:
        return self.d or self.default_d

    def settled(self) -> Self:
        task = (
            self._resolve_table_size(self.source.load()) if isinstance(self.source, Table) else self
        )
        if task.k > task.width:
            raise InputError(f"k must be at most d={task.width}; got {task.k}.")
        if task.width * task.samples_per_player > MAX_BITS_PER_PLAYER:
            raise InputError(
                f"A player may hold {MAX_BITS_PER_PLAYER:,} bits, not {task.samples_per_player:,} "
                f"samples of {task.width:,}. Lower samples_per_player or d."
            )
        return task.replace(d=task.width)

    def _resolve_table_size(self, table: Matrix) -> Self:
        rows, d = table.values.shape
        if self.d not in (None, d):
            raise InputError(f"The table has {d} columns, not d={self.d}. Leave d out.")
        players = self.players or max(1, rows // self.samples_per_player)
        if players * self.samples_per_player > rows:
            # A row assigned twice would count as a coincidence in the distribution.
            raise InputError(
                f"The table has {rows:,} rows, too few for {players:,} players with "
                f"{self.samples_per_player:,} each. Lower players or samples_per_player."
            )
        return self.replace(d=d, players=players)

    def get_player_sample_count(self) -> int:
        return self.samples_per_player

    def block_size(self) -> int:
        bits = self.width * self.samples_per_player
        return self.compute_block_size(min(4096, _BITS_PER_BLOCK // bits))

    def draw(self, coins: Coins) -> JuntaInstance | Matrix:
        if isinstance(self.source, Table):
            table = self.source.load()
            return replace(table, values=coins.generator("rows").permutation(table.values))
        junta = self.validate_junta(self.source.draw(cast(JuntaView, self), coins), MAX_COLUMNS)
        return JuntaInstance(junta, AliasTable(junta.probabilities))

    def validate_junta(self, junta: object, max_columns: int) -> Junta:
        if not isinstance(junta, Junta) or len(junta.columns) > max_columns:
            raise RunError(f"Expected a Junta on at most {max_columns} columns; got {junta!r}.")
        return junta.validate(self.width)

    def deal(
        self, truth: JuntaInstance | Matrix, index: Array, coins: PlayerCoins
    ) -> dict[str, Array]:
        m, d = self.samples_per_player, self.width
        if isinstance(truth, Matrix):
            samples = truth.values[index[:, None] * m + np.arange(m)]
        else:
            random_bytes = coins.words("bits", -(-m * d // 64)).view(np.uint8)
            cells = truth.sampler.sample(coins.words("cell", m))
            columns = np.array(truth.junta.columns, np.int64)
            samples = _build_samples(random_bytes, cells, columns, d)
        return {"sample": samples[:, 0], "samples": samples}

    def get_input_summaries(self) -> list[dict[str, Any]]:
        return [self.source.load().summary] if isinstance(self.source, Table) else []

    def notes(self, truth: JuntaInstance | Matrix, metrics: Metrics) -> list[str]:
        if isinstance(truth, Matrix) and truth.dropped_rows:
            return [f"Rows left out for a missing value: {truth.dropped_rows:,}."]
        return []


def get_column_names(truth: JuntaInstance | Matrix, columns: Sequence[int]) -> list[Any]:
    """Return the names of `columns` in a table, otherwise their indices."""
    return [truth.names[column] if isinstance(truth, Matrix) else int(column) for column in columns]


def format_columns(columns: Sequence[Any]) -> str:
    return ", ".join(map(str, columns)) or "none"
