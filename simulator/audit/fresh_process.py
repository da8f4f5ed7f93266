"""The functions that `check` runs in worker processes: one replays players, one referees."""

import dataclasses
import gc
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from simulator import files
from simulator.audit.coverage import Window
from simulator.audit.diagnosis import describe_replay_error
from simulator.audit.file_monitor import FileAccesses, monitor_files
from simulator.audit.isolation_rule import verify_isolation
from simulator.audit.reachability import is_user_definition
from simulator.audit.recording import Recording, read_log
from simulator.audit.replay import rerun_referee
from simulator.audit.shared_state import StateAccesses, monitor_state
from simulator.config.user_code import SerializedPayload
from simulator.core.context import RunContext, RunSettings
from simulator.core.error_context import wrap_user_errors
from simulator.engines.base import Job, iterate_classes, limit_blas_threads
from simulator.errors import BittallyError, CodeError, RunError

_initial_attributes: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ReplayRequest:
    """A recorded run, without its data.

    Attributes:
        run_context: Serialised before the first run, when no class attribute held data from one.
    """

    run_context: SerializedPayload
    conditions: RunSettings
    data_variant: int
    log_path: Path


@dataclass(frozen=True)
class ReplayResult:
    violation: str | None
    is_code_error: bool
    file_accesses: FileAccesses
    state_accesses: StateAccesses


@cache
def prepare_worker() -> dict[str, str]:
    """Load the libraries, and return the environment from before any protocol ran."""
    # The libraries create many objects and no garbage, so collections need not traverse them.
    gc.freeze()
    gc.set_threshold(100_000)
    with limit_blas_threads():
        return dict(os.environ)


def replay_players(
    request: ReplayRequest, data: SerializedPayload, windows: Sequence[Window]
) -> ReplayResult:
    """Test the isolation rule. `data` holds the task and the truth."""

    def load_job() -> Job:
        return Job(_load_run_context(request), *data.open())

    return _run_monitored(request, partial(verify_isolation, load_job, request.log_path, windows))


def replay_referee(request: ReplayRequest, answer: bytes, digests: list[bytes]) -> ReplayResult:
    """Test that the recorded replies give the recorded `answer` and each round's `digests`."""

    def verify_answers(accesses: StateAccesses) -> None:
        recording = Recording()
        run_context = dataclasses.replace(_load_run_context(request), hooks=recording)
        with monitor_state(run_context.protocol, ("referee", "decide"), accesses):
            rerun_referee(run_context, read_log(request.log_path), answer)
        for round_index, pair in enumerate(zip(digests, recording.answer_digests, strict=False), 1):
            if pair[0] != pair[1]:
                raise RunError(
                    f"With the same messages and no players, the referee yields another answer in "
                    f"round {round_index:,}. It depends on something else, such as a global or a "
                    "class attribute."
                )
        # Configuration runs this code before any exchange, so its file accesses count too.
        with wrap_user_errors(type(run_context.protocol).__name__):
            protocol = run_context.protocol.replace()
            protocol.validate(run_context.view)

    return _run_monitored(request, verify_answers)


def _run_monitored(request: ReplayRequest, verify: Callable[[StateAccesses], None]) -> ReplayResult:
    prepare_worker()
    violation, is_code_error, state_accesses = None, False, StateAccesses()
    with limit_blas_threads(), np.errstate(all="ignore"), monitor_files() as accesses:
        try:
            verify(state_accesses)
        except BittallyError as error:
            violation = describe_replay_error(error, state_accesses.hook_names)
            is_code_error = type(error.__cause__) is CodeError
    accesses.reads.discard(os.path.realpath(request.log_path))
    return ReplayResult(violation, is_code_error, accesses, state_accesses)


def _load_run_context(request: ReplayRequest) -> RunContext:
    """Discard what earlier replays left in this process, and deserialise the run context."""
    if os.environ != (environment := prepare_worker()):
        os.environ.clear()
        os.environ.update(environment)
    for name in request.run_context.sources:
        sys.modules.pop(name, None)
    # A data set served from a reader's cache would be read without opening its file.
    for name in [name for name in sys.modules if name.startswith(f"{files.__name__}.")]:
        for member in vars(sys.modules[name]).values():
            if hasattr(member, "cache_clear"):
                member.cache_clear()
    run_context: RunContext = request.run_context.open()
    # cloudpickle reuses a class from a script, and resets only the attributes that it had then.
    for cls in {base for part in iterate_classes(run_context.protocol) for base in part.__mro__}:
        if is_user_definition(cls):
            for name in vars(cls).keys() - _initial_attributes.setdefault(cls, set(vars(cls))):
                delattr(cls, name)
    return dataclasses.replace(
        run_context, conditions=request.conditions, data_variant=request.data_variant
    )
