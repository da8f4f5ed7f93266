"""The choice of linear or logarithmic axes, and of their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simulator.arrays import Array
from simulator.figures.chart import Axis, Panel

# A negative value below this fraction of the largest value is rounding error around zero.
_ZERO_TOLERANCE = 1e-12
# Diverged curves are shown up to this multiple of the other lines' maximum or the lowest start.
_DIVERGENCE_FACTOR = 30
_MARGIN_FRACTION = 0.06


@dataclass(frozen=True)
class Scale:
    """The scale of an axis.

    Attributes:
        zero_position: Where a logarithmic axis shows 0, if the data contain it.
    """

    name: Literal["linear", "log"]
    limits: tuple[float, float]
    zero_position: float | None = None

    def clip_values(self, values: Array) -> Array:
        """Replace values that a logarithmic axis cannot show."""
        if self.name == "linear":
            return values
        return np.maximum(values, self.zero_position or self.limits[0] / 10)

    def normalize_values(self, values: Array) -> Array:
        """Map values to fractions of the axis length."""
        points = np.append(self.clip_values(values), self.limits)
        points = np.log(points) if self.name == "log" else points
        return np.asarray((points[:-2] - points[-2]) / (points[-1] - points[-2]))


def choose_x_scale(panel: Panel, existing_range: Array) -> Scale:
    """Choose a scale for `panel` and for `existing_range`, the data that its Axes already has.

    Curves get a linear axis if their lengths are comparable, which shows linear convergence.
    """
    if panel.x_axis.is_categorical:
        return Scale("linear", (-0.6, len(panel.x_axis.ticks) - 0.4))
    lines = [line for line in panel.lines if line.kind != "constant"]
    values = [line.x.center for line in lines] + [r.x for r in panel.references if len(r.x) > 1]
    values.append(existing_range)
    if any(line.kind != "points" for line in lines):
        completed = [line for line in lines if line.kind != "diverged"] or lines
        lengths = [line.x.center[-1] for line in completed] + list(existing_range[-1:])
        if not _spans_decade(np.array(lengths)):
            return _build_scale("linear", _collect_finite(values))
    return _choose_scale(values, [], panel.x_axis)


def choose_y_scale(panels: Sequence[Panel], existing_range: Array) -> Scale:
    """Choose one scale for all `panels`. A diverged curve extends it by a bounded factor only."""
    lines = [line for panel in panels for line in panel.lines]
    values = [existing_range, *(item.y for panel in panels for item in panel.references)]
    completed = [line.y for line in lines if line.kind != "diverged"]
    diverged = [line.y.center for line in lines if line.kind == "diverged"]
    values += [y.center for y in completed]
    anchors = _collect_finite([*values, np.sort([center[0] for center in diverged])[:1]])
    values += [center.clip(max=np.abs(anchors).max() * _DIVERGENCE_FACTOR) for center in diverged]
    interval_ends = [end for y in completed for end in (y.low, y.high)]
    return _choose_scale(values, interval_ends, panels[0].y_axis)


def _choose_scale(parts: list[Array], interval_ends: list[Array], axis: Axis) -> Scale:
    values = _collect_finite(parts)
    positive = values[values > 0]
    is_nonnegative = values.min() >= -_ZERO_TOLERANCE * values.max()
    # Settings are often swept over powers of two.
    if is_nonnegative and _spans_decade(positive, factor=8 if axis.ticks else 10):
        if len(positive) == len(values):
            return _build_scale("log", positive)
        zero_position = float(positive.min() / (2 if axis.ticks else 10))
        return _build_scale("log", np.append(positive, zero_position), zero_position)
    return _build_scale("linear", _collect_finite([values, *interval_ends]))


def _build_scale(
    name: Literal["linear", "log"], values: Array, zero_position: float | None = None
) -> Scale:
    low, high = float(values.min()), float(values.max())
    if name == "log":
        factor = float(np.exp((np.log(high) - np.log(low)) * _MARGIN_FRACTION))
        return Scale(name, (low / factor, high * factor), zero_position)
    if low == high == 0:
        high = 1
    margin = (high - low or abs(high)) * _MARGIN_FRACTION
    return Scale(name, (low - margin, high + margin))


def _collect_finite(parts: list[Array]) -> Array:
    values = np.concatenate([np.zeros(0), *parts])
    values = values[np.isfinite(values)]
    return values if len(values) else np.zeros(1)


def _spans_decade(values: Array, factor: float = 10) -> bool:
    return len(values) > 0 and bool(0 < factor * values.min() <= values.max())
