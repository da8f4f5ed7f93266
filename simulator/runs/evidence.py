"""Decides whether a run that reached its target did so with the players' data.

Scoring is not counted, so a referee that yields guesses would otherwise use `until=` as an oracle.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simulator.core.session import Outcome
from simulator.core.task import Target
from simulator.engines.base import Engine, Job
from simulator.engines.monitor import Monitor
from simulator.errors import RunError

# Relative difference below which two scores count as the score of one answer.
_SCORE_TOLERANCE = 1e-3
_BUILT_IN_PACKAGES = ("simulator", "protocols")


class _ComparingMonitor(Monitor):
    """Scores a run on other data as the original was scored, and stops when the scores differ."""

    def __init__(self, original: Monitor, first_compared_round: int) -> None:
        # Ray waits for the result of `observe_round` only if the monitor has a target.
        super().__init__(original.score_round, original.target)
        self._expected, self._first_compared_round = original.curve, first_compared_round
        self.is_identical = False

    def observe_round(self, round_: int, answer: Any) -> bool:
        if round_ < self._first_compared_round:
            return False
        assert self.score_round is not None
        score = next(iter(self.score_round(answer).values()))
        if not math.isclose(score, self._expected[round_ - 1], rel_tol=_SCORE_TOLERANCE):
            return True
        self.is_identical = round_ == len(self._expected)
        return self.is_identical


def explain_invalid_success(
    job: Job, outcome: Outcome, monitor: Monitor, engine: Engine
) -> str | None:
    """Return why reaching the target of `monitor` is no success, or None if it is one.

    A protocol with user code is run again on other data, until its score first differs. That is
    normally in round 1.
    """
    uplink_bits = outcome.ledger.by_round("up", outcome.rounds)
    if not uplink_bits.any() and not outcome.ledger.queries:
        return "No bit of the players' data had arrived when the target was reached."
    is_built_in = all(cls.__module__.split(".")[0] in _BUILT_IN_PACKAGES for cls in job.classes)
    if outcome.ending != "target" or monitor.target is None or is_built_in:
        return None
    target = monitor.target
    scores = monitor.curves[target.metric]
    last_uplink_round = max(1, int(np.flatnonzero(uplink_bits).max(initial=0)))
    if not outcome.ledger.queries and _ends_in_outlier(scores[last_uplink_round - 1 :], target):
        return (
            f"The referee received nothing after round {last_uplink_round:,} and yielded answers "
            "that did not converge, so until= selected one of its guesses."
        )
    first_compared_round = len(scores) if _ends_in_outlier(scores, target) else 1
    if _is_identical_on_other_data(job, _ComparingMonitor(monitor, first_compared_round), engine):
        return (
            "The referee gives the same answer on other data, so it did not use the players' data."
        )
    return None


def _ends_in_outlier(scores: Sequence[float], target: Target) -> bool:
    """Whether the target was reached by a jump from a score that was far off and not improving."""
    distances = np.abs(np.asarray(scores[:-1]) - target.value)
    if len(distances) < 2:
        return False
    threshold = min(abs(target.value), 0.1 * distances.max())
    return bool(distances[-1] > max(threshold, distances.min()))


def _is_identical_on_other_data(job: Job, monitor: _ComparingMonitor, engine: Engine) -> bool:
    from simulator.runs.variants import generate_variants, has_equal_data

    other_job = next(generate_variants(job)).job
    try:
        engine.run(other_job, monitor)
    except RunError:
        return False  # The original run did not fail, so the data made a difference.
    return monitor.is_identical and not has_equal_data(job, other_job)
