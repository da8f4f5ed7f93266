"""Drives a referee from its first exchange to its answer."""

import inspect
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simulator.core.context import RunContext
from simulator.core.error_context import add_error_context
from simulator.core.executor import ExchangeExecutor
from simulator.core.ledger import Ledger
from simulator.core.referee import Annotations, Players
from simulator.core.rounds import RoundCounter
from simulator.core.transport import Transport
from simulator.errors import BittallyError, DivergenceError, RunError

# The referee finished, the observer stopped it, or it reached `rounds=`.
Ending = Literal["done", "target", "cap"]


class Observer(typing.Protocol):
    """Receives a run's progress and answers. It can stop the run, but not otherwise affect it."""

    def progress(self, round_index: int, replied: int, asked: int) -> None: ...

    def observe_round(self, round_index: int, answer: Any) -> bool:
        """Receive a round's answer, and return whether to stop."""


@dataclass(frozen=True)
class Outcome:
    """The referee's final answer, and the record of its run."""

    answer: Any
    rounds: int
    ending: Ending
    ledger: Ledger
    notes: tuple[str, ...]
    resolved: dict[str, Any]


def run_session(run_context: RunContext, transport: Transport, observer: Observer) -> Outcome:
    """Run the referee. A round is a `yield`, or an exchange if the referee never yields."""
    protocol, annotations = run_context.protocol, Annotations()
    rounds = RoundCounter(
        inspect.isgeneratorfunction(protocol.referee), run_context.conditions.rounds
    )
    executor = ExchangeExecutor(
        run_context, transport, rounds, observer.progress, annotations.add_note
    )
    players = Players(
        executor,
        rounds,
        annotations,
        run_context.view.players,
        run_context.public_coins,
        run_context.derive_coins("referee"),
        run_context.hooks,
    )
    ending: Ending = "done"
    try:
        # Overflow is reported once, as divergence, when the number is sent or scored.
        with np.errstate(over="ignore", invalid="ignore"):
            answer = protocol.referee(run_context.view, players)
            if inspect.isgenerator(answer):
                rounds.mark_iterative()
                answer, ending = _iterate_rounds(answer, run_context, executor, rounds, observer)
            executor.drain_replies()
    except Exception as error:
        failure = executor.failure
        if not isinstance(failure, BittallyError):
            location = f"{type(protocol).__name__}'s referee"
            is_located = isinstance(error, DivergenceError)
            failure = (
                error if is_located else add_error_context(error, location, rounds.active_index)
            )
        if isinstance(failure, RunError):
            failure.ledger = executor.ledger
        raise failure from failure.__cause__
    notes, resolved = tuple(annotations.notes), annotations.resolved
    return Outcome(answer, rounds.completed_count, ending, executor.ledger, notes, resolved)


def _iterate_rounds(
    answers: Iterator[Any],
    run_context: RunContext,
    executor: ExchangeExecutor,
    rounds: RoundCounter,
    observer: Observer,
) -> tuple[Any, Ending]:
    answer = None
    while True:
        try:
            answer = next(answers)
        except StopIteration as stop:
            executor.drain_replies()
            rounds.complete_run()
            return answer if stop.value is None else stop.value, "done"
        executor.drain_replies()
        round_index = rounds.complete_round()
        if run_context.hooks is not None:
            run_context.hooks.observe_answer(round_index, answer)
        if observer.observe_round(round_index, answer):
            return answer, "target"
        if round_index == run_context.conditions.rounds:
            return answer, "cap"
