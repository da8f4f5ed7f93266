"""The tables of a study file, and the conversion between their rows and records."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from simulator.arrays import Array
from simulator.core import frames
from simulator.runs.result import Result, to_json_value
from simulator.storage import upgrades
from simulator.storage.database import DatabaseFormat
from simulator.storage.upgrades import IdentityRecord

_VERSION_1 = (
    "CREATE TABLE commands (command TEXT PRIMARY KEY)",
    """CREATE TABLE experiments (
        id INTEGER PRIMARY KEY, fingerprint TEXT UNIQUE NOT NULL, protocol TEXT NOT NULL,
        params TEXT NOT NULL, given TEXT NOT NULL, headline TEXT, inputs TEXT NOT NULL,
        version TEXT NOT NULL, outdated INTEGER NOT NULL
    )""",
    """CREATE TABLE trials (
        experiment INTEGER NOT NULL REFERENCES experiments, seed TEXT NOT NULL,
        trial INTEGER NOT NULL, error TEXT, succeeded INTEGER, rounds INTEGER, bits_up INTEGER,
        bits_down INTEGER, bits_down_broadcast INTEGER, bits_total INTEGER, modelled_seconds REAL,
        metrics TEXT, notes TEXT, standing TEXT, curves BLOB,
        PRIMARY KEY (experiment, seed, trial)
    )""",
)
_VERSION_2 = (
    "ALTER TABLE commands ADD COLUMN checksum INTEGER",
    "ALTER TABLE experiments ADD COLUMN revision INTEGER",
    "ALTER TABLE experiments ADD COLUMN target_metric TEXT",
    "ALTER TABLE experiments ADD COLUMN checksum INTEGER",
    "ALTER TABLE trials ADD COLUMN resolved TEXT",
    "ALTER TABLE trials ADD COLUMN gradient_evaluations INTEGER",
    "ALTER TABLE trials ADD COLUMN checksum INTEGER",
    "CREATE TABLE tunings (record TEXT PRIMARY KEY, checksum INTEGER)",
    "CREATE TABLE environments (record TEXT PRIMARY KEY, checksum INTEGER)",
    # Without a second copy, damage to one experiment's row would lose all its trials.
    """CREATE TABLE experiment_copies (
        id INTEGER PRIMARY KEY, fingerprint TEXT, protocol TEXT, params TEXT, given TEXT,
        headline TEXT, inputs TEXT, version TEXT, outdated INTEGER, revision INTEGER,
        target_metric TEXT, checksum INTEGER
    )""",
    "UPDATE experiments SET revision = 1",
    "INSERT INTO experiment_copies SELECT * FROM experiments",
)
STUDY_FORMAT = DatabaseFormat(
    name="study",
    application_id=0x62747374,  # "btst"
    migrations=(_VERSION_1, _VERSION_2),
    corruption_hint="Copy its undamaged trials with: bittally recover {path} --out NEW_FILE",
)
TABLES = ("commands", "experiments", "experiment_copies", "trials", "tunings", "environments")


@dataclass(frozen=True)
class ExperimentRecord:
    """One experiment of a study.

    Attributes:
        given: The names of the settings that the user specified.
        outdated: A later sweep used other code, other data or another revision of the protocol.
        target_metric: The metric of the task's `Target`, at which runs stop; None if it has none.
    """

    id: int
    protocol: str
    params: dict[str, Any]
    given: list[str]
    headline: str | None
    outdated: bool
    revision: int = 1
    target_metric: str | None = None


@dataclass(frozen=True)
class Trial:
    """One run of an experiment.

    If it failed, `error` gives the reason, and the other results are None, except the `curves` of
    a run that diverged. `resolved` and `gradient_evaluations` are None in trials of 0.1.0.
    """

    experiment: int
    seed: int
    trial: int
    error: str | None = None
    succeeded: bool | None = None
    rounds: int | None = None
    bits_up: int | None = None
    bits_down: int | None = None
    bits_down_broadcast: int | None = None
    bits_total: int | None = None
    modelled_seconds: float | None = None
    metrics: dict[str, Any] | None = None
    notes: list[str] | None = None
    standing: dict[str, Any] | None = None
    curves: dict[str, Array] | None = None
    resolved: dict[str, Any] | None = None
    gradient_evaluations: int | None = None

    @classmethod
    def from_result(cls, experiment: int, result: Result) -> "Trial":
        return cls(
            experiment=experiment,
            seed=result.seed,
            trial=result.trial,
            succeeded=result.succeeded,
            rounds=result.rounds,
            bits_up=result.bits.up,
            bits_down=result.bits.down,
            bits_down_broadcast=result.bits.down_broadcast,
            bits_total=result.bits.total,
            modelled_seconds=result.timing.seconds,
            metrics=to_json_value(result.metrics),
            notes=list(result.notes),
            standing=to_json_value(result.standing),
            curves=result.curves() or None,
            resolved=to_json_value(result.resolved),
            gradient_evaluations=result.gradient_evaluations,
        )


def encode_json(value: Any) -> str:
    return json.dumps(to_json_value(value), default=str)


def _decode_curves(packed: bytes) -> dict[str, Array]:
    curves: dict[str, Array] = frames.unpack(packed)
    if curves and "round" not in curves:
        raise ValueError("curves have no column 'round'")
    return curves


# (encoder, decoder) of the columns for which SQLite has no type. A seed may exceed 64 bits.
_CODECS: dict[str, tuple[Any, Any]] = {
    "seed": (str, int),
    "succeeded": (int, bool),
    "gradient_evaluations": (int, int),
    "curves": (frames.pack, _decode_curves),
    **dict.fromkeys(("metrics", "notes", "standing", "resolved"), (encode_json, json.loads)),
}
_TRIAL_COLUMNS = [field.name for field in fields(Trial)]


def _convert_values(values: Iterable[Any], is_decoding: bool) -> list[Any]:
    return [
        value if value is None or name not in _CODECS else _CODECS[name][is_decoding](value)
        for name, value in zip(_TRIAL_COLUMNS, values, strict=False)
    ]


def encode_trial(trial: Trial) -> list[Any]:
    return _convert_values(vars(trial).values(), is_decoding=False)


def decode_trial(row: Iterable[Any]) -> Trial:
    """Decode a row of any format version; later versions only append columns."""
    return Trial(*_convert_values(row, is_decoding=True))


def _infer_version_1_target_metric(params: dict[str, Any]) -> str:
    """In release 0.1.0, the only target was the setting `until`, which applied to the gap."""
    return "" if params.get("until") is None else "gap"


@dataclass(frozen=True)
class ExperimentRow:
    """A row of the table `experiments`, whose JSON columns are still text."""

    id: int
    fingerprint: str
    protocol: str
    params: str
    given: str
    headline: str | None
    inputs: str
    version: str
    outdated: int
    revision: int = 1
    target_metric: str | None = None  # Empty if the task has no target; None in rows of format 1.

    def to_record(self) -> IdentityRecord:
        params = json.loads(self.params)
        inputs = upgrades.upgrade_inputs(params, json.loads(self.inputs))
        return IdentityRecord(self.protocol, self.revision, params, inputs)

    def to_experiment_record(self) -> ExperimentRecord:
        params = json.loads(self.params)
        renames = upgrades.get_renames([self.protocol, params.get("task")])
        target_metric = self.target_metric
        if target_metric is None:
            target_metric = _infer_version_1_target_metric(params)
        return ExperimentRecord(
            id=self.id,
            protocol=self.protocol,
            params=renames.upgrade_settings(params),
            given=[renames.rename_setting(name) for name in json.loads(self.given)],
            headline=self.headline,
            outdated=bool(self.outdated),
            revision=self.revision,
            target_metric=target_metric or None,
        )
