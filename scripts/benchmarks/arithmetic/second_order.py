"""Newton and quasi-Newton methods, and the methods with one round."""

import dataclasses

import numpy as np
from scipy.optimize import minimize  # Its BLAS must be loaded before threads are limited.

from arithmetic.logistic import L2, create_case, create_data
from arithmetic.sampling import iterate_chunks


def run_newton(problem):
    x, rows = problem.start, problem.rows
    for _ in range(problem.rounds):
        x = x - np.linalg.solve(problem.compute_hessian(x, rows), problem.compute_gradient(x, rows))
        problem.compute_objective(x)  # A line search accepts the full step on this problem.
    return x


def run_fednl(problem):
    """Each round adds the top eigenpair of each player's error, and searches along the step."""
    x, shards = problem.start, problem.shards
    estimates, players = np.zeros((len(shards), len(x), len(x))), np.arange(len(shards))
    objective = problem.compute_objective(x)
    for _ in range(problem.rounds):
        curvatures, basis = np.linalg.eigh(estimates.mean(axis=0))
        step = basis @ (
            problem.compute_gradient(x, problem.rows) @ basis / np.maximum(curvatures, L2)
        )
        values, vectors = np.linalg.eigh(problem.compute_hessian(x, shards) - estimates)
        top = np.abs(values).argmax(axis=1)
        values, vectors = values[players, top], vectors[players, :, top]
        estimates += (values[:, None] * vectors)[:, :, None] * vectors[:, None]
        while (candidate := problem.compute_objective(x - step)) > objective:
            step /= 2
        x, objective = x - step, candidate
    return x


def solve_by_lbfgs(problem, rounds):
    def evaluate_model(x):
        odds = np.exp(-(problem.rows @ x))
        loss = np.log1p(odds).mean() + problem.penalty @ x**2 / 2
        return loss, problem.penalty * x - odds / (1 + odds) @ problem.rows / len(odds)

    options = {"maxiter": rounds, "ftol": 1e-12, "gtol": 1e-8}
    return minimize(evaluate_model, problem.start, jac=True, method="L-BFGS-B", options=options).x


def run_one_shot(problem):
    """Newton's method on all shards at once."""
    models, shards = np.zeros((len(problem.shards), len(problem.start))), problem.shards
    while True:
        gradients = problem.compute_gradient(models, shards)
        steps = np.linalg.solve(problem.compute_hessian(models, shards), gradients[..., None])
        models -= steps[..., 0]
        if np.vecdot(gradients, steps[..., 0]).max() < 2 * problem.params["tolerance"]:
            return models.mean(axis=0)


def solve_least_squares(result):
    """A QR factorisation that is updated by chunks of rows, from the penalty as further rows."""
    features, targets = create_data(result.players)
    row_count, feature_count = features.shape
    factor = (L2 * row_count) ** 0.5 * np.eye(feature_count, feature_count + 2)
    for start, size in iterate_chunks(row_count, 1000):
        rows = slice(start, start + size)
        chunk = np.column_stack([features[rows], np.ones(size), targets[rows]])
        factor = np.linalg.qr(np.vstack([factor, chunk]), "r")
    return factor[-1, -1] ** 2 / (2 * row_count)


def run_lbfgs(problem):
    return solve_by_lbfgs(problem, problem.rounds)


CASES = {
    "newton": create_case(run_newton, rounds=5),
    "fednl": create_case(run_fednl, rounds=5, player_count=20, tolerance=0.1),
    "lbfgs": create_case(run_lbfgs, rounds=12),
    "quantized-lbfgs": create_case(run_lbfgs, rounds=12),
    "one-shot": create_case(run_one_shot, player_count=30),
    "send-data": create_case(lambda problem: solve_by_lbfgs(problem, 1000), player_count=30),
    "least-squares": dataclasses.replace(
        create_case(None, loss="squared"), run_reference=solve_least_squares
    ),
}
