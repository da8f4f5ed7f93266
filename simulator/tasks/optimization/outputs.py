"""A model as `Result.output`, and as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.formatting import format_text_table
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.neural.problem import NetworkProblem
from simulator.tasks.optimization.objectives import LinearLoss
from simulator.tasks.optimization.problem import Problem
from simulator.tasks.optimization.shard import Shard, TrainingData
from simulator.tasks.optimization.shards import Shards

_MAX_PRINTED_PLAYERS = 20


def split_model(truth: Problem, x: Array) -> dict[str, Any]:
    """Return the named parts of the model `x`."""
    objective = truth.pool.objective
    classes = {"classes": truth.classes} if objective.labels == "classes" else {}
    if isinstance(truth, NetworkProblem):
        return {"state_dict": truth.objective.create_state_dict(x)} | classes
    if not isinstance(objective, LinearLoss):
        return {"weights": x, "intercept": None}
    if not classes:
        return {"weights": x[:-1], "intercept": float(x[-1])}
    models = x.reshape(len(truth.classes), -1)
    return {"weights": models[:, :-1], "intercept": models[:, -1]} | classes


def format_network(truth: NetworkProblem) -> str:
    architecture = truth.objective.architecture
    buffers = f" and {architecture.buffer_count:,} buffer values" * bool(architecture.buffer_count)
    return (
        f"{truth.objective.model.get_name()} with {architecture.d:,} parameters{buffers}, "
        f"on inputs of shape {'×'.join(map(str, architecture.input_shape))}"
    )


def format_linear_model(truth: Problem, output: Mapping[str, Any]) -> list[str]:
    weights = output["weights"]
    classes = [f"{c:g}" if isinstance(c, float) else str(c) for c in truth.classes.tolist()]
    if weights.ndim > 1:
        names = ", ".join(classes[:8]) + (", ..." if len(classes) > 8 else "")
        return [f"{weights.shape[1]:,} weights and an intercept for each of {names}"]
    pairs = zip(truth.feature_names[:6], weights, strict=False)
    weight_text = ", ".join(f"{name}: {weight:.5g}" for name, weight in pairs)
    suffix = f", ... ({len(weights):,} in all)" if len(weights) > 6 else ""
    sign_text = f"; a positive score means {classes[1]}" if classes else ""
    return [f"weights {weight_text}{suffix}", f"intercept {output['intercept']:.6g}{sign_text}"]


def compute_accuracy(rows: TrainingData | Shard, x: Array) -> float | None:
    predicted = rows.objective.predict(x, rows.features)
    return None if predicted is None else float(np.mean(predicted == rows.targets))


def compute_player_metrics(truth: Problem, x: Array) -> dict[str, list[Any]]:
    """Return a list per metric with an entry per honest player; None where it has no rows."""
    shards = list(Shards(truth.pool, truth.starts, truth.sizes, Basis()))
    objective = truth.pool.objective
    metrics = {
        "rows": truth.sizes.tolist(),
        "loss": [
            float(objective.loss(x, s.features, s.targets)) if len(s) else None for s in shards
        ],
        "accuracy": [compute_accuracy(shard, x) if len(shard) else None for shard in shards],
    }
    return {name: values for name, values in metrics.items() if set(values) != {None}}


def format_player_metrics(output: Mapping[str, Any]) -> list[str]:
    if "players" not in output:
        return []
    metrics = output["players"]
    rows = [
        [str(index), *("" if value is None else f"{value:.6g}" for value in values)]
        for index, values in enumerate(zip(*metrics.values(), strict=True))
    ]
    lines = format_text_table(["player", *metrics], rows[:_MAX_PRINTED_PLAYERS]).splitlines()
    return lines + [f"... ({len(rows):,} in all; see --json)"] * (len(rows) > _MAX_PRINTED_PLAYERS)
