"""Reference lines whose height depends only on the settings."""

from collections.abc import Mapping

import numpy as np

from simulator.figures.chart import LineStyle, Reference
from simulator.reporting.layout import Variable
from simulator.reporting.records import Record

BIT_NAMES = ("bits", "bits_up")
References = tuple[list[Reference], dict[Record, str]]
"""A panel's reference lines, and a remark for the legend for each record that is below one."""


def build_setting_reference(
    label: str, linestyle: LineStyle, heights: Mapping[Record, float], x: Variable
) -> Reference | None:
    """Return the line through the records' `heights`; None unless they are a function of `x`.

    A height of 0 is left out, since a logarithmic axis cannot show it.
    """
    if not x.is_setting or not any(heights.values()):
        return None
    positions = {record: record.settings.get(x.name) for record in heights}
    if len(set(heights.values())) == 1:
        points = {(0.0, next(iter(heights.values())))}
    elif all(type(position) in (int, float) for position in positions.values()):
        points = {(float(positions[record] or 0), height) for record, height in heights.items()}
    else:
        return None
    if len(dict(points)) < len(points):
        return None
    x_values, y_values = np.array(sorted(points), float).T
    return Reference(label, linestyle, x_values, np.where(y_values > 0, y_values, np.nan))
