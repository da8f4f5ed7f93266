"""L-BFGS, with the curvature model at the referee."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from protocols.optimization.line_search import FloatLineSearch
from protocols.optimization.preconditioning import get_initial_model
from simulator import Array, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView

MEMORY_DESCRIPTION = "pairs of step and change in gradient that the referee keeps"


class InverseHessianModel:
    """The L-BFGS model, from the latest pairs of step s and change in gradient y."""

    def __init__(self, memory: int, smoothness: float) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)
        self._smoothness = smoothness

    def add_pair(self, s: Array, y: Array) -> None:
        if s @ y > 1e-12 * np.linalg.norm(s) * np.linalg.norm(y):
            self.pairs.append((s, y, float(s @ y)))

    def compute_direction(self, gradient: Array) -> Array:
        """−H·gradient, by the two-loop recursion."""
        if not self.pairs:
            return -gradient / self._smoothness
        direction, alphas = -gradient, []
        for s, y, sy in reversed(self.pairs):
            alphas.append(s @ direction / sy)
            direction -= alphas[-1] * y
        _, y, sy = self.pairs[-1]
        direction *= sy / (y @ y)
        for (s, y, sy), alpha in zip(self.pairs, reversed(alphas), strict=True):
            direction += (alpha - y @ direction / sy) * s
        return direction


class LBFGS(FloatLineSearch):
    """L-BFGS: the referee learns the curvature from gradients, and needs no step size.

    A round is a gradient up and a step down, 32d bits each, and 32 bits up for each trial of the
    step's length. The run ends by itself when no step lowers the objective (Liu and Nocedal, 1989).

    >>> from simulator import run
    >>> run("lbfgs", data="longley", until=1e-3).succeeded
    True
    """

    memory: int = setting(30, MEMORY_DESCRIPTION, least=1, most=10**4)

    def get_gradient_code(self, task: OptimizationView) -> codes.Code:
        return self.compressor.code(task.d)

    @exchange(down=codes.Bit(), up=get_gradient_code)
    def gradient(self, task: OptimizationView, player: Player, accepted: bool) -> Array:
        return self.get_shards(task, player).gradient(self.apply_verdict(task, player, accepted))

    def referee(self, task: OptimizationView, players: Players) -> Iterator[Array]:
        weights = self.ask_sizes(players)[1]
        basis = self.negotiate_basis(task, players, weights)
        model = InverseHessianModel(self.memory, self.ask_smoothness(players, weights))
        x, gradient = get_initial_model(task), players.ask(self.gradient, False).sum(weights)
        while True:
            step = self.search_step_length(
                players, weights, gradient, model.compute_direction(gradient)
            )[0]
            x = x if step is None else x + step
            yield basis.to_raw_units(x)
            if step is not None:
                previous_gradient, gradient = (
                    gradient,
                    players.ask(self.gradient, True).sum(weights),
                )
                model.add_pair(step, gradient - previous_gradient)
            elif model.pairs:
                model.pairs.clear()
            else:
                return
