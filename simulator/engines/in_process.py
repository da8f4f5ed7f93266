"""The default engine: the referee and all players in this process, so breakpoints work."""

from collections.abc import Iterator
from typing import Any

from simulator.arrays import Array
from simulator.core.frames import Reply, Request
from simulator.core.message_log import RecordingTransport
from simulator.core.player_runtime import Snapshot
from simulator.core.session import run_session
from simulator.core.transport import Transport
from simulator.engines.base import EngineResult, Job, query_oracle
from simulator.engines.monitor import Monitor


class DirectTransport(Transport):
    """Passes frames to one player runtime by function call."""

    def __init__(self, job: Job) -> None:
        self.runtime = job.create_runtime()
        self._oracle = job.task.oracle(job.truth)

    def fetch_replies(self, request: Request) -> Iterator[Reply]:
        return self.runtime.handle_request(request)

    def query(self, kind: str, arguments: tuple[Any, ...]) -> bool:
        return query_oracle(self._oracle, kind, arguments)

    def query_each(self, kind: str, arguments: tuple[Array, ...]) -> Array:
        if kind.startswith("_") or not hasattr(self._oracle, f"{kind}_each"):
            return super().query_each(kind, arguments)
        answers: Array = getattr(self._oracle, f"{kind}_each")(*arguments)
        return answers

    def create_snapshot(self) -> Snapshot:
        return self.runtime.create_snapshot()


class InProcess:
    """Runs a job synchronously in the calling thread."""

    def run(self, job: Job, monitor: Monitor) -> EngineResult:
        direct = DirectTransport(job)
        transport: Transport = direct
        if monitor.checkpoint is not None or monitor.write_transcript_entry is not None:
            snapshot, log = monitor.rewind()
            direct.runtime.restore_snapshot(snapshot)
            save_every_seconds = (
                None if monitor.checkpoint is None else monitor.checkpoint.every_seconds
            )
            transport = RecordingTransport(direct, log, monitor, save_every_seconds)
        outcome = run_session(job.run_context, transport, monitor)
        state_name = job.scored_state_name
        return EngineResult(
            outcome, player_state=direct.runtime.get_state(state_name) if state_name else {}
        )
