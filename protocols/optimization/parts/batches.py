"""The row indices of mini-batches. `player` is one player or a block."""

from typing import Literal

import numpy as np

from protocols.optimization.parts.context import PlayerContext
from simulator import Array

BatchSize = int | Literal["all"]


def get_row_counts(player: PlayerContext) -> Array:
    """Return N_m: an array with one for each player of a block, or a scalar array."""
    return np.asarray(player.shard.sizes if np.ndim(player.index) else len(player.shard))


def count_epoch_steps(row_counts: Array, batch: int) -> Array:
    """Return ⌈N_m/batch⌉, and 1 for an empty shard."""
    return np.asarray(np.maximum(1, -(-row_counts // batch)))


def draw_batch_rows(player: PlayerContext, batch: BatchSize, count: int) -> Array | None:
    """Return `count` independent batches of distinct rows, as `LocalTraining.batch_rows`."""
    sizes = get_row_counts(player)
    if batch == "all" or sizes.max() <= batch:
        return None
    return _arrange_by_step(player.private.subset("rows", sizes, batch, repeats=count), sizes)


def draw_epoch_rows(player: PlayerContext, batch: BatchSize, epoch_count: int) -> Array | None:
    """Return the batches of `epoch_count` shuffled passes, as `LocalTraining.batch_rows`.

    The last batch of a pass is filled from the start of its permutation, so that no step has a
    gradient of very few rows.
    """
    sizes = get_row_counts(player)
    if batch == "all" or (max_size := int(sizes.max())) <= batch:
        return None
    permutations = [
        player.private.subset(f"epoch {epoch}", sizes, max_size) for epoch in range(epoch_count)
    ]
    epoch_lengths = batch * count_epoch_steps(sizes, batch)[..., None]
    epochs, offsets = np.divmod(np.arange(epoch_count * epoch_lengths.max()), epoch_lengths)
    # Entries past a player's last epoch are never read.
    positions = epochs % epoch_count * max_size + offsets % np.maximum(sizes, 1)[..., None]
    rows = np.take_along_axis(np.concatenate(permutations, axis=-1), positions, axis=-1)
    return _arrange_by_step(rows.reshape(*sizes.shape, -1, batch), sizes)


def _arrange_by_step(rows: Array, sizes: Array) -> Array:
    """Convert indices of shape (players, steps, batch) to (steps, players, batch)."""
    if sizes.min() <= (batch := rows.shape[-1]):
        # A small shard is summed in its own order, whoever else is in the block.
        rows[sizes <= batch] = np.arange(batch)
    return np.ascontiguousarray(np.moveaxis(rows, -2, 0))
