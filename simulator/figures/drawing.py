"""Drawing a chart: the grid of panels, the styles of the series, and the legend."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.figures.chart import Chart, Series
from simulator.figures.export import FilePath
from simulator.figures.panels import DIVERGENCE_STYLE, PanelRenderer, Style, get_reference_style
from simulator.figures.scales import choose_x_scale, choose_y_scale
from simulator.figures.style import MARKERS, create_figure, escape_mathtext, get_colors, use_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# Only the first is solid, so that a series never covers an earlier one completely.
_DASHES = ((5, 2), (1.2, 1.4), (6, 1.5, 1.2, 1.5), (2.8, 2.8), (9, 3), (3, 1, 1, 1, 1, 1))
_LINE_STYLES = ("solid", *((0, dashes) for dashes in _DASHES))
# Lengths are in inches.
_SINGLE_PANEL_SIZE, _GRID_PANEL_SIZE = (6.4, 3.9), (3.7, 3.2)
_CHARACTER_WIDTH, _TEXT_LINE_HEIGHT, _LEGEND_HANDLE_WIDTH = 0.068, 0.19, 0.75


def draw_chart(
    chart: Chart, path: FilePath | None = None, axes_list: "Sequence[Axes] | None" = None
) -> "Figure":
    """Draw `chart` on a new figure, or on `axes_list`, and save the figure if `path` is given."""
    # Earlier plots on the same Axes keep their legend entries, and their styles are not reused.
    handles, labels = axes_list[0].get_legend_handles_labels() if axes_list else ([], [])
    styles = _assign_styles(chart.series, len(set(labels)))
    entries = _build_legend_entries(chart, styles)
    if axes_list is None:
        return _draw_new_figure(chart, styles, entries, path)
    if len(axes_list) != len(chart.panels):
        raise InputError(
            f"The plot has {len(chart.panels)} panels, but ax has {len(axes_list)} Axes. "
            "Pass one Axes for each combination of x, y and facet value."
        )
    with use_axes(axes_list[0], path) as figure:
        _draw_panels(chart, axes_list, styles)
        all_entries = dict(zip(labels, handles, strict=True)) | entries
        axes_list[0].legend(all_entries.values(), all_entries, fontsize="small", handlelength=3)
    return figure


def _draw_new_figure(
    chart: Chart, styles: dict[Series, Style], entries: "dict[str, Line2D]", path: FilePath | None
) -> "Figure":
    row_count = -(-len(chart.panels) // chart.column_count)
    panel_width, panel_height = _GRID_PANEL_SIZE if chart.column_count > 1 else _SINGLE_PANEL_SIZE
    width = panel_width * chart.column_count + 0.4
    title = textwrap.fill(chart.title, int(width / _CHARACTER_WIDTH), break_on_hyphens=False)
    label_length = int((width - _LEGEND_HANDLE_WIDTH) / _CHARACTER_WIDTH)
    labels = [textwrap.fill(label, label_length, break_on_hyphens=False) for label in entries]
    entry_width = _LEGEND_HANDLE_WIDTH + _CHARACTER_WIDTH * max(map(len, labels))
    legend_row_count = -(-len(labels) // max(1, int(width / entry_width)))
    text_line_count = legend_row_count + "".join([title, *labels]).count("\n") + 1
    height = panel_height * row_count + _TEXT_LINE_HEIGHT * text_line_count
    with create_figure(path, (width, height)) as figure:
        grid = figure.add_gridspec(row_count, chart.column_count)
        axes_list = [figure.add_subplot(grid[index]) for index in range(len(chart.panels))]
        _draw_panels(chart, axes_list, styles)
        for index, axes in enumerate(axes_list):
            if index % chart.column_count and (
                chart.panels[index].y_axis == chart.panels[index - 1].y_axis
            ):
                axes.set_ylabel("")
                axes.tick_params(axis="y", which="both", labelleft=False)
        if title:
            figure.suptitle(escape_mathtext(title), fontsize="small", color="0.3")
        # Labels are passed explicitly, because Matplotlib omits those with a leading underscore.
        figure.legend(
            entries.values(),
            labels,
            loc="outside lower center",
            ncols=-(-len(labels) // legend_row_count),
            handlelength=3.2,
            columnspacing=1.4,
        )
    return figure


def _draw_panels(chart: Chart, axes_list: "Sequence[Axes]", styles: dict[Series, Style]) -> None:
    """Each panel has its own x range. Panels of the same y quantity share the y range."""
    existing_ranges = [
        (_get_data_range(axes, "x"), _get_data_range(axes, "y")) for axes in axes_list
    ]
    for axes, panel, (x_range, y_range) in zip(
        axes_list, chart.panels, existing_ranges, strict=True
    ):
        peers = [other for other in chart.panels if other.y_axis == panel.y_axis]
        scales = choose_x_scale(panel, x_range), choose_y_scale(peers, y_range)
        PanelRenderer(axes, panel, *scales).draw_panel(styles)


def _get_data_range(axes: "Axes", dimension: str) -> Array:
    """Return the sorted data limits of `axes` and of the Axes that share that axis with it."""
    group = axes.get_shared_x_axes() if dimension == "x" else axes.get_shared_y_axes()
    siblings = [sibling for sibling in group.get_siblings(axes) if sibling.has_data()]
    return np.sort([getattr(s.dataLim, f"interval{dimension}") for s in siblings], axis=None)


def _assign_styles(series_list: Sequence[Series], offset: int) -> dict[Series, Style]:
    colors = get_colors(offset + 1 + max(series.color_index for series in series_list))
    return {
        series: {
            "color": colors[offset + series.color_index],
            "linestyle": _LINE_STYLES[(offset + series.variant_index) % len(_LINE_STYLES)],
            "linewidth": 1.5,
            "marker": MARKERS[(offset + series.variant_index) % len(MARKERS)],
            "markersize": 5.5,
            "markerfacecolor": "none",
            "markeredgewidth": 1.2,
        }
        for series in series_list
    }


def _build_legend_entries(chart: Chart, styles: dict[Series, Style]) -> "dict[str, Line2D]":
    from matplotlib.lines import Line2D

    lines = [(line, panel) for panel in chart.panels for line in panel.lines]
    joined, marked = set(), set()
    for line, panel in lines:
        if line.kind in ("curve", "points"):
            marked.add(line.series)
        if line.kind in ("constant", "diverged") or (
            np.size(line.x.center) > 1 and not panel.x_axis.is_categorical
        ):
            joined.add(line.series)
    entries: dict[str, Any] = {}
    for series, style in styles.items():
        linestyle = style["linestyle"] if series in joined else "none"
        marker = style["marker"] if series in marked else ""
        entries[escape_mathtext(series.label)] = style | {"linestyle": linestyle, "marker": marker}
    if any(line.kind == "diverged" for line, _ in lines):
        entries["a run that diverged or failed"] = DIVERGENCE_STYLE | {
            "color": "0.3",
            "linestyle": "none",
        }
    for panel in chart.panels:
        entries |= {item.label: get_reference_style(item) for item in panel.references}
    return {label: Line2D([], [], **style) for label, style in entries.items()}
