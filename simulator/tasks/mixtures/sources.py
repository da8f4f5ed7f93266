"""The sources of a mixture."""

import math
from typing import Any, ClassVar

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.files import Documents, Matrix, load_documents
from simulator.randomness import Coins
from simulator.tasks.binary_table import load_binary_table
from simulator.tasks.data_source import DataSource, ReadSettings
from simulator.tasks.mixtures.mixture import Mixture

_DEFAULT_WEIGHTS = {2: (0.4, 0.6), 3: (0.25, 0.35, 0.4)}


class MixtureSource(DataSource):
    """At most k distributions on n items, with weights. Coins have n = 2."""

    kind: ClassVar[str] = "mixture-source"

    def draw(self, n: int, k: int, coins: Coins) -> Mixture:
        """Draw the mixture of one trial.

        Args:
            n: The number of items.
            k: The maximum number of constituents.
            coins: The trial's randomness.

        Returns:
            A mixture, such as `Mixture.from_coins([0.5, 0.5], [0.1, 0.8])` for n = 2.
        """
        raise NotImplementedError(f"{type(self).__name__} must define draw(self, n, k, coins)")

    @classmethod
    def from_data(cls, data: Any) -> Any:
        return Recorded(data=data)


class _WeightedSource(MixtureSource):
    weights: tuple[float, ...] = setting(
        (), "k weights joined by +; by default .4+.6 (k=2), .25+.35+.4 (k=3), or else equal"
    )

    def _get_weights(self, k: int) -> Array:
        weights = np.array(self.weights or _DEFAULT_WEIGHTS.get(k, (1.0,) * k))
        if len(weights) != k or weights.min() <= 0:
            raise InputError(f"source.weights needs k={k} positive numbers; got {self.weights}.")
        return np.asarray(weights / weights.sum())


class Random(_WeightedSource):
    """Each constituent is drawn from a symmetric Dirichlet distribution."""

    concentration: float = setting(0.3, "the Dirichlet parameter; less is sparser", least=1e-3)

    def draw(self, n: int, k: int, coins: Coins) -> Mixture:
        return Mixture(self._get_weights(k), self._draw_constituents(n, k, coins))

    def _draw_constituents(self, n: int, count: int, coins: Coins) -> Array:
        return coins.generator("constituents").dirichlet(np.full(n, self.concentration), count)


class Collinear(Random):
    """The constituents are evenly spaced between two random ones, so are linearly dependent."""

    def draw(self, n: int, k: int, coins: Coins) -> Mixture:
        return Mixture(
            self._get_weights(k),
            _interpolate(np.linspace(0, 1, k), self._draw_constituents(n, 2, coins)),
        )


def _interpolate(fractions: Array, endpoints: Array) -> Array:
    return np.asarray(np.column_stack([1 - fractions, fractions]) @ endpoints)


def _make_half_distributions(n: int) -> Array:
    """Return the uniform distributions on the lower and the upper half of the items."""
    upper = np.arange(n) >= n // 2
    return np.array([~upper / (n // 2), upper / (n - n // 2)])


class Biased(_WeightedSource):
    """Coins of given biases. On n items, heads is a random item of the upper half."""

    biases: tuple[float, ...] = setting(
        (), "k probabilities of heads joined by +; by default evenly spaced"
    )

    def draw(self, n: int, k: int, coins: Coins) -> Mixture:
        biases = np.array(self.biases or (np.arange(k) + 0.5) / k)
        if len(biases) != k or not 0 <= biases.min() <= biases.max() <= 1:
            raise InputError(f"source.biases needs k={k} numbers from 0 to 1; got {self.biases}.")
        return Mixture(self._get_weights(k), _interpolate(biases, _make_half_distributions(n)))


class Lookalike(MixtureSource):
    """One of two mixtures, 1/(2k − 1) apart, whose snapshots agree up to aperture 2k − 2.

    With m = 2k − 1, the bias i/m has weight C(m, i)/2^(m−1): for even i in one, odd in the other.
    """

    odd: bool = setting(False, "take the mixture with odd i")

    def draw(self, n: int, k: int, coins: Coins) -> Mixture:
        m = 2 * k - 1
        steps = range(self.odd, m + 1, 2)
        weights = np.array([math.comb(m, i) for i in steps]) / 2 ** (m - 1)
        return Mixture(weights, _interpolate(np.array(steps) / m, _make_half_distributions(n)))


class Recorded(MixtureSource, ReadSettings):
    """The user's data: documents, one to a line, or for coins a table of 0/1 tosses."""

    data: Any = setting(None, "a path, a list of strings or a table", listed=False)
    columns: tuple[str, ...] = setting((), "of a table of tosses, those to use; by default all")

    def load_table(self) -> Matrix:
        return load_binary_table(self.data, self.columns, **self.get_read_options())

    def load_documents(self) -> Documents:
        if self.columns or self.separator or self.header:
            raise InputError(
                "Documents have no columns. Omit source.columns, source.separator, source.header."
            )
        return load_documents(self.data, **self.get_read_options())

    def get_name(self) -> Any:
        return self.data
