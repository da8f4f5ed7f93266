"""The rows of a block of players, and the batched operations that methods are written in."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged
from simulator.errors import RunError
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.columns import compute_column_moments, compute_max_deviations
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.objectives import LinearLoss
from simulator.tasks.optimization.shard import Shard, TrainingData
from simulator.tasks.optimization.solver import minimize_objective
from simulator.tasks.optimization.work import WorkCounter

_LANCZOS_STEPS = 16


class Shards:
    """`player.shard` in a vectorised step. Results have a row per player.

    A model is one vector for all or a row each, in raw units or in the basis given to `with_basis`.
    """

    __slots__ = ("_agreed_basis", "_counter", "_narrowed", "_pool", "_sizes", "_starts", "basis")

    def __init__(
        self,
        pool: TrainingData,
        starts: Array,
        sizes: Array,
        basis: Basis,
        counter: WorkCounter | None = None,
    ) -> None:
        self._pool, self._starts, self._sizes, self.basis = pool, starts, sizes, basis
        self._counter = counter or WorkCounter.for_block(len(sizes))
        self._agreed_basis: list[Basis] = []  # At most one, shared with selections of players.
        self._narrowed: tuple[Ragged, Shards] | None = None

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, players: Array | slice) -> "Shards":
        starts, sizes = self._starts[players], self._sizes[players]
        counter = self._counter.select_players(players)
        selection = type(self)(self._pool, starts, sizes, self.basis, counter)
        selection._agreed_basis = self._agreed_basis
        return selection

    def __iter__(self) -> Iterator[Shard]:
        counter = self._counter.select_players(slice(None))
        ranges = zip(self._starts.tolist(), self._sizes.tolist(), strict=True)
        for row, (start, size) in enumerate(ranges):
            yield Shard(
                self._pool, start, size, self.basis, counter.select_players(slice(row, row + 1))
            )

    @property
    def sizes(self) -> Array:
        """How many rows each player has."""
        return self._sizes.copy()

    def with_basis(self, basis: Basis) -> "Shards":
        return type(self)(self._pool, self._starts, self._sizes, basis, self._counter)

    def with_agreed_basis(self, create_basis: Callable[[], Basis]) -> "Shards":
        """Like `with_basis`, for the one basis of a run, which is created once per block."""
        if not self._agreed_basis:
            self._agreed_basis.append(create_basis())
        return self.with_basis(self._agreed_basis[0])

    def collect_work(self) -> tuple[int, int]:
        """Return and reset the row gradients evaluated: (total, most by one player)."""
        return self._counter.collect_counts()

    def gradient(self, x: Array, batch_rows: Array | None = None) -> Array:
        """Return a gradient per player, in an array of shape (players, d).

        Args:
            x: One model for all players, or a row for each.
            batch_rows: Row indices from `subset(name, sizes, batch)`; by default all rows.
        """
        self._count_gradient(batch_rows)
        raw = self.basis.to_raw_units(x)
        return self.basis.transform_gradient(
            self._pool.compute_gradients(self._starts, self._sizes, raw, batch_rows)
        )

    def _count_gradient(self, batch_rows: Array | None) -> None:
        if batch_rows is not None and (
            batch_rows.ndim != 2 or len(batch_rows) != len(self) or not batch_rows.size
        ):
            raise RunError(f"Expected row numbers for {len(self)} players; got {batch_rows.shape}")
        self._counter.add_rows(self._sizes, None if batch_rows is None else batch_rows.shape[1])

    def run_local_steps(self, x: Array, training: LocalTraining) -> Array:
        """Return each player's change y − x after the steps of `training` from the model `x`."""
        if isinstance(training.step_counts, int):
            if not self._pool.has_step_kernel(training):
                return training.compute_change(self.gradient, x)
            batch = None if training.batch_rows is None else training.batch_rows.shape[-1]
            self._counter.add_rows(self._sizes, batch, training.step_counts)
            return self._pool.run_compiled_steps(self._starts, self._sizes, x, self.basis, training)
        changes = np.empty((len(self), self._pool.d))
        for step_count in np.unique(training.step_counts).tolist():
            players = np.flatnonzero(training.step_counts == step_count)
            changes[players] = self[players].run_local_steps(
                x[players] if x.ndim > 1 else x, training.select_players(players, step_count)
            )
        return changes

    def loss(self, x: Array) -> Array:
        """Each player's objective."""
        objective = self._pool.objective
        if x.ndim > 1 or not isinstance(objective, LinearLoss):
            models = np.broadcast_to(x, (len(self), self._pool.d))
            return np.array([shard.loss(model) for shard, model in zip(self, models, strict=True)])
        raw, pool, owners = self.basis.to_raw_units(x), self._pool, self._get_row_owners()
        width = pool.features.shape[1] + 1
        features, targets = self._get_rows()
        if isinstance(features, np.ndarray):
            # Row by row: a matrix product's rounding depends on who else is in the block.
            model = raw.reshape(-1, width)
            scores = np.vecdot(features[:, None], model[:, :-1]) + model[:, -1]
            scores = scores if objective.labels == "classes" else scores[:, 0]
        else:
            scores = objective.compute_scores(raw, features)
        totals = np.bincount(owners, objective.values(scores, targets), len(self))
        means = totals / np.maximum(self._sizes, 1) + pool.compute_penalty(raw)
        return np.where(self._sizes > 0, means, 0.0)

    def solve_local_models(self, tolerance: float = 0.0) -> Array:
        """Each player's best model in raw units, to within about `tolerance` in objective."""
        objective, start = self._pool.objective, self._pool.start
        if not isinstance(objective, LinearLoss):
            return np.array([minimize_objective(shard, start, tolerance) for shard in self])
        l2, width = self._pool.l2, self._pool.features.shape[1] + 1
        models = np.zeros((len(self), len(start) // width, width))
        for model, shard, means, spreads in zip(models, self, *self.moments(), strict=True):
            # A constant feature adds nothing to the intercept, so its best weight is 0.
            used = np.flatnonzero(spreads)
            features = shard.features if len(used) == width - 1 else shard.features[:, used]
            pool = TrainingData(
                features, shard.targets, objective, l2, np.zeros(len(model) * (len(used) + 1))
            )
            basis = Basis.from_moments(means[used], spreads[used], l2 / objective.curvature)
            best = minimize_objective(
                replace(shard, _pool=pool, _start=0, basis=basis), pool.start, tolerance
            )
            model[:, np.append(used, -1)] = basis.to_raw_units(best).reshape(len(model), -1)
        return models.reshape(len(self), -1)

    def restrict_to_support(self) -> tuple[Ragged, "Shards"]:
        """The features that each player's rows use, and shards with only those and no penalty.

        A player's features are renumbered from 0, and padded to the largest number in the block.
        """
        if self._narrowed is None:
            from scipy.sparse import csr_array

            features, targets = self._get_rows()
            features, width = csr_array(features, copy=True), features.shape[1]
            features.eliminate_zeros()
            owners = np.repeat(self._get_row_owners(), np.diff(features.indptr))
            element_indices, positions = np.unique(
                owners * width + features.indices, return_inverse=True
            )
            used = Ragged(
                element_indices % width, np.bincount(element_indices // width, minlength=len(self))
            )
            shape = len(targets), int(used.counts.max())
            narrow = csr_array(
                (features.data, positions - used.starts[owners], features.indptr), shape
            )
            start = np.zeros(self._pool.d // (width + 1) * (shape[1] + 1))
            pool = TrainingData(narrow, targets, self._pool.objective, 0.0, start)
            starts = np.cumsum(self._sizes) - self._sizes
            self._narrowed = used, Shards(pool, starts, self._sizes, Basis(), self._counter)
        return self._narrowed

    def moments(self) -> tuple[Array, Array]:
        """The mean and standard deviation of every raw feature."""
        return compute_column_moments(self._get_rows()[0], self._sizes)

    def compute_max_deviations(self, centres: Array) -> Array:
        """Return the largest distance of every raw feature from its centre."""
        return compute_max_deviations(self._get_rows()[0], self._sizes, centres)

    def flip_labels(self) -> "Shards":
        """Return these rows with negated targets, or with the class order reversed."""
        return type(self)(self._pool.flipped, self._starts, self._sizes, self.basis, self._counter)

    def smoothness(self) -> Array:
        """L_m, the greatest curvature of each objective; at the start, unless it is linear."""
        pool, objective = self._pool, self._pool.objective
        if isinstance(objective, LinearLoss):
            width = pool.features.shape[1] + 1
            single_output = replace(pool, start=np.zeros(width), l2=0.0)

            def gram(vectors: Array) -> Array:
                self._counter.add_rows(self._sizes)
                raw = self.basis.to_raw_units(vectors)
                return self.basis.transform_gradient(
                    single_output.compute_gradients(self._starts, self._sizes, raw, gram=True)
                )

            return self._add_penalty(
                objective.curvature * _compute_top_eigenvalues(gram, len(self), width)
            )

        def multiply_hessian(vectors: Array) -> Array:
            forward, backward = (self.gradient(pool.start + h * vectors) for h in (1e-3, -1e-3))
            return np.asarray((forward - backward) / 2e-3)

        # Curvature can grow away from the start, so a margin is added.
        return 4 * _compute_top_eigenvalues(multiply_hessian, len(self), pool.d)

    def compute_row_smoothness(self) -> Array:
        """R_m, the greatest curvature of any one row's objective; L_m unless it is linear."""
        objective = self._pool.objective
        if not isinstance(objective, LinearLoss):
            return self.smoothness()
        largest = np.zeros(len(self))
        np.maximum.at(largest, self._get_row_owners(), self._compute_squared_norms())
        return self._add_penalty(objective.curvature * largest)

    def compute_mean_curvature(self) -> Array:
        """Return a bound on the curvature along an average coordinate; L_m unless it is linear."""
        objective = self._pool.objective
        if not isinstance(objective, LinearLoss):
            return self.smoothness()
        totals = np.bincount(self._get_row_owners(), self._compute_squared_norms(), len(self))
        element_counts = np.maximum(self._sizes, 1) * (self._pool.features.shape[1] + 1)
        return self._add_penalty(objective.curvature * totals / element_counts)

    def _compute_squared_norms(self) -> Array:
        """Return the squared norm of each row in this basis, with its 1 for the intercept."""
        features = self._get_rows()[0]
        if isinstance(features, np.ndarray):
            design = self.basis.build_design_matrix(features)
            return np.asarray(np.vecdot(design, design))
        row_count, width = features.shape
        origin = self.basis.build_design_matrix(np.zeros((1, width)))[0]
        scaled = features.data / np.broadcast_to(self.basis.scales, width)[features.indices]
        increments = scaled * (scaled + 2 * origin[features.indices])
        rows = np.repeat(np.arange(row_count), np.diff(features.indptr))
        return np.asarray(origin @ origin + np.bincount(rows, increments, row_count))

    def _add_penalty(self, curvatures: Array) -> Array:
        ridge = self._pool.l2 and self._pool.l2 / np.min(self.basis.scales) ** 2
        return np.where(self._sizes > 0, curvatures + ridge, 0.0)

    def _get_row_owners(self) -> Array:
        return np.repeat(np.arange(len(self)), self._sizes)

    def _get_rows(self) -> tuple[Any, Array]:
        """The features and targets of all these players, one after another."""
        shifts, total = self._starts - (np.cumsum(self._sizes) - self._sizes), self._sizes.sum()
        rows: slice | Array = slice(shifts[0], shifts[0] + total)
        if (shifts != shifts[0]).any():
            rows = np.repeat(shifts, self._sizes) + np.arange(total)
        return self._pool.features[rows], self._pool.targets[rows]


def solve_pooled_model(pool: TrainingData) -> Array:
    """The model of least objective on all of a pool's rows."""
    all_rows = Shards(pool, np.array([0]), np.array([len(pool.targets)]), Basis())
    return np.asarray(all_rows.solve_local_models()[0])


def _normalize_rows(vectors: Array, norms: Array) -> Array:
    return np.asarray(vectors / np.where(norms > 0, norms, np.inf)[:, None])


def _compute_top_eigenvalues(multiply: Callable[[Array], Array], count: int, size: int) -> Array:
    """The largest eigenvalue in magnitude of `count` symmetric maps, by Lanczos iteration."""
    steps = min(_LANCZOS_STEPS, size)
    # The intercept takes the first draw, so unused columns before it do not change the result.
    first = np.roll(np.random.default_rng(0).standard_normal(size), -1)
    vectors = multiply(np.tile(first / math.sqrt(size), (count, 1)))
    vectors, previous = (
        _normalize_rows(vectors, np.sqrt(np.vecdot(vectors, vectors))),
        np.zeros((count, 1)),
    )
    tridiagonal, norms = np.zeros((count, steps + 1, steps)), np.zeros(count)
    for step in range(steps):
        images = multiply(vectors)
        tridiagonal[:, step, step] = diagonal = np.vecdot(images, vectors)
        images -= diagonal[:, None] * vectors + norms[:, None] * previous
        norms = np.sqrt(np.vecdot(images, images))
        norms[norms <= 1e-10 * np.abs(diagonal)] = 0  # Nothing but rounding is left.
        tridiagonal[:, step + 1, step] = norms
        previous, vectors = vectors, _normalize_rows(images, norms)
    if not np.isfinite(tridiagonal).all():
        raise RunError("The features are too large to square in float64. Use smaller units")
    return np.asarray(np.abs(np.linalg.eigvalsh(tridiagonal[:, :steps])).max(axis=1))
