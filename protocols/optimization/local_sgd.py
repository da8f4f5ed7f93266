"""Local SGD, also known as federated averaging."""

from typing import Any

from protocols.optimization.first_order import FirstOrder
from protocols.optimization.parts import LocalUpdate
from protocols.optimization.parts.local_updates import BatchSize, LocalSteps
from simulator import setting
from simulator.tasks.optimization import OptimizationView


class LocalSGD(FirstOrder):
    """Local SGD (FedAvg): players take several steps, and the referee averages their changes.

    From y = x a player takes K steps y ← y − γ g_m(y) and sends Δ_m = y − x. Then x moves by the
    weighted mean of the Δ_m. A round costs 32d bits per player asked, each way. The default step
    does not depend on K. It decays with the steps taken: at a constant step, players whose rows
    differ pull x away from the optimum (McMahan et al., 2017).
    """

    local_steps: int = setting(10, "steps K that a player takes in a round", least=1, most=10**6)
    local_epochs: int | None = setting(
        None, "passes over a player's rows in a round, in place of local_steps", least=1, most=10**4
    )
    batch: BatchSize = setting(32, "rows for a gradient, or all", least=1)
    local_momentum: float = setting(0.0, "momentum μ, reset in every round", least=0, below=1)
    weight_decay: float = setting(0.0, "factor λ on the model, added to each gradient", least=0)

    def get_local_settings(self) -> dict[str, Any]:
        """Return the values of the settings that this preset shares with `LocalSteps`."""
        return {name: getattr(self, name) for name in LocalSteps.fields() if name in self.fields()}

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        return LocalSteps(**self.get_local_settings())
