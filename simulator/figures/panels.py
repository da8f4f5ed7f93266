"""Drawing one panel of a chart on a Matplotlib Axes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.arrays import Array
from simulator.figures.chart import Axis, Line, Panel, Reference, Series
from simulator.figures.scales import Scale
from simulator.figures.style import escape_mathtext

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis as MatplotlibAxis

Style = dict[str, Any]
DIVERGENCE_STYLE: Style = {"marker": "x", "markersize": 8, "markeredgewidth": 1.8}
_MAX_TICK_COUNT = 12
_MAX_ENLARGED_LINE_COUNT = 16
_MAX_POINT_LABEL_COUNT = 30
_MAX_SHORT_AXIS_DECADES = 2.5
# Distances below are fractions of the axis length.
_MARKER_SPACING = 0.22
_OVERLAP_DISTANCE = 0.012
_POINT_LABEL_DISTANCE = (0.09, 0.05)


def get_reference_style(reference: Reference) -> Style:
    color = "black" if reference.linestyle in ("solid", "dashdot") else "0.4"
    linestyle = (0, (8, 5)) if reference.linestyle == "loosely dashed" else reference.linestyle
    return {"color": color, "linestyle": linestyle, "linewidth": 1.1, "zorder": 1.5}


class PanelRenderer:
    """Draws `panel` on `axes`, so that coincident series remain distinguishable."""

    def __init__(self, axes: "Axes", panel: Panel, x_scale: Scale, y_scale: Scale) -> None:
        self._axes, self._panel = axes, panel
        self._x_scale, self._y_scale = x_scale, y_scale
        self._marker_positions = np.zeros((0, 2))

    def draw_panel(self, styles: Mapping[Series, Style]) -> None:
        axes, panel = self._axes, self._panel
        self._configure_axes()
        for index, line in enumerate(panel.lines):
            style: Style = styles[line.series] | {"label": escape_mathtext(line.series.label)}
            x = self._x_scale.clip_values(line.x.center)
            y = self._y_scale.clip_values(line.y.center)
            if line.kind == "diverged":
                self._draw_diverged_curve(x, y, style)
            elif line.kind == "constant":
                style["marker"] = ""
                axes.plot(self._x_scale.limits, [y[0], y[0]], **style)
                self._draw_band(np.array(self._x_scale.limits), line, style)
            elif line.kind == "curve" and len(x) > 1:
                indices = self._select_marker_indices(x, y, index / len(panel.lines))
                axes.plot(x, y, markevery=indices, **style)
                self._draw_band(x, line, style)
            else:
                self._draw_points(x + self._get_category_offset(line), y, line, style)
        for reference in panel.references:
            x = reference.x if len(reference.x) > 1 else np.array(self._x_scale.limits)
            y = np.broadcast_to(reference.y, x.shape)
            axes.plot(x, y, label=reference.label, **get_reference_style(reference))
        self._draw_point_labels()

    def _configure_axes(self) -> None:
        axes, panel, x_scale, y_scale = self._axes, self._panel, self._x_scale, self._y_scale
        axes.set(xscale=x_scale.name, yscale=y_scale.name, xlim=x_scale.limits, ylim=y_scale.limits)
        axes.set_xlabel(_format_axis_label(panel.x_axis, x_scale, "left"))
        axes.set_ylabel(_format_axis_label(panel.y_axis, y_scale, "bottom"))
        if panel.title:
            axes.set_title(escape_mathtext(panel.title), fontsize="medium")
        ticks = panel.x_axis.ticks
        if ticks and (panel.x_axis.is_categorical or len(ticks) <= _MAX_TICK_COUNT):
            labels = [escape_mathtext(label) for label in ticks.values()]
            rotation: Style = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
            positions = x_scale.clip_values(np.array(list(ticks)))
            axes.set_xticks(positions, labels, **rotation if len("".join(labels)) > 36 else {})
            axes.set_xticks([], minor=True)
        elif x_scale.name == "linear":
            axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
            axes.ticklabel_format(axis="x", scilimits=(-3, 5), useMathText=True, useOffset=False)
        else:
            _label_logarithmic_ticks(axes.xaxis, x_scale)
        if y_scale.name == "log":
            _label_logarithmic_ticks(axes.yaxis, y_scale)
        else:
            axes.ticklabel_format(axis="y", scilimits=(-3, 6), useMathText=True, useOffset=False)

    def _draw_band(self, x: Array, line: Line, style: Style) -> None:
        if (line.y.low < line.y.high).any():
            low, high = map(self._y_scale.clip_values, (line.y.low, line.y.high))
            self._axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)

    def _draw_diverged_curve(self, x: Array, y: Array, style: Style) -> None:
        """Draw the curve until it ends or leaves the panel, with a cross at that point."""
        top = self._y_scale.limits[1]
        count = int(np.argmax(y > top)) + 1 if (y > top).any() else len(y)
        style = style | DIVERGENCE_STYLE | {"linewidth": 0.8, "label": "_diverged"}
        y = np.minimum(y[:count], top)
        (artist,) = self._axes.plot(x[:count], y, markevery=[-1], clip_on=False, **style)
        artist.set_in_layout(False)

    def _draw_points(self, x: Array, y: Array, line: Line, style: Style) -> None:
        """Draw points with error bars. A marker on top of earlier ones is enlarged around them."""
        axes, positions = self._axes, self._normalize_points(x, y)
        distances = np.linalg.norm(positions[:, None] - self._marker_positions, axis=2)
        overlap_count = min(4, (distances < _OVERLAP_DISTANCE).sum(axis=1).max())
        self._marker_positions = np.concatenate([self._marker_positions, positions])
        is_crowded = len(self._panel.lines) > _MAX_ENLARGED_LINE_COUNT
        style = style | {"markersize": 4.5 if is_crowded else 6.5 + 3 * overlap_count, "zorder": 3}
        if self._panel.x_axis.is_categorical or len(x) == 1:
            style["linestyle"] = "none"
        axes.plot(x, y, **style)
        if (line.y.low < line.y.high).any():
            low, high = map(self._y_scale.clip_values, (line.y.low, line.y.high))
            axes.vlines(x, low, high, color=style["color"], linewidth=1)
        if (line.x.low < line.x.high).any():
            low, high = map(self._x_scale.clip_values, (line.x.low, line.x.high))
            axes.hlines(y, low, high, color=style["color"], linewidth=1)

    def _get_category_offset(self, line: Line) -> Array:
        """Spread the series that share a category horizontally."""
        offsets = np.zeros(len(line.x.center))
        if self._panel.x_axis.is_categorical:
            for index, position in enumerate(line.x.center):
                peers = [id(other) for other in self._panel.lines if position in other.x.center]
                offsets[index] = 0.6 * ((peers.index(id(line)) + 0.5) / len(peers) - 0.5)
        return offsets

    def _select_marker_indices(self, x: Array, y: Array, phase: float) -> list[int]:
        """Select evenly spaced points and the last one. `phase` differs between curves."""
        horizontal = self._normalize_points(x, y)[:, 0]
        targets = np.arange(phase, 1 / _MARKER_SPACING) * _MARKER_SPACING + horizontal[0]
        targets = targets[targets < horizontal[-1] - _MARKER_SPACING / 4]
        indices = np.abs(horizontal - targets[:, None]).argmin(axis=1)
        return sorted({*indices.tolist(), len(x) - 1})

    def _draw_point_labels(self) -> None:
        """Annotate points, except where the text would overlap an earlier annotation."""
        lines = [line for line in self._panel.lines if line.point_labels]
        if sum(len(line.point_labels) for line in lines) > _MAX_POINT_LABEL_COUNT:
            return
        occupied = np.zeros((0, 2))
        for line in lines:
            positions = self._normalize_points(line.x.center, line.y.center)
            for label, position in zip(line.point_labels, positions, strict=True):
                if not (np.abs(occupied - position) < _POINT_LABEL_DISTANCE).all(axis=1).any():
                    occupied = np.vstack([occupied, position])
                    self._axes.annotate(
                        escape_mathtext(label),
                        tuple(position),
                        xytext=(5, 4),
                        xycoords="axes fraction",
                        textcoords="offset points",
                        fontsize="x-small",
                        color="0.3",
                    )

    def _normalize_points(self, x: Array, y: Array) -> Array:
        scales = self._x_scale, self._y_scale
        return np.column_stack([s.normalize_values(v) for s, v in zip(scales, (x, y), strict=True)])


def _label_logarithmic_ticks(axis: "MatplotlibAxis", scale: Scale) -> None:
    """Label the powers of ten. On a short axis, also label one or two multiples of each."""
    from matplotlib import ticker

    axis.set_minor_formatter(ticker.NullFormatter())
    low, high = np.log10(scale.limits)
    if high - low > _MAX_SHORT_AXIS_DECADES:
        return
    is_plain = low > -4 and high < 5
    # A horizontal axis has room for three labels in a decade only if it is shorter still.
    multiples = (1, 2, 5) if axis is axis.axes.yaxis or high - low < 1.5 else (1, 3)
    axis.set_major_locator(ticker.LogLocator(subs=multiples))
    axis.set_major_formatter(
        ticker.StrMethodFormatter("{x:g}")
        if is_plain
        else ticker.LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
    )


def _format_axis_label(axis: Axis, scale: Scale, side: str) -> str:
    if scale.zero_position is None or axis.ticks:
        return escape_mathtext(axis.label)
    return f"{escape_mathtext(axis.label)}\n(0 is drawn at the {side})"
