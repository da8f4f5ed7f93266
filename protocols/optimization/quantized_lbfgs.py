"""L-BFGS with both directions rounded to grids that shrink with the gradient."""

import math
from collections.abc import Iterator

import numpy as np

from protocols.optimization.lbfgs import MEMORY_DESCRIPTION, InverseHessianModel
from protocols.optimization.line_search import LineSearch
from protocols.optimization.preconditioning import get_initial_model
from simulator import Array, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView

# A grid's width is √2 to the power of an integer, its level.
_LEVEL = codes.Signed(codes.Rice(4))
_RESOLUTION = 2.0**-52
# Similar players make similar rounding errors, so at most this many count as independent.
_INDEPENDENT_PLAYERS = 16
# Below this d a round's fixed costs dominate, so finer grids are nearly free.
_SMALL_MODEL_SIZE = 32
_MAX_FAILURES = 4


def _compute_level(width: float) -> int:
    return math.floor(2 * math.log2(max(width, 1e-300)))


def _compute_width(level: int) -> float:
    return float(2.0 ** (level / 2))


class QuantizedLBFGS(LineSearch):
    """L-BFGS in a few bits a coordinate both ways: usually the fewest bits to a given gap.

    Player m and the referee share h_m, the gradient sent so far. The referee names a grid width Δ
    in proportion to ‖g‖, the player sends round((∇f_m − h_m)/Δ), and both add that to h_m; then
    g = Σ p_m h_m. The L-BFGS direction goes down on a grid of its own, and a line search checks it.
    Integers are sent in the shortest of a sparse code and the Rice codes. Grids get finer when
    a step has to be shortened. The curvature model is that of Liu and Nocedal (1989); the rounding
    has no proof of convergence.

    >>> from simulator import run
    >>> run("quantized-lbfgs", until=1e-6).bits.total < run("lbfgs", until=1e-6).bits.total / 3
    True
    """

    statistics_bits = 3
    memory: int = setting(30, MEMORY_DESCRIPTION, least=1, most=10**4)
    coarseness: float = setting(
        0.25, "quantisation error, relative to the norm", least=1e-6, most=1
    )

    def state(self, task: OptimizationView) -> dict[str, object]:
        return super().state(task) | {"gradient_estimate": np.zeros(task.d)}

    def get_step_code(self, task: OptimizationView) -> codes.Code:
        """Return a code that takes a level and d integers, and decodes to the step."""
        return codes.Mapped(
            codes.Record(_LEVEL, codes.ShortestIntegers(task.d)),
            lambda rows: (rows[:, 0], rows[:, 1:]),
            lambda fields: 2.0 ** (fields[0][:, None] / 2) * fields[1],
        )

    @exchange(up=codes.Float32(), setup=True)
    def steepness(self, task: OptimizationView, player: Player) -> Array:
        gradients = self.get_shards(task, player).gradient(get_initial_model(task))
        return np.asarray(np.sqrt(np.vecdot(gradients, gradients)))

    @exchange(down=codes.Record(codes.Bit(), _LEVEL), up=codes.ShortestIntegers("d"))
    def gradient(
        self, task: OptimizationView, player: Player, verdict_and_level: tuple[bool, int]
    ) -> Array:
        x, width = (
            self.apply_verdict(task, player, verdict_and_level[0]),
            _compute_width(verdict_and_level[1]),
        )
        residual = self.get_shards(task, player).gradient(x) - player.state.gradient_estimate
        counts = np.rint(np.clip(residual / width, -(2.0**60), 2.0**60))
        player.state.gradient_estimate += width * counts
        return np.asarray(counts.astype(np.int64))

    def referee(self, task: OptimizationView, players: Players) -> Iterator[Array]:
        weights = self.ask_sizes(players)[1]
        basis = self.negotiate_basis(task, players, weights)
        smoothness = self.ask_smoothness(players, weights)
        model = InverseHessianModel(self.memory, smoothness)
        gradient_norm = float(players.ask(self.steepness).sum(weights))
        min_width = _RESOLUTION * gradient_norm
        # The error in g per unit of grid width, up to a constant.
        error_per_width = math.sqrt(
            task.d * max(float(weights @ weights), 1 / _INDEPENDENT_PLAYERS)
        )
        default_coarseness = coarseness = self.coarseness * min(1, task.d / _SMALL_MODEL_SIZE)
        x, gradient, step, failure_count = get_initial_model(task), np.zeros(task.d), None, 0
        while failure_count < _MAX_FAILURES:
            previous_gradient, accepted = gradient, step is not None
            while True:  # Again on a finer grid, if the gradient has shrunk below this one's error.
                grid_error = coarseness * gradient_norm
                level = _compute_level(max(grid_error / error_per_width, min_width))
                counts = players.ask(self.gradient, (accepted, level)).sum(weights)
                gradient, accepted = gradient + _compute_width(level) * counts, False
                gradient_norm = max(float(np.linalg.norm(gradient)), gradient_norm / 1024)
                if gradient_norm >= grid_error / 2 or gradient_norm <= min_width:
                    break
            if step is not None:
                model.add_pair(step, gradient - previous_gradient)
            proposal = _quantize_direction(
                model.compute_direction(gradient), gradient, coarseness, smoothness
            )
            step, total_halvings = self.search_step_length(players, weights, gradient, proposal)
            if step is None:
                failure_count, coarseness = failure_count + 1, coarseness / 8
                if failure_count > 1:
                    model.pairs.clear()
            else:
                x, failure_count = x + step, 0
                coarseness = (
                    coarseness / 2 if total_halvings else min(default_coarseness, coarseness / 0.9)
                )
            coarseness = max(coarseness, 1e-6 * default_coarseness)
            yield basis.to_raw_units(x)


def _quantize_direction(
    direction: Array, gradient: Array, coarseness: float, smoothness: float
) -> Array:
    """Return a level and integers whose rounding error cannot undo the direction's descent."""
    descent, grid_error = -gradient @ direction, coarseness * float(np.linalg.norm(direction))
    coarsest = _compute_level(grid_error / math.sqrt(len(direction)))
    for level in range(coarsest, coarsest - 60, -2):
        counts = np.rint(direction / _compute_width(level))
        error = _compute_width(level) * counts - direction
        if max(2 * gradient @ error, smoothness * error @ error) <= descent:
            break
    return np.concatenate([[level], counts])
