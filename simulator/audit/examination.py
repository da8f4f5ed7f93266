"""Applies every rule of `check` to one experiment."""

import dataclasses
from concurrent.futures import Future
from pathlib import Path

from simulator.audit.answer_rule import AnswerComparison
from simulator.audit.coverage import Coverage, Plan, Window, plan_coverage
from simulator.audit.diagnosis import SEND_HINT
from simulator.audit.file_monitor import FileAccesses
from simulator.audit.fresh_process import (
    ReplayRequest,
    ReplayResult,
    replay_players,
    replay_referee,
)
from simulator.audit.input_rule import find_file_violation, find_reference_violation
from simulator.audit.instance_rule import find_instance_dependence
from simulator.audit.privacy_rule import examine_privacy, get_declared_level
from simulator.audit.reachability import is_user_definition
from simulator.audit.recording import Recording, record_run
from simulator.audit.report import RULES, Finding, Status
from simulator.audit.schedule_rule import find_schedule_violation, has_uncounted_choices
from simulator.audit.shared_state import find_shared_variable
from simulator.config.user_code import SerializedPayload, collect_sources
from simulator.core.session import Outcome
from simulator.engines.base import Job, iterate_classes
from simulator.engines.in_process import InProcess
from simulator.errors import CodeError
from simulator.experiment import Experiment
from simulator.runs.evidence import explain_invalid_success
from simulator.runs.runner import create_monitor
from simulator.runs.variants import Variant, generate_variants
from simulator.studies.workers import Workers

# Data that an earlier run left in a class attribute must not pass for this run's.
_TRIAL = 10**9 + 7
# Variants that get the codes, isolation and transcript rules too, and their rounds of isolation.
_REPLAYED_VARIANT_COUNT, _REPLAYED_VARIANT_ROUNDS = 2, 10
# The variants that run when there is no uncounted schedule to compare.
_MIN_VARIANT_COUNT = 3


class Examination:
    """The runs and replays of one experiment, and the first violation of each rule.

    Args:
        player_worker, referee_worker: Processes that only ever run players, and referees.
        log_directory: An empty directory for the recorded messages.
    """

    def __init__(
        self,
        experiment: Experiment,
        seed: int,
        player_worker: Workers,
        referee_worker: Workers,
        log_directory: Path,
    ) -> None:
        self._experiment, self._seed = experiment, seed
        self._name, self._job = experiment.name, experiment.create_job(seed, _TRIAL)
        self._player_worker, self._referee_worker = player_worker, referee_worker
        self._log_directory = log_directory
        self._start_time_ns = log_directory.stat().st_mtime_ns  # On the clock of file times.
        self._sources = collect_sources(experiment.classes)
        self._serialized_context = SerializedPayload.from_value(
            self._job.run_context, self._sources
        )
        self._violations: dict[str, str] = {}
        self._warnings: dict[str, str] = {}
        self._skip_reasons: dict[str, str] = {}
        self._privacy_verdict: tuple[Status, str] = ("skipped", "the run did not finish")
        self._replays: list[tuple[str, str | None, Future[ReplayResult]]] = []

    def run_rules(self) -> tuple[list[Finding], Coverage | None]:
        """Return a finding for each rule, and the coverage unless a code made the run fail."""
        job = self._job
        self._add_violation("inputs", find_reference_violation(job))
        monitor = create_monitor(job)
        log_path = self._log_directory / "original"
        original = record_run(job, Recording(tests_codes=True, log_path=log_path), monitor)
        self._add_violation("codes", original.code_violation)
        if original.error is not None:
            if type(original.error.__cause__) is CodeError:
                self._add_violation("codes", str(original.error))
            if not self._violations:
                raise original.error
            self._skip_reasons = dict.fromkeys(RULES, "the run did not finish")
            return self._build_findings(), None
        outcome = original.outcome
        assert outcome is not None
        if outcome.ending == "target":
            job = _limit_rounds(job, outcome.rounds)
        plan = plan_coverage(outcome, job.run_context.public)
        self._submit_referee_replay(job, original, None)
        windows: tuple[Window, ...] = ()
        variant_rounds: list[tuple[str, int]] = []
        if self._test_repeatability(job, original):
            windows = plan.isolation_windows
            self._submit_player_replay(job, original, None, windows)
            if outcome.ending == "target":
                reason = explain_invalid_success(self._job, outcome, monitor, InProcess())
                self._add_violation("answer", reason)
            variant_rounds = self._test_variants(job, original, outcome, plan)
        if (level := get_declared_level(job.run_context.protocol)) is not None:
            self._privacy_verdict = examine_privacy(job, level)
        self._collect_replays()
        if not self._violations and any(
            map(is_user_definition, iterate_classes(job.run_context.protocol))
        ):
            self._test_other_instances()
        counts = outcome.rounds, len(original.exchanges)
        coverage = Coverage(self._name, *counts, outcome.ending, windows, tuple(variant_rounds))
        return self._build_findings(), coverage

    def _test_repeatability(self, job: Job, original: Recording) -> bool:
        """Repeat the run, and return whether its messages were the same."""
        repeated = record_run(job, Recording(max_event_count=original.event_count, hashes_log=True))
        has_same_messages = repeated.log_digest == original.log_digest
        answers = [(run.answer_digests, run.packed_answer) for run in (original, repeated)]
        if not has_same_messages or answers[0] != answers[1]:
            self._add_violation(
                "repeatable",
                f"Two runs with one seed gave different "
                f"{'answers' if has_same_messages else 'messages'}. Draw randomness from "
                "player.private, player.public or task.coins, and keep nothing in globals or class "
                "attributes.",
            )
        if not has_same_messages:
            skipped_rules = ("isolation", "schedule", "answer")
            self._skip_reasons = dict.fromkeys(skipped_rules, "the messages are not repeatable")
        return has_same_messages

    def _test_variants(
        self, job: Job, original: Recording, outcome: Outcome, plan: Plan
    ) -> list[tuple[str, int]]:
        """Run the protocol on other data, and return each variant's name and completed rounds."""
        protocol, answers = job.run_context.protocol, AnswerComparison(job, original)
        replayed_count, variant_rounds, longest = 0, [], original
        for number, variant in enumerate(generate_variants(job)):
            is_full_length = (
                number < plan.full_variant_count or outcome.rounds <= plan.short_round_count
            )
            # A long run is replayed on the short variants, which follow the full-length ones.
            is_replayed = replayed_count < _REPLAYED_VARIANT_COUNT and (
                not is_full_length or len(plan.isolation_windows) == 1
            )
            round_limit = None if is_full_length else plan.short_round_count
            log_path = self._log_directory / str(number) if is_replayed else None
            variant_job, recording = _run_variant(variant, original, round_limit, log_path)
            variant_rounds.append((variant.name, _count_completed_rounds(recording)))
            # Variants that outlast the original run must also agree with one another.
            for reference in (original,) if longest is original else (original, longest):
                violation = find_schedule_violation(reference, recording, protocol.adaptive)
                self._add_violation("schedule", violation, variant.name)
            longest = max(longest, recording, key=lambda run: run.event_count)
            self._add_violation("codes", recording.code_violation, variant.name)
            self._add_violation("inputs", _describe_leaked_names(variant), variant.name)
            answers.add_variant(variant, recording, is_full_length)
            if is_replayed and recording.outcome is not None:
                replayed_count += 1
                windows = ((1, min(_REPLAYED_VARIANT_ROUNDS, plan.short_round_count)),)
                self._submit_player_replay(variant_job, recording, variant.name, windows)
                self._submit_referee_replay(variant_job, recording, variant.name)
            is_complete = (
                number + 1 >= _MIN_VARIANT_COUNT
                and replayed_count == _REPLAYED_VARIANT_COUNT
                and not has_uncounted_choices(longest, protocol.adaptive)
                and not is_user_definition(type(job.task))  # Its public view may leak a secret.
            )
            if answers.depends_on_data and (is_complete or self._violations):
                break
        self._add_violation("answer", answers.find_violation())
        return variant_rounds

    def _test_other_instances(self) -> None:
        if finding := find_instance_dependence(self._experiment, self._seed):
            details = self._violations if finding.is_conclusive else self._warnings
            details["answer"] = finding.detail

    def _build_request(self, job: Job, recording: Recording) -> ReplayRequest:
        assert recording.log_path is not None
        run_context = job.run_context
        return ReplayRequest(
            self._serialized_context,
            run_context.conditions,
            run_context.data_variant,
            recording.log_path,
        )

    def _submit_player_replay(
        self, job: Job, recording: Recording, variant_name: str | None, windows: tuple[Window, ...]
    ) -> None:
        request = self._build_request(job, recording)
        data = SerializedPayload.from_value((job.task, job.truth), self._sources)
        future = self._player_worker.submit(replay_players, request, data, windows)
        self._replays.append(("isolation", variant_name, future))

    def _submit_referee_replay(
        self, job: Job, recording: Recording, variant_name: str | None
    ) -> None:
        request = self._build_request(job, recording)
        answers = recording.packed_answer, recording.answer_digests
        future = self._referee_worker.submit(replay_referee, request, *answers)
        self._replays.append(("transcript", variant_name, future))

    def _collect_replays(self) -> None:
        accesses: dict[str, list[FileAccesses]] = {"isolation": [], "transcript": []}
        results = [(rule, name, future.result()) for rule, name, future in self._replays]
        self._test_shared_state(results)
        for rule, variant_name, result in results:
            accesses[rule].append(result.file_accesses)
            self._add_violation(rule, result.violation, variant_name)
            if result.is_code_error:
                detail = f"A code fails when its ends are in two processes. {result.violation}"
                self._add_violation("codes", detail, variant_name)
        violation = find_file_violation(
            self._job, accesses["isolation"], accesses["transcript"], self._start_time_ns
        )
        self._add_violation("inputs", violation)

    def _test_shared_state(self, results: list[tuple[str, str | None, ReplayResult]]) -> None:
        players, referees = (
            [result.state_accesses for rule, _, result in results if rule == end]
            for end in ("isolation", "transcript")
        )
        if not players:
            return
        for rule, writer, reader, shared in (
            ("transcript", "Players write", "the referee", find_shared_variable(players, referees)),
            (
                "isolation",
                "The referee writes",
                "a player",
                find_shared_variable(referees, players),
            ),
        ):
            if shared is not None:
                self._add_violation(
                    rule,
                    f"{writer} data to {shared[0]}, which {reader} reads in {shared[1]}. "
                    + SEND_HINT,
                )

    def _add_violation(
        self, rule: str, violation: str | None, variant_name: str | None = None
    ) -> None:
        if violation is not None:
            prefix = "" if variant_name is None else f"On other data ({variant_name}): "
            self._violations.setdefault(rule, prefix + violation)

    def _build_findings(self) -> list[Finding]:
        verdicts: dict[str, tuple[Status, str]] = {rule: ("ok", t) for rule, t in RULES.items()}
        if self._job.run_context.protocol.adaptive:
            verdicts["schedule"] = (
                "ok",
                "the schedule is adaptive and counted, or ignores the data",
            )
        if get_declared_level(self._job.run_context.protocol) is not None:
            verdicts["privacy"] = self._privacy_verdict
        verdicts |= {rule: ("skipped", reason) for rule, reason in self._skip_reasons.items()}
        verdicts |= {rule: ("WARNING", warning) for rule, warning in self._warnings.items()}
        verdicts |= {rule: ("FAILED", violation) for rule, violation in self._violations.items()}
        # An uncounted input also breaks other rules, so it is reported first, as their cause.
        rules = sorted(verdicts, key=lambda rule: rule != "inputs" or rule not in self._violations)
        return [Finding(self._name, rule, *verdicts[rule]) for rule in rules]


def _run_variant(
    variant: Variant, original: Recording, round_limit: int | None, log_path: Path | None
) -> tuple[Job, Recording]:
    """Run a variant for `round_limit` rounds; with None, about as long as the original."""
    # For a referee that does not yield, exceeding the limit raises, which also ends the variant.
    job = variant.job if round_limit is None else _limit_rounds(variant.job, round_limit)
    # A loop that ends on the original data need not end on these.
    max_event_count = original.event_count * 3 // 2 + 10
    return job, record_run(job, Recording(log_path is not None, max_event_count, log_path))


def _limit_rounds(job: Job, round_count: int) -> Job:
    conditions = job.run_context.conditions.replace(rounds=round_count)
    return dataclasses.replace(
        job, run_context=dataclasses.replace(job.run_context, conditions=conditions)
    )


def _count_completed_rounds(recording: Recording) -> int:
    if recording.outcome is not None:
        return recording.outcome.rounds
    return max(0, max((record.round_index for record in recording.exchanges), default=0) - 1)


def _describe_leaked_names(variant: Variant) -> str | None:
    if not variant.leaked_names:
        return None
    return (
        f"The task's public view computes {', '.join(variant.leaked_names)} from secret settings, "
        "so protocols get information about the data uncounted."
    )
