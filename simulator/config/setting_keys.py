"""Assigns each key of an experiment's settings to exactly one owner."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from simulator.config.settings import Part, Settings
from simulator.errors import InputError, format_suggestion

# The owners, in the order of `SettingKeys.classes`.
OWNERS = ("protocol", "task", "run", "network")


class SettingKeys:
    """The keys of the settings that a protocol, a task, the run and the network declare.

    A setting's key is its name. If several owners declare a name, the last in `OWNERS` keeps it,
    and the keys of the others are `protocol.NAME` and `task.NAME`.

    Attributes:
        keys: For each class, the key of each of its settings, by name.
    """

    def __init__(self, classes: Sequence[type[Settings]]) -> None:
        self.classes = classes
        self.keys: list[dict[str, str]] = []
        self._owners: dict[str, tuple[int, str]] = {}
        for index, cls in reversed(list(enumerate(classes))):
            keys = {
                name: f"{OWNERS[index]}.{name}" if name in {"task", *self._owners} else name
                for name in cls.get_setting_names()
            }
            self._owners |= {key: (index, name) for name, key in keys.items()}
            self.keys.insert(0, keys)

    def parse_key(self, key: str) -> tuple[int, str] | None:
        """The index of the owner of `key` and the key's name there, or None if it has no owner."""
        parts = key.split(".")
        for length in (2, 1):
            if owner := self._owners.get(".".join(parts[:length])):
                return owner[0], ".".join([owner[1], *parts[length:]])
        return None

    def select_settings(self, index: int, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The items of `settings` that belong to `classes[index]`, under their names there."""
        parsed = [(self.parse_key(key), value) for key, value in settings.items()]
        return {owner[1]: value for owner, value in parsed if owner and owner[0] == index}

    def flatten_settings(self, index: int, instance: Settings) -> dict[str, Any]:
        """Return `instance.flatten_values()` under the keys of `classes[index]`."""
        items = [(name.partition("."), value) for name, value in instance.flatten_values().items()]
        return {self.keys[index][name] + dot + rest: value for (name, dot, rest), value in items}

    def reject_ambiguous_keys(self, index: int, given: Mapping[str, Any]) -> None:
        """Raise if `given` has a shared name, but not its key for `classes[index]`."""
        for name, key in self.keys[index].items():
            if name in given and key not in given and name != "task":
                raise InputError(
                    f"{name}= sets the {OWNERS[self._owners[name][0]]}'s setting, and "
                    f"{self.classes[index].__name__} declares its own {name}: set that one with "
                    f"{key}=, or rename it."
                )

    def iterate_part_classes(self, given: Mapping[str, Any]) -> Iterator[tuple[str, type[Part]]]:
        """Yield the key and the class of each part that `given` or a default selects."""
        for cls, keys in zip(self.classes, self.keys, strict=True):
            for name, key in keys.items():
                field = cls.fields()[name]
                value = given.get(key, field.default)
                for choice in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(choice, Part):
                        yield key, type(choice)
                    elif field.part and isinstance(choice, str | type):
                        with suppress(InputError):  # It names a data file, or fails later.
                            yield key, field.part.find(choice)


def explain_unknown_key(
    key: str, candidates: Sequence[SettingKeys], given: Mapping[str, Any] | None = None
) -> str:
    """Return a hint for a key that none of `candidates` declares, among the settings `given`."""
    for cls in (cls for keys in candidates for cls in keys.classes):
        if hint := cls.explain_missing_annotation(key.split(".")[0]):
            return hint
    nested_keys = {
        f"{part_key}.{key}"
        for keys in candidates
        for part_key, part_class in keys.iterate_part_classes(given or {})
        if key in part_class.get_setting_names()
    }
    if nested_keys:
        return f"Did you mean {' or '.join(map(repr, sorted(nested_keys)))}?"
    known = {key for candidate in candidates for keys in candidate.keys for key in keys.values()}
    return format_suggestion(key, {"task", *known})
