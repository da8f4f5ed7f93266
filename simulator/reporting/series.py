"""The text of a chart's legend and title, and the style indices of its series."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from simulator.figures.chart import Series
from simulator.reporting.records import (
    Record,
    format_assignment,
    format_value,
    get_setting_values,
    get_varied_names,
)

Key = tuple[tuple[str, str], ...]
# With more series than this, the legend has one entry for each colour.
MAX_LEGEND_ENTRY_COUNT = 40


@dataclass
class Group:
    """The records of one series, over all panels. Dictionaries serve as ordered sets.

    Attributes:
        joined_names: The settings along which its points are joined into a trade-off curve.
        remarks: The records to which each remark applies.
    """

    records: dict[Record, None] = field(default_factory=dict)
    joined_names: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, dict[Record, None]] = field(default_factory=dict)

    def add_record(self, record: Record, remarks: Sequence[str]) -> None:
        self.records[record] = None
        for remark in remarks:
            self.remarks.setdefault(remark, {})[record] = None

    def format_ranges(self) -> list[str]:
        """Return name=first…last for each joined setting."""
        values = {name: get_setting_values(list(self.records), name) for name in self.joined_names}
        return [f"{format_assignment(k, min(v))}…{format_value(max(v))}" for k, v in values.items()]


class Labeler:
    """Puts what all series have in common in the title, and the rest in their labels."""

    def __init__(self, records: Sequence[Record], groups: Mapping[Key, Group]) -> None:
        self._records, self._groups = records, groups
        self._varied_names = get_varied_names(records)
        self._common_names = [
            name
            for name in dict.fromkeys(name for record in records for name in record.explicit_names)
            if name not in self._varied_names
            and all(name in r.settings and name not in r.tuned_names for r in records)
        ]
        ranges = {tuple(group.format_ranges()) for group in groups.values()}
        self._common_ranges = ranges.pop() if len(ranges) == 1 else ()

    def format_common_settings(self) -> str:
        assignments = []
        for name in self._common_names:
            value = self._records[0].settings[name]
            value = os.path.basename(value) if isinstance(value, str) else value
            assignments.append(format_assignment(name, value))
        return " ".join([*assignments, *self._common_ranges])

    def assign_series(self, by: Sequence[str]) -> dict[Key, Series]:
        """Give each group its own colour, or with `by` one for each value of those settings."""
        keys = list(self._groups)
        is_abridged = len(keys) > MAX_LEGEND_ENTRY_COUNT
        if is_abridged and not by:
            names = dict.fromkeys(name for key in keys for name, _ in key)
            by = [name for name in names if len({dict(key).get(name) for key in keys}) > 1][:1]
        first_records = [next(iter(group.records)) for group in self._groups.values()]
        color_keys = [record.get_key(by) for record in first_records] if by else keys
        # Markers and dashes show what the colours do not; if that is nothing, the same again.
        variant_keys = [tuple(item for item in key if item[0] not in by) for key in keys]
        if is_abridged or len(set(color_keys)) == len(keys):
            variant_keys = color_keys
        if is_abridged:
            labels = [_format_settings(record, by) or "others" for record in first_records]
        else:
            labels = [self._format_label(key, group) for key, group in self._groups.items()]
        series = map(Series, labels, _index_keys(color_keys), _index_keys(variant_keys))
        return dict(zip(keys, series, strict=True))

    def _format_label(self, key: Key, group: Group) -> str:
        records = list(group.records)
        first = records[0]
        omitted = {*self._varied_names, *self._common_names, *first.tuned_names}
        names = [*dict(key), *(name for name in first.explicit_names if name not in omitted)]
        ranges = [] if self._common_ranges else group.format_ranges()
        remarks = []
        for name in first.tuned_names:
            values = get_setting_values(records, name)
            if len(values) > 1:  # One for each panel or point.
                values = [record.settings[name] for record in records]
            remarks.append(f"tuned {format_assignment(name, *values)}")
        for remark, subset in group.remarks.items():
            statement, colon, reason = remark.partition(":")
            remarks.append(statement + self._format_subset(list(subset), records) + colon + reason)
        label = " ".join([_format_settings(first, names), *ranges])
        return f"{label} ({'; '.join(remarks)})" if remarks else label

    def _format_subset(self, subset: Sequence[Record], records: Sequence[Record]) -> str:
        """Describe `subset` by the values of one setting, or else by its size."""
        if len(subset) == len(records):
            return ""
        for name in self._varied_names:
            keys = {record.get_key([name]) for record in subset}
            if sum(record.get_key([name]) in keys for record in records) == len(subset):
                return " at " + format_assignment(name, *get_setting_values(subset, name))
        return f" in {len(subset)} of {len(records)} experiments"


def _format_settings(record: Record, names: Sequence[str]) -> str:
    present = [name for name in dict.fromkeys(names) if name in record.settings]
    return " ".join(format_assignment(name, record.settings[name]) for name in present)


def _index_keys(keys: Sequence[Key]) -> list[int]:
    """Number the distinct keys in order of first occurrence."""
    indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    return [indices[key] for key in keys]
