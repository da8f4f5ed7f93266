"""FedNL: Newton steps with a Hessian that is learnt from compressed differences."""

from collections.abc import Generator, Iterator
from typing import Any, Literal

import numpy as np

from protocols.optimization import hessians
from protocols.optimization.compressors import Compressor, Float32
from protocols.optimization.line_search import LineSearch
from protocols.optimization.preconditioning import get_initial_model, require_small_matrices
from simulator import Array, InputError, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView

# The default `min_curvature` starts at l2, or at this value if l2 is smaller.
_INITIAL_MIN_CURVATURE = 1e-3


class FedNL(LineSearch):
    """FedNL: Newton steps with Hessian estimates that compressed differences correct.

    Both ends hold H_m. Up go ∇f_m(x) and S_m = C(∇²f_m(x) − H_m). With H = Σ p_m H_m the step is
    −B⁻¹∇F(x), and then H_m ← H_m + αS_m, where α is 1/(1 + ω) for an unbiased C and otherwise 1.
    Option 1 takes B = H with its eigenvalues raised to `min_curvature`. Option 2 takes
    B = H + Σ p_m l_m·I, where the Frobenius norm l_m = ‖∇²f_m(x) − H_m‖ costs 32 bits. By default
    a round costs 32d + 32·rank·(d + 1) bits up and 32d down, and each trial of the line search 32
    up. Without the line search, convergence is only local (Safaryan et al., 2022).

    >>> from simulator import run
    >>> run("fednl", until=1e-9).rounds < 40
    True
    """

    revision = 1

    compressor: Compressor | None = setting(
        None, "code of the triangle of a Hessian's difference; by default its largest eigenpairs"
    )
    rank: int | None = setting(None, "eigenpairs that the default compressor sends (1)", least=1)
    floats: Compressor = setting(
        Float32(), "float32 or float64, for gradients, steps and initial Hessians"
    )
    option: Literal[1, 2] = setting(
        1, "make H positive definite by raising its small eigenvalues (1) or all of them (2)"
    )
    min_curvature: float | None = setting(
        None,
        "smallest eigenvalue under option 1; by default max(l2, 0.001), or the norm of the latest "
        "correction of H if that is smaller",
        above=0,
    )
    initial_hessian: Literal["zero", "exact"] | None = setting(
        None,
        "H_m starts at 0, or at the Hessian, which set-up sends in 16d(d + 1) bits; by default "
        "zero with the line search and exact without",
    )
    line_search: bool = setting(True, "shorten a step until it lowers the objective")

    def validate(self, task: OptimizationView) -> None:
        require_small_matrices(self, task)
        if not self.floats.is_rounding_only:
            raise InputError(
                f"floats must be float32 or float64; got {self.floats.get_name()}. "
                "Use compressor= to compress the Hessians."
            )
        if self.compressor is not None and self.rank is not None:
            raise InputError(
                f"rank={self.rank} applies to fednl's default compressor, and not to "
                f"compressor={self.compressor.get_name()}. Give only one."
            )
        if self.option == 2 and self.min_curvature is not None:
            raise InputError("min_curvature applies to option=1; got option=2.")

    def _get_hessian_compressor(self) -> Compressor:
        return self.compressor or hessians.Eigenpairs(rank=self.rank or 1)

    def _get_learning_rate(self, task: OptimizationView) -> float:
        """Return α."""
        return self._get_hessian_compressor().get_shrink_factor(hessians.get_triangle_size(task.d))

    def state(self, task: OptimizationView) -> dict[str, Any]:
        return super().state(task) | {"hessian": np.zeros(hessians.get_triangle_size(task.d))}

    def get_step_code(self, task: OptimizationView) -> codes.Code:
        return self.floats.code(task.d)

    def get_hessian_code(self, task: OptimizationView) -> codes.Code:
        return self.floats.code(hessians.get_triangle_size(task.d))

    def get_derivatives_code(self, task: OptimizationView) -> codes.Code:
        difference_code = self._get_hessian_compressor().code(hessians.get_triangle_size(task.d))
        norm_codes = [codes.Float32()] if self.option == 2 else []
        return codes.Record(self.floats.code(task.d), difference_code, *norm_codes)

    @exchange(up=get_hessian_code, setup=True)
    def send_hessian(self, task: OptimizationView, player: Player) -> Generator[Array, Array, None]:
        shards, x = self.get_shards(task, player), get_initial_model(task)
        player.state.hessian = yield hessians.compute_hessian_triangles(shards, x)

    @exchange(down=codes.Bit(), up=get_derivatives_code)
    def send_derivatives(
        self, task: OptimizationView, player: Player, accepted: bool
    ) -> Generator[Any, Any, None]:
        x, shards = self.apply_verdict(task, player, accepted), self.get_shards(task, player)
        differences = hessians.compute_hessian_triangles(shards, x) - player.state.hessian
        norms = [hessians.compute_frobenius_norms(differences)] if self.option == 2 else []
        decoded = yield shards.gradient(x), differences, *norms
        player.state.hessian += self._get_learning_rate(task) * decoded[1]

    @exchange(down=get_step_code)
    def apply_step(self, task: OptimizationView, player: Player, step: Array) -> None:
        player.state.x += step

    def referee(self, task: OptimizationView, players: Players) -> Iterator[Array]:
        weights = self.ask_sizes(players)[1]
        basis = self.negotiate_basis(task, players, weights)
        if self.compressor is None:
            players.report_resolved(compressor="eigenpairs", rank=self.rank or 1)
        x, hessian, accepted = get_initial_model(task), np.zeros((task.d, task.d)), False
        initial_hessian = self.initial_hessian or ("zero" if self.line_search else "exact")
        players.report_resolved(initial_hessian=initial_hessian)
        if initial_hessian == "exact":
            hessian = hessians.expand_triangle(players.ask(self.send_hessian).sum(weights))
        while True:
            gradient, triangle, *norms = players.ask(self.send_derivatives, accepted).sum(weights)
            correction = hessians.expand_triangle(triangle)
            rounding_error = float(np.finfo(np.float32).eps * np.linalg.norm(hessian))
            correction_norm, is_underestimated = float(np.linalg.norm(correction)), False
            if self.option == 1:
                error = max(correction_norm, rounding_error)
                min_curvature = self._choose_min_curvature(task, error)
                is_underestimated = correction_norm > max(min_curvature, rounding_error)
                proposal = _compute_projected_step(gradient, hessian, min_curvature)
            else:
                shifted = hessian + norms[0] * np.eye(task.d)
                proposal = hessians.compute_newton_step(gradient, shifted, self.floats)
            hessian += self._get_learning_rate(task) * correction
            if self.line_search:
                step = self.search_step_length(players, weights, gradient, proposal)[0]
            else:
                step = players.ask(self.apply_step, proposal).sent
            accepted = self.line_search and step is not None
            x = x if step is None else x + step
            yield basis.to_raw_units(x)
            # If B may lack much of the curvature, a failed search is no evidence of convergence.
            if step is None and not is_underestimated:
                return

    def _choose_min_curvature(self, task: OptimizationView, error: float) -> float:
        """Return the lower bound on B's eigenvalues, given the estimated `error` of H."""
        if self.min_curvature is not None:
            return self.min_curvature
        # l2 does not bound the curvature of an intercept or of scaled features. A fixed bound above
        # the true curvature would make convergence linear, so it falls with the error of H.
        return min(max(task.l2, _INITIAL_MIN_CURVATURE), error or 1.0)


def _compute_projected_step(gradient: Array, hessian: Array, min_curvature: float) -> Array:
    curvatures, eigenvectors = np.linalg.eigh(hessian)
    coordinates = gradient @ eigenvectors / np.maximum(curvatures, min_curvature)
    return np.asarray(-(eigenvectors @ coordinates))
