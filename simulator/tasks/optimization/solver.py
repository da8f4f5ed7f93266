"""Minimises the objective of rows held in one place: the reference optimum, or a local one."""

import numpy as np

from simulator.arrays import Array
from simulator.tasks.optimization.objectives import LinearLoss, Squared
from simulator.tasks.optimization.shard import Shard

_MAX_NEWTON_SIZE = 700
_NEWTON_STEPS = 100
_QUASI_NEWTON_STEPS = 5000
_MAX_CHEAP_HESSIAN_PRODUCTS = 5 * 10**8
_CONVERGED_GRADIENT_RATIO = 1e-7
_MAX_HALVINGS = 40


def minimize_objective(shard: Shard, start: Array, tolerance: float) -> Array:
    """The model of least objective, in the shard's basis.

    Where there is none, as with separable classes and no penalty, the search stops once a step
    would gain less than `tolerance` or than rounding.
    """
    if not len(shard):
        return start
    if not isinstance(shard.objective, LinearLoss) or shard.d > _MAX_NEWTON_SIZE:
        return _run_quasi_newton(shard, start, tolerance, _QUASI_NEWTON_STEPS)
    if len(shard) * shard.d**2 > _MAX_CHEAP_HESSIAN_PRODUCTS:
        # A Hessian costs as much as dozens of gradients, so it is used only if L-BFGS stalls.
        first_norm = np.linalg.norm(shard.gradient(start))
        start = _run_quasi_newton(shard, start, tolerance, shard.d // 4)
        if np.linalg.norm(shard.gradient(start)) <= _CONVERGED_GRADIENT_RATIO * first_norm:
            return start
    if type(shard.objective) is Squared:
        return _solve_least_squares(shard)
    return _run_newton(shard, start, tolerance)


def _solve_least_squares(shard: Shard) -> Array:
    """By QR, since the Hessian would square the condition number."""
    shard.count_work(len(shard) * shard.d)
    ridge = np.sqrt(len(shard) * shard.l2) / np.broadcast_to(shard.basis.scales, shard.d - 1)
    factor = np.eye(shard.d - 1, shard.d + 1) * ridge[:, None]
    for design, targets in shard.iterate_chunks():
        factor = np.linalg.qr(np.vstack([factor, np.column_stack([design, targets])]), mode="r")
    return np.asarray(np.linalg.lstsq(factor[:, :-1], factor[:, -1])[0])


def _run_newton(shard: Shard, x: Array, tolerance: float) -> Array:
    value = first = shard.loss(x)
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = shard.gradient(x), shard.hessian(x)
        # The damping covers flat directions, and losses that are straight far from their minimum.
        damping = 1e-13 * np.trace(hessian) or 1e-6
        step = -np.linalg.solve(hessian + damping * np.eye(len(x)), gradient)
        predicted_decrease = -gradient @ step
        if predicted_decrease <= max(tolerance, 1e-15 * value, 1e-17 * first):
            break
        for length in 0.5 ** np.arange(_MAX_HALVINGS):
            if (
                trial := shard.loss(x + length * step)
            ) < value - 1e-4 * length * predicted_decrease:
                x, value = x + length * step, trial
                break
        else:
            break
    return x


def _run_quasi_newton(shard: Shard, start: Array, tolerance: float, steps: int) -> Array:
    from scipy.optimize import minimize

    options = {"ftol": max(1e-3 * tolerance, 1e-16), "gtol": 0, "maxiter": steps, "maxcor": 10}
    result = minimize(shard.loss, start, jac=shard.gradient, method="L-BFGS-B", options=options)
    return np.asarray(result.x)
