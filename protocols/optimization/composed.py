"""The first-order protocol with every part chosen by a setting."""

from protocols.optimization.first_order import FirstOrder
from protocols.optimization.parts import LocalUpdate
from protocols.optimization.parts.local_updates import LocalSteps
from simulator import setting
from simulator.tasks.optimization import OptimizationView


class Composed(FirstOrder):
    """Any first-order method: `local_update=` chooses what the other presets fix.

    By default it is local SGD. A round costs one compressed vector per player asked, each way.
    """

    local_update: LocalUpdate = setting(LocalSteps(), "what a player computes from the model")

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        return self.local_update
