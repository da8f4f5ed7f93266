"""The ground truth of an optimisation trial: the rows, who holds them, and the optimum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simulator.arrays import Array, make_read_only_view
from simulator.errors import RunError
from simulator.tasks.optimization.optimum import compute_optimum
from simulator.tasks.optimization.shard import Shard, TrainingData


@dataclass(frozen=True, eq=False)
class Problem:
    """Honest player m holds `sizes[m]` rows of the pool from `starts[m]`."""

    pool: TrainingData
    row_numbers: Array  # Of the pool's rows in the data set.
    starts: Array
    sizes: Array
    held_out: TrainingData | None
    feature_names: Sequence[str]
    target_name: str
    classes: Array
    dropped_rows: int

    @cached_property
    def pooled(self) -> Shard:
        """All the players' rows as one shard."""
        return Shard(self.pool, 0, len(self.pool.targets))

    @cached_property
    def optimum(self) -> float:
        """The least objective."""
        return compute_optimum(self.pool, self.row_numbers)

    @cached_property
    def initial_objective(self) -> float:
        return self.pooled.loss(self.pool.start)

    def select_players(self, index: Array) -> "Problem":
        """Return the problem with the rows of the honest players `index` only, and no test rows."""
        pool, sizes = self.pool, np.zeros_like(self.sizes)
        sizes[index] = self.sizes[index]
        starts = np.cumsum(sizes) - sizes
        rows = np.repeat(self.starts - starts, sizes) + np.arange(sizes.sum())
        is_consecutive = len(rows) and rows[-1] - rows[0] < len(rows)
        selector = slice(rows[0], rows[-1] + 1) if is_consecutive else rows  # A slice is no copy.
        features = pool.features[selector]
        if isinstance(features, np.ndarray):
            features = make_read_only_view(features)
        selected_pool = replace(
            pool,
            features=features,
            targets=make_read_only_view(pool.targets[selector]),
            max_target=pool.get_max_target(),
        )
        return replace(
            self,
            pool=selected_pool,
            row_numbers=self.row_numbers[selector],
            starts=starts,
            sizes=sizes,
            held_out=None,
        )

    def get_model(self, answer: Any) -> Array:
        """An answer is an iterate x, or {"direct": x}, which may be bad but has not diverged."""
        x = np.asarray(answer.get("direct") if isinstance(answer, dict) else answer, np.float64)
        if x.shape != (self.pool.d,):
            raise RunError(f"A model has {self.pool.d} numbers; got shape {x.shape}.")
        return x
