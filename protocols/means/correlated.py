"""Correlated quantisation: rounding errors that cancel between players."""

import math
from functools import lru_cache
from typing import ClassVar

import numpy as np

from protocols.optimization.compressors.scaling import compute_float32_ranges
from simulator import (
    Array,
    Batch,
    InputError,
    Link,
    Player,
    Players,
    Protocol,
    Reducer,
    Task,
    codes,
    exchange,
    jit_compile,
    setting,
)
from simulator.tasks.means import VectorView

# The permutations of a run have this many entries in all, unless one permutation is longer.
_PERMUTATION_ENTRY_COUNT = 2**20
_MAX_PLAYERS = 10**8


@lru_cache(maxsize=1)  # Every block of players reads its rows of the same table.
def _draw_permutations(key: int, player_count: int, permutation_count: int) -> Array:
    """Return a matrix whose columns are independent permutations of 0 … player_count − 1."""
    ranks = np.tile(np.arange(player_count, dtype=np.int32), (permutation_count, 1))
    return np.ascontiguousarray(np.random.default_rng(key).permuted(ranks, axis=1, out=ranks).T)


@jit_compile
def _round_positions(
    positions: Array, ranks: Array, shifts: Array, uniforms: Array, player_count: int
) -> None:
    """Round each position up if its fraction exceeds (shifted rank + uniform)/player_count."""
    for row in range(positions.shape[0]):
        permutation_index = 0
        for column in range(positions.shape[1]):
            rank = ranks[row, permutation_index] + shifts[column]
            rank -= player_count * (rank >= player_count)
            level = math.floor(positions[row, column])
            threshold = (positions[row, column] - level) * player_count
            positions[row, column] = level + (rank + uniforms[row, column] < threshold)
            permutation_index = (permutation_index + 1) * (permutation_index + 1 < ranks.shape[1])


class _CommonRange(Reducer):
    """The smallest interval that contains every reply's (low, high)."""

    exact = True

    def initialize(self) -> tuple[float, float]:
        return math.inf, -math.inf

    def accumulate(self, partial: tuple[float, float], batch: Batch) -> tuple[float, float]:
        return self.merge(partial, (float(batch.values.min()), float(batch.values.max())))

    def merge(self, left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
        return min(left[0], right[0]), max(left[1], right[1])


class CorrelatedMean(Protocol[VectorView]):
    """Random rounding whose thresholds are spread evenly over the players.

    All players round to the same equally spaced levels. Player j of m rounds a coordinate up if
    its fraction exceeds (π_j + U_j)/m, where π is a public permutation and U_j is uniform. The mean
    is unbiased. Its variance falls as 1/m² if the vectors are identical, and is near that of
    independent rounding if they are unrelated (Suresh, Sun, Ro and Yu, 2022).

    Cost: coordinate_bits·d bits a player. Unless `low` and `high` are given, a set-up exchange
    finds the common range, for 64 bits in each direction.

    If players·d exceeds 2²⁰, coordinates share permutations, each with its own cyclic shift. That
    does not change the expected error.

    >>> from simulator import run
    >>> run(CorrelatedMean, source=[[0.25]] * 8, low=0, high=1).output
    array([0.25])
    """

    task: ClassVar[str | type[Task]] = "mean-estimation"
    defaults: ClassVar = {"source": "clustered"}
    vectorized = True

    coordinate_bits: int = setting(1, "bits of each coordinate", least=1, most=16)
    rotate: bool = setting(False, "quantise after a random rotation that all players share")
    low: float | None = setting(
        None, "public lower limit of the quantised coordinates", least=-1e30, most=1e30
    )
    high: float | None = setting(None, "their public upper limit", least=-1e30, most=1e30)

    def validate(self, task: VectorView) -> None:
        if (self.low is None) != (self.high is None):
            raise InputError("Give both low and high, or neither.")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise InputError(f"low must be below high={self.high:g}; got {self.low:g}.")
        if task.players > _MAX_PLAYERS:
            raise InputError(
                f"{self.get_name()} stores a permutation of the players, so players must be at "
                f"most {_MAX_PLAYERS:,}; got {task.players:,}."
            )

    def is_unbiased(self, task: VectorView) -> bool:
        return True

    def _rotate_vectors(self, task: VectorView, vectors: Array) -> Array:
        return codes.Rotation(task.coins, task.d).apply(vectors) if self.rotate else vectors

    def _invert_rotation(self, task: VectorView, vectors: Array) -> Array:
        return codes.Rotation(task.coins, task.d).invert(vectors) if self.rotate else vectors

    def _compute_grid(self, common_range: Array | None) -> tuple[float, float, float]:
        """Return the lowest level, the highest level and the spacing."""
        low, high = (self.low, self.high) if common_range is None else common_range
        assert low is not None and high is not None
        return low, high, (high - low) / (2**self.coordinate_bits - 1) or 1.0

    @exchange(up=codes.Float32(2), setup=True)
    def report_range(self, task: VectorView, player: Player) -> Array:
        return compute_float32_ranges(self._rotate_vectors(task, player.vector))

    def get_range_code(self, task: VectorView) -> codes.Code | None:
        return codes.Float32(2) if self.low is None else None

    def get_level_code(self, task: VectorView, link: Link) -> codes.Code:
        low, _, spacing = self._compute_grid(link.down)
        return codes.Mapped(
            codes.UInt(self.coordinate_bits, task.d),
            lambda values: np.rint((values - low) / spacing).astype(np.int64),
            lambda levels: low + spacing * levels,
        )

    @exchange(down=get_range_code, up=get_level_code, droppable=True)
    def message(self, task: VectorView, player: Player, common_range: Array | None = None) -> Array:
        vectors = self._rotate_vectors(task, player.vector)
        low, high, spacing = self._compute_grid(common_range)
        if vectors.min() < low or vectors.max() > high:
            row, column = np.argwhere((vectors < low) | (vectors > high))[0]
            raise InputError(
                f"Player {player.index[row]} has the coordinate {vectors[row, column]:g}, outside "
                f"low={low:g} to high={high:g}, so the estimate would be biased. Widen the range, "
                "or omit both settings."
            )
        positions = np.minimum((vectors - low) / spacing, 2**self.coordinate_bits - 1)
        permutation_count = min(task.d, max(1, _PERMUTATION_ENTRY_COUNT // task.players))
        key = task.coins.fork("permutations").key()
        _round_positions(
            positions,
            _draw_permutations(key, task.players, permutation_count)[player.index],
            task.coins.generator("shifts").integers(task.players, size=task.d),
            player.private.uniform("dither", task.d),
            task.players,
        )
        return np.asarray(low + spacing * positions)

    def decode_vectors(self, task: VectorView, batch: Batch) -> Array:
        return self._invert_rotation(task, batch.values)

    def referee(self, task: VectorView, players: Players) -> Array:
        common_range = None
        if self.low is None:
            common_range = players.ask(self.report_range).reduce(_CommonRange())
        mean = players.ask(self.message, common_range).mean()
        return np.asarray(self._invert_rotation(task, mean[None])[0])
