"""Plots a labelled pool."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from simulator.arrays import Array
from simulator.figures.style import escape_mathtext, get_series_style
from simulator.tasks.active.pool import Pool
from simulator.tasks.active.rules import UNDECIDED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS_PER_LABEL = 2000


def plot_pool(axes: "Axes", pool: Pool, labels: Array, names: Sequence[str]) -> None:
    """Plot the boundary and the first two coordinates; for d = 1, the y axis is the row number."""
    points, weights, offset = pool.points, pool.weights, pool.offset
    count, d = points.shape
    y_values = points[:, 1] if d > 1 else np.arange(1, count + 1)
    for label, name, style in ((0, "label 0", 0), (1, "label 1", 1), (UNDECIDED, "undecided", 6)):
        rows = np.flatnonzero(labels == label)
        if len(rows):
            # Subsample each label separately, so that a single positive point is always plotted.
            plotted_rows = rows[:: -(-len(rows) // _MAX_POINTS_PER_LABEL)]
            marker_size = 6 if len(plotted_rows) > 200 else 24
            legend_label = f"{name} ({len(rows):,})"
            axes.scatter(
                points[plotted_rows, 0],
                y_values[plotted_rows],
                marker_size,
                lw=0,
                label=legend_label,
                **get_series_style(style),
            )
    if d <= 2 and weights is not None and weights.any():
        _plot_boundary(axes, np.append(weights, 0.0)[:2], offset)
    axes.set(
        xlabel=escape_mathtext(names[0]), ylabel=escape_mathtext(names[1]) if d > 1 else "point"
    )
    if d > 2:
        axes.set_title(f"the first 2 of {d} coordinates")


def _plot_boundary(axes: "Axes", weights: Array, offset: float) -> None:
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    dependent_axis = int(np.argmax(np.abs(weights) * np.ptp(limits, axis=1)))
    endpoints = limits.copy()
    endpoints[dependent_axis] = (
        -(offset + weights[1 - dependent_axis] * limits[1 - dependent_axis])
        / weights[dependent_axis]
    )
    axes.plot(*endpoints, color="black", linewidth=1, label="hidden boundary")
    axes.set(xlim=limits[0], ylim=limits[1])
