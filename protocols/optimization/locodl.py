"""LoCoDL: local steps and compressed messages, with control variates for both."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from protocols.optimization.compressors import Compressor, Float32, Natural
from protocols.optimization.downlink import DownlinkMode
from protocols.optimization.first_order import FirstOrder
from protocols.optimization.parts import (
    Aggregator,
    Feedback,
    LocalUpdate,
    PlayerContext,
    ServerOptimizer,
    Transform,
)
from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.local_updates import BatchSize, draw_batches
from protocols.optimization.parts.server_optimizers import SGD
from protocols.optimization.pipeline import Pipeline
from protocols.optimization.preconditioning import get_initial_model
from protocols.optimization.server import Server
from protocols.optimization.unbiased import get_variance
from simulator import Array, InputError, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import Basis, OptimizationView

# γμ where l2 says nothing of the least curvature μ. Without compression θ is then as in Scaffnew.
_NOMINAL_INVERSE_CONDITION = 0.01
_MIN_PROBABILITY = 0.01


def _compute_split_curvature(task: OptimizationView, basis: Basis) -> Array | float:
    """Return the diagonal Hessian of g, which is half of the penalty."""
    if not task.linear:
        return task.l2 / 2
    curvature = np.zeros((task.d // (task.features + 1), task.features + 1))
    curvature[:, :-1] = task.l2 / 2 / np.square(basis.scales)
    return curvature.ravel()


def _compute_control_step(step: float, variance: float, probability: float, mixing: float) -> float:
    """Return c = θρ/(γ(1 + 2ω))."""
    return probability * mixing / (step * (1 + 2 * variance))


def _draw_step_count(task: OptimizationView, round_number: int, probability: float) -> int:
    return int(task.coins.generator("steps", round_number).geometric(probability))


def _advance_anchor(
    anchor: Array, control: Array, curvature: Array | float, step: float, step_count: int
) -> Array:
    """Return y after `step_count` steps y ← y − γ(∇g(y) − v)."""
    contraction, shift = 1 - step * curvature, step * control
    for _ in range(step_count):
        anchor = contraction * anchor + shift
    return anchor


class LoCoDLSteps(LocalUpdate):
    """x_m − y after a geometric number of corrected steps on both. y is the shared copy."""

    vectorized = True
    corrects_drift = True

    batch: BatchSize = setting("all", "rows for a gradient, or all", least=1)
    variance: float = setting(0.0, "variance ω of the compressor")

    def get_batch_size(self) -> BatchSize:
        return self.batch

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        zeros = np.zeros(task.d, task.dtype)
        return {"local_model": get_initial_model(task), "control": zeros, "anchor_control": zeros}

    def compute_update(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        state, curvature = player.state, _compute_split_curvature(task, player.shard.basis)
        step_count = _draw_step_count(task, player.round, player.setup[self][0])
        local_models = state.local_model
        for rows in draw_batches(player, self.batch, step_count):
            direction = player.shard.gradient(local_models, rows)
            direction -= state.control
            direction -= curvature * local_models
            direction *= player.step
            local_models -= direction
        anchor = _advance_anchor(x, state.anchor_control[0], curvature, player.step, step_count)
        return np.asarray(local_models - anchor)

    def update_player_state(
        self, task: OptimizationView, player: PlayerContext, contracted: Sequence[Array]
    ) -> None:
        control_step = _compute_control_step(player.step, self.variance, *player.setup[self])
        player.state.control -= control_step * (1 + self.variance) * contracted[0]


class LoCoDL(FirstOrder):
    """LoCoDL: Scaffnew's local steps together with an unbiased compressor.

    Let g be half of the penalty. Every step is x_m ← x_m − γ(∇f_m(x_m) − ∇g(x_m) − u_m), and
    y ← y − γ(∇g(y) − v) for the y and v that all parties hold. With probability θ a round ends
    there: d_m = C(x_m − y) goes up, and e = ½Σ p_m d_m goes down in 32d bits. Then
    x_m ← (1 − ρ)x_m + ρ(y + e), u_m ← u_m + c(e − d_m), y ← y + ρe and v ← v + ce. The answer is y.
    ρ = 1/(1 + ω·max p_m), c = θρ/(γ(1 + 2ω)), and by default θ = √((1 + ω)γμ/ρ) for μ = l2/2. γμ is
    0.01 if l2 = 0, if features are scaled, or for a network (Condat et al., 2025).

    >>> from simulator import run
    >>> run("locodl", until=1e-6).succeeded
    True
    """

    revision = 1
    full_participation_reason = "its controls must sum to zero over all players. Use scaffold"

    batch: BatchSize = setting("all", "rows for a gradient, or all", least=1)
    probability: float | None = setting(
        None, "probability θ of communicating after a step", least=1e-6, most=1
    )
    compressor: Compressor = setting(Natural(), "unbiased code of the players' vectors")
    downlink: Compressor = setting(Float32(), "float32 or float64, for the referee's vectors")
    # The controls sum to zero only if every player gets half of the weighted mean of the messages.
    downlink_mode: DownlinkMode | None = setting("shared", "fixed", listed=False)
    server_step: float | None = setting(1.0, "fixed", listed=False)
    transform: Transform | None = setting(None, "fixed", listed=False)
    feedback: Feedback | Literal["auto"] = setting("auto", "fixed", listed=False)
    aggregator: Aggregator = setting(Mean(), "fixed", listed=False)
    server_optimizer: ServerOptimizer = setting(SGD(), "fixed", listed=False)

    def create_local_update(self, task: OptimizationView) -> LoCoDLSteps:
        return LoCoDLSteps(batch=self.batch, variance=get_variance(self, task))

    def validate(self, task: OptimizationView) -> None:
        super().validate(task)
        if not self.downlink.is_rounding_only:
            raise InputError(
                f"{self.get_name()} takes only float32 or float64 for downlink=, since its "
                f"controls must sum to zero; got {self.downlink.get_name()}."
            )

    @exchange(down=codes.Float32(2), setup=True, keep=True)
    def set_parameters(self, task: OptimizationView, player: Player, parameters: Array) -> None:
        """Players keep θ and ρ, which depend on the weights and on the default step."""

    def _choose_parameters(self, task: OptimizationView, server: Server) -> list[float]:
        """Return θ and ρ."""
        variance = get_variance(self, task)
        mixing = 1 / (1 + variance * server.weights.max())
        l2_bounds_curvature = task.l2 and task.linear and self.precondition != "scale"
        inverse_condition = (
            server.step * task.l2 / 2 if l2_bounds_curvature else _NOMINAL_INVERSE_CONDITION
        )
        probability = math.sqrt((1 + variance) * inverse_condition / mixing)
        return [self.probability or min(1.0, max(_MIN_PROBABILITY, probability)), mixing]

    def open_round(self, pipeline: Pipeline, player: Player, received: Any) -> PlayerContext:
        context = super().open_round(pipeline, player, received)
        context.setup = {pipeline.local_update: player.last_down(self.set_parameters).tolist()}
        return context

    def update_copies(self, task: OptimizationView, player: Player, difference: Any) -> None:
        pipeline, state = self.get_pipeline(task), player.state
        step = self.get_player_step(pipeline, player)
        probability, mixing = player.last_down(self.set_parameters).tolist()
        curvature = _compute_split_curvature(task, self.get_shards(task, player).basis)
        step_count = _draw_step_count(task, player.round, probability)
        anchor = _advance_anchor(
            state.copies[0, 0], state.anchor_control[0], curvature, step, step_count
        )
        state.local_model *= 1 - mixing
        state.local_model += mixing * (anchor + difference)
        state.copies = anchor + mixing * difference
        control_step = _compute_control_step(step, get_variance(self, task), probability, mixing)
        state.control += control_step * difference
        state.anchor_control += control_step * difference

    def run_rounds(self, pipeline: Pipeline, players: Players, server: Server) -> Iterator[Array]:
        task, variance = pipeline.task, get_variance(self, pipeline.task)
        parameters = players.ask(self.set_parameters, self._choose_parameters(task, server)).sent
        probability, mixing = parameters.tolist()
        players.report_resolved(probability=probability)
        anchor, control = server.model, np.zeros(task.d, task.dtype)
        curvature = _compute_split_curvature(task, server.basis)
        for round_number in itertools.count(1):
            step = server.step * pipeline.compute_decay(round_number)
            step_count = _draw_step_count(task, round_number, probability)
            result = server.sum_replies(players.ask(self.work, server.buffers))
            assert result is not None, "Every player replies"
            difference = players.ask(self.update_copies, result[0] / 2).sent
            anchor = _advance_anchor(anchor, control, curvature, step, step_count)
            anchor = anchor + mixing * difference
            control += _compute_control_step(step, variance, probability, mixing) * difference
            yield anchor
