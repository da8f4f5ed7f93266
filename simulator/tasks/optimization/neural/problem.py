"""Scores a network, on all rows at the end of a run and on a sample of them in each round."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.tasks.optimization.neural.objective import NetworkObjective
from simulator.tasks.optimization.problem import Problem
from simulator.tasks.optimization.shard import TrainingData

if TYPE_CHECKING:
    from torch import nn

_INITIAL_OBJECTIVE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class NetworkProblem(Problem):
    """A problem whose model is a network."""

    @property
    def objective(self) -> NetworkObjective:
        return cast(NetworkObjective, self.pool.objective)

    def get_model(self, answer: Any) -> Array:
        return np.asarray(answer.get("direct") if isinstance(answer, dict) else answer, np.float32)

    @cached_property
    def initial_objective(self) -> float:
        answer = np.concatenate([self.pool.start, self.objective.network.initial_buffers])
        return self.compute_metrics(answer, _INITIAL_OBJECTIVE_ROWS, ["objective"])["objective"]

    def compute_metrics(
        self, answer: Array, max_rows: int | None = None, names: Collection[str] | None = None
    ) -> dict[str, float]:
        """Return the objective and the accuracy, and the test metrics, in one pass over the rows.

        Args:
            max_rows: The size of a fixed random sample of the training rows, and of the test rows.
            names: If given, a set of rows is skipped unless it is needed for one of these metrics.
        """
        metrics: dict[str, float] = {}
        for pool, loss_name, accuracy_name in (
            (self.pool, "objective", "accuracy"),
            (self.held_out, "test_loss", "test_accuracy"),
        ):
            if pool is None or not (names is None or {loss_name, accuracy_name} & set(names)):
                continue
            features, targets = _sample_rows(pool, max_rows)
            scores, loss = (
                self.objective.compute_scores(answer, features),
                self.objective.score_loss,
            )
            penalty = pool.compute_penalty(answer[: pool.d]) if pool.l2 else 0.0
            metrics[loss_name] = float(loss.values(scores, targets).mean()) + penalty
            if (labels := loss.predict_labels(scores)) is not None:
                metrics[accuracy_name] = float(np.mean(labels == targets))
        return metrics


def _sample_rows(pool: TrainingData, max_rows: int | None) -> tuple[Array, Array]:
    if max_rows is None or len(pool.targets) <= max_rows:
        return pool.features, pool.targets
    rows = np.sort(np.random.default_rng(0).choice(len(pool.targets), max_rows, replace=False))
    return pool.features[rows], pool.targets[rows]


def create_trained_module(result: Any) -> "nn.Module":
    """Return a new module with the weights that a run has trained, on the CPU in evaluation mode.

    It takes the rows in their own units. For example, after `result = run("gd", model=module)`,
    `module.load_state_dict(create_trained_module(result).state_dict())` updates the original.

    Args:
        result: The `Result` of a run with `model=`.

    Returns:
        An instance of the run's model.
    """
    if not isinstance(problem := getattr(result, "truth", None), NetworkProblem):
        raise InputError("create_trained_module takes the Result of a run with model=.")
    import torch

    module = problem.objective.create_module()
    arrays = result.output["state_dict"]
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return module.eval()
