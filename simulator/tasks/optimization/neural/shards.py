"""`player.shard` for a network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, cast

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError, RunError
from simulator.randomness import PlayerCoins
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.neural.block import NORM_PROBE_COUNT, NORM_PROBE_ROWS, PlayerBlock
from simulator.tasks.optimization.neural.objective import NetworkObjective, Standardization
from simulator.tasks.optimization.shard import Shard
from simulator.tasks.optimization.shards import Shards


@dataclass(frozen=True)
class _TrainingState:
    """The arrays of a block in one round, and the rows of them that a selection refers to."""

    seeds: Array
    buffers: Array
    rows: Array


class NetworkShards(Shards):
    """Shards whose model is a float32 vector of a network's parameters.

    They evaluate the module in evaluation mode, unless they come from `start_training`. With a
    standardised target, their objective is divided by the square of its scale.
    """

    _state: _TrainingState | None = None

    @property
    def _objective(self) -> NetworkObjective:
        return cast(NetworkObjective, self._pool.objective)

    def _attach_state(self, shards: Shards, state: _TrainingState | None) -> Self:
        assert isinstance(shards, NetworkShards)
        shards._state = state
        return cast(Self, shards)

    def __getitem__(self, players: Array | slice) -> Self:
        state = self._state and replace(self._state, rows=self._state.rows[players])
        return self._attach_state(super().__getitem__(players), state)

    def __iter__(self) -> Iterator[Shard]:
        for row in range(len(self)):
            block = self[row : row + 1]
            start, size = int(block._starts[0]), int(block._sizes[0])
            yield NetworkShard(self._pool, start, size, self.basis, block._counter, _block=block)

    def with_basis(self, basis: Basis) -> Self:
        return self._attach_state(super().with_basis(basis), self._state)

    def flip_labels(self) -> Self:
        return self._attach_state(super().flip_labels(), self._state)

    def start_training(self, coins: PlayerCoins, buffers: Array | None) -> Self:
        """Return these shards in training mode, in which each gradient updates `buffers`.

        Args:
            coins: The players' coins, for dropout.
            buffers: One vector for all players or a row for each; None if the module has none.
        """
        rows = np.empty((len(self), self._objective.architecture.buffer_count), np.float32)
        rows[...] = 0 if buffers is None else buffers
        state = _TrainingState(coins.words("dropout"), rows, np.arange(len(self)))
        return self._attach_state(super().with_basis(self.basis), state)

    @property
    def buffers(self) -> Array:
        """A row per player with the buffers that change in training."""
        if self._state is None:
            return np.repeat(self._objective.network.initial_buffers[None], len(self), axis=0)
        return np.asarray(self._state.buffers[self._state.rows])

    @property
    def _statistics(self) -> Array:
        if isinstance(self.basis, Standardization):
            return self.basis.get_statistics()
        return self._objective.identity_statistics

    @property
    def _loss_factor(self) -> float:
        return self._objective.architecture.compute_loss_factor(self._statistics)

    def _run_trainer(
        self, x: Array, out: Array, compute: Callable[[PlayerBlock, Array], None]
    ) -> Array:
        """Call `compute` with the block and its players that have rows, and return `out`."""
        from simulator.tasks.optimization.neural.runtime.global_state import isolate_torch

        if x.shape not in ((self._pool.d,), (len(self), self._pool.d)):
            raise RunError(f"A model has {self._pool.d} numbers; got shape {x.shape}")
        state, network = self._state, self._objective.network
        seeds = None if state is None else state.seeds[state.rows]
        block = PlayerBlock(self._pool, self._starts, self._sizes, x, self.buffers, seeds)
        with isolate_torch(network.device):
            network.load_statistics(self._statistics)
            compute(block, np.flatnonzero(self._sizes))
        if state is not None:
            state.seeds[state.rows] += 1
            state.buffers[state.rows] = block.buffers
        return out

    def _allocate_vectors(self) -> Array:
        vectors = self._objective.network.allocate_vectors(len(self))
        vectors[self._sizes == 0] = 0
        return vectors

    def gradient(self, x: Array, batch_rows: Array | None = None) -> Array:
        self._count_gradient(batch_rows)
        rows, out = None if batch_rows is None else batch_rows[None], self._allocate_vectors()
        trainer = self._objective.trainer
        self._run_trainer(x, out, partial(trainer.compute_gradients, batch_rows=rows, out=out))
        if self._pool.l2:
            out += (self._sizes > 0)[:, None] * (self._pool.l2 * self._loss_factor * x)
        return out

    def run_local_steps(self, x: Array, training: LocalTraining) -> Array:
        rows, out = training.batch_rows, self._allocate_vectors()
        row_counts = self._sizes if rows is None else np.minimum(self._sizes, rows.shape[-1])
        self._counter.add_rows(row_counts * training.step_counts)
        weight_decay = training.weight_decay + self._pool.l2 * self._loss_factor
        training, trainer = replace(training, weight_decay=weight_decay), self._objective.trainer
        return self._run_trainer(
            x, out, partial(trainer.run_local_steps, training=training, out=out)
        )

    def loss(self, x: Array) -> Array:
        losses, statistics = np.zeros(len(self)), self._statistics.ravel()
        models = np.broadcast_to(x, (len(self), self._pool.d))
        for row, (shard, model, buffers) in enumerate(zip(self, models, self.buffers, strict=True)):
            if len(shard):
                answer = np.concatenate([model, buffers, statistics])
                mean = self._objective.loss(answer, shard.features, shard.targets)
                losses[row] = mean + self._pool.compute_penalty(model)
        return self._loss_factor * losses

    def smoothness(self) -> Array:
        """The mean squared norm of one row's gradient at the start, estimated in training mode.

        For a log-likelihood this is the trace of the empirical Fisher matrix.
        """
        self._counter.add_rows(NORM_PROBE_COUNT * np.minimum(self._sizes, NORM_PROBE_ROWS))
        state = _TrainingState(np.zeros(len(self), np.uint64), self.buffers, np.arange(len(self)))
        shards = self._attach_state(super().with_basis(self.basis), state)
        trainer, out = self._objective.trainer, np.zeros(len(self))
        return shards._run_trainer(
            self._pool.start, out, partial(trainer.estimate_row_gradient_norms, out=out)
        )

    def _get_standardized_columns(self, shard: Shard) -> Iterator[Array]:
        """Yield matrices with a column for each feature or channel, and then for the target."""
        architecture = self._objective.architecture
        shape = architecture.input_statistics_shape or architecture.input_shape
        inputs = shard.features.reshape(len(shard), *architecture.input_shape)
        kept_axes = [axis for axis, length in enumerate(shape, 1) if length > 1]
        inputs = np.moveaxis(inputs, kept_axes, range(-len(kept_axes), 0))
        yield inputs.reshape(-1, np.prod(shape))
        if architecture.standardizes_target:
            yield shard.targets[:, None]

    def _summarize_columns(self, summarize: Callable[[Array], Array]) -> Array:
        """Return `summarize` of the columns in a row per player, which is 0 for an empty shard."""
        count = self._objective.architecture.standardized_count or self._pool.features.shape[1]
        summaries = np.zeros((len(self), count))
        for summary, shard in zip(summaries, self, strict=True):
            if len(shard):
                summary[:] = np.hstack([*map(summarize, self._get_standardized_columns(shard))])
        return summaries

    def moments(self) -> tuple[Array, Array]:
        """The mean and standard deviation of each feature, channel or target that is scaled."""
        means = self._summarize_columns(lambda columns: columns.mean(axis=0, dtype=np.float64))
        return means, self._summarize_columns(lambda columns: columns.std(axis=0, dtype=np.float64))

    def compute_max_deviations(self, centres: Array) -> Array:
        maxima = self._summarize_columns(lambda columns: columns.max(axis=0))
        minima = self._summarize_columns(lambda columns: columns.min(axis=0))
        return np.where(self._sizes[:, None], np.maximum(maxima - centres, centres - minima), 0)


@dataclass(frozen=True, eq=False)
class NetworkShard(Shard):
    """One player of a `NetworkShards`."""

    _block: NetworkShards = field(kw_only=True, repr=False)

    def with_basis(self, basis: Basis) -> "NetworkShard":
        return replace(self, basis=basis, _block=self._block.with_basis(basis))

    def loss(self, x: Array) -> float:
        return float(self._block.loss(np.asarray(x))[0])

    def gradient(self, x: Array, batch_rows: Array | None = None) -> Array:
        rows = None if batch_rows is None else np.reshape(batch_rows, (1, -1))
        if rows is not None and not rows.size:
            return np.zeros(self.d, np.float32)
        return np.asarray(self._block.gradient(np.asarray(x), rows)[0])

    def run_local_steps(self, x: Array, training: LocalTraining) -> Array:
        rows, correction = training.batch_rows, training.correction
        training = replace(
            training,
            batch_rows=None if rows is None else rows[:, None],
            correction=None if correction is None else correction[None],
        )
        return np.asarray(self._block.run_local_steps(x, training)[0])

    def hessian(self, x: Array) -> Array:
        raise InputError("A network has no Hessian here. Use a first-order method, or lbfgs.")
