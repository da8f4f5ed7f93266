"""The lower bound and the reference curves of distribution learning, as lines of a panel."""

import math
from collections.abc import Sequence

import numpy as np

from simulator.figures.chart import LineStyle, Reference
from simulator.reporting.layout import Variable
from simulator.reporting.records import FINAL_PREFIX, Record, get_setting_values
from simulator.reporting.setting_references import BIT_NAMES, References, build_setting_reference
from simulator.theory.learning_bounds import (
    MIN_EPS,
    BoundSettings,
    compute_learning_bound,
    compute_min_bits_for_mean_error,
    compute_min_mean_error,
)
from simulator.theory.learning_comparison import SEVERAL_SAMPLES_REASON

_ERROR_NAME = "l1_error"
_PROBLEM_NAMES = ("n", "eps", "delta")
_BOUND_LABEL = "proven lower bound, one sample per player"
_CURVE_POINT_COUNT = 40


def has_several_bound_curves(records: Sequence[Record], x: Variable, y: Variable) -> bool:
    """Whether y against x shows the bound as a curve, of which there is one for each `n`."""
    is_bounded = _is_error_against_bits(x, y) and any(map(_has_bit_bound, records))
    return is_bounded and len(get_setting_values(records, "n")) > 1


def build_learning_references(records: Sequence[Record], x: Variable, y: Variable) -> References:
    if _is_error_against_bits(x, y):
        return _build_error_curve(records, x, y)
    if x.is_setting and y.name in BIT_NAMES and all(map(_meets_error_target, records)):
        return _build_setting_curves(records, x, y)
    is_length = not x.is_setting and x.name.endswith("_per_player")
    is_error = y.name.removeprefix(FINAL_PREFIX) == _ERROR_NAME
    if is_error and (is_length or x.name in ("privacy", "protocol")):
        return _build_private_error_bound(records, x)
    return [], {}


def _find_common_privacy(records: Sequence[Record]) -> float | None:
    """Return the lowest privacy level that every record has; None if one has no level."""
    levels = [record.standing.get("bound_privacy") or math.inf for record in records]
    return max(levels) if math.isfinite(max(levels)) else None


def _format_bound_label(privacy: float | None) -> str:
    return _BOUND_LABEL + ("" if privacy is None else f", privacy={privacy:g}")


def _build_private_error_bound(records: Sequence[Record], x: Variable) -> References:
    """The least mean error of private surveys with the records' players, at any message length."""
    if _find_common_privacy(records) is None:
        return [], {}
    heights = {
        record: compute_min_mean_error(
            record.settings["n"], record.settings["players"], record.standing["bound_privacy"]
        )
        for record in records
    }
    label = "proven lower bound for this privacy level, at any message length"
    setting = x if x.is_setting else Variable("protocol", is_setting=True)
    if (reference := build_setting_reference(label, "solid", heights, setting)) is None:
        return [], {}
    below = [r for r, height in heights.items() if r.final[_ERROR_NAME].center[0] < height]
    return [reference], {record: _explain_violation(record) for record in below}


def _build_error_curve(records: Sequence[Record], x: Variable, y: Variable) -> References:
    """For each mean error in the range of the data, the bits that any protocol needs for it."""
    errors = np.array([record.final[_ERROR_NAME].center[0] for record in records])
    if has_several_bound_curves(records, x, y) or not any(map(_has_bit_bound, records)):
        return [], {}
    n, privacy = records[0].settings["n"], _find_common_privacy(records)

    def compute_min_bits(error: float) -> float:
        return compute_min_bits_for_mean_error(n, max(error, MIN_EPS), privacy)

    positive = errors[errors > 0] if errors.any() else [records[0].settings["eps"]]
    grid = np.geomspace(min(positive) / 1.2, max(positive) * 1.2, _CURVE_POINT_COUNT)
    bits = np.array([compute_min_bits(error) for error in grid], float)
    # The bound falls to 0 at large errors, which would stretch a logarithmic axis.
    is_shown = bits > bits.max() * (grid[0] / grid) ** 2 / 10
    if is_shown.sum() < 2:
        return [], {}
    bit_name, points = x.name, (bits[is_shown], grid[is_shown])
    if y.name in BIT_NAMES:
        bit_name, points = y.name, (points[1], points[0])
    remarks = {
        record: _explain_violation(record)
        for record in records
        if record.final[bit_name].high[0] < compute_min_bits(record.final[_ERROR_NAME].high[0])
    }
    return [Reference(_format_bound_label(privacy), "solid", *points)], remarks


def _build_setting_curves(records: Sequence[Record], x: Variable, y: Variable) -> References:
    """The bound at each value of the setting, if each value determines one problem."""
    privacy = _find_common_privacy(records)
    is_privacy_axis = x.name == "privacy" and privacy is not None
    problems = {
        record: compute_learning_bound(
            BoundSettings(
                **{name: record.settings[name] for name in _PROBLEM_NAMES},
                privacy=record.standing["bound_privacy"] if is_privacy_axis else privacy,
            )
        )
        for record in records
    }

    def build_line(label: str, linestyle: LineStyle, field: str) -> Reference | None:
        heights = {record: getattr(problem, field) for record, problem in problems.items()}
        return build_setting_reference(label, linestyle, heights, x)

    lines = [
        build_line("(n/ε²)·log₂ n: the theorem's rate", "dashed", "n_logn_over_eps2"),
        build_line("n/(ε²·log₂ n): a weaker curve", "dotted", "n_over_eps2_logn"),
    ]
    bound_label = _format_bound_label(None if is_privacy_axis else privacy)
    bound_line = build_line(bound_label, "solid", "min_bits")
    if bound_line is None or not any(map(_has_bit_bound, records)):
        return [line for line in lines if line], {}
    remarks = {
        record: _explain_violation(record)
        for record, problem in problems.items()
        if record.final[y.name].high[0] < problem.min_bits
    }
    return [line for line in (bound_line, *lines) if line], remarks


def _is_error_against_bits(x: Variable, y: Variable) -> bool:
    names = {variable.name.removeprefix(FINAL_PREFIX) for variable in (x, y)}
    return _ERROR_NAME in names and not names.isdisjoint(BIT_NAMES)


def _has_bit_bound(record: Record) -> bool:
    return bool(record.standing.get("min_bits"))


def _meets_error_target(record: Record) -> bool:
    """The bound for `eps` says nothing about runs with a larger error. A cost always meets it."""
    error = record.final.get(_ERROR_NAME)
    return error is None or bool(error.center[0] <= record.settings["eps"])


def _explain_violation(record: Record) -> str:
    if SEVERAL_SAMPLES_REASON in record.standing.get("note", ""):
        return "below the bound: several samples per player"
    if record.standing["min_bits"] is None:
        return "below the bound: its proof excludes interaction"
    if record.trial_count == 1 and _ERROR_NAME in record.final:
        return "below the bound: a single trial"
    return "below the bound: not the worst case"
