"""The optimisation workload: logistic regression on equal shards, with batched NumPy gradients."""

from functools import lru_cache

import numpy as np

from arithmetic.case import Case
from arithmetic.sampling import create_generator

ROWS_PER_PLAYER, FEATURE_COUNT, L2 = 200, 37, 0.001


@lru_cache(maxsize=4)
def create_data(player_count):
    """Standard normal features, and labels ±1 from a linear model with noise."""
    generator = np.random.default_rng(0)
    features = generator.standard_normal((player_count * ROWS_PER_PLAYER, FEATURE_COUNT))
    scores = features.mean(axis=1) * FEATURE_COUNT**0.5 + generator.normal(0.25, 0.5, len(features))
    return features, np.where(scores > 0, 1.0, -1.0)


class Problem:
    """A run's shards. A row is y·(x, 1), so that its margin is one dot product with the model."""

    def __init__(self, result):
        self.params, self.resolved, self.rounds = result.params, result.resolved, result.rounds
        self.exchanges, self.generator = result.ledger.exchanges, create_generator()
        features, labels = create_data(result.players)
        self.rows = np.empty((len(labels), FEATURE_COUNT + 1))
        np.multiply(features, labels[:, None], out=self.rows[:, :-1])
        self.rows[:, -1] = labels
        self.penalty = np.append(np.full(FEATURE_COUNT, L2), 0)
        if self.params.get("precondition") == "scale":
            # bittally scales a normal feature so that its largest value is about 2.
            scales = np.append(np.full(FEATURE_COUNT, features.max() / 2.3), 1)
            self.rows /= scales
            self.penalty /= scales**2
        self.shards = self.rows.reshape(result.players, ROWS_PER_PLAYER, -1)
        self.start = np.zeros(FEATURE_COUNT + 1)

    def compute_objective(self, x):
        return np.logaddexp(0, -(self.rows @ x)).mean() + self.penalty @ x**2 / 2

    def compute_gradient(self, x, rows):
        """The mean gradient of `rows`. With a stack of shards, `x` may have a row for each."""
        slopes = -1 / (rows.shape[-2] * (1 + np.exp(rows @ x[..., None])))
        return (slopes.mT @ rows)[..., 0, :] + self.penalty * x

    def compute_hessian(self, x, rows):
        scaled = rows / (2 * np.cosh(rows @ x[..., None] / 2))
        return scaled.mT @ scaled / rows.shape[-2] + np.diag(self.penalty)

    def list_step_counts(self):
        """The run's own number of local steps, which is random, spread evenly over the rounds."""
        step_count = self.exchanges["work"][self.exchanges["round"] > 0].sum() // len(self.rows)
        return np.diff(np.linspace(0, step_count, self.rounds + 1).astype(int))

    def draw_batches(self):
        """A mini-batch from every shard, drawn with replacement."""
        if self.params["batch"] == "all":
            return self.shards
        shape = len(self.shards), self.params["batch"]
        starts = ROWS_PER_PLAYER * np.arange(shape[0])[:, None]
        return self.rows.take(starts + self.generator.integers(ROWS_PER_PLAYER, size=shape), axis=0)


def create_case(optimize, rounds=40, player_count=100, tolerance=0.005, **settings):
    """A case with `player_count` players at scale 1. `optimize` maps a `Problem` to a model."""

    def create_settings(scale):
        players = max(2, round(player_count * scale))
        return {
            "data": create_data(players),
            "players": players,
            "split": "order",
            "solve_optimum": False,
            "rounds": rounds,
            **settings,
        }

    def run_reference(result):
        problem = Problem(result)
        return problem.compute_objective(optimize(problem))

    return Case(create_settings, run_reference, "objective", absolute_tolerance=tolerance)
