"""Gradient descent."""

from protocols.optimization.first_order import FirstOrder
from protocols.optimization.parts import LocalUpdate
from protocols.optimization.parts.local_updates import Gradient
from simulator.tasks.optimization import OptimizationView


class GradientDescent(FirstOrder):
    """Gradient descent: the model goes down and every player's gradient comes up.

    x ← x − γ Σ p_m ∇f_m(x), where p_m is player m's fraction of the rows. A round costs 32d bits
    per player each way. At the default step the objective never rises.

    >>> from simulator import run
    >>> run("gd", until=1e-6).succeeded
    True
    """

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        return Gradient()
