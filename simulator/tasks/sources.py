"""The sources of the unknown distribution in learning and testing."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.randomness import Coins
from simulator.tasks.data_source import DataSource, ReadSettings

if TYPE_CHECKING:
    from simulator.files import Sites, Symbols


class Source(DataSource):
    """A distribution on 0 … n − 1, fixed or drawn in each trial. Subclasses define `weights`.

    >>> class Linear(Source):
    ...     def weights(self, n, coins):
    ...         return np.arange(n)
    >>> Linear().probabilities(2, Coins("example")).tolist()
    [0.0, 1.0]
    """

    kind: ClassVar[str] = "source"

    def weights(self, n: int, coins: Coins) -> Any:
        """Return the unnormalised probabilities of one trial.

        Args:
            n: The number of elements.
            coins: The trial's randomness, for a random distribution.

        Returns:
            n non-negative numbers, not all 0.
        """
        raise NotImplementedError(f"{type(self).__name__} must define weights(self, n, coins)")

    def probabilities(self, n: int, coins: Coins) -> Array:
        """Return `weights`, validated and normalised."""
        weights = validate_weights(self.weights(n, coins), f"The source {type(self).__name__}")
        if len(weights) != n:
            raise InputError(
                f"The source {type(self).__name__} gave {len(weights):,} weights for n={n}."
            )
        weights = weights / weights.max()  # The sum of large weights could overflow.
        return np.asarray(weights / weights.sum())

    def perturb_reference(self, reference: Array, coins: Coins) -> Array | None:
        """Return the probabilities of a source that is defined relative to a test's reference.

        Other sources return None, and `probabilities` is used.
        """
        return None

    @classmethod
    def from_data(cls, data: Any) -> Self:
        return cast(Self, Observed(data=data))


def validate_weights(values: Any, owner: str) -> Array:
    """Return `values` as floats. Raise `InputError`, naming `owner`, if they are not weights."""
    try:
        weights = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{owner} must give numbers as weights.") from None
    if weights.ndim != 1:
        raise InputError(f"{owner} must give one weight per element; got shape {weights.shape}.")
    for element in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        raise InputError(
            f"{owner} gives element {element} the weight {weights[element]}. "
            "Weights must be finite and not negative."
        )
    if not weights.any():
        raise InputError(f"{owner} must give at least one positive weight.")
    return weights


class Uniform(Source):
    """Every element is equally likely."""

    def weights(self, n: int, coins: Coins) -> Array:
        return np.ones(n)


class Reference(Uniform):
    """The reference of an identity or closeness test; in other tasks, the uniform distribution."""

    def perturb_reference(self, reference: Array, coins: Coins) -> Array:
        return reference


class Geometric(Source):
    """Element x has weight ratio^x."""

    ratio: float = setting(0.9, "the ratio of consecutive weights", above=0, most=1)

    def weights(self, n: int, coins: Coins) -> Array:
        return np.asarray(self.ratio ** np.arange(n))


class SparseSupport(Source):
    """Uniform on a few elements, drawn anew in each trial; the others have probability 0."""

    size: int | None = setting(None, "number of elements that occur; by default ⌈√n⌉", least=1)

    def weights(self, n: int, coins: Coins) -> Array:
        if (size := self.size or math.isqrt(n - 1) + 1) > n:
            raise InputError(f"source.size must be at most n={n}; got {size:,}.")
        return np.bincount(coins.generator("support").choice(n, size, replace=False), minlength=n)


class Zipf(Source):
    """Element x has weight 1/(x + 1)^exponent."""

    exponent: float = setting(1.0, "the decay exponent of the weights", least=0)

    def weights(self, n: int, coins: Coins) -> Array:
        return np.asarray(np.arange(1.0, n + 1) ** -self.exponent)


class Hard(Source):
    """The paired instance of the lower bounds, at L1 distance gamma from uniform.

    Elements 2i and 2i + 1 have probabilities (1 ± gamma)/n, with a fair hidden sign for each pair
    and trial. If n is odd the last element keeps 1/n, and the pairs are perturbed by
    gamma·n/(n − 1), so that the distance is still gamma. In an identity or closeness test it is at
    distance gamma from the reference, whose elements are paired in the order of their probability.
    """

    gamma: float | None = setting(
        None,
        "L1 distance from uniform; by default eps for testing and 2·eps for learning",
        least=0,
        most=1,
    )

    @staticmethod
    def get_max_gamma(n: int) -> float:
        """Return the maximum gamma on n elements."""
        return (n - n % 2) / n

    def weights(self, n: int, coins: Coins) -> Array:
        if self.gamma is None:
            raise InputError("The hard source needs source.gamma.")
        weights = np.ones(n)
        if pair_count := n // 2:
            signs = 2 * coins.generator("signs").integers(2, size=pair_count) - 1
            perturbations = signs * (self.gamma / self.get_max_gamma(n))
            weights[0 : 2 * pair_count : 2] += perturbations
            weights[1 : 2 * pair_count : 2] -= perturbations
        return weights

    def perturb_reference(self, reference: Array, coins: Coins) -> Array:
        """Move min(r, t·r^⅔) within each pair whose lesser probability is r, for one t.

        With this exponent the perturbation is spread over the elements that are hardest to test.
        """
        from scipy.optimize import brentq

        assert self.gamma is not None
        order = np.argsort(-reference, kind="stable")
        lesser = order[1::2]
        limits, weights = reference[lesser], reference[lesser] ** (2 / 3)
        if self.gamma > (max_gamma := 2 * limits.sum()) + 1e-13:
            raise InputError(
                f"The hard source is at most {max_gamma:.3g} from this reference, not "
                f"{self.gamma:g}. Lower eps or source.gamma, or use source=sparse."
            )
        shifts = limits
        if self.gamma < max_gamma:
            mass = self.gamma / 2
            scale = brentq(lambda t: np.minimum(limits, t * weights).sum() - mass, 0, 1, xtol=1e-30)
            shifts = np.minimum(limits, scale * weights)
        shifts = shifts * (2 * coins.generator("signs").integers(2, size=len(lesser)) - 1)
        probabilities = reference.copy()
        probabilities[order[: 2 * len(lesser) : 2]] += shifts
        probabilities[lesser] -= shifts
        return probabilities


class Dirichlet(Source):
    """A random distribution in each trial, from the symmetric Dirichlet prior."""

    concentration: float = setting(
        1.0,
        "1 is uniform over all distributions; less is sparser, more is nearer to uniform",
        least=1e-9,
        most=1e12,
    )

    def weights(self, n: int, coins: Coins) -> Array:
        return coins.generator("dirichlet").dirichlet(np.full(n, self.concentration))


class Observed(Source, ReadSettings):
    """The distribution of real data: a file, a bundled text, an array or a mapping to counts."""

    data: Any = setting(None, "the path or the object", listed=False)
    column: str = setting("", "the column of a table that holds the observations")
    count_column: str = setting("", "the column of a table that holds each row's count")
    format: Literal["auto", "counts", "lines", "text", "table"] = setting(
        "auto", "how to read the data"
    )
    deal: bool = setting(False, "partition the observed samples among the players")
    split_by: Any = setting(None, "the task's setting of that name", listed=False)

    def get_name(self) -> Any:
        return self.data

    def _get_load_options(self) -> dict[str, Any]:
        columns = {"column": self.column or None, "count_column": self.count_column or None}
        return columns | {"format": self.format} | self.get_read_options()

    @cached_property
    def sites(self) -> "Sites":
        """The rows by site. It requires `split_by`."""
        from simulator.files import load_sites

        return load_sites(self.data, self.split_by, **self._get_load_options())

    @cached_property
    def symbol_counts(self) -> "Symbols":
        """The distinct symbols in sorted order, and their counts."""
        from simulator.files import Symbols, load_symbols

        if self.split_by is not None:
            return self.sites.pooled
        data = self.data
        has_columns = self.column or self.count_column
        if has_columns or not (isinstance(data, Mapping) or self._contains_weights()):
            return load_symbols(data, **self._get_load_options())
        if not hasattr(data, "items"):
            weights = validate_weights(data, "The source")
            return Symbols(np.arange(len(data)), weights, None, 0, has_labels=False)
        try:
            pairs = sorted(data.items())  # Of a mapping, or of a pandas Series.
        except TypeError:
            raise InputError("The source's symbols must be all text or all numbers.") from None
        counts = validate_weights([count for _, count in pairs], "The source")
        return Symbols(np.fromiter((name for name, _ in pairs), object), counts, None, 0)

    def _contains_weights(self) -> bool:
        """Whether the data are one number per element rather than one per observation."""
        if isinstance(self.data, str):
            return False
        try:
            values = np.asarray(self.data)
        except ValueError:
            raise InputError("The rows of the source differ in length.") from None
        if values.ndim != 1 or self.format != "auto":
            return values.ndim == 1 and self.format == "counts"
        if values.dtype.kind != "f":
            return False
        if abs(values.sum(dtype=np.float64) - 1) < 1e-6:
            return True
        if (values[np.isfinite(values)] % 1).any():
            raise InputError(
                f"The source's numbers add up to {values.sum():g}, so they are not probabilities. "
                "Set source.format=counts if they are weights, or source.format=table if they "
                "are observations."
            )
        return False

    def weights(self, n: int, coins: Coins) -> Array:
        return self.symbol_counts.counts
