"""SCAFFOLD: local steps, corrected for the drift between players."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from protocols.optimization.local_sgd import LocalSGD
from protocols.optimization.parts import LocalUpdate, PlayerContext, RefereeContext
from protocols.optimization.parts.local_updates import BatchSize, LocalSteps
from simulator import Array
from simulator.tasks.optimization import OptimizationView


class ScaffoldSteps(LocalSteps):
    """Local steps with SCAFFOLD's control variates."""

    vectorized = True
    corrects_drift = True
    extra_broadcast_count = 1
    extra_message_count = 1

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"control": np.zeros(task.d, task.dtype)}

    def declare_referee_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"mean_control": np.zeros(task.d, task.dtype)}

    def get_extra_broadcasts(self, task: OptimizationView, referee: RefereeContext) -> list[Array]:
        return [referee.state.mean_control]

    def compute_update(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        correction = player.broadcast[1] - player.state.control
        return self.run_local_steps(player, x, self.count_player_steps(player), correction)

    def compute_extra_messages(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> list[Array]:
        # A constant direction g gives Δ = −γ·g·total_weight, which is −γ·g·K without momentum.
        counts, momentum = np.reshape(self.count_player_steps(player), (-1, 1)), self.local_momentum
        total_weight = (counts - momentum * (1 - momentum**counts) / (1 - momentum)) / (
            1 - momentum
        )
        return [-update / (total_weight * player.step).astype(task.dtype) - player.broadcast[1]]

    def update_player_state(
        self, task: OptimizationView, player: PlayerContext, contracted: Sequence[Array]
    ) -> None:
        player.state.control += contracted[1]

    def update_referee_state(
        self, task: OptimizationView, referee: RefereeContext, totals: Sequence[Array]
    ) -> None:
        referee.state.mean_control = referee.state.mean_control + totals[0]


class Scaffold(LocalSGD):
    """SCAFFOLD: local steps with control variates, which remove the drift of local SGD.

    The model x and the mean control h go down. A player takes K steps
    y ← y − γ(g_m(y) − h_m + h), and sends Δ_m = y − x and δ_m = −Δ_m/(Kγ) − h. Then h_m grows by
    δ_m and h by Σ p_m δ_m, and x moves as in local SGD. A round costs 64d bits per player asked,
    each way (Karimireddy et al., 2020, option II).
    """

    batch: BatchSize = "all"

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        return ScaffoldSteps(**self.get_local_settings())
