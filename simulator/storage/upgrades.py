"""Everything that is specific to files of earlier releases, apart from SQL migrations.

A change of a built-in that stored files can observe gets an entry in `UNCHANGED_REVISIONS`,
`RENAMES` or `BUNDLED_EDITIONS`. Readers pass what they load through this module.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from simulator.config import user_code
from simulator.core import frames
from simulator.core.player_runtime import BLACKBOARD_KEY, Snapshot
from simulator.storage import fingerprints

# Version 1 of every format was written by this release, and records nothing else about it.
VERSION_1_ENVIRONMENT = {"bittally": "0.1.0"}
_VERSION_1_INPUT_PREFIX = "the contents of "
# The largest number of classes from `protocols` in the MRO of a built-in of 0.1.0.
_VERSION_1_MAX_BASE_COUNT = 7


@dataclass(frozen=True)
class IdentityRecord:
    """What stored results depend on.

    Attributes:
        inputs: Digests of users' classes and data files, by name.
    """

    protocol: str
    revision: int
    params: dict[str, Any]
    inputs: dict[str, str]


@dataclass(frozen=True)
class UnchangedRevision:
    """Settings for which two revisions of a protocol give the same messages and results.

    Attributes:
        applies_to: Takes the stored settings.
        unused_settings: Settings without effect there, whose defaults may therefore change.
        renamed_values: The current value for each (setting, stored value) that has another name.
    """

    applies_to: Callable[[Mapping[str, Any]], bool]
    unused_settings: frozenset[str] = frozenset()
    renamed_values: Mapping[tuple[str, Any], Any] = field(default_factory=dict)

    def upgrade_values(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return dict(params) | {
            name: new for (name, old), new in self.renamed_values.items() if params.get(name) == old
        }


@dataclass(frozen=True)
class Renames:
    """Old names mapped to current ones. An old name must never be used again in its scope.

    Attributes:
        scope: Names of protocols and tasks. A protocol's name also covers its subclasses.
    """

    scope: frozenset[str] = frozenset()
    settings: Mapping[str, str] = field(default_factory=dict)
    steps: Mapping[str, str] = field(default_factory=dict)
    state_keys: Mapping[str, str] = field(default_factory=dict)

    def rename_setting(self, key: str) -> str:
        """The current name of `key`. Renaming `part` also renames `part.name`."""
        name, dot, nested_name = key.partition(".")
        return self.settings.get(key, self.settings.get(name, name) + dot + nested_name)

    def upgrade_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {self.rename_setting(key): value for key, value in settings.items()}

    def upgrade_log(self, entries: Iterator[bytes]) -> Iterator[bytes]:
        return map(self._upgrade_entry, entries) if self.steps else entries

    def upgrade_snapshot(self, snapshot: Snapshot) -> Snapshot:
        if not self.steps and not self.state_keys:
            return snapshot
        return {
            block: frames.pack(self._upgrade_block(block, frames.unpack(packed)))
            for block, packed in snapshot.items()
        }

    def _upgrade_entry(self, entry: bytes) -> bytes:
        if not is_request(frames.unpack(entry)):
            return entry
        request = frames.unpack_request(entry)
        step = (
            self.steps.get(request.step, request.step)
            if type(request.step) is str
            else request.step
        )
        return frames.pack_request(
            request._replace(step=step, posts=self._upgrade_posts(request.posts))
        )

    def _upgrade_posts(self, posts: list[Any]) -> list[Any]:
        return [(self.steps.get(step, step), *fields) for step, *fields in posts]

    def _upgrade_block(self, block: int, contents: list[Any]) -> list[Any]:
        if block == BLACKBOARD_KEY:
            return self._upgrade_posts(contents)
        state, stored_messages = contents
        renamed_messages = {}
        for key, message in stored_messages.items():
            step, direction = key.split(" ")
            renamed_messages[f"{self.steps.get(step, step)} {direction}"] = message
        return [{self.state_keys.get(k, k): rows for k, rows in state.items()}, renamed_messages]


def _is_plain_gradient_descent(params: Mapping[str, Any]) -> bool:
    return (
        isinstance(params.get("step"), float)
        and params.get("precondition") in ("none", "center")
        and params.get("compressor") in ("float32", "float64")
        and params.get("downlink") in ("float32", "float64")
        and params.get("participation") == 1
        and not params.get("dropout")
    )


# By (protocol, stored revision, current revision). Subclasses are not covered.
UNCHANGED_REVISIONS = {
    # A user's compressor may subclass qsgd, top-k, rand-k or drive, whose messages have changed.
    ("one-shot", 1, 2): UnchangedRevision(
        lambda params: (
            params.get("compressor") in ("float16", "float32", "float64", "sign", "natural")
        )
    ),
    ("gd", 1, 2): UnchangedRevision(
        _is_plain_gradient_descent,
        unused_settings=frozenset({"statistics_bits"}),
        renamed_values={
            ("feedback", "true"): "ef14",
            ("feedback", "false"): "none",
        },
    ),
}
RENAMES: list[Renames] = []
# Bundled data sets whose contents have changed since 0.1.0. The text stands in for a digest.
BUNDLED_EDITIONS = {"alice": "edition 2"}
DATA_SETTINGS = ("data", "test_data", "source", "reference", "points")


def is_request(fields: list[Any] | dict[str, Any]) -> bool:
    """Whether an unpacked log entry is a request; only a request ends in a list."""
    return isinstance(fields, list) and isinstance(fields[-1], list)


def get_renames(scope: Collection[Any]) -> Renames:
    """The combined renames for these names of protocols and tasks."""
    matches = [renames for renames in RENAMES if any(name in scope for name in renames.scope)]
    return Renames(
        settings={old: new for match in matches for old, new in match.settings.items()},
        steps={old: new for match in matches for old, new in match.steps.items()},
        state_keys={old: new for match in matches for old, new in match.state_keys.items()},
    )


def find_unchanged_revision(stored: IdentityRecord, revision: int) -> UnchangedRevision | None:
    """The reason why `revision` reproduces the stored run; None if it may not."""
    if stored.revision == revision:
        return UnchangedRevision(lambda params: True)
    rule = UNCHANGED_REVISIONS.get((stored.protocol, stored.revision, revision))
    return rule if rule is not None and rule.applies_to(stored.params) else None


def upgrade_inputs(params: Mapping[str, Any], inputs: dict[str, str]) -> dict[str, str]:
    """Stored digests, with the first edition of bundled sets for which none is stored."""
    names = (str(params.get(key)) for key in DATA_SETTINGS)
    return {n: "edition 1" for n in names if n.strip().lower() in BUNDLED_EDITIONS} | inputs


def upgrade_transcript_header(header: dict[str, Any]) -> dict[str, Any]:
    if header["version"] == 1:
        header = header | {"revision": 1, "code": {}, "environment": VERSION_1_ENVIRONMENT}
        if header["params"]["task"] == "optimization":
            header["public"] = {
                "byzantine": 0,
                "dtype": "float64",
                "layout": (("weights", (header["public"]["d"],)),),
                "buffer_count": 0,
                "network": False,
            } | header["public"]
    return header


def upgrade_checkpoint_identity(document: dict[str, Any], version: int) -> IdentityRecord:
    if version > 1:
        return IdentityRecord(**document)
    params, inputs = {}, {}
    for key, value in document.items():
        if key.startswith(_VERSION_1_INPUT_PREFIX):
            inputs[key.removeprefix(_VERSION_1_INPUT_PREFIX)] = value
        else:
            params[key] = value
    return IdentityRecord(params.pop("protocol"), 1, params, upgrade_inputs(params, inputs))


@cache
def _load_version_1_source_digests() -> dict[str, list[str]]:
    """For each package of `protocols`, the SHA-256 of its source files in 0.1.0."""
    resource = resources.files("simulator.storage") / "source_digests_0_1_0.json"
    return dict(json.loads(resource.read_bytes()))


def find_version_1_incompatibility(classes: Iterable[type]) -> str | None:
    """Why users' classes may behave differently than in 0.1.0, although their code is the same."""
    for cls in classes:
        script_classes = [base for base in cls.__mro__ if base.__module__ == "__main__"]
        if any(
            b".subset(" in file.text for file in user_code.collect_sources([cls]).values()
        ) or any(
            "subset" in fingerprints.describe_base_class(base, set()) for base in script_classes
        ):
            return f"{cls.__name__} calls subset(), whose order has changed since bittally 0.1.0"
    return None


@cache
def compute_version_1_class_digests(cls: type) -> frozenset[str]:
    """The digests that 0.1.0 may have stored for a class whose own code is unchanged.

    A checkpoint's digest covered users' code only. A study's also covered the package of each
    installed base class, including the built-in protocols, whose hierarchy may differ today.
    """
    if find_version_1_incompatibility([cls]):
        return frozenset()
    source_digest = fingerprints.compute_source_digest(cls)
    script_parts = []
    leading_parts: list[Any] = []
    trailing_parts: list[Any] = []
    seen_ids: set[int] = set()
    is_trailing = False
    for base in cls.__mro__:
        if fingerprints.is_builtin_class(base):
            is_trailing = True
            continue
        part = fingerprints.describe_base_class(base, seen_ids)
        (trailing_parts if is_trailing or base is object else leading_parts).append(part)
        if base.__module__ == "__main__":
            script_parts.append(part)
    candidates = [script_parts] + [
        [*leading_parts, *[package_digests] * base_count, *trailing_parts]
        for package_digests in _load_version_1_source_digests().values()
        for base_count in range(_VERSION_1_MAX_BASE_COUNT + 1)
    ]
    return frozenset(fingerprints.hash_repr([source_digest, *parts]) for parts in candidates)


def is_version_1_builtin_digest(digest: str) -> bool:
    """Whether 0.1.0 stored this digest for one of its own classes."""
    return digest in compute_version_1_class_digests(object)
