"""Gradients and local steps for many players at once, with `torch.func.vmap`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from simulator.arrays import Array
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.neural.block import PlayerBlock
from simulator.tasks.optimization.neural.runtime import inspection
from simulator.tasks.optimization.neural.runtime.global_state import isolate_torch, seed_generator
from simulator.tasks.optimization.neural.runtime.looped import LocalOptimizer, LoopedTrainer
from simulator.tasks.optimization.neural.runtime.network import (
    MAX_CHUNK_ROWS,
    differentiate_losses,
    split_vector,
)

# The rows of one step, over all players of a group.
_MAX_GROUP_ROWS = 8 * MAX_CHUNK_ROWS


class BatchedTrainer(LoopedTrainer):
    """Stacks the models of players whose batches have one size. Other players use the loop."""

    @cached_property
    def is_batchable(self) -> bool:
        """Whether `vmap` can run the module. Data-dependent branches, for example, prevent it."""
        network, architecture = self.network, self.network.architecture
        with isolate_torch(network.device):
            probe = inspection.create_probe_inputs(
                architecture.input_shape, architecture.has_integer_inputs
            )
            inputs = torch.stack([probe, probe]).to(network.device)
            parameters, buffers = (
                [torch.stack([tensor.detach()] * 2) for tensor in tensors]
                for tensors in (network.parameters, network.get_buffers())
            )
            network.set_mode(True, len(probe))
            try:
                self._forward([p.requires_grad_() for p in parameters], buffers, inputs)
            except inspection.MODULE_ERRORS:
                return False
        return True

    @cached_property
    def _tensor_slots(self) -> list[tuple[dict[str, Any], str, int]]:
        """Each dictionary and key that holds a parameter or a buffer, with its index."""
        tensors = [*self.network.parameters, *self.network.get_buffers()]
        indices = {id(tensor): index for index, tensor in enumerate(tensors)}
        return [
            (table, name, indices[id(tensor)])
            for layer in self.network.module.modules()
            for table in (layer._parameters, layer._buffers)
            for name, tensor in table.items()
            if id(tensor) in indices
        ]

    def _forward(self, parameters: list[Tensor], buffers: list[Tensor], inputs: Tensor) -> Tensor:
        """Return the outputs of stacked models on stacked batches, and update `buffers`."""
        slots = self._tensor_slots

        def call_module(tensors: list[Tensor], rows: Tensor) -> Tensor:
            # `functional_call` does not restore a layer that a module holds under two names.
            originals = [table[name] for table, name, _ in slots]
            for table, name, index in slots:
                table[name] = tensors[index]
            try:
                outputs: Tensor = self.network.module(rows)
                for table, name, index in slots:
                    if table[name] is not tensors[index]:  # `forward` has assigned a new buffer.
                        tensors[index].copy_(table[name].detach())
            finally:
                for (table, name, _), original in zip(slots, originals, strict=True):
                    table[name] = original
            return outputs

        call_modules = torch.func.vmap(call_module, randomness="different")
        return call_modules([*parameters, *buffers], inputs)

    def _compute_stacked_gradients(
        self, parameters: list[Tensor], buffers: list[Tensor], inputs: Tensor, targets: Tensor
    ) -> list[Tensor]:
        """Return the gradients of the first `len(inputs)` stacked models."""
        network, (player_count, row_count) = self.network, targets.shape
        parameters = [tensor[:player_count].requires_grad_() for tensor in parameters]
        outputs = self._forward(parameters, [tensor[:player_count] for tensor in buffers], inputs)
        losses = network.compute_row_losses(outputs, targets)
        weights = torch.full_like(losses, network.loss_factor / row_count)
        return differentiate_losses(losses, parameters, weights)

    def _group_players(
        self, block: PlayerBlock, players: Array, batch_rows: Array | None
    ) -> tuple[list[Array], Array]:
        """Return groups with one batch size, in the order of `players`, and the other players."""
        row_counts = block.sizes[players]
        if batch_rows is not None:
            row_counts = np.minimum(row_counts, batch_rows.shape[-1])
        groups: list[Array] = []
        for row_count in np.unique(row_counts).tolist():
            members = players[row_counts == row_count]
            if len(members) > 1 and row_count <= MAX_CHUNK_ROWS and self.is_batchable:
                groups += np.array_split(members, -(-len(members) * row_count // _MAX_GROUP_ROWS))
        return groups, np.setdiff1d(players, np.concatenate([players[:0], *groups]))

    def _load_groups(
        self, block: PlayerBlock, groups: list[Array], batch_rows: Array | None
    ) -> Iterator[tuple[Array, Array, list[Tensor], list[Tensor]]]:
        """Yield (players, pool rows by step, x, buffers) for each group, then store its buffers."""
        network = self.network
        for group in groups:
            rows = np.stack([block.get_pool_rows(player, batch_rows) for player in group], axis=1)
            models = network.convert_array(block.get_model(group))
            anchors = split_vector(network.architecture.layout, models.expand(len(group), -1))
            buffers = network.convert_buffers(block.buffers[group])
            network.set_mode(block.seeds is not None, rows.shape[-1])
            seed_generator(network.device, 0 if block.seeds is None else int(block.seeds[group[0]]))
            yield group, rows, anchors, buffers
            if buffers:
                _store_rows(buffers, group, block.buffers)

    def compute_gradients(
        self, block: PlayerBlock, players: Array, batch_rows: Array | None, out: Array
    ) -> None:
        groups, other_players = self._group_players(block, players, batch_rows)
        super().compute_gradients(block, other_players, batch_rows, out)
        for group, rows, anchors, buffers in self._load_groups(block, groups, batch_rows):
            batch = self.network.gather_rows(block.pool, rows[0])
            _store_rows(self._compute_stacked_gradients(anchors, buffers, *batch), group, out)

    def run_local_steps(
        self, block: PlayerBlock, players: Array, training: LocalTraining, out: Array
    ) -> None:
        network = self.network
        step_counts = np.broadcast_to(training.step_counts, len(block.sizes))
        # With the longest runs first, the players that take a step are a prefix of their group.
        players = players[np.argsort(-step_counts[players], kind="stable")]
        groups, other_players = self._group_players(block, players, training.batch_rows)
        super().run_local_steps(block, other_players, training, out)
        for group, rows, anchors, buffers in self._load_groups(block, groups, training.batch_rows):
            corrections = None
            if training.correction is not None:
                correction = network.convert_array(training.correction[group])
                corrections = split_vector(network.architecture.layout, correction)
            parameters = [x.clone(memory_format=torch.contiguous_format) for x in anchors]
            optimizer = LocalOptimizer(training, parameters, anchors, corrections)
            for step in range(step_counts[group[0]]):
                count = int((step_counts[group] > step).sum())
                batch = network.gather_rows(block.pool, rows[step % len(rows), :count])
                gradients = self._compute_stacked_gradients(parameters, buffers, *batch)
                optimizer.take_step(gradients, count)
            torch._foreach_sub_(parameters, anchors)
            _store_rows(parameters, group, out)


def _store_rows(tensors: list[Tensor], players: Array, out: Array) -> None:
    """Write stacked tensors to the rows `players` of `out`, with one transfer from the device."""
    rows = torch.cat([tensor.reshape(len(players), -1).float() for tensor in tensors], dim=1)
    if (np.diff(players) == 1).all():
        torch.from_numpy(out[players[0] : players[-1] + 1]).copy_(rows)
    else:
        out[players] = rows.cpu().numpy()
