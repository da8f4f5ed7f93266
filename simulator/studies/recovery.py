"""Copies the undamaged rows of a damaged study into a new file."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.storage import database
from simulator.storage.atomic_write import make_write_error, replace_atomically
from simulator.studies.store import open_store
from simulator.studies.store_schema import STUDY_FORMAT, ExperimentRow, decode_trial

_PAGE_SIZE_BYTES = slice(16, 18)  # Fields of SQLite's file header.
_PAGE_COUNT_BYTES = slice(28, 32)
_MIN_ROW_BYTES = 32
_READ_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError)


@dataclass(frozen=True)
class Recovery:
    """The outcome of `recover_study`.

    Attributes:
        trial_count: The trials in the new file.
        is_verified: They matched their checksums. Studies of 0.1.0 have none, so their rows are
            only checked to be decodable.
    """

    trial_count: int
    is_verified: bool


def _scan_rows(db: sqlite3.Connection, query: str, max_row_count: int) -> Iterator[Any]:
    """Yield every readable row of a query on one table; some may be repeated."""
    try:
        yield from db.execute(query)
    except _READ_ERRORS:
        # A scan ends at the first damaged page, whereas a lookup reads only the pages on its path.
        for rowid in range(1, max_row_count + 1):
            with contextlib.suppress(*_READ_ERRORS):
                yield from db.execute(f"{query} WHERE rowid = ?", (rowid,))


def _upgrade_version_1_row(table: str, row: Any) -> list[Any] | None:
    """Return the row with the current columns; None if it cannot be decoded."""
    try:
        with database.detect_corruption():
            if table == "experiments":
                experiment = ExperimentRow(*row)
                experiment.to_experiment_record(), experiment.to_record()
                return list(vars(experiment).values())
            if table == "trials":
                decode_trial(row)
    except database.CorruptionError:
        return None
    return [*row, *[None] * (len(STUDY_FORMAT.get_columns(table)) - len(row))]


def _read_valid_rows(path: Path, table: str, version: int) -> Iterator[Any]:
    columns = STUDY_FORMAT.get_columns(table, version)
    if not columns:
        return
    query = f"SELECT {', '.join(columns + ['checksum'] * (version > 1))} FROM {table}"
    with contextlib.closing(database.connect(path, timeout=0)) as db:
        db.text_factory = lambda text: text.decode(errors="replace")
        try:
            db.execute(f"{query} LIMIT 0")
        except _READ_ERRORS:
            return
        for row in _scan_rows(db, query, path.stat().st_size // _MIN_ROW_BYTES):
            if version == 1:
                yield from filter(None, [_upgrade_version_1_row(table, row)])
            elif database.compute_row_checksum(row[:-1]) == row[-1]:
                yield row[:-1]


def _read_format_version(path: Path) -> int:
    """Return the format version. Checksums are required unless the file is provably format 1."""
    with contextlib.closing(database.connect(path, timeout=0)) as db:
        with contextlib.suppress(*_READ_ERRORS):
            if database.read_scalar(db, "PRAGMA user_version") == 1 and not database.read_scalar(
                db, "SELECT count(*) FROM sqlite_master WHERE name = 'experiment_copies'"
            ):
                return 1
        return STUDY_FORMAT.version


def _copy_with_new_first_page(path: Path, copy_path: Path) -> None:
    """Copy a study with the header and schema of a new one, whose tables have the same roots."""
    with open_store(copy_path, create=True):
        pass
    template = copy_path.read_bytes()
    first_page = bytearray(template[: int.from_bytes(template[_PAGE_SIZE_BYTES])])
    first_page[_PAGE_COUNT_BYTES] = bytes(4)  # SQLite then derives it from the file size.
    shutil.copyfile(path, copy_path)
    with copy_path.open("r+b") as file:
        file.write(first_page)


def _copy_valid_rows(source_paths: list[Path], version: int, output_path: Path) -> int:
    with open_store(output_path, create=True) as store, store.begin_transaction():
        for source_path in source_paths:
            for table in ("commands", "tunings", "environments"):
                store.write_rows(table, _read_valid_rows(source_path, table, version))
            for table in ("experiment_copies", "experiments"):
                rows = list(_read_valid_rows(source_path, table, version))
                store.write_rows("experiments", rows)
                store.write_rows("experiment_copies", rows)
        experiment_ids = {experiment.id for experiment in store.read_experiments()}
        for source_path in source_paths:
            trial_rows = _read_valid_rows(source_path, "trials", version)
            store.write_rows("trials", (row for row in trial_rows if row[0] in experiment_ids))
        return store.count_trials()


def recover_study(path: str | os.PathLike[str], out: str | os.PathLike[str]) -> Recovery:
    """Copy the undamaged trials of a study into a new one. A sweep then reruns the others.

    Args:
        path: The damaged study, which is not modified.
        out: The new study; it must not exist.

    Returns:
        The number of recovered trials, and whether checksums verified them.

    >>> from simulator import sweep
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = sweep("send-sample", n=4, trials=2, jobs=1, out=f"{directory}/old.db")
    ...     recover_study(f"{directory}/old.db", f"{directory}/new.db")
    Recovery(trial_count=2, is_verified=True)
    """
    path, out = Path(path), Path(out)
    if not path.is_file():
        raise InputError(f"No such file: {path}")
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is never overwritten. Choose another name.")
    with (
        replace_atomically(out) as temporary_path,
        tempfile.TemporaryDirectory(prefix=".recover-", dir=temporary_path.parent) as directory,
    ):
        version, copy_path = _read_format_version(path), Path(directory) / "copy.db"
        try:
            _copy_with_new_first_page(path, copy_path)
            trial_count = _copy_valid_rows([copy_path, path], version, temporary_path)
        except InputError as error:  # It names a temporary file.
            if not isinstance(error.__cause__, sqlite3.Error):
                raise
            raise make_write_error(out, error.__cause__) from error
        if not trial_count:
            raise InputError(f"{path} holds no recoverable trial of a bittally study.")
    return Recovery(trial_count, is_verified=version > 1)
