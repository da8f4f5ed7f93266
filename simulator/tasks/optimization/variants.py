"""Data sets with the shape of an optimisation problem's, and other values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from simulator.arrays import Array, make_read_only_view
from simulator.randomness import Coins
from simulator.tasks.optimization.objectives import LinearLoss
from simulator.tasks.optimization.problem import Problem

NEGATED_FEATURES = "negated features"
# A first answer is suspect if it closes this share of the gap, and under half on negated features.
_SUSPECT_PROGRESS = 0.9


def generate_problem_variants(problem: Problem, coins: Coins) -> Iterator[tuple[str, Problem]]:
    """Yield named problems with the same players and model. The first has an unrelated optimum."""
    generator, pool = coins.generator("problem"), problem.pool
    features, targets = pool.features, pool.targets
    row_count, column_count = features.shape

    def replace_rows(features: Any, targets: Array) -> Problem:
        new_pool = replace(pool, features=features, targets=make_read_only_view(targets))
        return replace(problem, pool=new_pool)

    def scale_columns(factors: Array | float, new_targets: Array = targets) -> Problem:
        factors = np.broadcast_to(factors, column_count)
        if isinstance(features, np.ndarray):
            return replace_rows(
                make_read_only_view((features * factors).astype(features.dtype)), new_targets
            )
        scaled = features.copy()
        scaled.data = scaled.data * factors[scaled.indices]
        return replace_rows(scaled, new_targets)

    def draw_targets() -> Array:
        if pool.objective.labels == "numbers":
            return np.asarray(targets.std() - generator.permutation(targets))
        # Reversed and sharpened class frequencies, so that the best intercept changes too.
        classes, counts = np.unique(targets, return_counts=True)
        weights = 0.3 ** np.linspace(0, 1, len(classes))[counts.argsort(kind="stable").argsort()]
        return np.asarray(generator.choice(classes, row_count, p=weights / weights.sum()))

    signs = generator.choice([-1.0, 1.0], column_count)
    factors = signs * generator.uniform(0.5, 1, column_count)
    yield "random targets", scale_columns(factors, draw_targets())
    yield NEGATED_FEATURES, scale_columns(-1.0)
    order = np.argsort(targets, kind="stable")
    yield "rows sorted by target", replace_rows(features[order], targets[order])
    for name, concentration in (("uneven shards", 1.0), ("very uneven shards", 0.1)):
        shares = generator.dirichlet(np.full(len(problem.sizes), concentration))
        # With concentration 1, every player that can hold a row does; with 0.1, some hold none.
        min_size = int(concentration == 1 and row_count >= len(shares))
        sizes = min_size + generator.multinomial(row_count - min_size * len(shares), shares)
        yield name, replace(problem, starts=np.cumsum(sizes) - sizes, sizes=sizes)
    is_numeric = pool.objective.labels == "numbers"
    neutral_targets = targets * 1e-3 if is_numeric else np.resize(np.unique(targets), row_count)
    yield "small gradients", scale_columns(1e-3, neutral_targets)
    yield "features × 30", scale_columns(30.0)
    yield "columns of mixed scale", scale_columns(10 ** generator.uniform(-2, 1, column_count))
    yield "most columns zero", scale_columns(1.0 * (generator.random(column_count) < 0.3))


def overwrite_other_shards(problem: Problem, is_kept: Array) -> Problem:
    """Return `problem` with one row repeated in every shard that the mask `is_kept` leaves out."""
    rows = np.arange(len(problem.pool.targets))
    other_rows = rows[np.repeat(~is_kept, problem.sizes)]
    rows[other_rows] = other_rows[:1]
    features, targets = problem.pool.features[rows], problem.pool.targets[rows]
    return replace(problem, pool=replace(problem.pool, features=features, targets=targets))


def has_stored_model(problem: Problem, answer: Any, negated: Problem, negated_answer: Any) -> bool:
    """Whether a first answer is nearly optimal on `problem`, and far from it on negated features.

    For a linear model that starts at 0, negating the features only negates the best weights, so
    the two problems are equally hard for a protocol that has no prior knowledge of the data.
    """
    if not isinstance(problem.pool.objective, LinearLoss) or problem.pool.start.any():
        return False
    initial = problem.initial_objective
    progress = initial - problem.pooled.loss(problem.get_model(answer))
    negated_progress = initial - negated.pooled.loss(negated.get_model(negated_answer))
    if negated_progress >= progress / 2:
        return False
    return bool(progress >= _SUSPECT_PROGRESS * (initial - problem.optimum) > 0)
