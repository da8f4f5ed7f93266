"""Arranging records into a chart. Every record is drawn, or the legend says why it is not."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from simulator.errors import InputError
from simulator.figures.chart import Chart
from simulator.figures.drawing import draw_chart
from simulator.figures.export import FilePath
from simulator.reporting.layout import (
    Layout,
    PlotOptions,
    is_curve_pair,
    parse_axes,
    resolve_layout,
)
from simulator.reporting.learning_references import has_several_bound_curves
from simulator.reporting.panel_builder import PanelBuilder
from simulator.reporting.records import (
    Record,
    format_assignment,
    get_setting_values,
    get_varied_names,
)
from simulator.reporting.series import MAX_LEGEND_ENTRY_COUNT, Group, Key, Labeler

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANEL_COUNT = 48
_MAX_COLUMN_COUNT = 3
_MAX_AUTOMATIC_FACET_COUNT = 9


def plot_records(
    records: Sequence[Record], path: FilePath | None, options: PlotOptions, note: str = ""
) -> "Figure":
    """Draw `records` as `options` say. `note` replaces the description of averaging."""
    layout, axes_list = resolve_layout(records, options), parse_axes(options)
    if (
        not (layout.facet or layout.by or axes_list)
        and has_several_bound_curves(records, layout.x[0], layout.y[0])
        and len(get_setting_values(records, "n")) <= _MAX_AUTOMATIC_FACET_COUNT
    ):
        layout = dataclasses.replace(layout, facet=["n"])
    return draw_chart(build_chart(records, layout, note), path, axes_list)


def build_chart(records: Sequence[Record], layout: Layout, note: str = "") -> Chart:
    facets = _split_facets(records, layout.facet)
    pairs = list(itertools.product(layout.y, layout.x))
    if (panel_count := len(facets) * len(pairs)) > MAX_PANEL_COUNT:
        raise InputError(
            f"x, y and facet give {panel_count} panels; the limit is {MAX_PANEL_COUNT}."
        )
    varied_names = get_varied_names(records)
    builders = [
        PanelBuilder(title, members, x, y, is_curve_pair(records, x, y))
        for title, members in facets
        for y, x in pairs
    ]
    groups: dict[Key, Group] = defaultdict(Group)
    partitions = [builder.group_records(layout, varied_names, groups) for builder in builders]
    labeler = Labeler(records, groups)
    series = labeler.assign_series(layout.by)
    panels = [b.build_panel(p, series) for b, p in zip(builders, partitions, strict=True)]
    if not any(panel.lines for panel in panels):
        raise InputError("No result has values for both x and y.")
    if len(facets) > 1 and len(pairs) > 1:
        column_count = len(pairs)
    elif len(layout.x) > 1:
        column_count = len(layout.x)
    else:
        column_count = 2 if panel_count == 4 else min(panel_count, _MAX_COLUMN_COUNT)
    note = note or _describe_averaging(records, layout)
    title_parts = [labeler.format_common_settings(), note]
    if len(groups) > MAX_LEGEND_ENTRY_COUNT:
        title_parts.append(f"{len(groups):,} series, which facet= can separate")
    title = "; ".join(filter(None, title_parts))
    return Chart(title, panels, column_count, list(dict.fromkeys(series.values())))


def _describe_averaging(records: Sequence[Record], layout: Layout) -> str:
    counts = sorted({record.trial_count for record in records} - {0})
    if not counts or counts[-1] == 1:
        return ""
    is_geometric = any(
        is_curve_pair(records, x, y) and any(y.name in r.geometric_names for r in records)
        for x, y in itertools.product(layout.x, layout.y)
    )
    count_text = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return f"{'geometric ' * is_geometric}means of {count_text} trials with 95% intervals"


def _split_facets(
    records: Sequence[Record], names: Sequence[str]
) -> list[tuple[str, list[Record]]]:
    """Return each facet's title and records. A record without a setting is in all its facets."""
    facets = [("", list(records))]
    for name in names:
        facets = [
            (f"{title} {format_assignment(name, value)}".strip(), selected)
            for title, members in facets
            for value in get_setting_values(members, name) or get_setting_values(records, name)[:1]
            if (
                selected := [r for r in members if repr(r.settings.get(name, value)) == repr(value)]
            )
        ]
    return facets
