"""MARINA: compressed differences of gradients, and occasionally whole gradients."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from protocols.optimization import buffers, step_sizes
from protocols.optimization.compressors import Compressor, Float32, RandK
from protocols.optimization.gd import GradientDescent
from protocols.optimization.parts import Feedback, PlayerContext, RefereeContext
from protocols.optimization.parts.feedback import NoFeedback
from protocols.optimization.pipeline import Pipeline
from protocols.optimization.unbiased import get_variance
from simulator import Array, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView


class GradientDifferences(Feedback):
    """The player sends C(v − its previous v), which the referee adds up, or else v itself."""

    vectorized = True
    linear = True
    reduces_variance = True

    probability: float = setting(1.0, "probability θ that a round sends whole gradients")

    @lru_cache(maxsize=8)  # noqa: B019 - bounded; both ends and every block ask for one round
    def is_synchronized(self, task: OptimizationView, round_number: int) -> bool:
        """Return whether the public coin asks for whole gradients in this round."""
        coin = task.coins.generator("synchronize", round_number).random()
        return round_number == 1 or coin < self.probability

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"gradient": np.zeros(task.d, task.dtype)}

    def prepare_message(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        is_synchronized = self.is_synchronized(task, player.round)
        message = update if is_synchronized else update - player.state.gradient
        player.state.gradient = update
        return np.asarray(message)

    def recover_update(
        self, task: OptimizationView, referee: RefereeContext, decoded: Array, shrink: float
    ) -> Array:
        is_synchronized = self.is_synchronized(task, referee.round)
        referee.state.estimate = decoded if is_synchronized else referee.state.estimate + decoded
        return np.asarray(referee.state.estimate)

    def get_name(self) -> str:
        return "marina"


class Marina(GradientDescent):
    """MARINA: gradient descent on an estimate that compressed differences of gradients update.

    In round 1, and later on one public coin of probability θ, every player sends ∇f_m(x) in 32d
    bits, and g is the weighted mean. Otherwise each sends C(∇f_m(x) − ∇f_m(x⁻)) for the previous
    model x⁻, and g grows by the weighted mean. Then x ← x − γg goes down. C must be unbiased. By
    default θ = 1/(1 + ω), and 1/γ is that of `gd` plus √(ω(1 − θ)/θ·Σ p_m²L_m²) (Gorbunov et al.,
    2021).

    >>> from simulator import run
    >>> run("marina", until=1e-6).succeeded
    True
    """

    revision = 1
    full_participation_reason = "its estimate adds up every player's differences. Use diana"

    compressor: Compressor = setting(RandK(), "unbiased code of the differences of gradients")
    probability: float | None = setting(
        None, "probability θ of whole gradients; by default 1/(1 + ω)", above=0, most=1
    )
    feedback: Feedback | Literal["auto"] = setting("auto", "fixed", listed=False)

    def _get_probability(self, task: OptimizationView) -> float:
        return self.probability or 1 / (1 + get_variance(self, task))

    def choose_feedback(self, task: OptimizationView, *_: Any) -> GradientDifferences:
        return GradientDifferences(probability=self._get_probability(task))

    def compute_default_step(self, pipeline: Pipeline, statistics: step_sizes.Statistics) -> float:
        variance, probability = (
            get_variance(self, pipeline.task),
            self._get_probability(pipeline.task),
        )
        uncompressed = replace(pipeline, compressor=Float32(), feedback=NoFeedback())
        spread = np.linalg.norm(statistics.weights * statistics.smoothness)
        noise = math.sqrt(variance * (1 - probability) / probability) * spread
        # The numerator of `gd` does not apply to this term: with a larger step the error can grow.
        return float(1 / (1 / super().compute_default_step(uncompressed, statistics) + noise))

    def resolve_steps(
        self, pipeline: Pipeline, players: Players, sizes: Array
    ) -> tuple[float, float]:
        players.report_resolved(probability=self._get_probability(pipeline.task))
        return super().resolve_steps(pipeline, players, sizes)

    def send_updates(self, pipeline: Pipeline, context: PlayerContext, updates: Array) -> Array:
        return pipeline.feedback.prepare_message(pipeline.task, context, updates)

    def get_gradient_code(self, task: OptimizationView) -> codes.Code | None:
        compressor = self.compressor if self.compressor.is_rounding_only else Float32()
        return buffers.extend_code(task, codes.AsType(compressor.code(task.d), task.dtype))

    @exchange(down=GradientDescent.get_work_code, up=get_gradient_code)
    def synchronize(self, task: OptimizationView, player: Player, received: Any = None) -> Any:
        return self.work(task, player, received)

    def choose_work_step(self, task: OptimizationView, round_number: int) -> Callable[..., Any]:
        feedback = self.get_pipeline(task).feedback
        assert isinstance(feedback, GradientDifferences)
        return self.synchronize if feedback.is_synchronized(task, round_number) else self.work
