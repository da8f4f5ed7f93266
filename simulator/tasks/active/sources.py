"""The sources of a pool of points and its hidden half-space."""

from typing import Any, ClassVar, Self, cast

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.tasks.data_source import DataSource

# The points, and the w and b of f(x) = w·x + b.
Instance = tuple[Array, Array, float]


class PoolSource(DataSource):
    """A pool of points with a hidden half-space, drawn anew in each trial."""

    kind: ClassVar[str] = "pool-source"

    def draw(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        """Draw the pool of one trial.

        Args:
            count: The number of points.
            d: The dimension.
            generator: The trial's randomness.

        Returns:
            The points, of shape (count, d), then w and b.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define draw(self, count, d, generator)"
        )

    @classmethod
    def from_data(cls, data: Any) -> Self:
        return cast(Self, GivenPoints(data=data))


class GivenPoints(PoolSource):
    """The user's own points, which the task reads."""

    data: Any = setting(None, "a file, a bundled set, an array or a data frame", listed=False)

    def get_name(self) -> Any:
        return self.data


class Gaussian(PoolSource):
    """Standard normal points and w, with b normal of standard deviation 0.3."""

    def draw(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        weights, offset = generator.standard_normal(d), generator.normal(0, 0.3)
        return generator.standard_normal((count, d)), weights, offset


def _isolate_one_point(points: Array, generator: np.random.Generator) -> Instance:
    """Return an instance whose half-space contains exactly one of the unit vectors `points`."""
    weights = points[generator.integers(len(points))]
    projections = points @ weights
    maximum = projections.max()
    return points, weights, -(maximum + projections[projections < maximum].max(initial=-1)) / 2


class Circle(PoolSource):
    """Equally spaced points on a circle, one of them positive: the worst case for labels alone."""

    def draw(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        if d < 2:
            raise InputError("source=circle needs d of at least 2; got 1.")
        angles = np.arange(count) * (2 * np.pi / count)
        points = np.zeros((count, d))
        points[:, 0], points[:, 1] = np.cos(angles), np.sin(angles)
        return _isolate_one_point(points, generator)


class Sphere(PoolSource):
    """Random unit vectors, one of them positive."""

    def draw(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        points = generator.standard_normal((count, d))
        return _isolate_one_point(points / np.linalg.norm(points, axis=1, keepdims=True), generator)


class _Degenerate(PoolSource):
    """A pool with many ties, at a configurable scale."""

    scale: float = setting(1.0, "factor on the points and on b", above=0, most=1e300)

    def draw_unscaled(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        raise NotImplementedError

    def draw(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        points, weights, offset = self.draw_unscaled(count, d, generator)
        return points * self.scale, weights, offset * self.scale


def _draw_small_weights(d: int, generator: np.random.Generator) -> Array:
    return generator.choice([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0], d)


class Grid(_Degenerate):
    """Integers from −5 to 5, with copies and with points on the boundary."""

    def draw_unscaled(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        points, weights = generator.integers(-5, 6, (count, d)), _draw_small_weights(d, generator)
        return points, weights, -(points[0] @ weights)


class Line(_Degenerate):
    """Collinear points, with the boundary through one of them."""

    def draw_unscaled(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        steps = generator.integers(-count, count + 1, (count, 1))
        points = generator.integers(-5, 6, d) + steps * _draw_small_weights(d, generator)
        weights = _draw_small_weights(d, generator)
        return points, weights, -(points[0] @ weights)


class Identical(_Degenerate):
    """Copies of one point, which is on the boundary or to either side."""

    def draw_unscaled(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        point, weights = generator.integers(-5, 6, d), _draw_small_weights(d, generator)
        return (
            np.tile(point, (count, 1)),
            weights,
            int(generator.integers(-1, 2)) - float(point @ weights),
        )


class Boundary(_Degenerate):
    """Points within rounding error of the boundary, where floating-point signs are wrong."""

    def draw_unscaled(self, count: int, d: int, generator: np.random.Generator) -> Instance:
        points, weights, offset = Gaussian().draw(count, d, generator)
        projections = (points @ weights + offset) / (weights @ weights)
        return points - projections[:, None] * weights, weights, offset
