"""An experiment: a protocol, a task and the run's settings, with every setting resolved."""

import bisect
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from simulator.config.setting_keys import SettingKeys, explain_unknown_key
from simulator.config.settings import Part, Settings
from simulator.core.context import RunContext, RunSettings
from simulator.core.error_context import wrap_user_errors
from simulator.core.protocol import Protocol
from simulator.core.task import Task, View
from simulator.engines.base import Job, iterate_classes
from simulator.errors import InputError
from simulator.storage.fingerprints import compute_value_digest
from simulator.tasks.dropout import compute_players_to_ask
from simulator.theory.time_model import Network

ProtocolLike = str | type[Protocol] | Protocol


@dataclass(frozen=True)
class Experiment:
    """The resolved settings of a run, without its seed and engine. Created by `configure`.

    >>> experiment = configure("send-sample", n=16, players=100)
    >>> experiment.changed(n=32).command()
    'bittally run send-sample players=100 n=32'

    Attributes:
        conditions: The settings of the run itself, such as `rounds` and `channel`.
        network: The model that converts bits to seconds.
        public: The attributes of the `View` that the protocol receives.
        given: The settings as the user gave them.
    """

    protocol: Protocol
    task: Task
    conditions: RunSettings
    network: Network
    public: Mapping[str, Any]
    given: Mapping[str, Any]

    @cached_property
    def name(self) -> str:
        return str(self.protocol.get_name())

    @cached_property
    def params(self) -> dict[str, Any]:
        """Every setting, as plain values that repeat the run. Data in memory appear as a hash."""
        flat = {"task": self.task.get_name()}
        for index in (1, 0, 2, 3):
            flat |= self._keys.flatten_settings(index, self._owners[index])
        return {name: _to_plain_value(value) for name, value in flat.items()}

    @cached_property
    def protocol_params(self) -> dict[str, Any]:
        """The items of `params` that belong to the protocol."""
        return {key: self.params[key] for key in self._keys.flatten_settings(0, self.protocol)}

    @property
    def _owners(self) -> tuple[Settings, ...]:
        return self.protocol, self.task, self.conditions, self.network

    @property
    def _keys(self) -> SettingKeys:
        return SettingKeys([type(owner) for owner in self._owners])

    @property
    def classes(self) -> list[type]:
        return [*iterate_classes(self.protocol), *iterate_classes(self.task)]

    def changed(self, **settings: Any) -> "Experiment":
        """Return the experiment with other `settings`, and resolve its defaults again."""
        given = {**self.given, **settings}
        if isinstance(self.given.get("task"), str) and "task" not in settings:
            given["task"] = type(self.task)  # Its file may be missing or modified.
        return configure(self.protocol, **given)

    def get_explicit_settings(self) -> dict[str, Any]:
        """Return the params that the user set, by name or through an instance."""
        instances = {name: v for name, v in self.given.items() if isinstance(v, Part)}
        names = set(self.given) | {
            f"{n}.{k}" for n, v in instances.items() for k in v.flatten_values()
        }
        keys = self._keys
        if "task" in instances:
            names |= set(keys.flatten_settings(1, instances["task"]))
        for name, key in keys.keys[0].items():
            default = self.protocol.fields()[name].default
            if key not in self.given and _to_plain_value(
                getattr(self.protocol, name)
            ) != _to_plain_value(default):
                names |= {param for param in self.params if f"{param}.".startswith(f"{key}.")}
        return {name: value for name, value in self.params.items() if name in names}

    def command(self, verb: str = "run") -> str:
        """Return the command line of this experiment, for the subcommand `verb`."""
        arguments = [
            format_setting(name, value) for name, value in self.get_explicit_settings().items()
        ]
        return shlex.join(["bittally", verb, self.name, *arguments])

    def create_job(self, seed: int = 0, trial: int = 0) -> Job:
        """Draw one trial. Its data depend on the task, the seed and the trial, not the protocol."""
        size = self.task.block_size()
        run_context = RunContext(
            self.protocol, self.public, self.conditions, size, seed, trial
        ).limit_block_size()
        with wrap_user_errors(f"{type(self.task).__name__}.draw"):
            truth = self.task.draw(run_context.derive_coins("truth"))
            if trial_public := self.task.get_trial_public(truth):
                run_context = replace(run_context, public={**self.public, **trial_public})
        return Job(run_context, self.task, truth)


def format_setting_value(value: Any) -> str:
    """Return a setting's value as it is written on the command line."""
    if isinstance(value, list | tuple):
        return "+".join(map(str, value))
    return (
        "auto" if value is None else str(value).lower() if isinstance(value, bool) else f"{value}"
    )


def format_setting(name: str, value: Any) -> str:
    """Return `name=value` as it is written on the command line."""
    return f"{name}={format_setting_value(value)}"


def find_varied_names(names: Iterable[str], settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the `names` that have more than one value in `settings`."""
    return [n for n in dict.fromkeys(names) if len({repr(s[n]) for s in settings if n in s}) > 1]


def _to_plain_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Part):
        return [value.get_name(), *map(_to_plain_value, value.flatten_values().values())]
    if isinstance(value, tuple) and all(isinstance(item, str | int | float) for item in value):
        return list(value)
    return f"<{type(value).__name__} {compute_value_digest(value)[:16]}>"


def _iterate_owners(protocol: ProtocolLike, task: Any) -> Iterator[tuple[type[Settings], Any]]:
    """Yield each class that declares an experiment's settings, with its instance if given."""
    protocol_class = type(protocol) if isinstance(protocol, Protocol) else Protocol.find(protocol)
    yield protocol_class, protocol if isinstance(protocol, Protocol) else None
    task = protocol_class.task if task is None else task
    yield (type(task), task) if isinstance(task, Task) else (Task.find(task), None)
    yield from ((RunSettings, None), (Network, None))


def get_setting_classes(protocol: ProtocolLike, task: Any = None) -> list[type[Settings]]:
    """The classes that declare a protocol's settings: itself, its task, the run, the network."""
    return [cls for cls, _ in _iterate_owners(protocol, task)]


def to_protocol_list(protocols: ProtocolLike | Sequence[ProtocolLike]) -> list[ProtocolLike]:
    """Return one protocol or several as a list."""
    return [protocols] if isinstance(protocols, str | type | Protocol) else list(protocols)


def route_settings(
    protocols: Sequence[ProtocolLike], given: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """For each protocol, the given settings that it declares. Each must have an owner."""
    declared = [SettingKeys(get_setting_classes(p, given.get("task"))) for p in protocols]
    routed = [
        {key: value for key, value in given.items() if key == "task" or keys.parse_key(key)}
        for keys in declared
    ]
    for key in given:
        if not any(key in settings for settings in routed):
            hint = explain_unknown_key(key, declared, given)
            raise InputError(f"Unknown setting {key!r}. {hint}")
    return routed


def configure(protocol: ProtocolLike, /, **given: Any) -> Experiment:
    """Validate settings and resolve their defaults, without running anything.

    >>> configure("send-sample", n=16, players=100).params["n"]
    16

    Args:
        protocol: An installed name, "file.py:Class", a class or an instance.
        given: Settings of the protocol, the task, the run and the network. Those of a part are
            given as `**{"part.name": value}`.

    Returns:
        The experiment, which `run` accepts in place of a protocol.

    Raises:
        InputError: If a setting is unknown or invalid.
    """
    protocol_instance, task, conditions, network = _build_owners(protocol, given)
    if conditions.dropout and not any(
        step.droppable for step in protocol_instance.get_declared_steps().values()
    ):
        raise InputError(f"{protocol_instance.get_name()} needs every reply, so dropout must be 0.")
    with wrap_user_errors(f"{type(protocol_instance).__name__} on {type(task).__name__}"):
        task = task.settled()
        if task.players is None:
            task = _set_default_players(protocol_instance, task, conditions.dropout)
        task.validate_protocol(protocol_instance)
        public = _get_public_settings(task, conditions.dropout)
        protocol_instance.validate(View(public))
    if conditions.rounds is None:
        conditions = conditions.replace(rounds=task.get_default_rounds())
    return Experiment(protocol_instance, task, conditions, network, public, given)


def _build_owners(protocol: ProtocolLike, given: Mapping[str, Any]) -> list[Any]:
    """The protocol, the task, the run's settings and the network's, each from its own keys."""
    groups = list(_iterate_owners(protocol, given.get("task")))
    protocol_class, keys = groups[0][0], SettingKeys([cls for cls, _ in groups])
    assert issubclass(protocol_class, Protocol)
    route_settings([protocol_class], given)
    if "task" not in given:  # Another task need not have the settings of its usual one.
        for key in protocol_class.defaults:
            if not keys.parse_key(key):
                raise InputError(
                    f"Unknown setting {key!r} in {protocol_class.__name__}.defaults. "
                    + explain_unknown_key(key, [keys])
                )
    # A default such as source.gamma belongs to the default part, and is replaced with it.
    defaults = {k: v for k, v in protocol_class.defaults.items() if k.split(".")[0] not in given}
    owners = []
    for index, (cls, base) in enumerate(groups):
        if base is None:
            keys.reject_ambiguous_keys(index, given)
        settings = {**(defaults if base is None else {}), **given}
        with wrap_user_errors(cls.__name__):
            owners.append(cls.build(keys.select_settings(index, settings), base))
    return owners


def _get_public_settings(task: Task, dropout: float) -> dict[str, Any]:
    return ({"dropout": dropout} if dropout else {}) | task.public()


def _set_default_players(protocol_instance: Protocol, task: Task, dropout: float) -> Task:
    """The task with enough players for the protocol to receive the replies that it needs."""
    reply_count = protocol_instance.players_needed(View(task.public())) or task.default_players()
    adds_samples = task.resource_setting == "players"
    player_count = compute_players_to_ask(reply_count, dropout if adds_samples else 0)
    try:
        task = task.replace(players=player_count)
    except InputError as error:
        hint = (
            f"That is what {protocol_instance.get_name()} needs here; give players= to use fewer."
        )
        raise InputError(f"{error} {hint}") from None

    def is_rejected(player_count: int) -> bool:
        try:
            public = _get_public_settings(task.replace(players=player_count), dropout)
            protocol_instance.validate(View(public))
        except InputError:
            return True
        return False

    if player_count > reply_count and is_rejected(player_count):
        # Use the largest count within the protocol's own limits.
        counts = range(int(reply_count) + 1, player_count)
        return task.replace(players=reply_count + bisect.bisect_left(counts, True, key=is_rejected))
    return task
