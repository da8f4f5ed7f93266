"""Comparison of a learning run with the lower bounds and the reference curves."""

from dataclasses import dataclass

from simulator.core.task import Task
from simulator.theory.learning_bounds import (
    MIN_EPS,
    MIN_PRIVACY,
    BoundSettings,
    compute_learning_bound,
    format_curve_rows,
)

# Plots look for this text in stored notes, including those of release 0.1.0.
SEVERAL_SAMPLES_REASON = "a player with several samples can compress them"
_BELOW_BOUND_NOTE = (
    "A run below a lower bound is no contradiction: the bounds apply to protocols that succeed "
    "with probability 1 − delta on every distribution, and the bit bound to the worst case."
)


@dataclass(frozen=True)
class BoundComparison:
    """Reference values for a learning run. A lower bound is None if its proof does not apply.

    Attributes:
        note: Why a bound is None, or how the run can be below one; otherwise empty.
        bound_privacy: The protocol's local privacy level, if the bounds account for it.
    """

    min_bits: int | None
    min_samples: int | None
    n_logn_over_eps2: float
    n_over_eps2_logn: float
    note: str = ""
    bound_privacy: float | None = None

    def format_rows(self) -> list[tuple[str, str]]:
        bounds = {"bit lower bound": self.min_bits, "sample lower bound": self.min_samples}
        scope = "" if self.bound_privacy is None else f" for privacy={self.bound_privacy:g}"
        rows = [(name, f"{value:,} (proven{scope})") for name, value in bounds.items() if value]
        rows += format_curve_rows(self.n_logn_over_eps2, self.n_over_eps2_logn)
        return [*rows, ("note", self.note)] if self.note else rows


def compare_learning(
    task: Task, privacy: float | None, exchange_count: int, bits: float | None
) -> BoundComparison | None:
    """Compare runs of at most `exchange_count` exchanges and mean total `bits` with the bounds.

    The channel and dropout do not affect the bounds: in one exchange the blackboard is empty, and
    dropout is independent of the data, so a missing player is one whose only message is empty.
    """
    problem = task.get_learning_problem()
    if problem is None or problem.n < 2 or problem.eps < MIN_EPS:
        return None
    player_sample_count = task.get_player_sample_count()
    is_survey = player_sample_count == 1 and exchange_count <= 1
    privacy = privacy if is_survey and privacy is not None and privacy >= MIN_PRIVACY else None
    bounds = compute_learning_bound(
        BoundSettings(n=problem.n, eps=problem.eps, delta=problem.delta, privacy=privacy)
    )
    curves = bounds.n_logn_over_eps2, bounds.n_over_eps2_logn
    if problem.exclusion_reason:
        note = f"No lower bound is shown: {problem.exclusion_reason}."
        return BoundComparison(None, None, *curves, note)
    notes = []
    if player_sample_count > 1:
        notes.append(f"No bit lower bound is shown: {SEVERAL_SAMPLES_REASON}.")
    elif exchange_count > 1:
        notes.append("No bit lower bound is shown: its proof does not cover interaction.")
    min_bits = bounds.min_bits if is_survey else None
    # Without a privacy level, `min_players` equals `min_samples`.
    min_samples = bounds.min_players
    assert task.players is not None
    is_below_sample_bound = task.players * player_sample_count < min_samples
    if bits is not None and (is_below_sample_bound or bits < (min_bits or 0)):
        notes.append(_BELOW_BOUND_NOTE)
    return BoundComparison(min_bits, min_samples, *curves, " ".join(notes), privacy)
