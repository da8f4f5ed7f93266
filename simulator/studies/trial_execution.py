"""Runs a stream of trials on workers, in batches, and survives the failure of a worker."""

import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from simulator.config import user_code
from simulator.errors import BittallyError
from simulator.experiment import Experiment
from simulator.runs.runner import run
from simulator.studies.store import Trial
from simulator.studies.workers import WorkerDiedError, Workers

# A worker returns its finished trials after this long, which bounds the work lost in a crash.
_BATCH_SECONDS = 0.1


class TrialRequest(NamedTuple):
    experiment_id: int
    experiment: Experiment
    trial: int


def execute_trials(
    requests: Iterable[TrialRequest],
    request_count: int,
    experiments: Iterable[Experiment],
    seed: int,
    workers: Workers,
) -> Iterator[list[Trial]]:
    """Yield lists of trials as they finish. `requests` is read only a few batches ahead."""
    classes = {cls for experiment in experiments for cls in experiment.classes}
    queue = _BatchQueue(iter(requests), request_count, seed, workers)
    workers.start()  # A trial that crashes its process must not end the sweep.
    while queue.pending_count:
        try:
            for (batch, _), finished in workers.map(_run_batch, queue, classes):
                queue.complete_batch(batch, len(finished))
                yield finished
        except WorkerDiedError:
            interrupted = [request for batch in queue.running.values() for request in batch]
            queue.running.clear()
            groups = [interrupted] if workers.has_independent_calls else [[r] for r in interrupted]
            for group in groups:
                yield from _run_isolated(group, seed, workers)


def _run_batch(requests: list[TrialRequest], seed: int) -> list[Trial]:
    """Run the first request, and as many more as fit in `_BATCH_SECONDS`."""
    deadline, finished = time.monotonic() + _BATCH_SECONDS, []
    for experiment_id, experiment, trial in requests:
        try:
            result = run(experiment, seed=seed, trial=trial, curve=experiment.task.has_curve)
            finished.append(Trial.from_result(experiment_id, result))
        except (Exception, SystemExit) as error:
            text = (
                str(error)
                if isinstance(error, BittallyError)
                else user_code.format_exception(error)
            )
            curves = dict(getattr(error, "curves", None) or {}) or None
            finished.append(Trial(experiment_id, seed, trial, error=text, curves=curves))
        if time.monotonic() > deadline:
            break
    return finished


def _run_isolated(
    requests: list[TrialRequest], seed: int, workers: Workers
) -> Iterator[list[Trial]]:
    """Run each request in its own call, and record an error for each call that is lost."""
    unfinished = dict.fromkeys((request.experiment_id, request.trial) for request in requests)
    classes = {cls for request in requests for cls in request.experiment.classes}
    try:
        calls = [([request], seed) for request in requests]
        for ([request], _), finished in workers.map(_run_batch, calls, classes):
            del unfinished[request.experiment_id, request.trial]
            yield finished
    except WorkerDiedError as error:
        yield [Trial(experiment, seed, trial, error=str(error)) for experiment, trial in unfinished]


class _BatchQueue:
    """Yields the arguments of `_run_batch`, with batch sizes that follow the trials' speed."""

    def __init__(
        self, requests: Iterator[TrialRequest], request_count: int, seed: int, workers: Workers
    ) -> None:
        self.pending_count = request_count
        self.running: dict[int, list[TrialRequest]] = {}
        self._requests, self._returned = requests, deque[TrialRequest]()
        self._seed, self._workers, self._batch_size = seed, workers, 1

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[list[TrialRequest], int]:
        if not self.pending_count:
            raise StopIteration
        size = max(1, min(self._batch_size, self.pending_count // self._workers.max_pending_count))
        batch = [self._returned.popleft() for _ in range(min(size, len(self._returned)))]
        batch += itertools.islice(self._requests, size - len(batch))
        self.pending_count -= size
        self.running[id(batch)] = batch
        return batch, self._seed

    def complete_batch(self, batch: list[TrialRequest], finished_count: int) -> None:
        """Queue the rest of a batch again, ahead of new requests."""
        del self.running[id(batch)]
        self._returned.extendleft(reversed(batch[finished_count:]))
        self.pending_count += len(batch) - finished_count
        self._batch_size = finished_count * (2 if finished_count == len(batch) else 1)
