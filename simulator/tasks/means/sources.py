"""The sources of the players' vectors."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.randomness import Coins
from simulator.tasks.data_source import DataSource, ReadSettings
from simulator.tasks.means.ziggurat import generate_normals

if TYPE_CHECKING:
    from simulator.files import Matrix


class VectorSource(DataSource):
    """The players' vectors, drawn anew in each trial. Subclasses define `generate_vectors`.

    >>> class UnitCube(VectorSource):
    ...     def generate_vectors(self, d, index, coins):
    ...         return coins.for_players(index).uniform("coordinates", d)
    >>> UnitCube().generate_vectors(3, np.arange(2), Coins("example")).shape
    (2, 3)
    """

    kind: ClassVar[str] = "vector-source"

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        """Generate the vectors of one block. A row must not depend on the other indices.

        Args:
            d: The number of coordinates.
            index: The players' indices.
            coins: The trial's randomness. `coins.for_players(index)` is independent by player.

        Returns:
            An array of shape (len(index), d).
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define generate_vectors(self, d, index, coins)"
        )

    @classmethod
    def from_data(cls, data: Any) -> Self:
        return cast(Self, GivenVectors(data=data))


class Normal(VectorSource):
    """Independent standard normal coordinates, for which the lower bounds are proven."""

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        return generate_normals(coins.for_players(index), "coordinates", d)


class Lognormal(VectorSource):
    """Independent coordinates e^z, for standard normal z: positive, with a heavy tail."""

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        return np.asarray(np.exp(Normal().generate_vectors(d, index, coins)))


class Sparse(VectorSource):
    """A few standard normal coordinates at random indices; all others are 0."""

    nonzeros: int | None = setting(
        None, "nonzero coordinates of each vector, at most d; by default ⌈d/100⌉", least=1
    )

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        count, player_coins = self.nonzeros or -(-d // 100), coins.for_players(index)
        if count > d:
            raise InputError(f"source.nonzeros must be at most d={d:,}; got {count:,}.")
        vectors, support = np.zeros((len(index), d)), player_coins.subset("support", d, count)
        np.put_along_axis(vectors, support, player_coins.normal("values", count), axis=1)
        return vectors


class Identical(VectorSource):
    """Every player holds the same vector, so that a compressor's bias does not average out."""

    distribution: Literal["normal", "lognormal", "sparse"] = setting(
        "normal", "the source of the common vector"
    )

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        source = {"normal": Normal, "lognormal": Lognormal, "sparse": Sparse}[self.distribution]()
        center = source.generate_vectors(d, np.zeros(1, np.int64), coins.fork("center"))
        return np.repeat(center, len(index), axis=0)


class Clustered(Identical):
    """A common vector plus independent normal noise, as with gradients on similar data."""

    spread: float = setting(0.1, "standard deviation of the noise", least=0, most=1e6)

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        vectors = super().generate_vectors(d, index, coins)
        vectors += self.spread * Normal().generate_vectors(d, index, coins)
        return vectors


class GivenVectors(VectorSource, ReadSettings):
    """The rows of the user's matrix, one for each player."""

    data: Any = setting(None, "a file, a bundled set, an array or a data frame", listed=False)
    columns: tuple[str, ...] = setting((), "the coordinates, as a+b; by default all columns")
    without: tuple[str, ...] = setting((), "columns to leave out, besides identifiers and dates")
    clip: bool = setting(False, "scale rows that are longer than max_norm down to that norm")

    def get_name(self) -> Any:
        return self.data

    @cached_property
    def matrix(self) -> "Matrix":
        from simulator.files import load_matrix

        return load_matrix(
            self.data,
            columns=self.columns,
            without=self.without,
            omit_identifiers=True,
            **self.get_read_options(),
        )

    def generate_vectors(self, d: int, index: Array, coins: Coins) -> Array:
        return np.asarray(self.matrix.values[index])
