"""Mini-batch stochastic gradient descent."""

from protocols.optimization.gd import GradientDescent
from protocols.optimization.parts import LocalUpdate
from protocols.optimization.parts.local_updates import BatchSize, Gradient
from simulator import setting
from simulator.tasks.optimization import OptimizationView


class MinibatchSGD(GradientDescent):
    """Mini-batch SGD: every player sends the mean gradient of a few of its rows.

    x ← x − γ_t Σ p_m g_m, where g_m uses min(batch, N_m) rows. A round costs 32d bits per player
    each way. The default step decays slowly, since a constant one stalls at a noise floor.
    """

    batch: BatchSize = setting(32, "rows for a gradient, or all", least=1)

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        return Gradient(batch=self.batch)
