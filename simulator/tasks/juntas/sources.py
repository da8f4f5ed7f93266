"""The sources of d-bit samples."""

from typing import Any, ClassVar

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.files import Matrix
from simulator.randomness import Coins
from simulator.tasks.binary_table import load_binary_table
from simulator.tasks.data_source import DataSource, ReadSettings
from simulator.tasks.juntas.junta import Junta
from simulator.tasks.juntas.view import JuntaView

# Distances are sums over the cells of two juntas' columns together.
MAX_COLUMNS = 14


class JuntaSource(DataSource):
    """A distribution on d bits, given as a junta on any number of them up to 14."""

    kind: ClassVar[str] = "junta-source"

    def draw(self, task: JuntaView, coins: Coins) -> Junta:
        """Draw the distribution of one trial.

        Args:
            task: The settings `d`, `k` and `eps`.
            coins: The trial's randomness.

        Returns:
            A junta on at most 14 of the d columns, such as `Junta([1, 6], [0.5, 0, 0, 0.5])`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define draw(self, task, coins)")

    @classmethod
    def from_data(cls, data: Any) -> Any:
        return Table(data=data)


def _assign_random_columns(probabilities: Array, d: int, coins: Coins) -> Junta:
    """Return the junta with these cell `probabilities` on random columns."""
    size = len(probabilities).bit_length() - 1
    columns = coins.generator("columns").choice(d, size, replace=False)
    table = probabilities.reshape((2,) * size).transpose(np.argsort(columns))
    return Junta(sorted(columns.tolist()), table.ravel())


def _compute_biased_parity_cells(size: int, distance: float) -> Array:
    """Return the probabilities (1 + distance·χ)/2^size, where χ is the parity of all the bits."""
    odd = np.bitwise_count(np.arange(2**size)) % 2
    return np.where(odd, 1 - distance, 1 + distance) / 2.0**size


class Parity(JuntaSource):
    """The parity of k random columns is biased; any fewer of them look uniform."""

    distance: float = setting(0.5, "L1 distance from the uniform distribution", least=0, most=1)

    def draw(self, task: JuntaView, coins: Coins) -> Junta:
        return _assign_random_columns(
            _compute_biased_parity_cells(task.k, self.distance), task.d, coins
        )


class RandomCells(JuntaSource):
    """A junta on k random columns, with cell probabilities from a flat Dirichlet distribution."""

    def draw(self, task: JuntaView, coins: Coins) -> Junta:
        return _assign_random_columns(
            coins.generator("cells").dirichlet(np.ones(2**task.k)), task.d, coins
        )


class Cells(JuntaSource):
    """A junta on random columns, with given cell weights."""

    weights: tuple[float, ...] = setting(
        (), "2^j weights joined by +, for j ≤ k columns; by default they fall evenly from 8 to 1"
    )

    def draw(self, task: JuntaView, coins: Coins) -> Junta:
        return _assign_random_columns(self._get_cell_probabilities(task.k), task.d, coins)

    def _get_cell_probabilities(self, max_columns: int) -> Array:
        weights = np.array(self.weights or np.geomspace(8, 1, 2**max_columns))
        counts = [2**size for size in range(max_columns + 1)]
        if len(weights) not in counts or weights.min() < 0 or not weights.any():
            raise InputError(
                f"source.weights needs {' or '.join(map(str, counts))} numbers here, none negative "
                f"and not all 0; got {'+'.join(f'{weight:g}' for weight in weights)}."
            )
        return np.asarray(weights / weights.sum())


class Far(Cells):
    """Not a junta: `cells`, with a bias in the parity of k + 1 other columns.

    Every k columns omit one of those k + 1, so the nearest k-junta is exactly `distance` away.
    """

    distance: float | None = setting(
        None, "L1 distance from the nearest k-junta; by default eps", least=0, most=1
    )

    def draw(self, task: JuntaView, coins: Coins) -> Junta:
        spare_column_count = min(task.d, MAX_COLUMNS) - task.k - 1
        if spare_column_count < 0:
            raise InputError(f"source=far needs d above k; got d={task.d} and k={task.k}.")
        parity_cells = _compute_biased_parity_cells(
            task.k + 1, task.eps if self.distance is None else self.distance
        )
        return _assign_random_columns(
            np.kron(self._get_cell_probabilities(min(task.k, spare_column_count)), parity_cells),
            task.d,
            coins,
        )


class Table(JuntaSource, ReadSettings):
    """The rows of a table of 0/1 columns, each assigned to at most one player."""

    data: Any = setting(None, "a path, an array or a data frame", listed=False)
    columns: tuple[str, ...] = setting((), "the columns to use, joined by +; by default all")

    def load(self) -> Matrix:
        return load_binary_table(self.data, self.columns, **self.get_read_options())

    def get_name(self) -> Any:
        return self.data
