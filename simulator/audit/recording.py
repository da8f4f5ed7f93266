"""Runs a job and records what the rules of `check` compare."""

import contextlib
import copy
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from simulator.arrays import Array
from simulator.audit.code_rule import find_code_violation
from simulator.core import frames
from simulator.core.frames import Reply, Request
from simulator.core.hooks import EncodedBatch, Hooks
from simulator.core.selection import PlayerSelection
from simulator.core.session import Outcome
from simulator.engines.base import Job, limit_blas_threads
from simulator.engines.in_process import InProcess
from simulator.engines.monitor import Monitor
from simulator.errors import BittallyError, RunError

# Codes are tested in this many exchanges, and then in one exchange of each CODE_TEST_STRIDE.
CODE_TEST_EXCHANGES, CODE_TEST_STRIDE = 1000, 17


class ExchangeRecord(NamedTuple):
    round_index: int
    step: str
    audience_key: object
    is_per_player: bool


class SubsetRecord(NamedTuple):
    """A call of `players.sample`, or an exchange with a subset that it returned."""

    round_index: int
    size: int
    used_draw_number: int | None  # None for the call itself.


class _LimitReached(BaseException):
    """Ends a run from a hook. It is no Exception, so that a referee does not catch it."""


@dataclass
class Recording(Hooks):
    """One run, as seen through the hooks. If the run failed, it holds what happened until then.

    Attributes:
        max_event_count: The run is cut off after this many exchanges and draws.
        hashes_log: Whether `log_digest` is computed even if there is no `log_path`.
        answer_digests: A hash of each round's answer.
        outcome: None if the run failed or was cut off.
    """

    tests_codes: bool = False
    max_event_count: float = float("inf")
    log_path: Path | None = None
    hashes_log: bool = False
    event_count: int = 0
    exchanges: list[ExchangeRecord] = field(default_factory=list)
    subsets: list[SubsetRecord] = field(default_factory=list)
    answer_digests: list[bytes] = field(default_factory=list)
    first_answer: Any = None
    code_violation: str | None = None
    log_digest: bytes = b""
    packed_answer: bytes = b""
    outcome: Outcome | None = None
    player_state: Mapping[int, Array] = field(default_factory=dict)
    error: BittallyError | None = None

    def observe_encoding(self, batch: EncodedBatch) -> None:
        number = batch.exchange_number
        is_sampled = number <= CODE_TEST_EXCHANGES or number % CODE_TEST_STRIDE == 0
        if self.tests_codes and is_sampled and self.code_violation is None:
            self.code_violation = find_code_violation(batch)

    def observe_draw(self, round_index: int, size: int) -> None:
        self._count_event()
        self.subsets.append(SubsetRecord(round_index, int(size), None))

    def observe_exchange(
        self, round_index: int, step: str, audience: PlayerSelection, is_per_player: bool
    ) -> None:
        self._count_event()
        key = _compute_audience_key(audience)
        self.exchanges.append(ExchangeRecord(round_index, step, key, is_per_player))
        if audience.draw_number is not None:
            # Asking one subset again within a round is announced to it like any other step. An
            # empty subset pays for no announcement, yet the exchange advances the public coins.
            record = SubsetRecord(round_index, len(audience), audience.draw_number)
            if self.subsets[-1] != record or not len(audience):
                self.subsets.append(record)

    def observe_answer(self, round_index: int, answer: Any) -> None:
        self.answer_digests.append(hashlib.blake2b(_pack_answer(answer), digest_size=8).digest())
        if round_index == 1:
            self.first_answer = copy.deepcopy(answer)

    def _count_event(self) -> None:
        self.event_count += 1
        if self.event_count > self.max_event_count:
            raise _LimitReached


def _compute_audience_key(audience: PlayerSelection) -> object:
    selector, size = audience.selector, len(audience)
    if not size:
        return None
    if isinstance(selector, slice):
        return selector.start, size
    if selector[-1] - selector[0] + 1 == size:
        return int(selector[0]), size
    return hashlib.blake2b(selector.tobytes(), digest_size=8).digest()


def record_run(job: Job, recording: Recording, monitor: Monitor | None = None) -> Recording:
    """Run `job` in this process and fill in `recording`. An error of the run is stored there."""
    monitor, log_hash = monitor or Monitor(), hashlib.sha256()
    job = dataclasses.replace(
        job, run_context=dataclasses.replace(job.run_context, hooks=recording)
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        file = stack.enter_context(recording.log_path.open("wb")) if recording.log_path else None

        def append_entry(entry: bytes) -> None:
            log_hash.update(entry)
            if file is not None:
                file.write(frames.pack(entry))

        if file is not None or recording.hashes_log:
            monitor.write_transcript_entry = append_entry
        try:
            result = InProcess().run(job, monitor)
            recording.packed_answer = _pack_answer(result.outcome.answer)
            recording.outcome, recording.player_state = result.outcome, result.player_state
        except BittallyError as error:
            recording.error = error
        except _LimitReached:
            pass
    recording.log_digest = log_hash.digest()
    return recording


def _pack_answer(answer: Any) -> bytes:
    try:
        return frames.pack(answer)
    except TypeError as error:
        raise RunError(f"The referee's answer cannot be compared: {error}.") from error


def read_log(log_path: Path) -> Iterator[bytes]:
    """Yield the entries of a recorded run, in the format of `RecordingTransport`."""
    with log_path.open("rb") as file:
        yield from frames.unpack_stream(file)


def read_requests(log_path: Path) -> Iterator[tuple[Request, list[Reply]]]:
    """Yield each request of a recorded run with its replies. Oracle queries are skipped."""
    entries = read_log(log_path)
    for entry in entries:
        if len(frames.unpack(entry)) == len(Request._fields):
            request = frames.unpack_request(entry)
            yield request, [frames.unpack_reply(next(entries)) for _ in request.calls]
