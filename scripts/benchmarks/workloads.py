"""The seeded workloads that bittally and its peers are timed on, and their NumPy baselines.

Every peer's environment imports this module, so it needs NumPy alone. Rates are by the wall clock.
"""

import time
from collections.abc import Sequence
from functools import cache

import numpy as np

DATA_SEED = 0
BATCH_SEED = 1

SYMBOLS = 1024

PLAYERS = 100
ROWS_PER_PLAYER = 200
FEATURES = 100
LABEL_NOISE = 0.5
L2 = 0.001
LOCAL_STEPS = 10
BATCH = 20
STEP = 0.1


def create_zipf_distribution() -> np.ndarray:
    """The survey's distribution: p(x) ∝ 1/(x + 1)."""
    mass = 1 / np.arange(1, SYMBOLS + 1)
    return mass / mass.sum()


def draw_survey_samples(players: int) -> np.ndarray:
    """One Zipf sample for each player."""
    return np.random.default_rng(DATA_SEED).choice(
        SYMBOLS, size=players, p=create_zipf_distribution()
    )


def compute_l1_error(estimate: np.ndarray) -> float:
    return float(np.abs(estimate - create_zipf_distribution()).sum())


def time_numpy_survey(players: int) -> dict:
    """Time drawing the samples and counting them, with no messages."""
    draw_survey_samples(1)  # NumPy imports its random module on first use.
    start = time.perf_counter()
    estimate = np.bincount(draw_survey_samples(players), minlength=SYMBOLS) / players
    rate = players / (time.perf_counter() - start)
    return {"rate": rate, "quality": compute_l1_error(estimate), "version": np.__version__}


@cache
def create_pooled_data() -> tuple[np.ndarray, np.ndarray]:
    """Standard normal features, and labels ±1 from a linear model with Gaussian noise."""
    rng = np.random.default_rng(DATA_SEED)
    features = rng.standard_normal((PLAYERS * ROWS_PER_PLAYER, FEATURES))
    weights = rng.standard_normal(FEATURES) / np.sqrt(FEATURES)
    # The offset makes a method that forgets the intercept miss the others' objective.
    scores = features @ weights + 0.25 + LABEL_NOISE * rng.standard_normal(len(features))
    labels = np.where(scores > 0, 1.0, -1.0)
    features.flags.writeable = labels.flags.writeable = False
    return features, labels


def get_shard(player: int) -> tuple[np.ndarray, np.ndarray]:
    """The features and labels that one player holds: consecutive rows of the pooled data."""
    features, labels = create_pooled_data()
    rows = slice(player * ROWS_PER_PLAYER, (player + 1) * ROWS_PER_PLAYER)
    return features[rows], labels[rows]


def compute_objective(weights: np.ndarray, intercept: float) -> float:
    """Mean logistic loss on the pooled data plus (L2/2)‖weights‖²."""
    features, labels = create_pooled_data()
    weights = np.asarray(weights, dtype=np.float64)
    margins = labels * (features @ weights + float(intercept))
    return float(np.logaddexp(0, -margins).mean() + L2 / 2 * weights @ weights)


def run_local_steps(
    player: int, weights: np.ndarray, intercept: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """One player's model after its local steps, which make one shuffled pass over its rows."""
    features, labels = get_shard(player)
    for batch in rng.permutation(ROWS_PER_PLAYER).reshape(LOCAL_STEPS, BATCH):
        x, y = features[batch], labels[batch]
        slopes = -y / (BATCH * (1 + np.exp(y * (x @ weights + intercept))))
        weights = weights - STEP * (slopes @ x + L2 * weights)
        intercept = intercept - STEP * slopes.sum()
    return weights, intercept


def summarize_local_sgd(
    round_ends: Sequence[float], weights: np.ndarray, intercept: float, version: str
) -> dict:
    """Player updates per second and the final objective.

    The clock starts when the first round ends, which leaves out start-up and compilation.
    """
    if len(round_ends) < 2:
        raise ValueError(f"A rate needs at least 2 rounds, not {len(round_ends)}.")
    rate = PLAYERS * (len(round_ends) - 1) / (round_ends[-1] - round_ends[0])
    return {"rate": rate, "quality": compute_objective(weights, intercept), "version": version}


def time_numpy_local_sgd(rounds: int) -> dict:
    """Time a plain loop over the players, with no messages."""
    rng = np.random.default_rng(BATCH_SEED)
    weights, intercept = np.zeros(FEATURES), 0.0
    round_ends = []
    for _ in range(rounds):
        models = [run_local_steps(player, weights, intercept, rng) for player in range(PLAYERS)]
        weights, intercept = (np.mean(part, axis=0) for part in zip(*models, strict=True))
        round_ends.append(time.perf_counter())
    return summarize_local_sgd(round_ends, weights, intercept, np.__version__)
