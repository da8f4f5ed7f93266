"""Centring and scaling as a change of the model's coordinates, so that sparse rows stay sparse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simulator.arrays import Array
from simulator.tasks.optimization.kernel import convert_gradients, convert_models


@dataclass(frozen=True)
class Basis:
    """Coordinates in which a linear model sees (feature − mean)/scale.

    They are v = scale·w and b′ = b + mean·w. The objective keeps its value. `Basis()` changes
    nothing. Methods take one vector, or a row per player.

    >>> Basis(np.array([10.0]), np.array([2.0])).to_raw_units(np.array([4.0, 1.0]))
    array([  2., -19.])
    """

    means: Array | None = None
    scales: Array | float = 1.0

    @classmethod
    def from_moments(cls, means: Array, spreads: Array, ridge: float) -> "Basis":
        """The basis that evens out curvature; `ridge` is l2 over the loss's curvature."""
        # A constant column has only rounding noise for a gradient, which must not be magnified.
        constant_scales = np.maximum(np.abs(means), np.sqrt(1 + ridge))
        return cls(means, np.where(spreads > 0, np.hypot(spreads, np.sqrt(ridge)), constant_scales))

    def to_raw_units(self, model: Array) -> Array:
        """A model in the data's own units."""
        if self.means is None:
            return model
        raw = np.array(model, np.float64, order="C")
        convert_models(raw.reshape(-1, len(self.means) + 1), *self.factors)
        return raw

    def transform_gradient(self, gradient: Array) -> Array:
        """A gradient in the data's own units, brought into these coordinates. Overwrites it."""
        if self.means is None:
            return gradient
        rows = gradient.reshape(-1, len(self.means) + 1)
        convert_gradients(rows, *self.factors)
        return rows.reshape(gradient.shape)

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """The means and scales as vectors of one type for the kernels; empty for raw units."""
        means = np.array(() if self.means is None else self.means, np.float64)
        return means, np.full(len(means), self.scales, np.float64)

    def build_design_matrix(self, features: Array) -> Array:
        """Dense rows as the model sees them, with a last column of ones."""
        design = np.ones((len(features), features.shape[1] + 1))
        np.subtract(features, 0.0 if self.means is None else self.means, out=design[:, :-1])
        design[:, :-1] /= self.scales
        return design
