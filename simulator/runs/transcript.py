"""The transcript file: a stream of msgpack objects.

In order: a header (a map), each entry of the log (binary), a footer (a map), and the SHA-256 of
all the bytes before it (binary). Reading one builds plain data and runs no code.
"""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from simulator.core import frames
from simulator.core.context import RunContext
from simulator.core.session import Outcome
from simulator.errors import InputError, RunError
from simulator.experiment import Experiment
from simulator.runs.identity import compute_code_digests
from simulator.storage import upgrades
from simulator.storage.atomic_write import make_write_error, open_atomically
from simulator.storage.environment import get_environment

FORMAT_VERSION = 2
_FORMAT = "bittally-transcript"
_MAGIC = frames.pack("format") + frames.pack(_FORMAT)  # Follows the header's first byte.
_CHECKSUM_BYTES = len(frames.pack(bytes(32)))


def _is_transcript(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1 + len(_MAGIC))[1:] == _MAGIC


class TranscriptWriter:
    """A context manager that streams a transcript. It replaces `path` only in `finish`."""

    def __init__(self, path: Path, experiment: Experiment, run_context: RunContext) -> None:
        self._path, self._hash = path, hashlib.sha256()
        header = {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "protocol": experiment.name,
            "revision": type(run_context.protocol).revision,
            "code": compute_code_digests(run_context.protocol),
            "environment": get_environment(),
            "settings": {
                key.removeprefix("protocol."): value
                for key, value in experiment.protocol_params.items()
            },
            "params": experiment.params,
            "public": dict(run_context.public),
            "conditions": run_context.conditions.flatten_values(),
            "block_size": run_context.block_size,
            "seed": run_context.seed,
            "trial": run_context.trial,
        }
        self._packed_header = _pack_value(header, "The task's public view")
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        path = self._path
        try:
            if path.is_file() and path.stat().st_size and not _is_transcript(path):
                raise InputError(f"{path} exists and is not a transcript. Choose another file.")
        except OSError as error:
            raise make_write_error(path, error) from error
        with contextlib.ExitStack() as cleanup:
            self._file = cleanup.enter_context(open_atomically(path))
            self._append_bytes(self._packed_header)
            self._cleanup = cleanup.pop_all()
        return self

    def _append_bytes(self, data: bytes) -> None:
        self._hash.update(data)
        try:
            self._file.write(data)
        except OSError as error:
            raise make_write_error(self._path, error) from error

    def write(self, entry: bytes) -> None:
        self._append_bytes(frames.pack(entry))

    def finish(self, outcome: Outcome, output: Any, metrics: dict[str, Any]) -> None:
        footer = {
            "rounds": outcome.rounds,
            "exchanges": len(outcome.ledger.exchanges),
            "ending": outcome.ending,
            "bits": dataclasses.asdict(outcome.ledger.bits),
            "answer": _pack_value(outcome.answer, "The referee's answer"),
            "output": output,
            "metrics": metrics,
        }
        self._append_bytes(_pack_value(footer, "The output"))
        self._append_bytes(frames.pack(self._hash.digest()))
        self._cleanup.close()

    def __exit__(self, *exception_info: object) -> None:
        # After `finish` this does nothing. Before it, an exception discards the temporary file.
        reason = RunError(f"The transcript {self._path} is incomplete.")
        self._cleanup.__exit__(RunError, reason, None)


def _pack_value(value: Any, description: str) -> bytes:
    try:
        return frames.pack(value)
    except TypeError as error:
        raise RunError(f"{description} cannot go in a transcript: {error}.") from error


class Transcript:
    """A transcript whose checksum has been verified.

    >>> Transcript("run.transcript").footer["bits"]["up"]  # doctest: +SKIP
    1000000

    Args:
        path: A file that `run(..., transcript=path)` wrote.

    Attributes:
        header: `protocol`, its `revision` and `settings`, all `params`, the `public` view, `seed`,
            `trial`, and the `environment` (versions and CPU) of the run.
        footer: `rounds`, `bits`, `output` and `metrics`, as the run reported them.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            if not _is_transcript(self.path):
                raise InputError(f"{path} is not a bittally transcript.")
            self._verify_checksum()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        objects = self._read_objects()
        header = next(objects)
        if header["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer bittally. Upgrade to read it.")
        self.header: dict[str, Any] = upgrades.upgrade_transcript_header(header)
        self.footer: dict[str, Any] = next(item for item in objects if isinstance(item, dict))

    def _verify_checksum(self) -> None:
        digest, remaining_bytes = hashlib.sha256(), self.path.stat().st_size - _CHECKSUM_BYTES
        with self.path.open("rb") as file:
            while remaining_bytes > 0:
                digest.update(file.read(min(remaining_bytes, 2**20)))
                remaining_bytes -= 2**20
            if file.read() != frames.pack(digest.digest()):
                raise RunError(f"{self.path} is truncated or altered: its checksum is wrong.")

    def _read_objects(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            yield from frames.unpack_stream(file)

    def entries(self) -> Iterator[bytes]:
        """The log: requests, replies and oracle answers, as msgpack frames."""
        objects = self._read_objects()
        next(objects)
        for item in objects:
            if isinstance(item, dict):
                return
            yield item
