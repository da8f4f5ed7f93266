"""Gradient descent with Nesterov's momentum."""

from typing import Literal

from protocols.optimization.gd import GradientDescent
from protocols.optimization.parts import ServerOptimizer
from protocols.optimization.parts.server_optimizers import Nesterov
from simulator import setting


class AcceleratedGD(GradientDescent):
    """Accelerated gradient descent: gd with `server_optimizer=nesterov`.

    z goes down; x⁺ = z − γ∇F(z) and z ← x⁺ + β(x⁺ − x). The momentum β is restarted when it points
    uphill (O'Donoghue and Candès, 2015), or fixed (Nesterov, 1983). Messages are those of gd.
    """

    full_participation_reason = "momentum accumulates the noise of sampled players. Use gd"

    momentum: Literal["restart", "fixed"] = setting("restart", "rule for the momentum β")
    server_optimizer: ServerOptimizer = setting(Nesterov(), "set by momentum=", listed=False)

    def create_server_optimizer(self) -> ServerOptimizer:
        return Nesterov(momentum=self.momentum)
