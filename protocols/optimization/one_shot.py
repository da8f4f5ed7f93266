"""One-shot averaging."""

from typing import ClassVar

from protocols.optimization.compressors import Compressor, Float32
from protocols.optimization.preconditioning import WeightedProtocol
from simulator import Array, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView


class OneShot(WeightedProtocol):
    """One-shot averaging: every player fits its own rows, and the referee averages the models.

    x = Σ p_m argmin f_m, for 32d bits per player, once. It is good only if the players' rows are
    many and alike: an average of optima is not the optimum of the average (Zinkevich et al., 2010).
    """

    revision: ClassVar[int] = 2

    compressor: Compressor = setting(Float32(), "code of the players' models")
    tolerance: float = setting(1e-6, "gain in objective at which a local solver stops", above=0)

    def get_model_code(self, task: OptimizationView) -> codes.Code:
        return self.compressor.code(task.d)

    @exchange(up=get_model_code, droppable=True)
    def fit(self, task: OptimizationView, player: Player) -> Array:
        models: Array = player.shard.solve_local_models(self.tolerance)
        return models

    def referee(self, task: OptimizationView, players: Players) -> dict[str, Array]:
        if task.loss != "squared":
            reason = (
                "a network's minimum has no closed form"
                if task.network
                else "a player that holds only one class has no best model"
            )
            players.note(
                f"Local solvers stop when a step gains less than {self.tolerance:g}, because "
                f"{reason}."
            )
        weights = self.ask_sizes(players)[1]
        return {"direct": players.ask(self.fit).mean(weights)}
