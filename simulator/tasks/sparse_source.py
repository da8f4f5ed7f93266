"""A source that is far from uniform although most of its elements keep probability 1/n."""

import math
from typing import Literal

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.randomness import Coins
from simulator.tasks.sources import Source

DEFAULT_GAMMA = 0.5
# gamma·n/2 may exceed an integer by rounding error alone.
_RELATIVE_TOLERANCE = 1e-13


def compute_min_lowered_count(n: int, gamma: float) -> int:
    """The fewest of n elements that hold probability gamma/2 under the uniform distribution."""
    return max(1, math.ceil(gamma * n / 2 * (1 - _RELATIVE_TOLERANCE)))


class Sparse(Source):
    """Moves probability gamma/2 from a few elements to a few others, drawn anew in each trial.

    The L1 distance from uniform is exactly gamma. By default the fewest possible elements change:
    ⌈gamma·n/2⌉ lose their probability and one gains it. In an identity or closeness test the
    distance is from the reference, and the lowered elements lose equal fractions.

    >>> from simulator import run
    >>> truth = run("collision-test", n=8, eps=0.5, source=Sparse()).truth
    >>> sorted((8 * truth.probabilities).round(9).tolist())
    [0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0, 3.0]
    """

    gamma: float | None = setting(
        None,
        f"L1 distance from uniform; by default eps for testing, otherwise {DEFAULT_GAMMA}",
        least=0,
        most=2,
    )
    lowered: int | None = setting(
        None, "number of elements that lose probability; by default the fewest possible", least=1
    )
    raised: int = setting(1, "number of elements that gain probability", least=1)
    layout: Literal["random", "consecutive", "alternate", "opposite"] = setting(
        "random",
        "the changed elements: a random subset, a cyclic range, every second element of one, "
        "or two ranges n/2 apart",
    )

    def weights(self, n: int, coins: Coins) -> Array:
        gamma = DEFAULT_GAMMA if self.gamma is None else self.gamma
        min_lowered_count = compute_min_lowered_count(n, gamma)
        lowered_count = self.lowered or min_lowered_count
        if lowered_count < min_lowered_count:
            raise InputError(
                f"With n={n} and source.gamma={gamma:g}, source.lowered must be at least "
                f"{min_lowered_count:,}; got {lowered_count:,}."
            )
        if lowered_count + self.raised > n:
            raise InputError(
                f"The sparse source lowers {lowered_count:,} elements and raises {self.raised:,}, "
                f"but n={n}. Decrease eps, source.gamma, source.lowered or source.raised."
            )
        indices = self._draw_indices(n, lowered_count, coins.generator("sparse"))
        weights = np.ones(n)
        weights[indices[:lowered_count]] = max(0, 1 - gamma * n / 2 / lowered_count)
        weights[indices[lowered_count:]] += gamma * n / 2 / self.raised
        return weights

    def perturb_reference(self, reference: Array, coins: Coins) -> Array:
        assert self.gamma is not None
        n, mass, generator = len(reference), self.gamma / 2, coins.generator("sparse")
        if self.layout == "opposite" or self.raised + (self.lowered or 1) > n:
            raise InputError(
                "With a reference, source.layout cannot be opposite, and source.lowered + "
                f"source.raised must be at most n={n}."
            )
        lowered, raised = np.split(
            self._draw_indices(n, n - self.raised, generator), [-self.raised]
        )
        if reference[lowered].sum() < mass:  # The raised elements hold too much probability.
            raised = np.argsort(reference, kind="stable")[: self.raised]
            lowered = generator.permutation(np.setdiff1d(np.arange(n), raised))
        cumulative = np.cumsum(reference[lowered])
        min_count = int(np.searchsorted(cumulative, mass * (1 - _RELATIVE_TOLERANCE))) + 1
        lowered = lowered[: max(min_count, self.lowered or 1)]
        if (available_mass := reference[lowered].sum()) < mass * (1 - 1e-9):
            raise InputError(
                f"The sparse source is at most {2 * available_mass:.3g} from this reference, not "
                f"{self.gamma:g}. Decrease eps, source.gamma or source.raised."
            )
        probabilities = reference.copy()
        probabilities[lowered] *= max(0, 1 - mass / available_mass) if mass else 1
        probabilities[raised] += mass / self.raised
        return probabilities

    def _draw_indices(self, n: int, lowered_count: int, generator: np.random.Generator) -> Array:
        """The indices of the lowered elements, followed by those of the raised elements."""
        if self.layout == "random":
            return generator.choice(n, lowered_count + self.raised, replace=False)
        raised_offset = lowered_count
        if self.layout == "opposite":
            raised_offset = min(max(n // 2, lowered_count), n - self.raised)
        offsets = np.r_[:lowered_count, raised_offset : raised_offset + self.raised]
        indices = np.asarray((generator.integers(n) + offsets) % n)
        if self.layout == "alternate":  # Positions in the order 0, 2, 4, …, 1, 3, 5, …
            return np.asarray(np.r_[0:n:2, 1:n:2][indices])
        return indices
