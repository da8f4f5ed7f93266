"""The driver's side of a run: it scores the rounds and stores the message log."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simulator.core.player_runtime import Snapshot
from simulator.core.task import Target
from simulator.engines.checkpoint import Checkpoint

Progress = Callable[[int, int, int], None]  # The round, replies received, replies requested.


class Monitor:
    """Receives the referee's events. After a recovery it may receive some of them twice.

    Args:
        score_round: Scores an interim answer, headline metric first, for a curve or a target.
        target: The score at which the run stops.
        progress: Called with the round and the numbers of replies received and requested.
        checkpoint: Stores the log and the players' state.
        write_transcript_entry: Called exactly once with each entry of the log.
    """

    is_full = False

    def __init__(
        self,
        score_round: Callable[[Any], dict[str, float]] | None = None,
        target: Target | None = None,
        progress: Progress | None = None,
        checkpoint: Checkpoint | None = None,
        write_transcript_entry: Callable[[bytes], None] | None = None,
    ) -> None:
        self.score_round, self.target = score_round, target
        self.checkpoint, self.write_transcript_entry = checkpoint, write_transcript_entry
        self.progress: Progress = progress or (lambda round_, reply_count, request_count: None)
        self.shows_progress = progress is not None
        self.curves: dict[str, array[float]] = {}
        self._entry_count = self._transcribed_count = 0

    @property
    def curve(self) -> Sequence[float]:
        """The headline metric of each round scored so far."""
        return next(iter(self.curves.values()), ())

    def observe_round(self, round_: int, answer: Any) -> bool:
        if self.score_round is None:
            return False
        if round_ > len(self.curve):
            for name, value in self.score_round(answer).items():
                self.curves.setdefault(name, array("d")).append(value)
        target = self.target
        return target is not None and target.is_reached(self.curves[target.metric][round_ - 1])

    def record(self, entry: bytes) -> None:
        if self.checkpoint is not None:
            self.checkpoint.record(entry)
        self._forward_entry(entry)

    def save(self, snapshot: Snapshot) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(snapshot)

    def rewind(self) -> tuple[Snapshot, Iterator[bytes]]:
        """Return the players' state at the last save, and the log up to that save."""
        self._entry_count = 0
        if self.checkpoint is None:
            return {}, iter(())
        snapshot, entries = self.checkpoint.rewind()
        return snapshot, map(self._forward_entry, entries)

    def _forward_entry(self, entry: bytes) -> bytes:
        self._entry_count += 1
        if self.write_transcript_entry is not None and self._entry_count > self._transcribed_count:
            self.write_transcript_entry(entry)
            self._transcribed_count = self._entry_count
        return entry
