"""What networks reach with default settings: digits under compression, and the default step.

The table `steps` gives each method's final loss, relative to that of predicting a constant, at a
third of its default step, at the default, and at three times the default: the worse of two seeds.
"""

import itertools

import numpy as np
from joblib import Parallel, delayed
from markdown_tables import print_row, print_selected_tables

from simulator import RunError, run

SHARED = {"players": 20, "split": "dirichlet", "holdout": 0.2, "rounds": 60}
PROBLEMS = {
    "digits, mlp": {"data": "digits", "model": "mlp"},
    "digits, cnn": {"data": "digits", "model": "cnn"},
    "digits, mlp with batch norm": {"data": "digits", "model": "mlp", "model.batch_norm": True},
    "heart_scale": {"data": "heart_scale", "model": "mlp"},
    "penguins (regression)": {"data": "penguins", "model": "mlp"},
}
METHODS = [
    *("local-sgd", "local-sgd local_momentum=0.9", "local-sgd server_optimizer=adam"),
    *("local-sgd compressor=top-k participation=0.25", "scaffold", "gd", "minibatch-sgd", "ef21"),
]
MULTIPLIERS = (1 / 3, 1, 3)


def compute_test_accuracy(compressor, seed):
    settings = PROBLEMS["digits, mlp"] | SHARED
    return run("local-sgd", compressor=compressor, seed=seed, **settings).metrics["test_accuracy"]


def compute_relative_loss(method, problem, multiplier, seed):
    protocol, *words = method.split()
    settings = dict(word.split("=") for word in words) | PROBLEMS[problem] | SHARED
    try:
        result = run(protocol, step_multiplier=multiplier, seed=seed, **settings)
    except RunError:
        return np.inf
    targets = result.truth.pool.targets
    shares = np.unique(targets, return_counts=True)[1] / len(targets)
    constant_loss = -shares @ np.log(shares) if "accuracy" in result.metrics else targets.var() / 2
    return result.metrics["objective"] / constant_loss


def evaluate_grid(function, *axes):
    values = Parallel(-1)(delayed(function)(*cell) for cell in itertools.product(*axes))
    return np.reshape(values, [len(axis) for axis in axes])


def print_compression():
    compressors, seeds = ["float32", "top-k", "trellis"], range(5)
    print_row("Compressor", *(f"Seed {seed}" for seed in seeds))
    accuracies = evaluate_grid(compute_test_accuracy, compressors, seeds)
    for name, row in zip(compressors, accuracies, strict=True):
        print_row(f"`{name}`", *(f"{accuracy:.3f}" for accuracy in row))


def print_steps():
    print_row("Method", *PROBLEMS)
    losses = evaluate_grid(compute_relative_loss, METHODS, PROBLEMS, MULTIPLIERS, range(2))
    for method, row in zip(METHODS, losses.max(axis=-1), strict=True):
        print_row(f"`{method}`", *(" / ".join(f"{loss:.2g}" for loss in cell) for cell in row))


if __name__ == "__main__":
    print_selected_tables(compression=print_compression, steps=print_steps)
