"""The lower bounds and known rates of each task, as lines of a panel."""

from collections.abc import Sequence
from itertools import cycle

from simulator.figures.chart import LineStyle
from simulator.reporting.distortion_references import build_distortion_references
from simulator.reporting.layout import Variable
from simulator.reporting.learning_references import build_learning_references
from simulator.reporting.records import FINAL_PREFIX, Record
from simulator.reporting.setting_references import BIT_NAMES, References, build_setting_reference

_RATE_LINE_STYLES: tuple[LineStyle, ...] = ("dashed", "dotted", "loosely dashed")


def build_references(records: Sequence[Record], x: Variable, y: Variable) -> References:
    """Return a panel's reference lines, and a remark for each record that is below a bound."""
    measured = [record for record in records if y.name.removeprefix(FINAL_PREFIX) in record.final]
    # Each kind of standing has one of these fields, which is None if its proof does not apply.
    for field, build in (
        ("min_samples", build_learning_references),
        ("is_unbiased", build_distortion_references),
        ("rates", _build_rate_references),
    ):
        if measured and all(record.standing.get(field) is not None for record in measured):
            return build(measured, x, y)
    return [], {}


def _build_rate_references(records: Sequence[Record], x: Variable, y: Variable) -> References:
    """The rates of testing, for the players or the bits of a cost against a setting."""
    # The bits of a run are those of its settings, whether or not they suffice.
    is_cost = all("success_rate" in record.final for record in records)
    if not is_cost or y.name not in ("players", *BIT_NAMES):
        return [], {}
    if y.name == "players" and any(r.settings.get("samples_per_player", 1) > 1 for r in records):
        return [], {}
    heights: dict[str, dict[Record, float]] = {}
    for record in records:
        for rate in record.standing["rates"]:
            factor = "" if y.name == "players" else " × message bits"
            label = f"{rate['formula']}{factor}: rate for {rate['meaning']}, no constant"
            heights.setdefault(label, {})[record] = rate["bits" if factor else "samples"]
    references = (
        build_setting_reference(label, style, values, x)
        for (label, values), style in zip(heights.items(), cycle(_RATE_LINE_STYLES))
    )
    return [reference for reference in references if reference], {}
