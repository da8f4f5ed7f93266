"""PowerSGD, on softmax regression, since it sends a vector of weights whole."""

import dataclasses

import numpy as np

from arithmetic.logistic import L2, ROWS_PER_PLAYER, create_case, create_data
from arithmetic.sampling import create_generator

CLASS_COUNT = 10


def create_class_data(player_count):
    """The logistic workload's features, whose class is the largest of the first ten."""
    features = create_data(player_count)[0]
    return features, features[:, :CLASS_COUNT].argmax(axis=1)


def run_powersgd(result):
    features, labels = create_class_data(result.players)
    scale, step = features.max() / 2.3, result.resolved["step"]
    shards = (features / scale).reshape(result.players, ROWS_PER_PLAYER, -1)
    targets = labels.reshape(result.players, 1, -1) == np.arange(CLASS_COUNT)[:, None]
    weights, intercepts = np.zeros((CLASS_COUNT, shards.shape[2])), np.zeros((CLASS_COUNT, 1))
    right, errors = create_generator().normal(size=(shards.shape[2], result.params["rank"])), 0.0

    def compute_probabilities():
        odds = np.exp(weights @ shards.mT + intercepts)
        return odds / odds.sum(axis=1, keepdims=True)

    for _ in range(result.rounds):
        slopes = (compute_probabilities() - targets) / ROWS_PER_PLAYER
        errors += slopes @ shards + L2 / scale**2 * weights
        left = np.linalg.qr((errors @ right).mean(axis=0))[0]
        rights = errors.mT @ left
        errors -= left @ rights.mT
        right = rights.mean(axis=0)
        weights -= step * left @ right.T
        intercepts -= step * slopes.sum(axis=2, keepdims=True).mean(axis=0)
    return -np.log(compute_probabilities()[targets]).mean() + L2 / 2 * np.sum(
        (weights / scale) ** 2
    )


def create_powersgd_case():
    case = create_case(None, rounds=20, player_count=30, tolerance=0.1, loss="softmax")

    def create_settings(scale):
        settings = case.create_settings(scale)
        return settings | {"data": create_class_data(settings["players"])}

    return dataclasses.replace(case, create_settings=create_settings, run_reference=run_powersgd)


CASES = {"powersgd": create_powersgd_case()}
