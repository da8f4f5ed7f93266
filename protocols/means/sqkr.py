"""Subsampled and quantised Kashin's response: the mean of vectors under local privacy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from protocols.learning.randomization import (
    DEFAULT_PRIVACY,
    MAX_PRIVACY,
    MIN_PRIVACY,
    PRIVACY_HELP,
    Randomizer,
)
from simulator import (
    Array,
    Batch,
    InputError,
    Player,
    PlayerCoins,
    Reducer,
    Replies,
    Survey,
    Task,
    codes,
    setting,
)
from simulator.tasks.means import MeanView, clip_norms

# A row's iteration ends after 50 steps, or once a check finds its squared residual this small.
_CHECK_COUNT, _STEPS_PER_CHECK, _MAX_SQUARED_RESIDUAL = 10, 5, 1e-8
# The error is smallest below this many bits at every allowed privacy level.
_MAX_MESSAGE_BITS = 32


def compute_kashin_coefficients(vectors: Array, limit: float, coins: PlayerCoins) -> Array:
    """Return a with |a_i| ≤ `limit` and Uᵀa ≈ v, by the iteration a ← clip(a + U(v − Uᵀa)).

    A player's frame U is the first d columns of its rotation in 2d dimensions.
    """
    count, d = vectors.shape
    coefficients, active_rows = np.zeros((count, 2 * d), np.float32), np.arange(count)
    for _ in range(_CHECK_COUNT):
        rotation = codes.Rotation(coins[active_rows], 2 * d)
        targets, active_coefficients = vectors[active_rows], coefficients[active_rows]
        for _ in range(_STEPS_PER_CHECK):
            # Replacing the first d rotated coordinates by v adds U(v − Uᵀa) to a.
            padded = rotation.invert(active_coefficients, overwrite=True)
            residuals = targets - padded[:, :d]
            padded[:, :d] = targets
            active_coefficients = rotation.apply(padded, overwrite=True).clip(-limit, limit)
        coefficients[active_rows] = active_coefficients
        active_rows = active_rows[np.vecdot(residuals, residuals) > _MAX_SQUARED_RESIDUAL]
        if not len(active_rows):
            break
    return coefficients.astype(np.float64).clip(-limit, limit)


@dataclass(frozen=True)
class _DecodedSum(Reducer):
    decode_vectors: Callable[[Batch], Array]
    d: int

    def initialize(self) -> Array:
        return np.zeros(self.d)

    def accumulate(self, partial: Array, batch: Batch) -> Array:
        return np.asarray(partial + self.decode_vectors(batch).sum(axis=0))

    def estimate_element_count(self) -> int:
        return self.d


class SQKR(Survey[MeanView]):
    """A few signs of a flat representation of the vector, sent by randomised response.

    A player writes v/max_norm as Uᵀa, with a public frame U of N = 2d rows and |a_i| ≤ K/√N, where
    K is `kashin_level`. It rounds k coefficients, chosen by public coin, to signs without bias, and
    randomises those k bits together. That is local differential privacy at the level `privacy` for
    every vector, whatever its norm (Chen, Kairouz and Özgür, 2020).

    Cost: k bits a player, with the k of least error. With κ = (e^privacy − 1)/(e^privacy + 2^k − 1)
    and ‖v‖ = max_norm, vnmse is dK²/(kκ²) + (k − 1)/(kκ) − 1, and nmse is that over the players.

    The paper shares one frame and has a smaller K. Here each player has its own frame, so that the
    residuals of the few vectors without an exact representation do not add up.

    >>> from simulator import run
    >>> run(SQKR, privacy=3, players=100).bits.up
    300
    """

    task: ClassVar[str | type[Task]] = "mean-estimation"
    defaults: ClassVar = {"d": 16, "max_norm": 1.0, "source": "clustered"}
    vectorized = True

    privacy: float = setting(DEFAULT_PRIVACY, PRIVACY_HELP, least=MIN_PRIVACY, most=MAX_PRIVACY)
    message_bits: int | None = setting(
        None, "maximum bits of a message; fewer are sent if that lowers the error", least=1
    )
    kashin_level: float = setting(
        2.2, "K: a larger value has more variance and less residual bias", least=2.2, most=1000
    )

    def validate(self, task: MeanView) -> None:
        if getattr(task, "max_norm", None) is None:
            raise InputError(f"{self.get_name()} needs max_norm, a public bound on the norms.")

    def _get_coefficient_limit(self, task: MeanView) -> float:
        # No coefficient of Uv exceeds 1.
        return min(1.0, self.kashin_level / math.sqrt(2 * task.d))

    def _compute_vnmse(self, task: MeanView, bit_count: int) -> float:
        kappa = Randomizer(2**bit_count, self.privacy).signal_fraction
        squared_level = 2 * task.d * self._get_coefficient_limit(task) ** 2
        return (task.d * squared_level / kappa + bit_count - 1) / (bit_count * kappa) - 1

    def _choose_bit_count(self, task: MeanView) -> int:
        max_bit_count = min(self.message_bits or _MAX_MESSAGE_BITS, _MAX_MESSAGE_BITS)
        return min(range(1, max_bit_count + 1), key=partial(self._compute_vnmse, task))

    def players_needed(self, task: MeanView) -> int:
        from scipy.special import chdtri

        quantile = chdtri(task.d, task.delta) / task.d
        player_count = quantile * self._compute_vnmse(task, self._choose_bit_count(task)) / task.eps
        return math.ceil(min(player_count, 1e18))

    def is_unbiased(self, task: MeanView) -> bool:
        return True

    def code(self, task: MeanView) -> codes.Code:
        return codes.UInt(self._choose_bit_count(task))

    def message(self, task: MeanView, player: Player) -> Array:
        assert task.max_norm is not None
        bit_count, limit = self._choose_bit_count(task), self._get_coefficient_limit(task)
        vectors = clip_norms(player.vector / task.max_norm, 1)
        coefficients = compute_kashin_coefficients(vectors, limit, player.public)
        indices = player.public.integers("indices", 2 * task.d, bit_count)
        probabilities = (1 + np.take_along_axis(coefficients, indices, axis=1) / limit) / 2
        is_positive = player.private.uniform("round", bit_count) < probabilities
        words = is_positive @ (1 << np.arange(bit_count))
        return Randomizer(2**bit_count, self.privacy).randomize_values(words, player.private)

    def decode_vectors(self, task: MeanView, batch: Batch) -> Array:
        assert task.max_norm is not None
        bit_count, size = self._choose_bit_count(task), 2 * task.d
        kappa = Randomizer(2**bit_count, self.privacy).signal_fraction
        scale = task.max_norm * size * self._get_coefficient_limit(task) / (bit_count * kappa)
        signs = 2 * (batch.values[:, None] >> np.arange(bit_count) & 1) - 1
        indices = batch.public.integers("indices", size, bit_count)
        flat_indices = indices + size * np.arange(len(indices))[:, None]
        coefficients = np.bincount(flat_indices.ravel(), scale * signs.ravel(), size * len(indices))
        padded = codes.Rotation(batch.public, size).invert(coefficients.reshape(-1, size))
        return np.asarray(padded[:, : task.d])

    def decide(self, task: MeanView, inbox: Replies) -> Array:
        total = inbox.reduce(_DecodedSum(partial(self.decode_vectors, task), task.d))
        return np.asarray(total / max(inbox.count, 1))
