"""Gradients and local steps for one player after another, on the one module of the process."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from simulator.arrays import Array
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.neural.block import NORM_PROBE_COUNT, NORM_PROBE_ROWS, PlayerBlock
from simulator.tasks.optimization.neural.runtime.global_state import seed_generator
from simulator.tasks.optimization.neural.runtime.network import Network, join_tensors, split_vector


class LocalOptimizer:
    """The rule of `LocalTraining` on lists of tensors, which may have a leading player axis.

    Args:
        parameters: y, which each step overwrites.
        anchors: x, for the proximal term.
        corrections: c, or None.
    """

    def __init__(
        self,
        training: LocalTraining,
        parameters: Sequence[Tensor],
        anchors: Sequence[Tensor],
        corrections: Sequence[Tensor] | None,
    ) -> None:
        self._training, self._parameters = training, [tensor.detach() for tensor in parameters]
        self._anchors, self._corrections = anchors, corrections
        has_momentum = training.momentum > 0
        self._velocities = [torch.zeros_like(y) for y in self._parameters if has_momentum]

    def take_step(self, gradients: list[Tensor], player_count: int | None = None) -> None:
        """Move the parameters; with `player_count`, only those of the first so many players."""

        def select_players(tensors: Sequence[Tensor]) -> list[Tensor]:
            return list(tensors) if player_count is None else [t[:player_count] for t in tensors]

        training, parameters = self._training, select_players(self._parameters)
        # Autograd may return expanded or shared tensors, so the terms are not added in place.
        directions: Sequence[Tensor] = gradients
        for tensors, factor in (
            (self._corrections, 1.0),
            (self._parameters, training.weight_decay + training.proximal),
            (self._anchors, -training.proximal),
        ):
            if tensors is not None and factor:
                directions = torch._foreach_add(
                    list(directions), select_players(tensors), alpha=factor
                )
        if velocities := select_players(self._velocities):
            torch._foreach_mul_(velocities, training.momentum)
            torch._foreach_add_(velocities, list(directions))
            directions = velocities
        torch._foreach_add_(parameters, list(directions), alpha=-training.step)


class LoopedTrainer:
    """Computes for the `players` of a block, none of whom has an empty shard."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def _load_players(
        self, block: PlayerBlock, players: Array, batch_size: int | None
    ) -> Iterator[tuple[int, list[Tensor]]]:
        """Yield each player and its x while the module holds its model, then store its buffers."""
        network, layout = self.network, self.network.architecture.layout
        anchors: list[Tensor] = []
        for player in players.tolist():
            if block.models.ndim > 1 or not anchors:
                anchors = split_vector(layout, network.convert_array(block.get_model(player)))
            network.load_parameters(anchors)
            network.load_buffers(block.buffers[player])
            row_count = min(block.sizes[player], batch_size or block.sizes[player])
            network.set_mode(block.seeds is not None, row_count)
            seed_generator(network.device, 0 if block.seeds is None else int(block.seeds[player]))
            yield player, anchors
            if block.buffers.size:
                block.buffers[player] = join_tensors(network.get_buffers())

    def _store_tensors(self, tensors: Sequence[Tensor], out: Array) -> None:
        views = split_vector(self.network.architecture.layout, torch.from_numpy(out))
        for view, tensor in zip(views, tensors, strict=True):
            view.copy_(tensor)

    def compute_gradients(
        self, block: PlayerBlock, players: Array, batch_rows: Array | None, out: Array
    ) -> None:
        """Write gradients to rows of `out`. `batch_rows` is as in `LocalTraining`, for one step."""
        batch_size = None if batch_rows is None else batch_rows.shape[-1]
        for player, _ in self._load_players(block, players, batch_size):
            rows = self.network.gather_rows(block.pool, block.get_pool_rows(player, batch_rows)[0])
            self._store_tensors(self.network.compute_gradients(*rows), out[player])

    def run_local_steps(
        self, block: PlayerBlock, players: Array, training: LocalTraining, out: Array
    ) -> None:
        """Write each change y − x to a row of `out`."""
        network, layout = self.network, self.network.architecture.layout
        batch_size = None if training.batch_rows is None else training.batch_rows.shape[-1]
        step_counts = np.broadcast_to(training.step_counts, len(block.sizes))
        for player, anchors in self._load_players(block, players, batch_size):
            corrections = None
            if training.correction is not None:
                correction = network.convert_array(training.correction[player])
                corrections = split_vector(layout, correction)
            optimizer = LocalOptimizer(training, network.parameters, anchors, corrections)
            rows = block.get_pool_rows(player, training.batch_rows)
            for step in range(step_counts[player]):
                batch = network.gather_rows(block.pool, rows[step % len(rows)])
                optimizer.take_step(network.compute_gradients(*batch))
            self._store_tensors([tensor.detach() for tensor in network.parameters], out[player])
            out[player] -= block.get_model(player)

    def estimate_row_gradient_norms(self, block: PlayerBlock, players: Array, out: Array) -> None:
        """Write each player's mean squared norm of one row's gradient to `out`.

        For random signs s, E‖Σ s_i g_i‖² = Σ ‖g_i‖², so a batch takes one backward pass.
        """
        network = self.network
        for player, _ in self._load_players(block, players, NORM_PROBE_ROWS):
            start, size = block.starts[player], int(block.sizes[player])
            for _ in range(NORM_PROBE_COUNT):
                rows = start + torch.randperm(size)[:NORM_PROBE_ROWS].numpy()
                signs = 2.0 * torch.randint(2, (len(rows),)).to(network.device) - 1
                gradients = network.compute_gradients(*network.gather_rows(block.pool, rows), signs)
                squared_norm = sum(float(norm) ** 2 for norm in torch._foreach_norm(gradients))
                out[player] += squared_norm / (NORM_PROBE_COUNT * len(rows))
