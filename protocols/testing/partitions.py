"""Public random partitions of the elements, which testers with short messages share."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from protocols.learning.bit_limited import assign_round_robin
from simulator import Array
from simulator.tasks.testing import UniformityView

# A random partition can cancel the distance; with this many degrees of freedom that is rare.
_MIN_DEGREES_OF_FREEDOM = 16


@lru_cache(maxsize=1)
def _build_table(key: int, n: int, cell_count: int, count: int) -> Array:
    """Return the cell of each element, with a row per partition. Cached for reuse across blocks."""
    balanced_cells = (np.arange(n) % cell_count).astype(np.min_scalar_type(cell_count - 1))
    table = np.random.default_rng(key).permuted(np.tile(balanced_cells, (count, 1)), axis=1)
    table.flags.writeable = False
    return table


@dataclass(frozen=True)
class Partitions:
    """⌈16/(K − 1)⌉ partitions into K = 2^`bits` nearly equal cells. Slot j uses j mod `count`."""

    bits: int

    @property
    def cell_count(self) -> int:
        return 1 << self.bits

    @property
    def count(self) -> int:
        return -(-_MIN_DEGREES_OF_FREEDOM // (self.cell_count - 1))

    def draw_table(self, task: UniformityView) -> Array:
        """Return the cell of each element, with a row per partition."""
        return _build_table(task.coins.fork("cells").key(16), task.n, self.cell_count, self.count)

    def find_cells(self, task: UniformityView, slots: Array, samples: Array) -> Array:
        """Return the cell of each sample in the partition of its slot."""
        offsets = assign_round_robin(slots, self.count) * task.n
        return np.asarray(self.draw_table(task).ravel().take(offsets + samples))

    def index_cells(self, slots: Array, cells: Array) -> Array:
        """Return the index of each cell in a flattened table with a row per partition."""
        return np.asarray(assign_round_robin(slots, self.count) * self.cell_count + cells)

    def compute_required_samples(self, task: UniformityView) -> float:
        """Return the sample size at which χ² on the cells has power 1 − beta on the hard source."""
        from scipy.special import chdtri

        # Over random partitions, a far source multiplies the statistic by a constant factor.
        degrees_of_freedom = self.count * (self.cell_count - 1)
        factor = float(
            chdtri(degrees_of_freedom, task.alpha) / chdtri(degrees_of_freedom, 1 - task.beta)
        )
        return task.n * self.count * (factor - 1) / task.eps**2
