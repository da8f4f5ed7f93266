"""The options that every plot takes, their validation, and their defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from simulator.errors import InputError, format_suggestion
from simulator.reporting.records import (
    FINAL_PREFIX,
    RESOURCE_LABELS,
    TOTAL_NAMES,
    Record,
    get_setting_values,
    get_varied_names,
    is_numeric_setting,
)
from simulator.theory.distortion_comparison import DISTORTION_NAMES, RATE_NAME

Names = str | Sequence[str] | None
CURVE_X_NAMES = ("bits", "round", "seconds")
_MEAN_PROBLEM_NAMES = ("d", "players", "source", "max_norm", "dropout", "privacy")


class PlotOptions(TypedDict, total=False):
    """The keyword arguments of every plot. All but `ax` take a name or a list of names.

    Attributes:
        x: A resource, a metric or a setting. Each name gets a panel.
        y: A resource or a metric. Each name gets a panel.
        by: The settings that select the colour.
        facet: The settings whose values get a panel each.
        ax: A Matplotlib Axes to draw on, or a sequence with one for each panel.
    """

    x: Names
    y: Names
    by: Names
    facet: Names
    ax: Any


@dataclass(frozen=True)
class Variable:
    """What an axis shows: a setting, or else a measured quantity."""

    name: str
    is_setting: bool = False


@dataclass(frozen=True)
class Layout:
    """Validated options, with the defaults filled in."""

    x: Sequence[Variable]
    y: Sequence[Variable]
    by: Sequence[str]
    facet: Sequence[str]


def parse_names(names: Names) -> list[str]:
    """Convert a name, a comma-separated string or a sequence of names to a list."""
    if names is None:
        return []
    items = names.split(",") if isinstance(names, str) else names
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise InputError(f"x, y, by and facet take a name or a list of names; got {names!r:.60}.")
    return list(dict.fromkeys(item.strip() for item in items))


def parse_axes(options: PlotOptions) -> list[Any] | None:
    """Return `ax` as a flat list, after rejecting unknown option names."""
    for name in options.keys() - PlotOptions.__optional_keys__:
        hint = format_suggestion(name, PlotOptions.__optional_keys__)
        raise InputError(f"Unknown plot option {name!r}. {hint}")
    if options.get("ax") is None:
        return None
    from matplotlib.axes import Axes

    axes_list = list(np.ravel(options["ax"]))
    if not axes_list or not all(isinstance(axes, Axes) for axes in axes_list):
        raise InputError(f"ax must be a Matplotlib Axes or several; got {options['ax']!r:.60}.")
    return axes_list


def resolve_layout(records: Sequence[Record], options: PlotOptions) -> Layout:
    """Validate the names in `options`, and choose those that are missing."""
    by = [_check_setting(records, "by", name) for name in parse_names(options.get("by"))]
    facet = [_check_setting(records, "facet", name) for name in parse_names(options.get("facet"))]
    x = [_resolve_x(records, name) for name in parse_names(options.get("x"))]
    y = [_resolve_quantity(records, "y", name) for name in parse_names(options.get("y"))]
    default_x = _choose_default_x(records, y, [*by, *facet])
    default_y = _choose_default_y(records, x or default_x)
    if (axes_list := parse_axes(options)) is not None and (facet or len(axes_list) == 1):
        default_x, default_y = default_x[:1], default_y[:1]
    return Layout(x or default_x, y or default_y, by, facet)


def is_curve_pair(records: Sequence[Record], x: Variable, y: Variable) -> bool:
    """Whether y against x is drawn by round. Two resources are compared by their totals."""
    names = {x.name, y.name}
    if x.is_setting or names <= RESOURCE_LABELS.keys():
        return False
    return any(names <= record.get_tracked_names() for record in records)


def get_outcome_names(records: Sequence[Record]) -> list[str]:
    """Return the quantities that compare final results: the headlines, or rounds to a target."""
    if all(record.has_target for record in records):
        return ["round"]
    return _get_headlines(records)


def _get_headlines(records: Sequence[Record]) -> list[str]:
    measured = [record for record in records if record.final or record.diverged_curves]
    return list(dict.fromkeys(record.headline for record in measured))


def _choose_default_x(
    records: Sequence[Record], y: Sequence[Variable], grouping_names: Sequence[str]
) -> list[Variable]:
    y = y or [Variable(name) for name in _get_headlines(records)]
    if is_curve_pair(records, Variable("bits"), y[0]):
        return [Variable(name) for name in CURVE_X_NAMES]
    numeric_names = [
        name
        for name in sorted(get_varied_names(records), key=lambda name: name != "n")
        if name not in (*grouping_names, "seed", "trial") and is_numeric_setting(records, name)
    ]
    if _is_rate_distortion_study(records, y[0], numeric_names):
        return [Variable(RATE_NAME)]
    if numeric_names:
        return [Variable(numeric_names[0], is_setting=True)]
    if y[0].name in RESOURCE_LABELS or _is_constant(records, y[0].name):
        return [Variable("protocol", is_setting=True)]
    return [Variable("bits")]


def _is_rate_distortion_study(
    records: Sequence[Record], y: Variable, numeric_names: Sequence[str]
) -> bool:
    """Whether mean estimators are compared on one problem, so that their rate is the x axis."""
    is_problem_varied = any(name.split(".")[0] in _MEAN_PROBLEM_NAMES for name in numeric_names)
    has_rates = all(RATE_NAME in record.final for record in records if record.final)
    return y.name in DISTORTION_NAMES and has_rates and not is_problem_varied


def _choose_default_y(records: Sequence[Record], x: Sequence[Variable]) -> list[Variable]:
    if not x[0].is_setting:
        return [Variable(name) for name in _get_headlines(records)]
    return [Variable(name) for name in dict.fromkeys([*get_outcome_names(records), "bits"])]


def _is_constant(records: Sequence[Record], name: str) -> bool:
    return len({record.final[name].center[0] for record in records if name in record.final}) == 1


def _resolve_x(records: Sequence[Record], name: str) -> Variable:
    """A name such as `rounds` is both a setting and a quantity; it is a setting if it is varied."""
    is_quantity = TOTAL_NAMES.get(name, name) in _get_quantity_names(records)
    if name in get_varied_names(records) or (get_setting_values(records, name) and not is_quantity):
        return Variable(name, is_setting=True)
    return _resolve_quantity(records, "x", name)


def _resolve_quantity(records: Sequence[Record], option: str, name: str) -> Variable:
    known = _get_quantity_names(records)
    resolved = _get_headlines(records)[0] if name == "value" else TOTAL_NAMES.get(name, name)
    if resolved in known or resolved.removeprefix(FINAL_PREFIX) in known:
        return Variable(resolved)
    choices = known | {"protocol", *get_varied_names(records)} if option == "x" else known
    raise InputError(
        f"Cannot plot {option}={name!r}: these results have no such values. "
        f"Choose from: {', '.join(sorted(choices))}."
    )


def _get_quantity_names(records: Sequence[Record]) -> set[str]:
    return {name for record in records for name in (*record.final, *record.get_tracked_names())}


def _check_setting(records: Sequence[Record], option: str, name: str) -> str:
    if not get_setting_values(records, name):
        choices = ", ".join(["protocol", *get_varied_names(records)])
        raise InputError(f"{option}={name!r} is not a setting. The varied settings are: {choices}.")
    return name
