"""Chooses how much of a long run each rule covers, and describes it.

The budgets are in work units read from the ledger, so coverage does not depend on the machine.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simulator.audit.recording import CODE_TEST_EXCHANGES, CODE_TEST_STRIDE
from simulator.core.session import Outcome

Window = tuple[int, int]  # The first and the last round.

# One work unit is an exchange, or this much of each of these. It takes about half a millisecond.
_BITS_PER_UNIT, _PLAYERS_PER_UNIT, _CELLS_PER_UNIT = 200_000, 20_000, 1_000_000
_ISOLATION_BUDGET, _FULL_VARIANT_BUDGET, _SHORT_VARIANT_BUDGET = 1200, 2000, 300
_MIN_FULL_VARIANTS, _MIN_ROUNDS, _MAX_SHORT_ROUNDS, _MAX_LATE_WINDOWS = 2, 3, 60, 12
_ENDINGS = {
    "done": "until the referee ended",
    "target": "to the target",
    "cap": "to the round limit",
}


@dataclass(frozen=True)
class Plan:
    """What to cover.

    Attributes:
        isolation_windows: The rounds in which players are replayed in subsets.
        full_variant_count: How many variants run as long as the original.
        short_round_count: The rounds that each other variant runs.
    """

    isolation_windows: tuple[Window, ...]
    full_variant_count: int
    short_round_count: int


def plan_coverage(outcome: Outcome, public: Mapping[str, object]) -> Plan:
    """Return the plan for a run that ended with `outcome`."""
    table, round_count = outcome.ledger.exchanges, max(1, outcome.rounds)
    dimension = public.get("d")
    work = (
        max(len(table), round_count)
        + (table["up"].sum() + table["down_broadcast"].sum()) / _BITS_PER_UNIT
        + table["asked"].sum() / _PLAYERS_PER_UNIT
        + table["work"].sum() / _CELLS_PER_UNIT * (dimension if isinstance(dimension, int) else 1)
    )

    def count_affordable_rounds(budget: int) -> int:
        return max(_MIN_ROUNDS, int(budget * round_count / work))

    return Plan(
        _choose_windows(round_count, count_affordable_rounds(_ISOLATION_BUDGET)),
        max(_MIN_FULL_VARIANTS, int(_FULL_VARIANT_BUDGET / work)),
        min(_MAX_SHORT_ROUNDS, count_affordable_rounds(_SHORT_VARIANT_BUDGET)),
    )


def _choose_windows(round_count: int, sampled_count: int) -> tuple[Window, ...]:
    """The first rounds, then evenly spaced windows of which the last ends with the run."""
    if round_count <= sampled_count:
        return ((1, round_count),)
    head_length = max(1, sampled_count // 3)
    window_count = min(_MAX_LATE_WINDOWS, (sampled_count - head_length) // 2)
    length = (sampled_count - head_length) // window_count
    ends = np.linspace(head_length, round_count, window_count + 1).astype(int)[1:].tolist()
    return ((1, head_length), *((end - length + 1, end) for end in ends))


@dataclass(frozen=True)
class Coverage:
    """What `check` examined of one protocol.

    Attributes:
        ending: How the run ended: "done", "target" or "cap".
        isolation_windows: The first and last round of each window replayed in subsets.
        variant_rounds: The name of each variant of the data, and the rounds that it completed.
    """

    protocol: str
    round_count: int
    exchange_count: int
    ending: str
    isolation_windows: tuple[Window, ...]
    variant_rounds: tuple[tuple[str, int], ...]

    def format_lines(self) -> list[str]:
        """Describe the coverage in a line for the run, one for sampling, and one for variants."""
        rounds = _format_count(self.round_count, "round")
        exchanges = _format_count(self.exchange_count, "exchange")
        lines = [f"the whole run, {_ENDINGS[self.ending]}: {rounds}, {exchanges}"]
        isolated_count = sum(last - first + 1 for first, last in self.isolation_windows)
        if 0 < isolated_count < self.round_count:
            windows = _format_count(len(self.isolation_windows), "window")
            lines.append(f"isolation in {isolated_count:,} of the rounds, in {windows}")
        if self.exchange_count > CODE_TEST_EXCHANGES:
            lines.append(
                f"codes in the first {CODE_TEST_EXCHANGES:,} exchanges, "
                f"then in one of every {CODE_TEST_STRIDE}"
            )
        if self.variant_rounds:
            names = ", ".join(dict.fromkeys(name for name, _ in self.variant_rounds))
            shorter = [count for _, count in self.variant_rounds if count < self.round_count]
            limit = f" ({len(shorter)} ended by round {max(shorter):,})" if shorter else ""
            lines.append(f"{len(self.variant_rounds)} other data sets{limit}: {names}")
        return lines


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
