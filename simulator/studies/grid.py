"""Expansion of protocols and lists of setting values into a grid of experiments."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from simulator.config.setting_keys import SettingKeys
from simulator.config.settings import Field, Part
from simulator.core.protocol import Protocol
from simulator.core.task import Task
from simulator.errors import InputError
from simulator.experiment import (
    Experiment,
    ProtocolLike,
    configure,
    format_setting,
    get_setting_classes,
    route_settings,
    to_protocol_list,
)

MAX_EXPERIMENTS = 100_000
_Point = tuple[ProtocolLike, dict[str, Any]]


def expand_grid(
    protocols: ProtocolLike | Sequence[ProtocolLike],
    settings: Mapping[str, Any],
    make_experiment: Callable[..., Experiment] = configure,
) -> list[Experiment]:
    """Return an experiment for each protocol and each combination of its settings.

    `Field.is_axis` decides whether a value is an axis. The last axis varies fastest.
    `make_experiment` has the signature of `configure`. Protocols with the same task get the same
    problem: one protocol's default for a setting of the task applies to all of them.

    >>> [e.params["n"] for e in expand_grid("send-sample", {"n": [4, 8], "eps": 0.5})]
    [4, 8]
    """
    protocol_list = to_protocol_list(protocols)
    if not protocol_list:
        raise InputError("Name a protocol. `bittally list` shows them.")
    settings = {key: _convert_axis(protocol_list, settings, key) for key in settings}
    other_settings = {name: value for name, value in settings.items() if name != "task"}
    # The task decides which settings exist, so each of several tasks is routed separately.
    tasks = (
        [{"task": t} for t in _get_axis("task", settings["task"])] if "task" in settings else [{}]
    )
    routed_settings = [
        _route_with_shared_defaults(protocol_list, {**task, **other_settings}) for task in tasks
    ]
    grids = [
        (protocol, {name: _get_axis(name, value) for name, value in by_protocol[index].items()})
        for index, protocol in enumerate(protocol_list)
        for by_protocol in routed_settings
    ]
    point_count = sum(math.prod(map(len, axes.values())) for _, axes in grids)
    if point_count > MAX_EXPERIMENTS:
        raise InputError(
            f"The grid has {point_count:,} points; at most {MAX_EXPERIMENTS:,} are allowed."
        )
    points = [
        (protocol, dict(zip(axes, point, strict=True)))
        for protocol, axes in grids
        for point in itertools.product(*axes.values())
    ]
    for key in [key for key in other_settings if "." in key]:
        points = _drop_undeclared_setting(key, other_settings[key], points)
    return [
        make_experiment(protocol, **explicit_settings) for protocol, explicit_settings in points
    ]


def _convert_axis(protocols: list[ProtocolLike], settings: Mapping[str, Any], key: str) -> Any:
    """Return `settings[key]`, as a list if it is an array or a tuple that stands for an axis."""
    value = settings[key]
    if np.isscalar(value) or isinstance(value, list | range):
        return value
    is_axis = any(field.is_axis(value) for field in _find_fields(protocols, settings, key))
    return (list(value) if isinstance(value, tuple) else value.tolist()) if is_axis else value


def _find_fields(
    protocols: list[ProtocolLike], settings: Mapping[str, Any], key: str
) -> Iterator[Field]:
    """Yield the fields that `key` sets at any point of the grid."""
    parent_key, _, name = key.rpartition(".")
    for protocol, task in itertools.product(protocols, _get_axis("task", settings.get("task"))):
        keys = SettingKeys(get_setting_classes(protocol, task))
        if (owner := keys.parse_key(key)) and "." not in owner[1]:
            yield keys.classes[owner[0]].fields()[owner[1]]
        elif owner:
            for parent in _find_fields([protocol], {**settings, "task": task}, parent_key):
                default = getattr(protocol, parent.name, parent.default)
                default = getattr(keys.classes[0], "defaults", {}).get(parent_key, default)
                values = _convert_axis([protocol], {parent_key: default, **settings}, parent_key)
                for part in map(parent.convert, _get_axis(parent_key, values)):
                    if isinstance(part, Part) and name in part.fields():
                        yield part.fields()[name]


def _route_with_shared_defaults(
    protocols: list[ProtocolLike], explicit_settings: Mapping[str, Any]
) -> list[dict[str, Any]]:
    routed_settings = route_settings(protocols, explicit_settings)
    if len(protocols) == 1 or isinstance(explicit_settings.get("task"), Task):
        return routed_settings
    classes = [
        get_setting_classes(protocol, explicit_settings.get("task"))[:2] for protocol in protocols
    ]
    shared_defaults: dict[type, dict[str, Any]] = {task: {} for _, task in classes}
    for protocol, task in classes:
        assert issubclass(protocol, Protocol) and issubclass(task, Task)
        problem_names = set(task.get_setting_names()) - {*task.budget_settings, *explicit_settings}
        for key, value in protocol.defaults.items():
            if key.split(".")[0] in problem_names and key not in explicit_settings:
                first = shared_defaults[task].setdefault(key, value)
                if first is not value and first != value:
                    raise InputError(
                        f"The protocols have different defaults, {format_setting(key, first)} and "
                        f"{format_setting(key, value)}. Set {key}= to compare them on one problem."
                    )
    return [
        shared_defaults[task] | values
        for (_, task), values in zip(classes, routed_settings, strict=True)
    ]


def _drop_undeclared_setting(key: str, values: Any, points: list[_Point]) -> list[_Point]:
    """Remove `key` where the part lacks it. If every part does, configuration raises an error."""
    name, part_setting = key.split(".")[:2]

    def declares_setting(protocol: ProtocolLike, explicit_settings: dict[str, Any]) -> bool:
        for group in get_setting_classes(protocol, explicit_settings.get("task")):
            if (field := group.fields().get(name)) is not None:
                default = getattr(protocol, name, field.default)
                part = field.convert(explicit_settings.get(name, default))
                return not isinstance(part, Part) or part_setting in part.get_setting_names()
        return False

    is_declared = [declares_setting(*point) for point in points]
    if not any(is_declared):
        return points
    first = _get_axis(key, values)[0]
    return [
        (protocol, {k: v for k, v in explicit_settings.items() if has_setting or k != key})
        for (protocol, explicit_settings), has_setting in zip(points, is_declared, strict=True)
        if has_setting
        or explicit_settings.get(key, first) in (first,)  # Other values are duplicates.
    ]


def _get_axis(name: str, value: Any) -> Sequence[Any]:
    if not isinstance(value, list | range):
        return [value]
    if not value:
        raise InputError(f"{name} is an empty list; give it at least one value.")
    return value
