"""Gradients and local steps on the CPU, for a module that `find_fused_layers` accepts."""

from dataclasses import replace

import numpy as np

from simulator.arrays import Array
from simulator.tasks.optimization.layout import split_tensors
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.neural.block import PlayerBlock
from simulator.tasks.optimization.neural.runtime.fused_layers import (
    FusedLayer,
    WeightAndBias,
    find_fused_layers,
)
from simulator.tasks.optimization.neural.runtime.inspection import get_standardizing_layers
from simulator.tasks.optimization.neural.runtime.layers import Destandardize, Standardize
from simulator.tasks.optimization.neural.runtime.looped import LoopedTrainer
from simulator.tasks.optimization.neural.runtime.network import MAX_CHUNK_ROWS, Network
from simulator.tasks.optimization.shard import TrainingData


class FusedTrainer(LoopedTrainer):
    """Works on the flat vectors themselves, and reads only the statistics from the module."""

    def __init__(self, network: Network, layers: list[FusedLayer]) -> None:
        super().__init__(network)
        self._layers = layers
        # Views of the module's buffers, which follow `Network.load_statistics`.
        self._statistics = {
            type(layer): (layer.means.numpy(), layer.scales.numpy())
            for layer in get_standardizing_layers(network.module)
        }

    def _split_layers(self, vector: Array) -> list[WeightAndBias]:
        tensors = list(split_tensors(self.network.architecture.layout, vector).values())
        return list(zip(tensors[::2], tensors[1::2], strict=True))

    def _read_inputs(self, pool: TrainingData, rows: Array) -> Array:
        inputs: Array = pool.features[rows]
        if Standardize in self._statistics:
            means, scales = self._statistics[Standardize]
            shaped_inputs = inputs.reshape(len(rows), *self.network.architecture.input_shape)
            shaped_inputs -= means
            shaped_inputs /= scales
        return inputs

    def _compute_slopes(self, outputs: Array, targets: Array) -> Array:
        """Return the derivative of each row's loss in the outputs of the last dense layer."""
        loss, (mean, scale) = self.network.loss, self._statistics.get(Destandardize, (0.0, 1.0))
        scores = outputs.astype(np.float64) * scale + mean
        slopes = loss.slopes(scores if loss.labels == "classes" else scores[:, 0], targets)
        return np.asarray(slopes.reshape(outputs.shape) * (scale * self.network.loss_factor))

    def _add_gradient(
        self,
        model: list[WeightAndBias],
        pool: TrainingData,
        rows: Array,
        row_weight: float,
        totals: list[WeightAndBias],
    ) -> None:
        """Add `row_weight` times each row's gradient to `totals`, which may be `model`."""
        activations, records = self._read_inputs(pool, rows), []
        for layer, tensors in zip(self._layers, model, strict=True):
            activations, saved = layer.compute_outputs(tensors, activations)
            records.append((activations, saved))
        slopes = row_weight * self._compute_slopes(activations, pool.targets[rows])
        slopes = slopes.astype(np.float32)
        for index, (outputs, saved) in reversed(list(enumerate(records))):
            layer = self._layers[index]
            if layer.has_relu:
                slopes *= outputs > 0
            slopes = layer.propagate_slopes(model[index], saved, slopes, totals[index], index == 0)

    def _compute_gradient(self, x: Array, pool: TrainingData, rows: Array, out: Array) -> Array:
        out[:] = 0
        model, totals = self._split_layers(np.asarray(x, np.float32)), self._split_layers(out)
        for start in range(0, len(rows), MAX_CHUNK_ROWS):
            chunk = rows[start : start + MAX_CHUNK_ROWS]
            self._add_gradient(model, pool, chunk, 1 / len(rows), totals)
        return out

    def compute_gradients(
        self, block: PlayerBlock, players: Array, batch_rows: Array | None, out: Array
    ) -> None:
        for player in players.tolist():
            rows = block.get_pool_rows(player, batch_rows)[0]
            self._compute_gradient(block.get_model(player), block.pool, rows, out[player])

    def run_local_steps(
        self, block: PlayerBlock, players: Array, training: LocalTraining, out: Array
    ) -> None:
        step_counts = np.broadcast_to(training.step_counts, len(block.sizes))
        has_terms = training.momentum or training.proximal or training.weight_decay
        for player in players.tolist():
            x, y = block.get_model(player), out[player]
            rows = block.get_pool_rows(player, training.batch_rows)
            rows = rows[np.arange(step_counts[player]) % len(rows)]
            if has_terms or training.correction is not None or rows.shape[1] > MAX_CHUNK_ROWS:
                correction = None if training.correction is None else training.correction[player]
                single = replace(
                    training, step_counts=len(rows), batch_rows=rows, correction=correction
                )
                y[:] = single.compute_change(
                    lambda model, batch: self._compute_gradient(
                        model, block.pool, np.asarray(batch), np.empty_like(out[0])
                    ),
                    x,
                )
                continue
            y[:] = x
            model = self._split_layers(y)
            for batch in rows:
                self._add_gradient(model, block.pool, batch, -training.step / len(batch), model)
            y -= x


def create_player_trainer(network: Network) -> LoopedTrainer:
    """Return the fastest trainer that handles one player at a time."""
    is_candidate = network.device.type == "cpu" and not network.architecture.has_integer_inputs
    layers = find_fused_layers(network.module, network.architecture) if is_candidate else None
    return LoopedTrainer(network) if layers is None else FusedTrainer(network, layers)
