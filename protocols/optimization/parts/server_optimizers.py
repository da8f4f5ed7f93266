"""Server optimisers: how the referee moves the model, given the aggregated change Δ."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.context import RefereeContext
from simulator import Array, InputError, setting
from simulator.tasks.optimization import OptimizationView


class ServerOptimizer(MethodPart):
    """Moves the model. Define `update_model`.

    >>> from simulator import run
    >>> class SignStep(ServerOptimizer):
    ...     def update_model(self, task, referee, x, change):
    ...         return x + 0.01 * referee.server_step * np.sign(change)
    >>> run("gd", server_optimizer=SignStep, rounds=3).metrics["objective"] < 0.69
    True
    """

    kind: ClassVar[str] = "server-optimizer"
    default_server_step: ClassVar[float] = 1.0
    # Factors on the players' default step, and on its allowance for delay by compression.
    step_factor: ClassVar[float] = 1.0
    compression_delay_factor: ClassVar[float] = 1.0

    def update_model(
        self, task: OptimizationView, referee: RefereeContext, x: Array, change: Array
    ) -> Array:
        """Return the next model.

        Args:
            referee: Has `server_step`, and the `state` of `declare_referee_state`.
            x: The current model.
            change: The aggregate of y − x, or −step times the aggregated gradient.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define update_model(self, task, referee, x, change)"
        )

    def get_default_server_step(self, task: OptimizationView) -> float:
        """Return η if `server_step` is not given."""
        return self.default_server_step

    def get_query_point(self, task: OptimizationView, referee: RefereeContext, x: Array) -> Array:
        """Return the model that the players are sent."""
        return x


class SGD(ServerOptimizer):
    """x ← x + ηΔ, where η is `server_step`."""

    def update_model(
        self, task: OptimizationView, referee: RefereeContext, x: Array, change: Array
    ) -> Array:
        return np.asarray(x + referee.server_step * change)


class Momentum(ServerOptimizer):
    """FedAvgM: u ← β₁u + Δ and x ← x + ηu (Hsu et al., 2019)."""

    compression_delay_factor = 10.0

    beta1: float = setting(0.9, "decay of the momentum", least=0, below=1)

    def declare_referee_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"momentum": 0.0}

    def update_model(
        self, task: OptimizationView, referee: RefereeContext, x: Array, change: Array
    ) -> Array:
        referee.state.momentum = self.beta1 * referee.state.momentum + change
        return np.asarray(x + referee.server_step * referee.state.momentum)


class Adagrad(ServerOptimizer):
    """FedAdagrad: v ← v + Δ² and x ← x + ηΔ/(√v + τ), from v = τ² (Reddi et al., 2021)."""

    default_server_step = 0.1

    beta1: float = setting(0.0, "decay of the momentum u ← β₁u + (1 − β₁)Δ", least=0, below=1)
    tau: float = setting(1e-3, "adaptivity τ, added to √v", above=0)

    def declare_referee_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"momentum": 0.0, "second_moment": self.tau**2}

    def get_default_server_step(self, task: OptimizationView) -> float:
        # Every coordinate moves by about η, and a network's weights are far below 1.
        return self.default_server_step * (0.1 if task.network else 1)

    def update_second_moment(self, second_moment: Array, squares: Array) -> Array:
        return np.asarray(second_moment + squares)

    def update_model(
        self, task: OptimizationView, referee: RefereeContext, x: Array, change: Array
    ) -> Array:
        state = referee.state
        state.momentum = self.beta1 * state.momentum + (1 - self.beta1) * change
        state.second_moment = self.update_second_moment(state.second_moment, change**2)
        direction = state.momentum / (np.sqrt(state.second_moment) + self.tau)
        return np.asarray(x + referee.server_step * direction)


class Adam(Adagrad):
    """FedAdam: v ← β₂v + (1 − β₂)Δ², with momentum and no bias correction (Reddi et al., 2021)."""

    beta1 = 0.9
    beta2: float = setting(0.99, "decay of the second moment", least=0, below=1)

    def update_second_moment(self, second_moment: Array, squares: Array) -> Array:
        return np.asarray(self.beta2 * second_moment + (1 - self.beta2) * squares)


class Yogi(Adam):
    """FedYogi: FedAdam with v ← v − (1 − β₂)Δ²·sign(v − Δ²) (Reddi et al., 2021)."""

    def update_second_moment(self, second_moment: Array, squares: Array) -> Array:
        direction = np.sign(second_moment - squares)
        return np.asarray(second_moment - (1 - self.beta2) * squares * direction)


class Nesterov(ServerOptimizer):
    """Players get z; then x⁺ = z + ηΔ and z ← x⁺ + β(x⁺ − x).

    With `momentum=restart`, β = i/(i + 3), where i counts the rounds since Δ·(x⁺ − x) was last
    negative (O'Donoghue and Candès, 2015). With `momentum=fixed`, β = (1 − √(γ·l2))/(1 + √(γ·l2))
    (Nesterov, 1983).
    """

    step_factor = 2 / 3  # As β → 1, a quadratic is stable up to 4/(3L) and not up to 2/L.
    compression_delay_factor = 50.0

    momentum: Literal["restart", "fixed"] = setting("restart", "rule for the momentum β")

    def validate(self, task: OptimizationView) -> None:
        if self.momentum == "fixed" and not task.l2:
            raise InputError("momentum=fixed needs l2 above 0. Use momentum=restart.")

    def declare_referee_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"extrapolation": 0.0, "rounds_since_restart": 0}

    def get_query_point(self, task: OptimizationView, referee: RefereeContext, x: Array) -> Array:
        return np.asarray(x + referee.state.extrapolation)

    def update_model(
        self, task: OptimizationView, referee: RefereeContext, x: Array, change: Array
    ) -> Array:
        state = referee.state
        movement = state.extrapolation + referee.server_step * change
        count = 0 if change @ movement < 0 else state.rounds_since_restart + 1
        root = math.sqrt(referee.step * task.l2)
        beta = (1 - root) / (1 + root) if self.momentum == "fixed" else count / (count + 3)
        state.extrapolation, state.rounds_since_restart = beta * movement, count
        return np.asarray(x + movement)
