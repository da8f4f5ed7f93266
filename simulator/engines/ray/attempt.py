"""The parameters that the driver gives the referee actor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AttemptConfig:
    """The driver's parameters for one attempt at a run."""

    attempt_id: int
    timeout: float
    max_log_bytes: float  # How much of the message log to send to the driver.
    save_every_seconds: float | None
    is_resumed: bool
    first_scored_round: float
    has_target: bool
    has_transcript: bool  # Every frame is fetched, in requests of the size that other engines use.
    can_reduce: bool  # Whether reducers may run on the player actors.
    isolates_blocks: bool  # An actor has one block at a time, so that a crash identifies it.
    scores_replies: bool
