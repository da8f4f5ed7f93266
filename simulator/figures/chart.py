"""The data model of a chart: panels of lines, each of which belongs to a series."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from simulator.arrays import Array

LineStyle = Literal["solid", "dashdot", "dashed", "dotted", "loosely dashed"]
"""The first two are for proven bounds, which are drawn in black."""


@dataclass(frozen=True)
class Values:
    """Coordinates along one axis, with the ends of their confidence intervals."""

    center: Array
    low: Array
    high: Array

    @classmethod
    def from_arrays(
        cls, center: ArrayLike, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> Self:
        """Convert scalars or arrays. Without `low` and `high`, the intervals have zero width."""
        arrays = (center, center if low is None else low, center if high is None else high)
        return cls(*(np.atleast_1d(np.asarray(array, float)) for array in arrays))

    @classmethod
    def concatenate(cls, parts: Sequence["Values"]) -> Self:
        return cls(*np.hstack([(part.center, part.low, part.high) for part in parts]))


@dataclass(frozen=True)
class Series:
    """A legend entry. `variant_index` selects the marker and the dash pattern."""

    label: str
    color_index: int
    variant_index: int


@dataclass(frozen=True)
class Line:
    """Data of one series in one panel.

    Attributes:
        kind: "curve" has a point per round, and "diverged" is such a curve of a diverged run.
            "points" has a point per experiment, joined unless the x axis is categorical.
            "constant" has one y value, which holds for every x.
        point_labels: Text beside each of the "points".
    """

    series: Series
    kind: Literal["curve", "diverged", "points", "constant"]
    x: Values
    y: Values
    point_labels: Sequence[str] = ()


@dataclass(frozen=True)
class Reference:
    """A curve from theory. With a single point it is a horizontal line."""

    label: str
    linestyle: LineStyle
    x: Array
    y: Array


@dataclass(frozen=True)
class Axis:
    """The description of an axis.

    Attributes:
        ticks: The label of each tick position, if the axis shows a setting.
        is_categorical: Whether the positions are only indices of the tick labels.
    """

    label: str
    ticks: dict[float, str] = field(default_factory=dict)
    is_categorical: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    x_axis: Axis
    y_axis: Axis
    lines: Sequence[Line]
    references: Sequence[Reference] = ()


@dataclass(frozen=True)
class Chart:
    """Panels in row-major order, with one legend."""

    title: str
    panels: Sequence[Panel]
    column_count: int
    series: Sequence[Series]
