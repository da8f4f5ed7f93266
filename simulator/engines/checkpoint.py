"""The checkpoint file: an SQLite database of the message log and the players' state.

Log entries are added to an open transaction, and `save` commits it. So whenever the process is
killed, the file holds a log and a snapshot that agree.
"""

import contextlib
import itertools
import json
import sqlite3
import typing
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

from simulator.core.message_log import MismatchError, is_reduced_entry
from simulator.core.player_runtime import BLACKBOARD_KEY, Snapshot
from simulator.errors import InputError
from simulator.storage import database, upgrades
from simulator.storage.database import CorruptionError, DatabaseFormat
from simulator.storage.environment import describe_environment_change, get_environment

_VERSION_1 = (
    "CREATE TABLE run (identity TEXT NOT NULL)",
    "CREATE TABLE log (position INTEGER PRIMARY KEY, entry BLOB NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE snapshot (block INTEGER PRIMARY KEY, state BLOB NOT NULL, crc INTEGER NOT NULL)",
)
_VERSION_2 = (
    "ALTER TABLE run ADD COLUMN environment TEXT",
    "ALTER TABLE run ADD COLUMN log_checksum INTEGER",
    "ALTER TABLE run ADD COLUMN snapshot_checksum INTEGER",
    "ALTER TABLE run ADD COLUMN checksum INTEGER",
    "ALTER TABLE log ADD COLUMN chunk_index INTEGER NOT NULL DEFAULT 0",
    """CREATE TABLE snapshot_chunks (
        position INTEGER PRIMARY KEY, block INTEGER NOT NULL, state BLOB NOT NULL,
        crc INTEGER NOT NULL
    )""",
    "INSERT INTO snapshot_chunks SELECT NULL, block, state, crc FROM snapshot",
    "DROP TABLE snapshot",
)
CHECKPOINT_FORMAT = DatabaseFormat(
    name="checkpoint",
    application_id=0x62746370,  # "btcp"
    migrations=(_VERSION_1, _VERSION_2),
    corruption_hint="Delete it or choose another file to start the run again.",
)
# By format version. Each query gives (key, chunk, CRC-32 of the chunk).
_LOG_QUERIES = {
    1: "SELECT 0, entry, crc FROM log ORDER BY position",
    2: "SELECT chunk_index, entry, crc FROM log ORDER BY position",
}
_SNAPSHOT_QUERIES = {
    1: "SELECT block, state, crc FROM snapshot ORDER BY block",
    2: "SELECT block, state, crc FROM snapshot_chunks ORDER BY position",
}
# SQLite rejects a row of more than 10^9 bytes, so longer values are split into chunks.
_CHUNK_BYTES = 2**26
# The limit of a log that is kept only for recovery. A later failure recomputes the rest.
_TEMPORARY_LOG_BYTES = 2**30


class CheckpointIdentity(typing.Protocol):
    """The run that a checkpoint belongs to; see `simulator.runs.identity.RunIdentity`."""

    record: upgrades.IdentityRecord

    @property
    def renames(self) -> upgrades.Renames: ...

    def require_match(
        self, stored: upgrades.IdentityRecord, path: Path, environment: Mapping[str, str]
    ) -> None: ...


def _split_chunks(data: bytes) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[start : start + _CHUNK_BYTES] for start in range(0, len(data) or 1, _CHUNK_BYTES))


def _extend_checksum(checksum: int, key: int, crc: int) -> int:
    """The checksum of a sequence of rows, which detects missing and reordered ones."""
    return zlib.crc32(b"%d %d;" % (key, crc), checksum)


class Checkpoint:
    """A verified checkpoint in `path`; with None, a temporary one that has no identity.

    A file of an earlier format version is migrated at the first write, which comes after its
    whole log has been replayed. A run that cannot continue it therefore leaves it unchanged.
    """

    def __init__(
        self, path: Path | None, identity: CheckpointIdentity | None, every_seconds: float = 1.0
    ) -> None:
        self.every_seconds = every_seconds
        self.save_count = 0
        self.remaining_bytes = _TEMPORARY_LOG_BYTES if path is None else float("inf")
        self._path, self._identity = path, identity or None
        self._log_checksum = self._saved_log_checksum = self._snapshot_checksum = 0
        self._stored_environment = get_environment() if path is not None else {}
        with CHECKPOINT_FORMAT.translate_errors(path), contextlib.ExitStack() as cleanup:
            self._db = database.connect(path or "", timeout=0)
            cleanup.callback(self._db.close)
            with database.detect_corruption():
                self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
                self._version = CHECKPOINT_FORMAT.read_version(self._db, path)
                if self._version:
                    self._verify_file()
            if not self._version:
                self._begin_write()
            cleanup.pop_all()

    def _verify_file(self) -> None:
        assert self._path is not None and self._identity is not None
        CHECKPOINT_FORMAT.verify_structure(self._db, self._version)
        self._log_checksum = self._verify_chunks(_LOG_QUERIES[self._version])
        self._saved_log_checksum = self._log_checksum
        self._snapshot_checksum = self._verify_chunks(_SNAPSHOT_QUERIES[self._version])
        [(identity, *fields)] = self._db.execute("SELECT * FROM run")
        if self._version == 1:
            self._stored_environment = upgrades.VERSION_1_ENVIRONMENT
            # Version 1 has no checksum of the block numbers.
            if database.read_scalar(self._db, "SELECT min(block) FROM snapshot") not in (
                None,
                BLACKBOARD_KEY,
            ):
                raise CorruptionError("the snapshot has an invalid block number")
        else:
            database.verify_rows(self._db, "run", CHECKPOINT_FORMAT.get_columns("run"))
            environment, log_checksum, snapshot_checksum, _ = fields
            if (log_checksum, snapshot_checksum) != (self._log_checksum, self._snapshot_checksum):
                raise CorruptionError("rows are missing or altered")
            self._stored_environment = json.loads(environment)
        stored = upgrades.upgrade_checkpoint_identity(json.loads(identity), self._version)
        self._identity.require_match(stored, self._path, self._stored_environment)

    def _verify_chunks(self, query: str) -> int:
        checksum = 0
        for key, chunk, crc in self._db.execute(query):
            if zlib.crc32(chunk) != crc:
                raise CorruptionError("checksum mismatch")
            checksum = _extend_checksum(checksum, key, crc)
        return checksum

    def _begin_write(self) -> None:
        if self._version < CHECKPOINT_FORMAT.version:
            with database.begin_transaction(self._db):
                CHECKPOINT_FORMAT.migrate(self._db, self._version)
                self._write_run_row()
            self._version = CHECKPOINT_FORMAT.version
        if not self._db.in_transaction:
            self._db.execute("BEGIN")

    def _write_run_row(self) -> None:
        if self._identity is not None:
            documents = map(json.dumps, (vars(self._identity.record), get_environment()))
            row = (*documents, self._log_checksum, self._snapshot_checksum)
            self._db.execute("DELETE FROM run")
            database.write_rows(self._db, "run", CHECKPOINT_FORMAT.get_columns("run"), [row])

    def record(self, entry: bytes) -> None:
        """Append an entry to the log. It is durable after the next `save`."""
        self.remaining_bytes -= len(entry)
        if self.remaining_bytes < 0:
            return
        try:  # Not `translate_errors`, which would double the time of a short entry.
            self._begin_write()
            for chunk_index, chunk in enumerate(_split_chunks(entry)):
                crc = zlib.crc32(chunk)
                self._db.execute(
                    "INSERT INTO log VALUES (NULL, ?, ?, ?)", (chunk, crc, chunk_index)
                )
                self._log_checksum = _extend_checksum(self._log_checksum, chunk_index, crc)
        except sqlite3.Error as error:
            raise CHECKPOINT_FORMAT.make_error(self._path, error) from error

    def save(self, snapshot: Snapshot) -> None:
        """Commit the log so far, with the state of all players after it."""
        if self.remaining_bytes < 0:
            return
        with CHECKPOINT_FORMAT.translate_errors(self._path):
            self._begin_write()
            self._db.execute("DELETE FROM snapshot_chunks")
            self._snapshot_checksum = 0
            for block, state in snapshot.items():
                for chunk in _split_chunks(state):
                    crc = zlib.crc32(chunk)
                    row = int(block), chunk, crc
                    self._db.execute("INSERT INTO snapshot_chunks VALUES (NULL, ?, ?, ?)", row)
                    self._snapshot_checksum = _extend_checksum(self._snapshot_checksum, block, crc)
            self._write_run_row()
            self._db.commit()
        self._saved_log_checksum = self._log_checksum
        self.save_count += 1

    def require_frames(self) -> None:
        """Raise `InputError` if the log has partial results, from which no transcript follows."""
        if any(map(is_reduced_entry, self._read_log())):
            raise InputError(
                f"{self._path} was written on Ray without a transcript, so it holds aggregates of "
                "the messages and not the messages. Continue it without a transcript, or choose "
                "another checkpoint file to start again with one."
            )

    def rewind(self) -> tuple[Snapshot, Iterator[bytes]]:
        """Discard the entries after the last save, and return the saved snapshot and log."""
        with CHECKPOINT_FORMAT.translate_errors(self._path):
            self._db.rollback()
            self._log_checksum = self._saved_log_checksum
            rows = self._db.execute(_SNAPSHOT_QUERIES[self._version])
            snapshot = {
                block: b"".join(chunk for _, chunk, _ in block_rows)
                for block, block_rows in itertools.groupby(rows, lambda row: row[0])
            }
        renames = upgrades.Renames() if self._identity is None else self._identity.renames
        return renames.upgrade_snapshot(snapshot), renames.upgrade_log(self._read_log())

    def _read_log(self) -> Iterator[bytes]:
        chunks: list[bytes] = []
        with CHECKPOINT_FORMAT.translate_errors(self._path):
            for chunk_index, chunk, _ in self._db.execute(_LOG_QUERIES[self._version]):
                if chunks and not chunk_index:
                    yield b"".join(chunks)
                    chunks.clear()
                chunks.append(chunk)
        if chunks:
            yield b"".join(chunks)

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, exception_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
        if isinstance(error, MismatchError) and (
            change := describe_environment_change(self._stored_environment)
        ):
            raise InputError(
                f"Cannot continue {self._path} here: the referee does not reproduce its log, and "
                f"{change}. The file is unchanged: continue it with bittally "
                f"{self._stored_environment['bittally']} on the original machine."
            ) from error
