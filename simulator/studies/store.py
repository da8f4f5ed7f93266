"""The study file: an SQLite database of experiments and their trials."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.experiment import Experiment
from simulator.runs.identity import ExperimentIdentity
from simulator.storage import database
from simulator.storage.environment import get_environment
from simulator.studies.store_matching import assign_rows
from simulator.studies.store_schema import (
    STUDY_FORMAT,
    TABLES,
    ExperimentRecord,
    ExperimentRow,
    Trial,
    decode_trial,
    encode_json,
    encode_trial,
)

__all__ = ["ExperimentRecord", "FinishedTrials", "Store", "Trial", "open_store"]

_LOCK_TIMEOUT_SECONDS = 60


class FinishedTrials:
    """A set of (experiment id, trial index) pairs that takes one byte per trial."""

    def __init__(self, pairs: Iterable[tuple[int, int]]) -> None:
        self._flags: dict[int, bytearray] = defaultdict(bytearray)
        for experiment_id, trial in pairs:
            flags = self._flags[experiment_id]
            flags.extend(bytes(max(0, trial + 1 - len(flags))))
            flags[trial] = 1

    def __contains__(self, pair: tuple[int, int]) -> bool:
        flags = self._flags.get(pair[0], b"")
        return pair[1] < len(flags) and flags[pair[1]] == 1

    def count_trials(self, experiment_ids: Iterable[int], trial_count: int) -> int:
        """Count the pairs of these experiments whose trial index is below `trial_count`."""
        return sum(self._flags[id_].count(1, 0, trial_count) for id_ in experiment_ids)


class Store:
    """An open study file. Each method that writes is one transaction."""

    def __init__(self, db: sqlite3.Connection, version: int) -> None:
        self._db, self._version = db, version

    def register_experiments(self, experiments: Sequence[Experiment], command: str) -> list[int]:
        """Return the experiments' ids; mark rows of other code, data or revision as outdated."""
        class_digests: dict[type, str] = {}
        identities = [ExperimentIdentity(experiment, class_digests) for experiment in experiments]
        with self.begin_transaction():
            self._add_unique_text("commands", command)
            self._add_unique_text("environments", encode_json(get_environment()))
            ids, changed_rows = assign_rows(identities, self._read_experiment_rows())
            for table in ("experiments", "experiment_copies"):
                self.write_rows(table, (list(vars(row).values()) for row in changed_rows))
        return ids

    def read_finished_trials(self, seed: int) -> FinishedTrials:
        """Return the (experiment, trial) pairs that ran without an error."""
        query = "SELECT experiment, trial FROM trials WHERE seed = ? AND error IS NULL"
        return FinishedTrials(self._db.execute(query, (str(seed),)))

    def add_trials(self, trials: Iterable[Trial]) -> None:
        rows = [encode_trial(trial) for trial in trials]
        with self.begin_transaction():
            self.write_rows("trials", rows)

    def add_tuning(self, record: Mapping[str, Any]) -> None:
        """Store the JSON record of one tuning, unless an equal record is stored already."""
        with self.begin_transaction():
            self._add_unique_text("tunings", encode_json(dict(record)))

    def get_tunings(self) -> list[dict[str, Any]]:
        return [json.loads(record) for (record,) in self._select_rows("tunings")]

    def get_environments(self) -> list[dict[str, str]]:
        """Return the distinct environment records of the sweeps that wrote this study."""
        return [json.loads(record) for (record,) in self._select_rows("environments")]

    def read_commands(self) -> list[str]:
        return [command for (command,) in self._select_rows("commands")]

    def read_experiments(self) -> list[ExperimentRecord]:
        with database.detect_corruption():
            return [row.to_experiment_record() for row in self._read_experiment_rows()]

    def read_trials(
        self,
        experiment_ids: Collection[int] | None = None,
        seed: int | None = None,
        trial_count: int | None = None,
    ) -> Iterator[Trial]:
        """Stream the trials in order of experiment, seed and index. Other rows are not decoded.

        Args:
            experiment_ids, seed, trial_count: If given, select the trials of these experiments,
                with this seed, and with an index below this count.
        """
        conditions = {"seed = ?": None if seed is None else str(seed), "trial < ?": trial_count}
        conditions = {text: value for text, value in conditions.items() if value is not None}
        clause = f"WHERE {' AND '.join(['experiment = ?', *conditions])} ORDER BY seed, trial"
        if experiment_ids is None:
            experiment_ids = [row.id for row in self._read_experiment_rows()]
        with database.detect_corruption():
            for id_ in sorted(experiment_ids):
                rows = self._select_rows("trials", clause, (id_, *conditions.values()))
                yield from map(decode_trial, rows)

    def count_trials(self) -> int:
        return int(database.read_scalar(self._db, "SELECT count(*) FROM trials"))

    def begin_transaction(self) -> contextlib.AbstractContextManager[None]:
        return database.begin_transaction(self._db)

    def write_rows(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        """Insert or replace encoded rows, within the caller's transaction."""
        database.write_rows(self._db, table, STUDY_FORMAT.get_columns(table), rows)

    def _select_rows(
        self, table: str, clause: str = "ORDER BY rowid", parameters: Sequence[Any] = ()
    ) -> Iterable[Any]:
        columns = ", ".join(STUDY_FORMAT.get_columns(table, self._version))
        if not columns:
            return ()
        return self._db.execute(f"SELECT {columns} FROM {table} {clause}", parameters)

    def _read_experiment_rows(self) -> list[ExperimentRow]:
        return [ExperimentRow(*row) for row in self._select_rows("experiments")]

    def _add_unique_text(self, table: str, text: str) -> None:
        [column] = STUDY_FORMAT.get_columns(table)
        query = f"SELECT count(*) FROM {table} WHERE {column} = ?"
        if not database.read_scalar(self._db, query, (text,)):
            self.write_rows(table, [(text,)])


def _verify_study(db: sqlite3.Connection, path: Path | None) -> int:
    """Verify the whole file, and return its format version."""
    with database.detect_corruption(), database.begin_transaction(db, "DEFERRED"):
        version = STUDY_FORMAT.read_version(db, path)
        if version:
            STUDY_FORMAT.verify_structure(db, version)
        if version > 1:
            for table in TABLES:
                database.verify_rows(db, table, STUDY_FORMAT.get_columns(table, version))
    return version


def _migrate_study(db: sqlite3.Connection, path: Path | None) -> None:
    with database.begin_transaction(db):
        # The version is read under the write lock, since another sweep may have migrated the file.
        version = STUDY_FORMAT.read_version(db, path)
        if version < STUDY_FORMAT.version:
            STUDY_FORMAT.migrate(db, version)
            for table in TABLES:
                columns = ", ".join(STUDY_FORMAT.get_columns(table))
                db.execute(f"UPDATE {table} SET checksum = row_checksum({columns})")


@contextlib.contextmanager
def open_store(path: Path | None, create: bool) -> Iterator[Store]:
    """Open and verify the study in `path`, or with None a new one in memory.

    Args:
        create: Open for writing: create the file, or migrate it to the current format version.
            Otherwise the file is not modified.
    """
    if path is not None and not create and not path.is_file():
        raise InputError(f"No such file: {path}")
    with (
        STUDY_FORMAT.translate_errors(path),
        contextlib.closing(database.connect(path or ":memory:", _LOCK_TIMEOUT_SECONDS)) as db,
    ):
        version = _verify_study(db, path)
        if create and version < STUDY_FORMAT.version:
            _migrate_study(db, path)
            version = STUDY_FORMAT.version
        if not version:
            raise InputError(f"{path} is empty, and not a bittally study.")
        yield Store(db, version)
