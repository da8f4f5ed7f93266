"""Recorded sequences as a source of snapshots, with some held out to score an answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged
from simulator.codes.batches import take
from simulator.errors import InputError
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.mixtures.mixture import Mixture

# One record in this many is held out.
HOLDOUT_PERIOD = 10
# The weight of the item frequencies in a scored model, so that no item has probability 0.
_SMOOTHING = 0.01


@dataclass(frozen=True, eq=False)
class Corpus:
    """Records, such as documents, whose items are numbered as in `names`."""

    names: Sequence[str]
    training: Ragged
    held_out: Ragged
    notes: tuple[str, ...]

    @classmethod
    def from_records(cls, names: Sequence[str], records: Ragged, notes: Sequence[str]) -> "Corpus":
        if len(records) < HOLDOUT_PERIOD:
            raise InputError(
                f"Too few samples: {len(records)} usable lines or rows, and at least "
                f"{HOLDOUT_PERIOD} are needed. Give more, each with at least `aperture` items."
            )
        # The same for every seed, so that all trials are scored on the same records.
        order = Coins.from_seed(0, 0, "held out").generator().permutation(len(records))
        held_out, training = np.split(order, [len(order) // HOLDOUT_PERIOD])
        return cls(names, take(records, training), take(records, held_out), tuple(notes))

    def compute_effective_sizes(self, aperture: int) -> dict[str, float]:
        """Return the effective numbers of pairs and snapshots in the training records."""
        lengths = self.training.counts.astype(float)
        pairs = np.maximum(lengths * (lengths - 1) / 2, 1)
        return {
            "distinct_pairs": float(len(lengths) ** 2 / np.sum(1 / pairs)),
            "distinct_snapshots": float(len(lengths) ** 2 / np.sum(aperture / lengths)),
        }

    @cached_property
    def _starts(self) -> Array:
        return self.training.starts

    def draw_snapshots(self, coins: PlayerCoins, count: int, aperture: int) -> Array:
        """Draw `count` snapshots per player, each from distinct positions of a random record."""
        records = coins.integers("record", len(self.training), count)[..., None]
        remaining_counts = self.training.counts[records] - np.arange(aperture)
        positions = (
            coins.uniform("place", count * aperture).reshape(remaining_counts.shape)
            * remaining_counts
        ).astype(int)
        # Convert each rank among the positions not yet drawn to a position.
        for draw_index in range(aperture - 2, -1, -1):
            positions[..., draw_index + 1 :] += (
                positions[..., draw_index + 1 :] >= positions[..., draw_index, None]
            )
        return np.asarray(self.training.items[self._starts[records] + positions])

    def compute_log_losses(self, mixture: Mixture) -> dict[str, float]:
        """Return the bits per held-out item under `mixture` and under the item frequencies."""
        items, counts = self.held_out.items, np.bincount(self.training.items, None, len(self.names))
        unigram = (counts + 0.5) / (counts + 0.5).sum()
        log_probabilities = np.log2((1 - _SMOOTHING) * mixture.constituents + _SMOOTHING * unigram)
        by_record = np.array(
            [np.add.reduceat(row[items], self.held_out.starts) for row in log_probabilities]
        )
        with np.errstate(divide="ignore"):
            joint = np.logaddexp2.reduce(by_record + np.log2(mixture.weights)[:, None])
        return {
            "log_loss": float(-joint.sum() / len(items)),
            "log_loss_unmixed": float(-np.log2(unigram)[items].mean()),
        }
