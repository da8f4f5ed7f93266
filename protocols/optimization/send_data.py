"""The baseline: send the rows themselves."""

import json
from typing import Any

import numpy as np

from protocols.optimization.preconditioning import get_initial_model
from simulator import Array, InputError, Player, Players, Protocol, codes, exchange
from simulator.tasks.optimization import (
    Objective,
    OptimizationView,
    TrainingData,
    solve_pooled_model,
)


class SendData(Protocol[OptimizationView]):
    """The baseline: every player sends its rows, losslessly compressed, and the referee fits them.

    A shard is written as text (targets, and the gaps and values of non-zero elements) and sent in
    the shortest of plain, deflate and bzip2. Values that are mostly distinct, with over nine
    decimal places, go as float64 instead: as text they take as many bits and far more time. On
    small, regular data this beats every iterative method, so compare with it before claiming a
    saving.
    """

    def validate(self, task: OptimizationView) -> None:
        if task.network:
            raise InputError("send-data's referee fits only a linear model. Omit model=.")
        if task.loss is None:
            raise InputError(
                "send-data's referee must know the loss by name, so it takes only installed ones, "
                "such as squared, logistic and softmax. The bits sent do not depend on the loss."
            )

    @exchange(up=codes.Record(codes.Bytes(), codes.List(codes.Float64())), droppable=True)
    def rows(self, task: OptimizationView, player: Player) -> tuple[bytes, Array]:
        if not len(player.shard):
            return b"", np.zeros(0)
        features = player.shard.features
        rows, columns = features.nonzero()
        values = features[rows, columns] if len(rows) else np.zeros(0)
        gaps = np.diff(rows.astype(np.int64) * task.features + columns, prepend=0)
        is_dense = len(values) == len(player.shard) * task.features
        binary = 2 * len(np.unique(values[values.round(9) != values])) > len(values)
        split = len(values) * binary
        parts = [
            player.shard.targets.tolist(),
            None if is_dense else gaps.tolist(),
            values[split:].tolist(),
        ]
        return json.dumps(parts, separators=(",", ":")).encode(), values[:split]

    def referee(self, task: OptimizationView, players: Players) -> Array:
        targets: list[float] = []
        flat_indices, parts = [], []
        texts, binary = players.ask(self.rows).values()
        for text, floats in zip(texts, np.split(binary.items, binary.starts[1:]), strict=False):
            if text:
                shard_targets, gaps, decimals = json.loads(text)
                parts.append(np.append(floats, decimals))
                indices = np.arange(len(parts[-1])) if gaps is None else np.cumsum(gaps, dtype=int)
                flat_indices.append(len(targets) * task.features + indices)
                targets += shard_targets
        if not targets:
            return get_initial_model(task)
        shape, values = (len(targets), task.features), np.concatenate(parts)
        features: Any
        if 3 * len(values) >= shape[0] * shape[1]:
            features = np.zeros(shape)
            features.ravel()[np.concatenate(flat_indices)] = values
        else:
            from scipy.sparse import csr_array

            coordinates = np.divmod(np.concatenate(flat_indices), shape[1])
            features = csr_array((values, coordinates), shape, float)
        loss = Objective.from_name(task.loss)
        return solve_pooled_model(
            TrainingData(features, np.array(targets), loss, task.l2, get_initial_model(task))
        )
