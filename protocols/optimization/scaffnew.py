"""Scaffnew, also known as ProxSkip."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from protocols.optimization.downlink import DownlinkMode
from protocols.optimization.first_order import FirstOrder
from protocols.optimization.parts import (
    Aggregator,
    LocalUpdate,
    PlayerContext,
    ServerOptimizer,
    Transform,
)
from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.local_updates import BatchSize, LocalSteps
from protocols.optimization.parts.server_optimizers import SGD
from protocols.optimization.pipeline import Pipeline
from protocols.optimization.preconditioning import get_initial_model
from simulator import Array, InputError, Players, setting
from simulator.tasks.optimization import OptimizationView

_MIN_PROBABILITY, _DEFAULT_PROBABILITY = 0.01, 0.1


class ScaffnewSteps(LocalSteps):
    """Corrected local steps, whose number is geometric and drawn by public coin."""

    vectorized = True
    corrects_drift = True

    probability: float | None = setting(None, "probability θ; None is √(γ·l2)")
    model_factor: float = setting(1.0, "server step over the compressor's shrink factor")

    def compute_probability(self, task: OptimizationView, step: float) -> float:
        return self.probability or min(1.0, max(_MIN_PROBABILITY, math.sqrt(step * task.l2)))

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"control": np.zeros(task.d, task.dtype), "local_model": get_initial_model(task)}

    def compute_update(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        state, probability = player.state, self.compute_probability(task, player.step)
        state.control += probability / player.step * (x - state.local_model)
        step_count = int(task.coins.generator("steps", player.round).geometric(probability))
        return self.run_local_steps(player, x, step_count, -state.control)

    def update_player_state(
        self, task: OptimizationView, player: PlayerContext, contracted: Sequence[Array]
    ) -> None:
        player.state.local_model = player.broadcast[0] + self.model_factor * contracted[0]


class Scaffnew(FirstOrder):
    """Scaffnew (ProxSkip): corrected local steps, with a public coin deciding when to communicate.

    Every step is y_m ← y_m − γ(∇f_m(y_m) − h_m). With probability θ a round ends there:
    x = Σ p_m y_m, h_m ← h_m + (θ/γ)(x − y_m) and y_m ← x. Both directions carry differences of
    models, so that rounding cannot move Σ p_m h_m from 0; a round costs 32d bits per player each
    way. The default θ is √(γ·l2), at least 0.01; it is 0.1 if features are scaled or l2 = 0, where
    l2 says nothing of the least curvature (Mishchenko et al., 2022).
    """

    full_participation_reason = "its controls must sum to zero over all players. Use scaffold"

    batch: BatchSize = setting("all", "rows for a gradient, or all", least=1)
    probability: float | None = setting(
        None, "probability θ of communicating after a step", least=1e-6, most=1
    )
    # The controls sum to zero only if the new model is the weighted mean of the local ones.
    downlink_mode: DownlinkMode | None = setting("shared", "fixed", listed=False)
    aggregator: Aggregator = setting(Mean(), "fixed", listed=False)
    server_optimizer: ServerOptimizer = setting(SGD(), "fixed", listed=False)

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        l2_bounds_curvature = self.precondition != "scale" and task.l2 > 0
        probability = self.probability or (None if l2_bounds_curvature else _DEFAULT_PROBABILITY)
        factor = self._get_server_step(task) / self.compressor.get_shrink_factor(task.d)
        return ScaffnewSteps(batch=self.batch, probability=probability, model_factor=factor)

    def _get_server_step(self, task: OptimizationView) -> float:
        """The controls move by this fraction of a message, so both ends derive it from settings."""
        contractions = self.compressor.contraction(task.d), self.downlink.contraction(task.d)
        return self.server_step or self.compressor.get_shrink_factor(task.d) * math.sqrt(
            math.prod(contractions)
        )

    def resolve_steps(
        self, pipeline: Pipeline, players: Players, sizes: Array
    ) -> tuple[float, float]:
        step = super().resolve_steps(pipeline, players, sizes)[0]
        if isinstance(update := pipeline.local_update, ScaffnewSteps):
            players.report_resolved(probability=update.compute_probability(pipeline.task, step))
        return step, self._get_server_step(pipeline.task)

    def validate(self, task: OptimizationView) -> None:
        super().validate(task)
        for transform in self.get_pipeline(task).transforms:
            if type(transform).transform_aggregate is not Transform.transform_aggregate:
                raise InputError(
                    f"scaffnew cannot take transform={transform.get_name()}: transform_aggregate "
                    "would break the zero sum of its controls. Use scaffold."
                )
