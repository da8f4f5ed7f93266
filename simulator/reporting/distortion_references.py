"""The rate-distortion bounds of mean estimation, as lines of a panel."""

from collections.abc import Sequence

import numpy as np

from simulator.figures.chart import LineStyle, Reference
from simulator.reporting.layout import Variable
from simulator.reporting.records import FINAL_PREFIX, Record, get_setting_values
from simulator.reporting.setting_references import BIT_NAMES, References, build_setting_reference
from simulator.theory.distortion_bounds import compute_min_vnmse
from simulator.theory.distortion_comparison import (
    DISTORTION_NAMES,
    RATE_NAME,
    explain_mean_below_bound,
)

# By whether the bound is for unbiased protocols: the line's scope, formula and style.
_LINES: dict[bool, tuple[str, str, LineStyle]] = {
    False: ("any protocol", "4⁻ᵇ", "solid"),
    True: ("unbiased protocols", "1/(4ᵇ − 1)", "dashdot"),
}
_CURVE_POINT_COUNT, _RATE_MARGIN = 200, 1.1
# A curve ends at this fraction of the smallest measured error, so as not to stretch the axis.
_MIN_ERROR_FRACTION = 0.1


def build_distortion_references(records: Sequence[Record], x: Variable, y: Variable) -> References:
    x_name, y_name = (variable.name.removeprefix(FINAL_PREFIX) for variable in (x, y))
    if x.is_setting:
        return _build_bit_bounds(records, x, y) if y_name in BIT_NAMES else ([], {})
    if y_name in DISTORTION_NAMES:
        return _build_error_curves(records, x_name, y_name)
    if x_name in DISTORTION_NAMES:
        references, remarks = _build_error_curves(records, y_name, x_name)
        return [Reference(r.label, r.linestyle, r.y, r.x) for r in references], remarks
    return [], {}


def _find_bits_per_rate(records: Sequence[Record], bit_name: str) -> float | None:
    """Return the value of `bit_name` at one bit per coordinate; None unless all records agree."""
    if bit_name == RATE_NAME:
        return 1.0
    if bit_name.removesuffix("_per_player") not in BIT_NAMES:
        return None
    names = ["d"] if bit_name.endswith("_per_player") else ["d", "players"]
    values = [get_setting_values(records, name) for name in names]
    if any(len(items) > 1 for items in values) or any(r.settings["dropout"] for r in records):
        return None
    return float(np.prod(values, dtype=float))


def _build_error_curves(records: Sequence[Record], bit_name: str, error_name: str) -> References:
    """The least error at each rate: one curve for any protocol, and one for unbiased protocols."""
    records = [record for record in records if {bit_name, error_name} <= record.final.keys()]
    bounded = [r for r in records if r.standing.get(f"min_{error_name}") is not None]
    divisors = get_setting_values(records, "players") if error_name == "nmse" else [1]
    if not bounded or len(divisors) > 1 or not (unit := _find_bits_per_rate(records, bit_name)):
        return [], {}

    def get_rate(record: Record) -> float:
        return float(record.final[bit_name].center[0] / unit)

    def compute_min_error(rate: float, is_unbiased: bool) -> float:
        return float(compute_min_vnmse(rate, is_unbiased and rate > 0) / divisors[0])

    rates = [rate for record in records if (rate := get_rate(record))]
    errors = [error for record in records if (error := record.final[error_name].center[0])]
    if not rates or not errors:
        return [], {}
    grid = np.geomspace(min(rates) / _RATE_MARGIN, max(rates) * _RATE_MARGIN, _CURVE_POINT_COUNT)
    kinds = sorted({False, *(record.standing["is_unbiased"] for record in bounded)})
    min_shown_error = min(_MIN_ERROR_FRACTION * min(errors), compute_min_error(min(rates), False))
    references = []
    for is_unbiased in kinds:
        scope, formula, linestyle = _LINES[is_unbiased]
        label = f"proven lower bound for {scope} on normal vectors, {formula}"
        label += "/players" * (error_name == "nmse")
        curve = np.array([compute_min_error(rate, is_unbiased) for rate in grid])
        if (is_shown := curve >= min_shown_error).sum() > 1:
            references.append(Reference(label, linestyle, unit * grid[is_shown], curve[is_shown]))
    remarks = {}
    for record in records:
        error, rate = record.final[error_name], get_rate(record)
        if error.center[0] >= compute_min_error(rate, kinds[-1]):
            if len(kinds) > 1 and not record.standing["is_unbiased"]:
                remarks[record] = "not declared unbiased"
            continue
        min_error = compute_min_error(rate, record.standing["is_unbiased"])
        if record not in bounded:
            remarks[record] = "below a bound: the proof does not cover its vectors"
        elif error.center[0] >= min_error:
            remarks[record] = "below the bound for unbiased protocols: not declared unbiased"
        else:
            is_significant = record.trial_count > 1 and error.high[0] < min_error
            reason = explain_mean_below_bound(record.standing, is_significant)
            remarks[record] = f"below a bound: {reason}"
    return references, remarks


def _build_bit_bounds(records: Sequence[Record], x: Variable, y: Variable) -> References:
    """The bounds on the bits of costs, if they have the same players at each value of `x`."""
    if any(record.standing.get("min_bits") is None for record in records):
        return [], {}
    references = []
    for is_unbiased, (scope, _, linestyle) in _LINES.items():
        members = [record for record in records if record.standing["is_unbiased"] == is_unbiased]
        heights = {record: record.standing["min_bits"] for record in members}
        label = f"proven lower bound for {scope}, at a mean nmse of eps"
        references.append(build_setting_reference(label, linestyle, heights, x))
    if len({r.standing["is_unbiased"] for r in records}) > 1 and references[1]:
        references[1] = None  # A biased protocol may be below it.
    remarks = {
        record: "below the bound: a cost allows any error with probability delta"
        for record in records
        if record.final[y.name].center[0] < record.standing["min_bits"]
    }
    return [reference for reference in references if reference], remarks
