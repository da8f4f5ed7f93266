"""Newton's method."""

from collections.abc import Iterator

from protocols.optimization import hessians
from protocols.optimization.line_search import FloatLineSearch
from protocols.optimization.preconditioning import get_initial_model, require_small_matrices
from simulator import Array, Player, Players, codes, exchange
from simulator.tasks.optimization import OptimizationView


class Newton(FloatLineSearch):
    """Newton's method with a line search: few rounds, each with a Hessian from every player.

    The gradient and the Hessian's upper triangle go up, in 32d + 16d(d + 1) bits, and the step
    −H⁻¹∇F goes down in 32d. Each trial of its length costs 32 bits more. The run ends by itself
    when no step lowers the objective.
    """

    def validate(self, task: OptimizationView) -> None:
        super().validate(task)
        require_small_matrices(self, task)

    def get_derivatives_code(self, task: OptimizationView) -> codes.Code:
        sizes = task.d, hessians.get_triangle_size(task.d)
        return codes.Record(*map(self.compressor.code, sizes))

    @exchange(down=codes.Bit(), up=get_derivatives_code)
    def derivatives(
        self, task: OptimizationView, player: Player, accepted: bool
    ) -> tuple[Array, Array]:
        x, shards = self.apply_verdict(task, player, accepted), self.get_shards(task, player)
        return shards.gradient(x), hessians.compute_hessian_triangles(shards, x)

    def referee(self, task: OptimizationView, players: Players) -> Iterator[Array]:
        weights = self.ask_sizes(players)[1]
        basis = self.negotiate_basis(task, players, weights)
        x, accepted = get_initial_model(task), False
        while True:
            gradient, triangle = players.ask(self.derivatives, accepted).sum(weights)
            hessian = hessians.expand_triangle(triangle)
            proposal = hessians.compute_newton_step(gradient, hessian, self.compressor)
            step = self.search_step_length(players, weights, gradient, proposal)[0]
            if step is None:
                yield basis.to_raw_units(x)
                return
            x, accepted = x + step, True
            yield basis.to_raw_units(x)
