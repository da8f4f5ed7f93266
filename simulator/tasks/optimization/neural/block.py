"""What the runtime gets of a block of players: plain arrays, with a row per player."""

from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.tasks.optimization.shard import TrainingData

# The default step is estimated from so many batches of so many rows at each player.
NORM_PROBE_COUNT, NORM_PROBE_ROWS = 4, 16


@dataclass(frozen=True)
class PlayerBlock:
    """Players whose gradients are to be computed.

    Attributes:
        starts, sizes: Each player's range of rows in `pool`.
        models: One vector of parameters for all players, or a row for each.
        buffers: Each player's buffers. Training overwrites them.
        seeds: Each player's seed for dropout. None selects evaluation mode.
    """

    pool: TrainingData
    starts: Array
    sizes: Array
    models: Array
    buffers: Array
    seeds: Array | None

    def get_model(self, players: int | Array) -> Array:
        """Return the models of `players`, or the one that all share."""
        return np.asarray(self.models[players] if self.models.ndim > 1 else self.models)

    def get_pool_rows(self, player: int, batch_rows: Array | None) -> Array:
        """Return a player's indices in `pool`, of shape (steps, rows); one step for all its rows.

        Args:
            batch_rows: As in `LocalTraining`, for the whole block.
        """
        start, size = self.starts[player], self.sizes[player]
        rows = np.arange(size)[None] if batch_rows is None else batch_rows[:, player, :size]
        return np.asarray(start + rows)
