"""One player's rows, and the objective on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from simulator.arrays import Array, make_read_only_view
from simulator.errors import RunError
from simulator.tasks.optimization import kernel
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.objectives import (
    LinearLoss,
    Logistic,
    Objective,
    Softmax,
    Squared,
)
from simulator.tasks.optimization.work import WorkCounter

# By exact type, since a subclass may have changed the loss.
KERNELS: dict[type, int] = {
    Squared: kernel.SQUARED,
    Logistic: kernel.LOGISTIC,
    Softmax: kernel.SOFTMAX,
}
_MAX_DENSE_ELEMENTS = 2**21


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Rows in player order with their objective. Shards are ranges of it."""

    features: Any
    targets: Array
    objective: Objective
    l2: float
    start: Array
    max_target: float | None = None  # That of all players, if these are the rows of only some.

    def get_max_target(self) -> float:
        return self.targets.max() if self.max_target is None else self.max_target

    @cached_property
    def d(self) -> int:
        return len(self.start)

    @cached_property
    def penalty(self) -> Array:
        """The curvature that the penalty adds to each coordinate."""
        penalty = np.full(self.d, self.l2)
        if isinstance(self.objective, LinearLoss):
            penalty.reshape(-1, self.features.shape[1] + 1)[:, -1] = 0
        return penalty

    def compute_penalty(self, x: Array) -> float:
        """Return (l2/2)·‖weights‖², with no temporary array of the model's size."""
        if isinstance(self.objective, LinearLoss):
            x = x.reshape(-1, self.features.shape[1] + 1)[:, :-1]
        return float(0.5 * self.l2 * np.vecdot(x, x).sum())

    @cached_property
    def flipped(self) -> "TrainingData":
        """The rows with negated targets, or with the class order reversed."""
        offset = self.get_max_target() if self.objective.labels == "classes" else 0.0
        return replace(self, targets=make_read_only_view(offset - self.targets))

    @cached_property
    def _storage(self) -> kernel.RowStorage:
        """The rows in fixed types, so that the kernel is compiled once."""
        features = self.features
        if isinstance(features, np.ndarray):
            parts = features.ravel(), np.zeros(0), np.zeros(0)
        else:
            one_hot = (features.data == 1).all()
            parts = np.zeros(0) if one_hot else features.data, features.indices, features.indptr
        typed = zip((*parts, self.targets), ("f8", "u4", "u8", "f8"), strict=True)
        entries, columns, offsets, targets = (
            make_read_only_view(np.ascontiguousarray(*p)) for p in typed
        )
        return entries, columns, offsets, targets

    def compute_gradients(
        self,
        starts: Array,
        sizes: Array,
        x: Array,
        batch_rows: Array | None = None,
        gram: bool = False,
    ) -> Array:
        """For each range of rows, the gradient at x in raw units; or with `gram`, AᵀAx/N."""
        self._validate_models(x, len(sizes))
        out = np.zeros((len(sizes), self.d))
        kind = kernel.GRAM if gram else KERNELS.get(type(self.objective))
        if kind is None:
            for player in np.flatnonzero(sizes):
                start, size, model = starts[player], sizes[player], x[player] if x.ndim > 1 else x
                rows = (
                    slice(start, start + size)
                    if batch_rows is None
                    else start + batch_rows[player, :size]
                )
                slope = self.objective.gradient(model, self.features[rows], self.targets[rows])
                if np.shape(slope) != (self.d,):
                    raise RunError(f"A gradient has {self.d} numbers; got shape {np.shape(slope)}")
                out[player] = slope + self.penalty * model
            return out
        rows = np.zeros((len(sizes), 0)) if batch_rows is None else batch_rows
        return self._run_kernel(kernel.accumulate_mean_gradients, kind, starts, sizes, rows, x, out)

    def has_step_kernel(self, training: LocalTraining) -> bool:
        """Return whether `run_compiled_steps` supports this objective and `training`."""
        return type(self.objective) in KERNELS and not (training.momentum or training.weight_decay)

    def run_compiled_steps(
        self, starts: Array, sizes: Array, x: Array, basis: Basis, training: LocalTraining
    ) -> Array:
        """For each range of rows, return the result of `training.compute_change`, in one call."""
        self._validate_models(x, len(sizes))
        out, rows = np.empty((len(sizes), self.d)), training.batch_rows
        if rows is None:
            rows = np.zeros((int(training.step_counts), len(sizes), 0))
        if rows.shape[:-1] != (training.step_counts, len(sizes)):
            raise RunError(
                f"batch_rows must have the shape ({training.step_counts}, {len(sizes)}, batch); "
                f"got {rows.shape}"
            )
        corrections = np.zeros((0, self.d))
        if training.correction is not None:
            corrections = np.broadcast_to(training.correction, out.shape).astype(np.float64, "C")
        rule = float(training.step), float(training.proximal), corrections
        kind = KERNELS[type(self.objective)]
        return self._run_kernel(
            kernel.run_gradient_steps, kind, starts, sizes, rows, x, out, basis.factors, rule
        )

    def _validate_models(self, x: Array, player_count: int) -> None:
        if x.shape not in ((self.d,), (player_count, self.d)):
            raise RunError(f"A model has {self.d} numbers; got shape {x.shape}")

    def _run_kernel(
        self,
        function: Callable[..., bool],
        kind: int,
        starts: Array,
        sizes: Array,
        batch_rows: Array,
        x: Array,
        out: Array,
        *options: object,
    ) -> Array:
        width = self.features.shape[1] + 1
        shape = (-1, self.d // width, width)
        models = make_read_only_view(np.ascontiguousarray(x, np.float64).reshape(shape))
        rows, results = np.ascontiguousarray(batch_rows, np.int64), out.reshape(shape)
        if not function(
            kind, self._storage, starts, sizes, rows, models, self.l2, results, *options
        ):
            raise RunError("Row numbers must be from 0 to below the size of the player's shard")
        return out


@dataclass(frozen=True, eq=False)
class Shard:
    """One player's rows. Its objective is their mean loss plus the penalty; 0 if it has none.

    Models are in raw units, or in the coordinates given to `with_basis`.
    """

    _pool: TrainingData = field(repr=False)
    _start: int
    _size: int
    basis: Basis = field(default_factory=Basis)
    _counter: WorkCounter | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return self._size

    @cached_property
    def features(self) -> Any:
        """An array or a SciPy CSR matrix, in raw units."""
        features = self._pool.features
        whole = self._size == features.shape[0]
        return features if whole else features[self._start : self._start + self._size]

    @property
    def targets(self) -> Array:
        return self._pool.targets[self._start : self._start + self._size]

    @property
    def objective(self) -> Objective:
        return self._pool.objective

    @property
    def l2(self) -> float:
        return self._pool.l2

    @property
    def d(self) -> int:
        return self._pool.d

    def with_basis(self, basis: Basis) -> "Shard":
        return replace(self, basis=basis)

    def loss(self, x: Array) -> float:
        """Return the objective at the model `x`, penalty included."""
        if not self._size:
            return 0.0
        raw = self.basis.to_raw_units(np.asarray(x, np.float64))
        mean = self.objective.loss(raw, self.features, self.targets)
        return float(mean + self._pool.compute_penalty(raw))

    def gradient(self, x: Array, batch_rows: Array | None = None) -> Array:
        """Return the gradient of the objective, as d numbers.

        Args:
            x: The model.
            batch_rows: Row indices from `subset(name, len(shard), batch)`; by default all rows.
        """
        raw, size = self.basis.to_raw_units(np.asarray(x, np.float64)), self._size
        if batch_rows is not None:
            batch_rows = np.asarray(batch_rows, np.int64).reshape(1, -1)
            size = size if batch_rows.size else 0
        self.count_work(size if batch_rows is None else min(size, batch_rows.size))
        ranges = np.array([self._start]), np.array([size])
        return self.basis.transform_gradient(
            self._pool.compute_gradients(*ranges, raw, batch_rows)[0]
        )

    def run_local_steps(self, x: Array, training: LocalTraining) -> Array:
        """Return the change y − x after the steps of `training` from the model `x`."""
        return training.compute_change(self.gradient, x)

    def count_work(self, row_count: int) -> None:
        """Charge this player for computing that equals `row_count` row gradients."""
        if self._counter is not None:
            self._counter.add_rows(row_count)

    def iterate_chunks(self) -> Iterator[tuple[Array, Array]]:
        """The rows in dense pieces of bounded size: (features in this basis and 1, targets)."""
        step = max(1, _MAX_DENSE_ELEMENTS // self.d)
        for first in range(0, self._size, step):
            rows = self.features[first : first + step]
            rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
            yield self.basis.build_design_matrix(rows), self.targets[first : first + step]

    def hessian(self, x: Array) -> Array:
        """The d × d matrix of second derivatives; numerical unless the model is linear."""
        if not self._size:
            return np.zeros((self.d, self.d))
        if not isinstance(self.objective, LinearLoss):
            offsets = 1e-4 * np.eye(self.d)
            rows = np.array([self.gradient(x + n) - self.gradient(x - n) for n in offsets]) / 2e-4
            return np.asarray((rows + rows.T) / 2)
        self.count_work(self._size * self.d)
        width = self.features.shape[1] + 1
        outputs = self.d // width
        blocks = np.zeros((outputs, width, self.d))
        for design, targets in self.iterate_chunks():
            second_derivatives = self.objective.compute_second_derivatives(
                self.objective.compute_scores(x, design[:, :-1]), targets
            )
            second_derivatives = second_derivatives.reshape(-1, outputs, outputs, 1) / self._size
            for output in range(outputs):
                weighted = second_derivatives[:, output] * design[:, None]
                blocks[output] += design.T @ weighted.reshape(len(design), self.d)
        ridge = self._pool.penalty.reshape(outputs, width).copy()
        ridge[:, :-1] /= np.square(self.basis.scales)
        return np.asarray(blocks.reshape(self.d, self.d) + np.diag(ridge.ravel()))
