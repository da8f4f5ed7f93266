"""A round's local steps as one request, so that shards can run them without returning to Python."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from simulator.arrays import Array


@dataclass(frozen=True)
class LocalTraining:
    """Steps u ← μu + g(y) + λy + ρ(y − x) + c and y ← y − γu, from y = x and u = 0.

    >>> training = LocalTraining(step=0.5, step_counts=2)
    >>> training.compute_change(lambda y, rows: 1.0 * y, np.array([8.0]))
    array([-6.])

    Attributes:
        step: γ.
        step_counts: The number of steps: one integer for all players, or an array with one each.
        batch_rows: Row indices of shape (steps, players, batch), or (steps, batch) for one
            `Shard`. A player with N < batch rows uses the first N. None selects whole shards.
        correction: c, with a row per player.
        proximal, momentum, weight_decay: ρ, μ and λ.
    """

    step: float
    step_counts: int | Array
    batch_rows: Array | None = None
    correction: Array | None = None
    proximal: float = 0.0
    momentum: float = 0.0
    weight_decay: float = 0.0

    def select_players(self, players: Array, step_count: int) -> "LocalTraining":
        """Return the request of the `players` of a block, who all take `step_count` steps."""
        rows, correction = self.batch_rows, self.correction
        return replace(
            self,
            step_counts=step_count,
            batch_rows=None if rows is None else rows[:step_count, players],
            correction=None if correction is None else correction[players],
        )

    def compute_change(
        self, compute_gradient: Callable[[Array, Array | None], Array], x: Array
    ) -> Array:
        """Return y − x, given a shard's `gradient` method. `step_counts` must be an integer."""
        y, velocity = x, None
        for index in range(int(self.step_counts)):
            rows = None if self.batch_rows is None else self.batch_rows[index]
            direction = compute_gradient(y, rows)
            if self.correction is not None:
                direction += self.correction
            if self.proximal:
                direction += self.proximal * (y - x)
            if self.weight_decay:
                direction += self.weight_decay * y
            if self.momentum:
                if velocity is not None:
                    direction += self.momentum * velocity
                velocity = direction.copy()
            direction *= self.step
            y = np.subtract(y, direction, out=direction)
        return np.asarray(y - x)
