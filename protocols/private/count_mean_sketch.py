"""The count-mean sketch (Apple, 2017)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from protocols.learning.linear_hash import LinearHash, find_gray_code_bit
from protocols.private.noise_bits import draw_packed_bits
from protocols.private.oracle import SupportLearner, SupportRates
from simulator import (
    Array,
    Batch,
    Coins,
    InputError,
    Player,
    PlayerCoins,
    Reducer,
    Replies,
    apply_walsh_hadamard,
    codes,
    jit_compile,
    setting,
)
from simulator.tasks.learning import LearningView

_WORD_BITS = 32  # A message is an array of words, which avoids one array entry per bit.
_TILE_SIZE = 64  # Players whose sketches are transformed together, with SIMD.
_MAX_WIDTH = 2**14  # A sketch's transform must fit in int16.


@jit_compile
def _transform_tile(messages: Array, tile: Array) -> None:
    """Set `tile[u, j]` to entry u of the Hadamard transform of player j's bits."""
    half_words = np.zeros(tile.shape[1], np.uint16)
    for cell in range(len(tile)):
        if cell % 16 == 0:
            for player in range(len(messages)):
                half_words[player] = messages[player, cell // _WORD_BITS] >> cell % _WORD_BITS
        bits, mask = tile[cell], np.uint16(1 << cell % 16)
        for player in range(len(bits)):
            bits[player] = half_words[player] & mask != 0
    entries, half = tile.reshape(-1), tile.shape[1]
    while half < len(entries):
        for start in range(0, len(entries), 2 * half):
            low, high = entries[start : start + half], entries[start + half : start + 2 * half]
            for index in range(half):
                low[index], high[index] = low[index] + high[index], low[index] - high[index]
        half *= 2


@jit_compile
def _add_spectra(matrices: Array, messages: Array, spectrum: Array) -> None:
    """Add entry u of each player's transformed bits to `spectrum` at u·A, for its matrix A."""
    tile = np.empty((1 << matrices.shape[1], _TILE_SIZE), np.int16)
    for start in range(0, len(messages), _TILE_SIZE):
        _transform_tile(messages[start : start + _TILE_SIZE], tile)
        rows = matrices[start : start + _TILE_SIZE].T.astype(np.uint32).copy()
        frequencies = np.zeros(rows.shape[1], np.uint32)
        spectrum[0] += tile[0].sum()  # The columns of absent players are 0.
        for step in range(1, len(tile)):
            masks, entries = rows[find_gray_code_bit(step)], tile[step ^ step >> 1]
            for player in range(len(frequencies)):
                frequencies[player] ^= masks[player]
            for player in range(len(frequencies)):
                spectrum[frequencies[player]] += entries[player]


@dataclass(frozen=True)
class _Sketch(Reducer):
    """The players' hash functions, and the reducer of the Hadamard transform of the support."""

    linear_hash: LinearHash
    public_coins: Coins
    hash_count: int | None

    exact: ClassVar[bool] = True

    def get_hash_coins(self, index: Array) -> PlayerCoins:
        hash_indices = index if self.hash_count is None else index % self.hash_count
        return self.public_coins.for_players(hash_indices)

    def estimate_element_count(self) -> int:
        return self.linear_hash.estimate_element_count()

    def initialize(self) -> Array:
        return self.linear_hash.initialize()

    def accumulate(self, partial: Array, batch: Batch) -> Array:
        matrices = self.linear_hash.draw_matrices(self.get_hash_coins(batch.index))
        _add_spectra(matrices, batch.values, partial)
        return partial


class CountMeanSketch(SupportLearner):
    """Each player hashes its sample to one of w cells, and sends w noisy bits that mark the cell.

    Each bit is flipped with probability 1 − a = 1/(e^(privacy/2) + 1). A report supports the
    elements whose cells are 1, so any element but the sample with b = a/w + (1 − a)(1 − 1/w). The
    hashes are public and linear, as in `hashing`, and the referee takes time w·log w a player.

    Cost: w = `width` bits a player. The mean squared L2 error is
    ((a(1 − a) + (n − 1)·b(1 − b))/(a − b)² + 1 − ‖p‖²)/m. If the players share k = `hashes`
    functions, it grows by (1/k − 1/m)(n − 1)·‖p‖²/(w − 1), which more players do not remove.

    >>> from simulator import run
    >>> run(CountMeanSketch, n=1024, width=64, players=1000).bits.total
    64000
    """

    width: int = setting(256, "bits in each message, a power of two", least=2, most=_MAX_WIDTH)
    hashes: int | None = setting(
        None,
        "number of hash functions; by default one per player, which has the least error",
        least=1,
        most=10**12,
    )

    @property
    def _flip_probability(self) -> float:
        return 1 / (math.exp(self.privacy / 2) + 1)

    def _create_sketch(self, task: LearningView) -> _Sketch:
        return _Sketch(LinearHash(task.n, self.width.bit_length() - 1), task.coins, self.hashes)

    def get_support_rates(self, task: LearningView) -> SupportRates:
        flip = self._flip_probability
        return SupportRates(1 - flip, flip + (1 - 2 * flip) / self.width)

    def validate_parameters(self, task: LearningView) -> None:
        if self.width.bit_count() != 1:
            raise InputError(f"width must be a power of two; got {self.width}.")

    def code(self, task: LearningView) -> codes.Code:
        return codes.UInt(min(self.width, _WORD_BITS), -(-self.width // _WORD_BITS))

    def message(self, task: LearningView, player: Player) -> Array:
        sketch = self._create_sketch(task)
        cells = sketch.linear_hash.hash_samples(player.sample, sketch.get_hash_coins(player.index))
        words = draw_packed_bits(player.private, self.width, self._flip_probability, np.uint32)
        masks = (1 << (cells & _WORD_BITS - 1)).astype(np.uint32)
        words[np.arange(len(player)), cells // _WORD_BITS] ^= masks
        return words

    def count_support(self, task: LearningView, inbox: Replies) -> Array:
        spectrum = inbox.reduce(self._create_sketch(task))
        if self.hashes is not None and self.hashes < task.players:
            inbox.note(
                f"The players share hashes={self.hashes:,} functions, whose collisions add an "
                "error that more players do not remove."
            )
        return np.asarray(apply_walsh_hadamard(spectrum)[: task.n] / self.width)
