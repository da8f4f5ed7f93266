"""The set-up that methods share: sizes, centring and scaling, and smoothness, all counted."""

from typing import Any, Literal

import numpy as np

from protocols.optimization.moments import ColumnMaxima, Moments, pool_moments
from simulator import Array, InputError, Player, Players, Protocol, codes, exchange, setting
from simulator.tasks.optimization import Basis, OptimizationView, Shards, Standardization

MAX_MATRIX_SIDE = 3000
MAX_MATRIX_ELEMENTS = 4 * 10**8
# precondition=scale keeps every scaled feature value below about this.
MAX_SCALED_VALUE = 2.0


def get_initial_model(task: OptimizationView) -> Array:
    return np.zeros(task.d, task.dtype) if task.start is None else task.start


def require_small_matrices(method: Protocol[OptimizationView], task: OptimizationView) -> None:
    """Reject a problem whose d × d matrices would not fit in memory."""
    if task.network:
        raise InputError(f"{method.get_name()} needs Hessians, which model= lacks. Use lbfgs.")
    if task.d > MAX_MATRIX_SIDE or task.players * task.d**2 > MAX_MATRIX_ELEMENTS:
        raise InputError(
            f"{method.get_name()} sends a d × d matrix per player, so it takes d up to "
            f"{MAX_MATRIX_SIDE:,} and players·d² up to {MAX_MATRIX_ELEMENTS:,}; got d = {task.d:,} "
            f"and {task.players:,} players. Use lbfgs."
        )


class WeightedProtocol(Protocol[OptimizationView]):
    """A method in which a player is weighted by its fraction of the rows."""

    vectorized = True

    @exchange(up=codes.EliasGamma(least=0), setup=True, keep=True)
    def size(self, task: OptimizationView, player: Player) -> Any:
        return player.shard.sizes

    def ask_sizes(self, players: Players) -> tuple[Array, Array]:
        """Return each player's row count N_m and weight p_m."""
        sizes = players.ask(self.size).values()
        return sizes, sizes / sizes.sum()


class PreconditionedProtocol(WeightedProtocol):
    """An iterative method. It works in a basis that all agree on, and answers in raw units."""

    revision = 2

    precondition: Literal["scale", "center", "none"] = setting(
        "scale", "centre and scale the features of a built-in model, only centre them, or neither"
    )
    statistics_bits: int = setting(
        22, "bits of a feature's spread that precondition=scale resolves", least=0, most=50
    )

    def _get_preconditioner(self, task: OptimizationView) -> str:
        return self.precondition if _count_scaled_columns(task) else "none"

    def get_statistics_code(self, task: OptimizationView) -> codes.Code:
        if self.precondition == "center":
            return codes.Float32(_count_scaled_columns(task))
        return Moments(_count_scaled_columns(task), self.statistics_bits)

    @exchange(up=get_statistics_code, setup=True)
    def statistics(self, task: OptimizationView, player: Player) -> Any:
        moments = player.shard.moments()
        return moments[0] if self.precondition == "center" else moments

    def get_basis_code(self, task: OptimizationView) -> codes.Code:
        """Return a code that takes pooled statistics and decodes to means and standard scales."""
        if self.precondition == "center":
            return self.get_statistics_code(task)

        def decode_basis(moments: tuple[Array, Array]) -> tuple[Any, Any]:
            basis = Basis.from_moments(*moments, task.l2 / task.curvature if task.linear else 0)
            return basis.means, basis.scales

        code = self.get_statistics_code(task)
        return codes.Mapped(code, lambda pairs: (pairs[:, 0], pairs[:, 1]), decode_basis)

    def get_level_code(self, task: OptimizationView) -> codes.Code | None:
        return (
            codes.ShortestIntegers(_count_scaled_columns(task))
            if self.precondition == "scale"
            else None
        )

    @exchange(down=get_basis_code, up=get_level_code, setup=True, keep=True)
    def rescale(self, task: OptimizationView, player: Player, statistics: Any) -> Array | None:
        """Keep the statistics, and reply by how many factors of √2 each scale is too small.

        Standardising a rare feature makes its few non-zero values huge, and those then limit every
        step. The levels are monotone in the data, so their maximum does not depend on the split.
        """
        if self.precondition == "center":
            return None
        means, scales = statistics
        excess = player.shard.compute_max_deviations(means) / (MAX_SCALED_VALUE * scales)
        return np.asarray(np.rint(2 * np.log2(np.maximum(excess, 1))).astype(np.int64))

    @exchange(down=get_level_code, setup=True, keep=True)
    def widen_scales(self, task: OptimizationView, player: Player, levels: Array) -> None:
        """Players keep the largest level of each feature."""

    @exchange(up=codes.Float32(), setup=True)
    def smoothness(self, task: OptimizationView, player: Player) -> Array:
        return self.get_shards(task, player).smoothness()

    def get_shards(self, task: OptimizationView, player: Player) -> Shards:
        """Return the players' rows in the agreed basis."""
        shards: Shards = player.shard
        if (preconditioner := self._get_preconditioner(task)) == "none":
            return shards

        def read_basis() -> Basis:
            levels = player.last_down(self.widen_scales) if preconditioner == "scale" else None
            return _create_basis(task, player.last_down(self.rescale), levels)

        return shards.with_agreed_basis(read_basis)

    def negotiate_basis(self, task: OptimizationView, players: Players, weights: Array) -> Basis:
        """Run the set-up exchanges of `precondition`, and return the basis that they fix."""
        preconditioner = self._get_preconditioner(task)
        players.report_resolved(precondition=preconditioner)
        if preconditioner == "none":
            return Basis()
        replies = players.ask(self.statistics)
        if preconditioner == "center":
            return _create_basis(task, players.ask(self.rescale, replies.mean(weights)).sent, None)
        replies = players.ask(self.rescale, pool_moments(replies, weights))
        levels = replies.reduce(ColumnMaxima())
        return _create_basis(task, replies.sent, players.ask(self.widen_scales, levels).sent)

    def ask_smoothness(self, players: Players, weights: Array) -> float:
        """Return L = Σ p_m L_m, which bounds the smoothness of the whole objective."""
        return float(weights @ players.ask(self.smoothness).values()) or 1.0


def _count_scaled_columns(task: OptimizationView) -> int:
    """Return the number of means and of scales. Users' objectives and modules have none."""
    if task.network:
        return task.standardized_count
    return task.features if task.linear else 0


def _create_basis(task: OptimizationView, statistics: Any, levels: Array | None) -> Basis:
    basis_class = Standardization if task.network else Basis
    if levels is None:
        return basis_class(statistics)
    means, scales = statistics
    return basis_class(means, scales * np.exp2(levels / 2))
