"""SQLite files with a format version, a verified structure and a checksum in every row.

The SQL is restricted to what SQLite 3.7.17 accepts: no RETURNING, UPSERT or DROP COLUMN.
"""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from simulator.core import frames
from simulator.errors import InputError
from simulator.storage.atomic_write import make_write_error

_APPLICATION_ID_BYTES = slice(68, 72)
_WRITE_ERROR_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)


class CorruptionError(sqlite3.DatabaseError):
    """The contents of a database fail verification."""


@dataclass(frozen=True)
class DatabaseFormat:
    """A kind of SQLite file.

    Attributes:
        migrations: Element i holds the statements that turn version i into version i + 1. An
            empty database is version 0, so new and migrated files have the same schema.
        corruption_hint: What to do with a damaged file; may contain `{path}`.
    """

    name: str
    application_id: int
    migrations: tuple[tuple[str, ...], ...]
    corruption_hint: str

    @property
    def version(self) -> int:
        return len(self.migrations)

    def migrate(self, db: sqlite3.Connection, from_version: int) -> None:
        """Bring the schema to the current version, within the caller's transaction."""
        for statements in self.migrations[from_version:]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {self.application_id}")
        db.execute(f"PRAGMA user_version = {self.version}")

    def read_version(self, db: sqlite3.Connection, path: Path | None) -> int:
        """The format version of a file of this kind; 0 for an empty database."""
        application_id = read_scalar(db, "PRAGMA application_id")
        if not application_id and not read_scalar(db, "SELECT count(*) FROM sqlite_master"):
            return 0
        if application_id != self.application_id:
            raise InputError(f"{path} is not a bittally {self.name}. Choose another file.")
        version: int = read_scalar(db, "PRAGMA user_version")
        if version > self.version:
            raise InputError(
                f"{path} has {self.name} format {version}, so it was written by a newer bittally. "
                "Upgrade to read it."
            )
        if version < 1:
            raise CorruptionError(f"invalid format version {version}")
        return version

    def verify_structure(self, db: sqlite3.Connection, version: int) -> None:
        """Check the schema, the b-trees, and that every index agrees with its table."""
        for table, columns in _get_schema(self, version).items():
            if _read_columns(db, table) != columns:
                raise CorruptionError(f"table {table} has an invalid schema")
        if (report := read_scalar(db, "PRAGMA integrity_check(1)")) != "ok":
            raise CorruptionError(report.splitlines()[-1])

    def get_columns(self, table: str, version: int | None = None) -> list[str]:
        """A table's column names without `checksum`; empty if `version` lacks the table."""
        columns = _get_schema(self, version or self.version).get(table, [])
        return [column[1] for column in columns if column[1] != "checksum"]

    @contextlib.contextmanager
    def translate_errors(self, path: Path | None) -> Iterator[None]:
        """Turn an SQLite error into an `InputError` that names `path` and the cause."""
        try:
            yield
        except sqlite3.Error as error:
            raise self.make_error(path, error) from error

    def make_error(self, path: Path | None, error: sqlite3.Error) -> InputError:
        label = path or f"the temporary {self.name}"
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The primary result code.
        if code in _WRITE_ERROR_CODES:
            return make_write_error(label, error)
        if code == sqlite3.SQLITE_BUSY:
            return InputError(f"The {self.name} {label} is locked by another process.")
        if code == sqlite3.SQLITE_NOTADB and path is not None and not self.matches_header(path):
            return InputError(f"{path} is not a bittally {self.name}. Choose another file.")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_TOOBIG) or path is None:
            return InputError(f"Cannot use {label} as a {self.name}: {error}.")
        hint = self.corruption_hint.format(path=path)
        return InputError(f"The {self.name} {path} is damaged ({error}). {hint}")

    def matches_header(self, path: Path) -> bool:
        """Whether the file header holds this format's application ID."""
        with path.open("rb") as file:
            return file.read(100)[_APPLICATION_ID_BYTES] == self.application_id.to_bytes(4)


@cache
def _get_schema(database_format: DatabaseFormat, version: int) -> dict[str, list[Any]]:
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        for statements in database_format.migrations[:version]:
            db.executescript(";".join(statements))
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {table: _read_columns(db, table) for (table,) in tables}


def _read_columns(db: sqlite3.Connection, table: str) -> list[Any]:
    return db.execute(f"PRAGMA table_info({table})").fetchall()


@contextlib.contextmanager
def detect_corruption() -> Iterator[None]:
    """Report a failure to decode stored bytes as a `CorruptionError`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError) as error:
        raise CorruptionError(f"undecodable contents: {type(error).__name__}") from error


def connect(target: Path | str, timeout: float) -> sqlite3.Connection:
    """A connection without implicit transactions, which can compute row checksums."""
    # An absolute path is never interpreted as a URI or as ":memory:".
    name = target.absolute() if isinstance(target, Path) else target
    db = sqlite3.connect(name, timeout=timeout, isolation_level=None)
    db.create_function("row_checksum", -1, lambda *values: compute_row_checksum(values))
    return db


@contextlib.contextmanager
def begin_transaction(db: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    """Commit the block's statements together, or roll them all back."""
    db.execute(f"BEGIN {mode}")
    with db:
        yield


def read_scalar(db: sqlite3.Connection, query: str, parameters: Sequence[Any] = ()) -> Any:
    return db.execute(query, parameters).fetchone()[0]


def compute_row_checksum(values: Iterable[Any]) -> int:
    return zlib.crc32(frames.pack(list(values)))


def write_rows(
    db: sqlite3.Connection, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Insert or replace rows, with checksums of the values as SQLite has converted them."""
    names = ", ".join(columns)
    insert = f"REPLACE INTO {table} ({names}) VALUES ({', '.join('?' * len(columns))})"
    update = f"UPDATE {table} SET checksum = row_checksum({names}) WHERE rowid = ?"
    for row in rows:
        db.execute(update, (db.execute(insert, row).lastrowid,))


def verify_rows(db: sqlite3.Connection, table: str, columns: Sequence[str]) -> None:
    for *values, checksum in db.execute(f"SELECT {', '.join(columns)}, checksum FROM {table}"):
        if compute_row_checksum(values) != checksum:
            raise CorruptionError(f"checksum mismatch in table {table}")
