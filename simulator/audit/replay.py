"""Recounts a transcript, and reruns its referee from the log, with no players and no data."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from simulator.audit.recount import recount_bits
from simulator.config import registry
from simulator.core import frames
from simulator.core.context import RunContext, RunSettings
from simulator.core.frames import Request
from simulator.core.ledger import Bits, Ledger
from simulator.core.message_log import MismatchError, RecordingTransport
from simulator.core.protocol import Protocol
from simulator.core.session import Outcome, run_session
from simulator.core.transport import Transport
from simulator.engines.base import iterate_classes, limit_blas_threads
from simulator.engines.monitor import Monitor
from simulator.errors import InputError, RunError
from simulator.experiment import ProtocolLike
from simulator.formatting import TableReprMixin
from simulator.runs import identity
from simulator.runs.result import format_number, to_json_value
from simulator.runs.transcript import Transcript
from simulator.storage import upgrades
from simulator.storage.environment import describe_environment_change

# Under other versions or another CPU, an array of the answer may differ by this fraction of its
# largest magnitude. It is about 10 float32 roundings.
_RELATIVE_TOLERANCE = 1e-6

RefereeStatus = Literal["exact", "rounded", "unverified"]
_VERDICTS = {
    "exact": "the bits and the referee's answer follow from the transcript",
    "rounded": "the bits and, up to rounding, the referee's answer follow from the transcript",
    "unverified": "the bits follow from the transcript's frames; the answer was not verified",
}


@dataclass(frozen=True, repr=False)
class Replay(TableReprMixin):
    """A transcript whose bits were counted again. The output and metrics are as recorded.

    Attributes:
        referee: "exact" if the rerun referee gave the recorded requests and answer; "rounded" if
            its answer differs by rounding only; "unverified" if it could not be rerun to the end.
        reason: Why `referee` is not "exact".
        ledger: The ledger of the rerun; None if `referee` is "unverified".

    >>> import tempfile
    >>> from simulator import run
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = run("gd", rounds=2, transcript=f"{directory}/run.transcript")
    ...     replay(f"{directory}/run.transcript").to_dict()["rounds"]
    2
    """

    protocol: str
    params: dict[str, Any]
    seed: int
    rounds: int
    bits: Bits
    ledger: Ledger | None
    output: Any
    metrics: dict[str, Any]
    referee: RefereeStatus
    reason: str | None

    def to_dict(self) -> dict[str, Any]:
        return dict(to_json_value({k: v for k, v in vars(self).items() if k != "ledger"}))

    def format_rows(self) -> list[tuple[str, str]]:
        return [
            ("protocol", self.protocol),
            ("rounds", format_number(self.rounds)),
            *(
                (f"bits {direction}", format_number(getattr(self.bits, direction)))
                for direction in ("up", "down", "total")
            ),
            ("verdict", _VERDICTS[self.referee]),
            *([("reason", self.reason)] if self.reason else []),
        ]


class _RerunUnavailableError(Exception):
    """The referee cannot be rerun here, which is no evidence against the transcript."""


class _NullTransport(Transport):
    """The transport behind an exhausted log."""

    _MESSAGE = "The referee asks for more than the record holds."

    def fetch_replies(self, request: Request) -> NoReturn:
        raise MismatchError(self._MESSAGE)

    def query(self, kind: str, arguments: tuple[Any, ...]) -> NoReturn:
        raise MismatchError(self._MESSAGE)


class _RoundLimitMonitor(Monitor):
    def __init__(self, last_round: int | None) -> None:
        super().__init__()
        self._last_round = last_round

    def observe_round(self, round_: int, answer: Any) -> bool:
        return round_ == self._last_round


def _run_from_log(run_context: RunContext, log: Iterator[bytes], last_round: int | None) -> Outcome:
    monitor = _RoundLimitMonitor(last_round)
    with limit_blas_threads():
        outcome = run_session(
            run_context, RecordingTransport(_NullTransport(), log, monitor, None), monitor
        )
    if next(log, None) is not None:
        raise MismatchError("The referee finished before the end of the record.")
    return outcome


def _create_answer_error(observation: str | None = None) -> MismatchError:
    return MismatchError(
        "With the same messages and no players, the referee gives another answer. It depends "
        "on something else, such as a global, a class attribute or unseeded randomness.",
        observation,
    )


def rerun_referee(run_context: RunContext, log: Iterator[bytes], answer: bytes) -> Outcome:
    """Require that the referee sends what `log` holds, uses all of it, and gives `answer`."""
    outcome = _run_from_log(run_context, log, None)
    if frames.pack(outcome.answer) != answer:
        raise _create_answer_error()
    return outcome


def _are_answers_close(actual: Any, expected: Any) -> bool:
    if type(actual) is not type(expected):
        return False
    if isinstance(expected, dict):
        return _are_answers_close(list(actual.items()), list(expected.items()))
    if isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(map(_are_answers_close, actual, expected))
    if (
        isinstance(expected, float | np.ndarray | np.generic)
        and np.result_type(expected).kind == "f"
    ):
        tolerance = _RELATIVE_TOLERANCE * np.max(np.abs(expected), initial=0)
        return np.shape(actual) == np.shape(expected) and np.allclose(
            actual, expected, 0, tolerance
        )
    return frames.pack(actual) == frames.pack(expected)


def replay(
    path: str | os.PathLike[str], protocol: ProtocolLike | None = None, /, **parts: Any
) -> Replay:
    """Count a transcript's bits from its frames, and rerun its referee where that is possible.

    Code that the file names is never loaded, unless it is installed.

    Args:
        path: The transcript.
        protocol: Your own protocol, if the transcript was recorded with one.
        parts: Your own parts, by their setting, such as `compressor="mine.py:Mine"`.

    Returns:
        The totals, with the outcome of the rerun in `referee` and `reason`.

    Raises:
        RunError: The file is damaged, its frames contradict its totals, or the referee deviates
            from it and no change of versions or CPU can explain that.

    >>> import tempfile
    >>> from simulator import run
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = run("send-sample", n=16, players=100, transcript=f"{directory}/run.transcript")
    ...     result = replay(f"{directory}/run.transcript")
    >>> result.bits.up, result.referee
    (400, 'exact')
    """
    transcript = Transcript(path)
    header, footer = transcript.header, transcript.footer
    bits, selection_bits = recount_bits(transcript)
    status: RefereeStatus
    try:
        ledger, reason = _verify_referee(transcript, bits, protocol, parts)
        status = "exact" if reason is None else "rounded"
    except _RerunUnavailableError as error:
        ledger, status, reason = None, "unverified", str(error)
        if selection_bits:
            reason += f" {selection_bits:,} downlink bits that select players are as recorded."
    params = upgrades.get_renames([header["protocol"], header["params"]["task"]]).upgrade_settings(
        header["params"]
    )
    return Replay(
        protocol=header["protocol"],
        params=params,
        seed=header["seed"],
        rounds=footer["rounds"],
        bits=bits,
        ledger=ledger,
        output=footer["output"],
        metrics=footer["metrics"],
        referee=status,
        reason=reason,
    )


def _verify_referee(
    transcript: Transcript, bits: Bits, given: ProtocolLike | None, parts: dict[str, Any]
) -> tuple[Ledger, str | None]:
    """The ledger of the rerun, and the cause of any rounding differences in its answer."""
    header, footer = transcript.header, transcript.footer
    protocol = _load_protocol(header, given, parts)
    renames = identity.get_renames(type(protocol), header["params"]["task"])
    run_context = RunContext(
        protocol,
        header["public"],
        RunSettings.build(renames.upgrade_settings(header["conditions"])),
        header["block_size"],
        header["seed"],
        header["trial"],
    )
    change = describe_environment_change(header["environment"])
    if _is_modified(protocol, header):
        change = None  # A deviation is then no effect of the environment.
    last_round = footer["rounds"] if footer["ending"] == "target" else None
    try:
        outcome = _run_from_log(run_context, renames.upgrade_log(transcript.entries()), last_round)
        answer = frames.pack(outcome.answer)
        is_exact = answer == footer["answer"]
        if not is_exact and not (
            change and _are_answers_close(frames.unpack(answer), frames.unpack(footer["answer"]))
        ):
            raise _create_answer_error(
                "the referee's answer differs from the recorded one by more than "
                f"{_RELATIVE_TOLERANCE:g}"
            )
    except RunError as error:
        if change is None:
            raise
        observation = getattr(error, "observation", None) or f"it failed ({error})"
        raise _RerunUnavailableError(
            f"The rerun stopped because {observation}. Rounding can cause that: {change}."
        ) from error
    if (outcome.ledger.bits, outcome.rounds) != (bits, footer["rounds"]):
        raise MismatchError(
            f"The referee counts {outcome.ledger.bits} in {outcome.rounds:,} rounds, but the file "
            f"claims {bits} in {footer['rounds']:,}."
        )
    return outcome.ledger, None if is_exact else f"Rounding differs: {change}."


def _get_identity_record(header: dict[str, Any]) -> upgrades.IdentityRecord:
    return upgrades.IdentityRecord(header["protocol"], header["revision"], header["params"], {})


def _upgrade_settings(cls: type[Protocol], header: dict[str, Any]) -> dict[str, Any]:
    """The recorded settings of the protocol, under their current names."""
    rule = upgrades.find_unchanged_revision(_get_identity_record(header), cls.revision)
    settings = rule.upgrade_values(header["settings"]) if rule else header["settings"]
    return identity.get_renames(cls, header["params"]["task"]).upgrade_settings(settings)


def _is_modified(protocol: Protocol, header: dict[str, Any]) -> bool:
    """Whether the caller named other code or other settings than the transcript records."""
    if header["version"] > 1 and header["code"] != identity.compute_code_digests(protocol):
        return True
    recorded = _upgrade_settings(type(protocol), header)
    return any(
        isinstance(value, int | float | str | None)
        and recorded.get(name, value) != value
        and not registry.is_file_reference(str(value))
        for name, value in protocol.flatten_values().items()
    )


def _load_protocol(
    header: dict[str, Any], given: ProtocolLike | None, parts: dict[str, Any]
) -> Protocol:
    name = header["protocol"]
    if given is None and name not in registry.get_names("protocol"):
        raise _RerunUnavailableError(
            f"The referee was not rerun: the transcript was made with {name!r}, and replay runs no "
            "code that a file names. If you trust it, run: bittally replay FILE FILE.py:Class"
        )
    protocol_class = type(given) if isinstance(given, Protocol) else Protocol.find(given or name)
    label = registry.get_class_name("protocol", protocol_class)
    if label != name and {label, name} <= set(registry.get_names("protocol")):
        raise InputError(f"The transcript was made with {name}, not with {label}.")
    if change := identity.describe_revision_change(
        _get_identity_record(header), protocol_class.revision
    ):
        release = header["environment"]["bittally"]
        raise _RerunUnavailableError(
            f"The referee was not rerun: {change}. To rerun it, use bittally {release}."
        )
    if isinstance(given, Protocol):
        protocol = given.build(parts, given)
    else:
        protocol = _build_protocol(protocol_class, header, parts)
    user_classes = identity.get_user_classes(iterate_classes(protocol)).values()
    if header["version"] == 1 and (change := upgrades.find_version_1_incompatibility(user_classes)):
        raise _RerunUnavailableError(f"The referee was not rerun: {change}.")
    return protocol


def _build_protocol(cls: type[Protocol], header: dict[str, Any], parts: dict[str, Any]) -> Protocol:
    settings = _upgrade_settings(cls, header)
    for key, value in settings.items():
        is_user_code = ".py:" in str(value) or str(value) in header["code"]
        if key not in parts and (is_user_code or identity.is_data_digest(value)):
            raise _RerunUnavailableError(
                f"The referee was not rerun: the transcript was made with {key}={value!r}, and "
                f"replay runs no code and reads no data that a file names. Give {key}= yourself."
            )
    return cls.build(settings | parts)
