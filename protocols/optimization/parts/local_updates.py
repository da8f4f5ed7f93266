"""Local updates: the vector that a player computes from the model in a round."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.batches import BatchSize as BatchSize
from protocols.optimization.parts.batches import (
    count_epoch_steps,
    draw_batch_rows,
    draw_epoch_rows,
    get_row_counts,
)
from protocols.optimization.parts.context import PlayerContext, RefereeContext
from simulator import Array, InputError, setting
from simulator.tasks.optimization import LocalTraining, OptimizationView

# Schedules and default steps must not depend on a player's private row count, so they use this.
_NOMINAL_EPOCH_STEPS = 10


class LocalUpdate(MethodPart):
    """Computes a player's update. Define `compute_update`.

    The other members tell default steps and schedules what the update does, or let it exchange
    control variates with its referee half.
    """

    kind: ClassVar[str] = "local-update"
    # The update is a gradient, which the referee multiplies by −step, and not a change of model.
    returns_gradient: ClassVar[bool] = False
    # Vectors sent beside the model, and beside the update.
    extra_broadcast_count: ClassVar[int] = 0
    extra_message_count: ClassVar[int] = 0
    # It remembers what players' gradients differ by, so it needs neither feedback nor decay.
    corrects_drift: ClassVar[bool] = False

    def compute_update(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        """Return the change that the player proposes, such as y − x, as d numbers.

        Args:
            player: Has `shard`, `step` and the `state` of `declare_player_state`.
            x: The model, as the player decoded it.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define compute_update(self, task, player, x)"
        )

    def get_batch_size(self) -> BatchSize:
        """Return the rows used for one gradient."""
        return "all"

    def get_step_count(self) -> int:
        """Return the gradient steps that a player takes in a round."""
        return 1

    def get_added_smoothness(self) -> float:
        """Return the curvature that the update adds to a player's objective."""
        return 0.0

    def get_step_factor(self) -> float:
        """Return a factor on the default step."""
        return 1.0

    def get_extra_broadcasts(self, task: OptimizationView, referee: RefereeContext) -> list[Array]:
        """Return the vectors that follow the model in `player.broadcast`."""
        return []

    def compute_extra_messages(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> list[Array]:
        """Return the vectors that follow the update, always for a block of players."""
        return []

    def update_player_state(
        self, task: OptimizationView, player: PlayerContext, contracted: Sequence[Array]
    ) -> None:
        """Take a block's messages as decoded and multiplied by `Compressor.get_shrink_factor`."""

    def update_referee_state(
        self, task: OptimizationView, referee: RefereeContext, totals: Sequence[Array]
    ) -> None:
        """Take the weighted sum of each contracted extra message over the players who replied."""


class Gradient(LocalUpdate):
    """The gradient at the model, on all of a player's rows or on a mini-batch."""

    vectorized = True
    returns_gradient = True

    batch: BatchSize = setting("all", "rows for a gradient, or all", least=1)

    def get_batch_size(self) -> BatchSize:
        return self.batch

    def compute_update(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        return np.asarray(player.shard.gradient(x, draw_batches(player, self.batch, 1)[0]))


class LocalSteps(LocalUpdate):
    """y − x after K steps u ← μu + g_m(y) + λy + ρ(y − x) and y ← y − γu, from y = x and u = 0."""

    vectorized = True

    local_steps: int = setting(10, "steps K that a player takes in a round", least=1, most=10**6)
    local_epochs: int | None = setting(
        None, "passes over a player's rows in a round, in place of local_steps", least=1, most=10**4
    )
    batch: BatchSize = setting(32, "rows for a gradient, or all", least=1)
    local_momentum: float = setting(0.0, "momentum μ, reset in every round", least=0, below=1)
    weight_decay: float = setting(0.0, "factor λ on the model, added to each gradient", least=0)
    proximal: float = setting(0.0, "strength ρ of the proximal term", least=0)

    def validate(self, task: OptimizationView) -> None:
        if self.local_epochs and self.local_steps != self.fields()["local_steps"].default:
            raise InputError(
                f"local_steps={self.local_steps} and local_epochs={self.local_epochs} both set "
                "the number of local steps. Give only one."
            )

    def get_batch_size(self) -> BatchSize:
        return self.batch

    def get_step_count(self) -> int:
        if self.local_epochs is None:
            return self.local_steps
        return self.local_epochs * (1 if self.batch == "all" else _NOMINAL_EPOCH_STEPS)

    def get_added_smoothness(self) -> float:
        return self.proximal + self.weight_decay

    def get_step_factor(self) -> float:
        return math.sqrt(1 - self.local_momentum)

    def count_player_steps(self, player: PlayerContext) -> int | Array:
        """Return the steps of this round: one integer, or an array with one for each player."""
        if self.local_epochs is None or self.batch == "all":
            return self.local_epochs or self.local_steps
        counts = self.local_epochs * count_epoch_steps(get_row_counts(player), self.batch)
        return int(counts.max()) if counts.min() == counts.max() else counts

    def compute_update(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        return self.run_local_steps(player, x, self.count_player_steps(player))

    def run_local_steps(
        self,
        player: PlayerContext,
        x: Array,
        step_count: int | Array,
        correction: Array | None = None,
    ) -> Array:
        """Return y − x after `step_count` steps, with `correction` added to every gradient."""
        if self.local_epochs is None:
            rows = draw_batch_rows(player, self.batch, int(step_count))
        else:
            rows = draw_epoch_rows(player, self.batch, self.local_epochs)
        training = LocalTraining(
            step=player.step,
            step_counts=step_count,
            batch_rows=rows,
            correction=correction,
            proximal=self.proximal,
            momentum=self.local_momentum,
            weight_decay=self.weight_decay,
        )
        return np.asarray(player.shard.run_local_steps(x, training))


def draw_batches(player: PlayerContext, batch: BatchSize, count: int) -> Sequence[Array | None]:
    """Return the row indices of `count` mini-batches. None stands for whole shards."""
    rows = draw_batch_rows(player, batch, count)
    return [None] * count if rows is None else list(rows)
