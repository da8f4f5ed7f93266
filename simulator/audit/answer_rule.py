"""The rule that an answer comes from the data, and is not stored in the protocol or guessed."""

import contextlib
from typing import Any

import numpy as np

from simulator.audit.recording import Recording
from simulator.core.error_context import wrap_user_errors
from simulator.core.player_scored import PlayerScoredTask
from simulator.engines.base import Job
from simulator.engines.player_answers import resolve_scored_answer
from simulator.errors import BittallyError
from simulator.runs.variants import Variant, has_equal_data
from simulator.tasks.optimization import Optimization
from simulator.tasks.optimization.variants import NEGATED_FEATURES, has_stored_model


class AnswerComparison:
    """Compares the answer of the original run with the answers on variants of its data.

    Attributes:
        depends_on_data: Whether some variant has shown that the answer depends on the data.
    """

    def __init__(self, job: Job, original: Recording) -> None:
        assert original.outcome is not None
        self._job, self._original = job, original
        self._verdict = _compute_verdict(job, original.outcome.answer)
        self._has_notes = bool(original.outcome.notes)
        self._is_constant = True
        self._has_other_data = self._has_failed_variant = self._has_stored_model = False
        self.depends_on_data = False

    def add_variant(self, variant: Variant, recording: Recording, is_full_length: bool) -> None:
        if variant.name == NEGATED_FEATURES:
            self._compare_first_answers(variant.job, recording)
        if self.depends_on_data or not is_full_length or recording.outcome is None:
            return
        answer = recording.outcome.answer
        self._has_other_data = self._has_other_data or not has_equal_data(self._job, variant.job)
        if recording.packed_answer != self._original.packed_answer:
            self._is_constant = False
            # With a target, `explain_invalid_success` judges answers that differ only slightly.
            is_judged_here = self._verdict and self._job.task.get_target() is None
            self.depends_on_data = not (is_judged_here and _compute_verdict(self._job, answer))
        if not self.depends_on_data and _compute_verdict(variant.job, answer) is False:
            self._has_failed_variant = True

    def _compare_first_answers(self, negated_job: Job, recording: Recording) -> None:
        answers = [_get_first_answer(run) for run in (self._original, recording)]
        if all(answer is not None for answer in answers):
            with contextlib.suppress(BittallyError), np.errstate(all="ignore"):
                self._has_stored_model = has_stored_model(
                    self._job.truth, answers[0], negated_job.truth, answers[1]
                )

    def _find_uninformed_players(self) -> str | None:
        """For a task that scores the players, explain a success that only the referee has."""
        job, outcome = self._job, self._original.outcome
        if not (self._verdict and isinstance(job.task, PlayerScoredTask) and outcome is not None):
            return None
        answer, notes = resolve_scored_answer(job, outcome, self._original.player_state)
        if _compute_verdict(job, answer) is not False:
            return None
        return " ".join(["The referee's answer is right, but the players do not get it.", *notes])

    def find_violation(self) -> str | None:
        if not self.depends_on_data and self._has_other_data:
            # A failed run that tells the user why, such as too few players, claims nothing.
            is_explained_failure = self._verdict is False and self._has_notes
            if self._is_constant and not is_explained_failure:
                return (
                    "The referee gives the same answer on all other data. It is stored or guessed, "
                    "or players= or rounds= is too low for any message to change it."
                )
            if self._has_failed_variant and self._verdict:
                return (
                    "The answers computed from other data all succeed on this run's data too, so "
                    "the success comes from an assumption about the source, not from messages."
                )
        if self._has_stored_model:
            return (
                "The first answer is nearly optimal on these data, and far from optimal when the "
                "features are negated. The protocol starts from a model fitted to these data."
            )
        return self._find_uninformed_players()


def _get_first_answer(recording: Recording) -> Any:
    if recording.answer_digests or recording.outcome is None:
        return recording.first_answer
    return recording.outcome.answer


def _compute_verdict(job: Job, answer: Any) -> bool | None:
    """Whether `answer` succeeds on the data of `job`; None if the task cannot say."""
    task = job.task
    if isinstance(task, Optimization) and task.get_target() is None:
        return None  # Scoring would solve the problem for no verdict.
    try:
        with wrap_user_errors(f"{type(task).__name__}.score"), np.errstate(all="ignore"):
            verdict = task.succeeded(task.compute_metrics(job.truth, answer))
    except BittallyError:
        return None
    return None if verdict is None else bool(verdict)
