"""Gradient descent that is parallel in the model as well as the data."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from protocols.optimization.compressors import Compressor, Float32, Float64
from protocols.optimization.preconditioning import WeightedProtocol
from protocols.optimization.step_sizes import (
    compute_expected_reply_count,
    compute_sampled_smoothness,
    get_step_numerator,
)
from simulator import Array, InputError, Link, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView


class SparseGD(WeightedProtocol):
    """Data and model parallel descent: a player pulls and pushes only the coordinates it uses.

    Player m announces the features J_m that its rows touch, once, as Elias gamma gaps. In a round
    it gets x on J_m and the intercept, and returns its loss gradient there: 32(#J_m + 1) bits each
    way. The owner of each coordinate adds the penalty and steps; the referee plays all the owners.
    The iterates are those of `gd precondition=none`, at the same default step (Li et al., 2014).
    """

    revision = 2

    step: float | None = setting(None, "step size; by default from the smoothness", above=0)
    step_multiplier: float = setting(1.0, "factor on the step, default or given", above=0)
    precondition: Literal["none"] = setting("none", "centring would destroy the sparsity")
    compressor: Compressor = setting(Float32(), "float16, float32 or float64, for gradients")
    downlink: Compressor = setting(Float32(), "float16, float32 or float64, for the model")

    def validate(self, task: OptimizationView) -> None:
        if not task.linear:
            raise InputError("sparse-gd needs a linear model, whose weights belong to features.")
        if not isinstance(self.compressor, Float64) or not isinstance(self.downlink, Float64):
            raise InputError(
                "sparse-gd sends coordinates one by one, so compressor= and downlink= must be "
                "float16, float32 or float64. To compress whole vectors use gd."
            )

    @exchange(up=codes.Increasing(), setup=True, keep=True)
    def support(self, task: OptimizationView, player: Player) -> Any:
        return player.shard.restrict_to_support()[0]

    @exchange(up=codes.Float32(), setup=True)
    def smoothness(self, task: OptimizationView, player: Player) -> Any:
        return player.shard.restrict_to_support()[1].smoothness()

    def _create_code(
        self, compressor: Compressor, task: OptimizationView, link: Link
    ) -> codes.Code:
        """For each coordinate that a player uses, a number per output of the model."""
        counts = link.last_up(self.support).counts + 1 if len(link.index) else np.zeros(0, int)
        return codes.List(compressor.code(_get_output_count(task)), counts)

    def get_pull_code(self, task: OptimizationView, link: Link) -> codes.Code:
        return self._create_code(self.downlink, task, link)

    def get_push_code(self, task: OptimizationView, link: Link) -> codes.Code:
        return self._create_code(self.compressor, task, link)

    @exchange(down=get_pull_code, up=get_push_code, droppable=True)
    def gradient(self, task: OptimizationView, player: Player, x: codes.Ragged) -> codes.Ragged:
        shards, width = player.shard.restrict_to_support()[1], x.counts.max()
        used = np.arange(width) < x.counts[:, None] - 1
        used[:, -1] = True
        models = np.zeros((len(player), _get_output_count(task), width))
        models.swapaxes(1, 2)[used] = x.items
        gradients = shards.gradient(models.reshape(len(player), -1)).reshape(models.shape)
        return codes.Ragged(gradients.swapaxes(1, 2)[used], x.counts)

    def referee(self, task: OptimizationView, players: Players) -> Iterator[Array]:
        weights, support = self.ask_sizes(players)[1], players.ask(self.support).values()
        coordinates = np.insert(support.items, np.cumsum(support.counts), task.features)
        used, step = codes.Ragged(coordinates, support.counts + 1), self.step
        if step is None:
            smoothness = players.ask(self.smoothness).values() + task.l2
            reply_count = compute_expected_reply_count(task, task.players)
            bound = compute_sampled_smoothness(weights, smoothness, reply_count)
            step = get_step_numerator(task) / (bound or 1.0)
        step *= self.step_multiplier
        players.report_resolved(step=step)
        # Coordinates that no player uses stay 0, so only the others are stored and updated.
        columns, indices = np.unique(used.items, return_inverse=True)
        x, owners = np.zeros((len(columns), _get_output_count(task))), used.owners
        decay = 1 - step * task.l2 * (columns < task.features)[:, None]
        model = np.zeros((_get_output_count(task), task.features + 1))
        while True:
            pulled = codes.Ragged(x[indices], used.counts)
            pushed = players.ask(self.gradient, each=pulled).collect()
            has_replied = np.isin(owners, pushed.index)
            factors = weights[owners[has_replied]] * len(players) / max(1, len(pushed.index))
            x *= decay
            for values, slopes in zip(x.T, pushed.values.items.T, strict=True):
                values -= step * np.bincount(indices[has_replied], factors * slopes, len(columns))
            model[:, columns] = x.T
            yield model.ravel()


def _get_output_count(task: OptimizationView) -> int:
    return task.d // (task.features + 1)
