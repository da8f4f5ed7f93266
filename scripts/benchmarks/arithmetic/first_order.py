"""First-order methods, with the run's step size, which bittally has to estimate in its set-up."""

import dataclasses
import math

import numpy as np

from arithmetic.logistic import create_case


def run_gd(problem):
    x = problem.start
    for _ in range(problem.rounds):
        x = x - problem.resolved["step"] * problem.compute_gradient(x, problem.rows)
    return x


def run_accelerated_gd(problem):
    x = z = problem.start
    for index in range(problem.rounds):
        previous, x = x, z - problem.resolved["step"] * problem.compute_gradient(z, problem.rows)
        z = x + index / (index + 3) * (x - previous)
    return x


def run_sgd(problem):
    x, step, rows = problem.start, problem.resolved["step"], problem.rows
    for index, row in enumerate(rows[problem.generator.integers(len(rows), size=problem.rounds)]):
        gradient = problem.penalty * x - row / (1 + math.exp(row @ x))
        x = x - step / math.sqrt(1 + index / 1000) * gradient
    return x


def run_minibatch_sgd(problem):
    x = problem.start
    for _ in range(problem.rounds):
        rows = problem.draw_batches().reshape(-1, len(x))
        x = x - problem.resolved["step"] * problem.compute_gradient(x, rows)
    return x


def run_local_steps(problem, x, step_count, correction=0.0):
    """The model of every player after its steps from `x`."""
    models, proximal = x, problem.params.get("proximal")
    for _ in range(step_count):
        direction = problem.compute_gradient(models, problem.draw_batches()) + correction
        if proximal:
            direction += proximal * (models - x)
        models = models - problem.resolved["step"] * direction
    return models


def run_local_sgd(problem):
    x = problem.start
    for _ in range(problem.rounds):
        x = run_local_steps(problem, x, problem.params["local_steps"]).mean(axis=0)
    return x


def run_composed(problem):
    problem.params = {
        name.removeprefix("local_update."): value for name, value in problem.params.items()
    }
    return run_local_sgd(problem)


def run_controlled_steps(problem, step_counts):
    x, corrections = problem.start, 0.0
    for step_count in step_counts:
        models = run_local_steps(problem, x, step_count, corrections)
        x = models.mean(axis=0)
        corrections += (models - x) / (problem.resolved["step"] * np.mean(step_counts))
    return x


def run_scaffold(problem):
    return run_controlled_steps(problem, [problem.params["local_steps"]] * problem.rounds)


def run_scaffnew(problem):
    return run_controlled_steps(problem, problem.list_step_counts())


def select_top_k(vectors):
    magnitudes, k = np.abs(vectors), math.ceil(vectors.shape[1] / 10)
    return vectors * (magnitudes >= np.partition(magnitudes, -k)[:, -k, None])


def quantize_vectors(vectors, generator):
    widths = np.linalg.norm(vectors, axis=1, keepdims=True) / math.ceil(vectors.shape[1] ** 0.5)
    return widths * np.floor(vectors / widths + generator.random(vectors.shape))


def run_ef21(problem):
    x, estimates = problem.start, 0.0
    for _ in range(problem.rounds):
        estimates += select_top_k(problem.compute_gradient(x, problem.shards) - estimates)
        x = x - problem.resolved["step"] * estimates.mean(axis=0)
    return x


def run_diana(problem):
    x, shifts = problem.start, 0.0
    for _ in range(problem.rounds):
        differences = problem.compute_gradient(x, problem.shards) - shifts
        quantized = quantize_vectors(differences, problem.generator)
        x = x - problem.resolved["step"] * (shifts + quantized).mean(axis=0)
        shifts += quantized / 2
    return x


def run_marina(problem):
    x, previous, generator = problem.start, None, problem.generator
    shape = len(problem.shards), math.ceil(len(x) / 10)
    for _ in range(problem.rounds):
        gradients = problem.compute_gradient(x, problem.shards)
        if previous is None or generator.random() < problem.resolved["probability"]:
            estimate = gradients.mean(axis=0)
        else:
            columns = generator.integers(len(x), size=shape)
            differences = np.take_along_axis(gradients - previous, columns, axis=1).ravel()
            estimate += np.bincount(columns.ravel(), differences, len(x)) * len(x) / columns.size
        x, previous = x - problem.resolved["step"] * estimate, gradients
    return x


def run_signsgd(problem):
    x = problem.start
    for index in range(problem.rounds):
        votes = np.sign(problem.compute_gradient(x, problem.shards)).sum(axis=0)
        x = x - problem.resolved["step"] / math.sqrt(index + 1) * np.sign(votes)
    return x


def round_to_powers_of_two(vectors, generator):
    fractions, exponents = np.frexp(vectors)
    is_up = generator.random(vectors.shape) < 2 * np.abs(fractions) - 1
    return np.ldexp(np.sign(fractions), exponents - 1 + is_up)


def run_locodl(problem):
    step, variance, half_penalty = problem.resolved["step"], 1 / 8, problem.penalty / 2
    mixing = 1 / (1 + variance / len(problem.shards))
    control_step = problem.resolved["probability"] * mixing / (step * (1 + 2 * variance))
    models = anchor = problem.start
    controls = anchor_control = 0.0
    for step_count in problem.list_step_counts():
        for _ in range(step_count):
            gradients = problem.compute_gradient(models, problem.shards)
            models = models - step * (gradients - half_penalty * models - controls)
            anchor = anchor - step * (half_penalty * anchor - anchor_control)
        differences = round_to_powers_of_two(models - anchor, problem.generator)
        half_mean = differences.mean(axis=0) / 2
        models = (1 - mixing) * models + mixing * (anchor + half_mean)
        controls += control_step * (half_mean - differences)
        anchor, anchor_control = (
            anchor + mixing * half_mean,
            anchor_control + control_step * half_mean,
        )
    return anchor


def create_sgd_case():
    """A round has one row, so the rounds grow with the scale, and not the players."""
    case = create_case(run_sgd, tolerance=0.05)
    return dataclasses.replace(
        case,
        create_settings=lambda scale: case.create_settings(0.1) | {"rounds": round(200 * scale)},
    )


CASES = {
    "gd": create_case(run_gd),
    "sparse-gd": create_case(run_gd),
    "accelerated-gd": create_case(run_accelerated_gd, tolerance=0.01),
    "sgd": create_sgd_case(),
    "minibatch-sgd": create_case(run_minibatch_sgd, rounds=80),
    "local-sgd": create_case(run_local_sgd, rounds=10),
    "fedprox": create_case(run_local_sgd, rounds=10),
    "first-order": create_case(run_composed, rounds=10),
    "scaffold": create_case(run_scaffold, rounds=5),
    "scaffnew": create_case(run_scaffnew, rounds=5, tolerance=0.01),
    "ef21": create_case(run_ef21, tolerance=0.01),
    "marina": create_case(run_marina),
    "signsgd": create_case(run_signsgd, tolerance=0.01),
    "locodl": create_case(run_locodl, rounds=5, tolerance=0.02),
    "diana": create_case(run_diana),
}
