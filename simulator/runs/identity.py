"""Decides whether stored results belong to an experiment, whichever release stored them."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from simulator.config import registry
from simulator.config.settings import Part, Settings
from simulator.engines.base import iterate_classes
from simulator.engines.checkpoint import Checkpoint
from simulator.errors import InputError
from simulator.experiment import Experiment
from simulator.files.paths import get_bundled_name, list_input_files
from simulator.storage import fingerprints, upgrades
from simulator.storage.upgrades import IdentityRecord


def get_user_classes(classes: Iterable[type]) -> dict[str, type]:
    """The classes that are not part of bittally, by the name that selects them."""
    return {
        registry.get_class_name(cls.kind if issubclass(cls, Part) else "", cls): cls
        for cls in classes
        # A class that is no `Settings` comes from `get_referenced_classes`, as a module does.
        if (issubclass(cls, Part) or not issubclass(cls, Settings))
        and not fingerprints.is_builtin_class(cls)
    }


def compute_code_digests(protocol: Settings) -> dict[str, str]:
    """Digests of the user's classes in a protocol, by class name, wherever their files are."""
    classes = get_user_classes(iterate_classes(protocol)).values()
    return {cls.__qualname__: fingerprints.compute_class_digest(cls) for cls in classes}


def get_renames(protocol_class: type, task_name: Any) -> upgrades.Renames:
    """The renames that apply to a protocol, to its built-in base classes and to its task."""
    bases = filter(fingerprints.is_builtin_class, protocol_class.__mro__)
    return upgrades.get_renames(
        [task_name, *(registry.get_class_name("protocol", b) for b in bases)]
    )


def describe_revision_change(stored: IdentityRecord, revision: int) -> str | None:
    """Why `revision` does not reproduce a stored run; None if it does."""
    if upgrades.find_unchanged_revision(stored, revision) is not None:
        return None
    return (
        f"it was recorded with revision {stored.revision} of {stored.protocol}, and this release "
        f"has revision {revision}, whose messages or results differ"
    )


def is_data_digest(value: Any) -> bool:
    """Whether a value of `Experiment.params` stands for in-memory data."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


class ExperimentIdentity:
    """An experiment's `IdentityRecord`, and its comparison with stored records.

    Args:
        class_digests: A cache, to be shared by the experiments of one sweep.
    """

    def __init__(
        self, experiment: Experiment, class_digests: dict[type, str] | None = None
    ) -> None:
        self.experiment = experiment
        self._user_classes = get_user_classes(experiment.classes)
        class_digests = {} if class_digests is None else class_digests
        for cls in set(self._user_classes.values()) - class_digests.keys():
            class_digests[cls] = fingerprints.compute_class_digest(cls)
        inputs = {name: class_digests[cls] for name, cls in self._user_classes.items()}
        inputs |= dict(_compute_data_digests(experiment.params))
        revision = type(experiment.protocol).revision
        self.record = IdentityRecord(experiment.name, revision, experiment.params, inputs)

    @cached_property
    def fingerprint(self) -> str:
        document = json.dumps(list(vars(self.record).values()), sort_keys=True)
        return hashlib.sha256(document.encode()).hexdigest()

    @cached_property
    def renames(self) -> upgrades.Renames:
        return get_renames(type(self.experiment.protocol), self.experiment.params["task"])

    def matches_input(self, name: str, stored_digest: str | None) -> bool:
        """Whether the class or file called `name` is the one that had `stored_digest`."""
        if stored_digest == self.record.inputs.get(name):
            return True
        if name in self._user_classes:
            cls = self._user_classes[name]
            return stored_digest in upgrades.compute_version_1_class_digests(cls)
        is_unlisted = stored_digest is not None and name not in self.record.inputs
        return is_unlisted and upgrades.is_version_1_builtin_digest(str(stored_digest))

    def find_differences(self, stored: IdentityRecord) -> list[str]:
        """The settings and inputs in which a stored record describes another experiment.

        A setting that the record lacks was added by a later release, and matches at its default.
        """
        if stored.protocol != self.record.protocol:
            return ["protocol"]
        rule = upgrades.find_unchanged_revision(stored, self.record.revision)
        unused_settings = rule.unused_settings if rule else ()
        stored_params = rule.upgrade_values(stored.params) if rule else stored.params
        stored_params, differences = self.renames.upgrade_settings(stored_params), []
        for name in self.record.params.keys() - stored_params.keys():
            # 0.1.0 stored one value for a name that the protocol and the task both declare.
            if (shared_name := name.removeprefix("protocol.")) in stored_params:
                stored_params[name] = stored_params[shared_name]
        for name in stored_params | self.record.params:
            if name in stored_params and self._matches_setting(name, stored_params[name]):
                continue
            may_differ = name not in stored_params or name in unused_settings
            if not (may_differ and self._has_default_value(name)):
                differences.append(name)
        return differences + [
            f"the contents of {name}"
            for name in stored.inputs | self.record.inputs
            if not self.matches_input(name, stored.inputs.get(name))
        ]

    def _matches_setting(self, name: str, stored_value: Any) -> bool:
        if name not in self.record.params:
            return False
        if stored_value == self.record.params[name]:
            return True
        if not (is_data_digest(stored_value) and is_data_digest(self.record.params[name])):
            return False
        # Version 1 files hold a pickle digest of in-memory data.
        data = (
            self.experiment.task.flatten_values() | self.experiment.protocol.flatten_values()
        ).get(name)
        return bool(stored_value.endswith(f" {fingerprints.compute_pickle_digest(data)[:16]}>"))

    def _has_default_value(self, name: str) -> bool:
        experiment = self.experiment
        if name not in experiment.get_explicit_settings():
            return True
        groups = experiment.protocol, experiment.task, experiment.conditions, experiment.network
        owner = next((g for g in groups if name.partition(".")[0] in g.fields()), None)
        return owner is not None and _equals_default(owner, name, experiment.protocol.defaults)


class RunIdentity(ExperimentIdentity):
    """The identity of a checkpoint: one trial of an experiment, whenever it stops."""

    def __init__(self, experiment: Experiment, seed: int, trial: int) -> None:
        super().__init__(experiment)
        scoring_settings = {"rounds", *experiment.task.scoring_settings}
        params = {k: v for k, v in experiment.params.items() if k not in scoring_settings}
        self.record = dataclasses.replace(
            self.record, params={"seed": seed, "trial": trial} | params
        )

    def require_match(
        self, stored: IdentityRecord, path: Path, environment: Mapping[str, str]
    ) -> None:
        """Raise `InputError` unless this run can continue the checkpoint in `path`."""
        reason = describe_revision_change(stored, self.record.revision)
        if reason is None and environment == upgrades.VERSION_1_ENVIRONMENT:
            reason = upgrades.find_version_1_incompatibility(self._user_classes.values())
        if reason is not None and stored.protocol == self.record.protocol:
            raise InputError(
                f"Cannot continue {path}: {reason}. The file is unchanged: continue it with "
                f"bittally {environment['bittally']}, or choose another file."
            )
        if differences := self.find_differences(stored):
            raise InputError(
                f"{path} is the checkpoint of another run: it differs in "
                f"{', '.join(differences[:5])}. Repeat the first command, or choose another file."
            )


def open_checkpoint(path: Path, experiment: Experiment, seed: int, trial: int) -> Checkpoint:
    """Create the checkpoint of this trial, or open it if it belongs to this trial."""
    return Checkpoint(path, RunIdentity(experiment, seed, trial))


def _equals_default(owner: Settings, key: str, overrides: Mapping[str, Any]) -> bool:
    name, _, nested_key = key.partition(".")
    value, field = getattr(owner, name), owner.fields()[name]
    if nested_key:
        nested_overrides = {nested_key: overrides[key]} if key in overrides else {}
        return _equals_default(value, nested_key, nested_overrides)
    default = overrides.get(name, field.default)
    if default is dataclasses.MISSING:
        return False
    default = field.convert(default)
    if type(value) is not type(default):
        return False
    if isinstance(value, Part):
        value, default = value.get_name(), default.get_name()
    return fingerprints.compute_value_digest(value) == fingerprints.compute_value_digest(default)


def find_input_paths(params: Mapping[str, Any]) -> Iterator[tuple[str, list[Path]]]:
    """Each file or directory that a setting names, with the files that are read for it."""
    for key, value in params.items():
        if not isinstance(value, str):
            continue
        path, is_data = os.path.expanduser(value), key in upgrades.DATA_SETTINGS
        if os.path.isfile(path):
            yield path, list_input_files(Path(path)) if is_data else [Path(path)]
        elif is_data and os.path.isdir(path) and not _is_installed_name(value):
            yield path, [file for file in list_input_files(Path(path)) if file.is_file()]


def _compute_data_digests(params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """(name, digest) of the files and directories that settings name, and of replaced data sets."""
    for key, value in params.items():
        edition = upgrades.BUNDLED_EDITIONS.get(get_bundled_name(value) or "")
        if edition and key in upgrades.DATA_SETTINGS:
            yield value, edition
        for path, files in find_input_paths({key: value}):
            digests = [fingerprints.compute_file_digest(str(file)) for file in files]
            if os.path.isfile(path):
                yield from zip([path, *map(str, files[1:])], digests, strict=True)
            else:
                names = (file.name for file in files)
                yield path, fingerprints.hash_repr(list(zip(names, digests, strict=True)))


def _is_installed_name(name: str) -> bool:
    """Whether `name` selects a generator or a bundled set, even if a directory has that name."""
    source_kinds = [kind for kind in registry.get_kinds() if kind.endswith("source")]
    if name.lower() == "synthetic" or get_bundled_name(name):
        return True
    return any(name in registry.get_names(kind) for kind in source_kinds)
