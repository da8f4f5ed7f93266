"""Building one panel: grouping its records into series, and converting them to lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.figures.chart import Axis, Line, Panel, Series, Values
from simulator.reporting.layout import (
    Layout,
    Variable,
)
from simulator.reporting.lower_bounds import build_references
from simulator.reporting.records import (
    FINAL_PREFIX,
    Record,
    format_value,
    get_quantity_label,
    get_setting_values,
    is_numeric_setting,
)
from simulator.reporting.series import Group, Key


@dataclass(frozen=True)
class _Member:
    """The records of one series in one panel, and the setting along which they are joined."""

    records: list[Record]
    joined_name: str | None


class PanelBuilder:
    """Builds the panel of y against x for the records of one facet."""

    def __init__(
        self, title: str, records: list[Record], x: Variable, y: Variable, is_by_round: bool
    ) -> None:
        self._title, self._records, self._x, self._y = title, records, x, y
        self._is_by_round = is_by_round
        self._references, self._bound_remarks = build_references(records, x, y)
        self._is_categorical = x.is_setting and not is_numeric_setting(records, x.name)
        self._x_values = get_setting_values(records, x.name) if x.is_setting else []
        if x.name == "protocol":
            self._x_values.sort(key=self._get_protocol_minimum)

    def group_records(
        self, layout: Layout, varied_names: Sequence[str], groups: dict[Key, Group]
    ) -> dict[Key, _Member]:
        """Partition the records into series, and add them to the chart's `groups`."""
        x_name = self._x.name if self._x.is_setting else None
        free_names = [name for name in varied_names if name not in (*layout.facet, x_name)]
        joined_names = {
            protocol: self._choose_joined_name(protocol, free_names, layout.by, varied_names)
            for protocol in get_setting_values(self._records, "protocol")
        }
        members: dict[Key, _Member] = {}
        for record in self._records:
            joined_name = joined_names[record.settings["protocol"]]
            joined_name = joined_name if joined_name in record.settings else None
            names = dict.fromkeys(["protocol", *free_names, *layout.by])
            key = record.get_key([n for n in names if n not in (joined_name, *record.tuned_names)])
            members.setdefault(key, _Member([], joined_name)).records.append(record)
            groups[key].add_record(record, self._get_remarks(record, layout))
            if joined_name is not None:
                groups[key].joined_names[joined_name] = None
        return members

    def build_panel(self, members: dict[Key, _Member], series: dict[Key, Series]) -> Panel:
        build_lines = self._build_curves if self._is_by_round else self._build_points
        lines = [
            line for key, member in members.items() for line in build_lines(series[key], member)
        ]
        x_axis = Axis(get_quantity_label(self._x.name))
        if self._x.is_setting:
            ticks = {self._get_position(value): format_value(value) for value in self._x_values}
            x_axis = Axis(self._x.name, ticks, self._is_categorical)
        y_axis = Axis(get_quantity_label(self._y.name))
        return Panel(self._title, x_axis, y_axis, lines, self._references)

    def _choose_joined_name(
        self, protocol: str, free_names: list[str], by: Sequence[str], varied_names: Sequence[str]
    ) -> str | None:
        """Choose the numeric setting with the most values. `n` is last: it changes the problem."""
        if self._is_by_round or self._is_categorical:
            return None
        if self._x.is_setting and self._x.name in varied_names:
            return None
        records = [record for record in self._records if record.settings["protocol"] == protocol]
        counts = {
            name: len(get_setting_values(records, name))
            for name in free_names
            if name not in (*by, "seed", "trial") and is_numeric_setting(records, name)
        }
        candidates = [name for name, count in counts.items() if count > 1]
        return max(candidates, key=lambda name: (name != "n", counts[name]), default=None)

    def _get_remarks(self, record: Record, layout: Layout) -> list[str]:
        remarks = [*record.remarks, *filter(None, [self._bound_remarks.get(record)])]
        available = record.final.keys() | record.get_tracked_names()
        for variables in (layout.x, layout.y):
            names = [variable.name.removeprefix(FINAL_PREFIX) for variable in variables]
            if record.final and not variables[0].is_setting and available.isdisjoint(names):
                remarks.append(f"has no {names[0]}")
        return remarks

    def _build_curves(self, series: Series, member: _Member) -> Iterator[Line]:
        x, y = self._x.name, self._y.name
        for record in member.records:
            for columns in (record.curve, record.final):
                if x in columns and y in columns:
                    yield Line(series, "curve", columns[x], columns[y])
                    break
            for columns in record.diverged_curves:
                if x in columns and y in columns:
                    yield Line(series, "diverged", columns[x], columns[y])

    def _build_points(self, series: Series, member: _Member) -> Iterator[Line]:
        points = []
        order_name = member.joined_name or self._x.name
        for record in member.records:
            x, y = self._get_final(record, self._x), self._get_final(record, self._y)
            if y is not None and x is not None:
                order = record.settings[order_name] if member.joined_name else x.center[0]
                points.append((order, x, y))
            elif y is not None and self._x.is_setting:
                yield Line(series, "constant", Values.from_arrays(np.nan), y)
        if points:
            order, x_parts, y_parts = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            labels = list(map(format_value, order)) if member.joined_name else []
            x, y = Values.concatenate(x_parts), Values.concatenate(y_parts)
            yield Line(series, "points", x, y, labels)

    def _get_final(self, record: Record, variable: Variable) -> Values | None:
        if not variable.is_setting:
            return record.final.get(variable.name) or record.final.get(
                variable.name.removeprefix(FINAL_PREFIX)
            )
        if variable.name not in record.settings:
            return None
        return Values.from_arrays(self._get_position(record.settings[variable.name]))

    def _get_position(self, value: Any) -> float:
        return float(self._x_values.index(value) if self._is_categorical else value)

    def _get_protocol_minimum(self, protocol: str) -> float:
        records = [record for record in self._records if record.settings["protocol"] == protocol]
        values = filter(None, (self._get_final(record, self._y) for record in records))
        return min((float(value.center[0]) for value in values), default=np.inf)
