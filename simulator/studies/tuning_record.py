"""The stored outcome of tuning one setting."""

from dataclasses import dataclass
from typing import Any

from simulator.reporting.records import format_assignment


@dataclass(frozen=True)
class Tuning:
    """The value that `sweep(tune=...)` chose for one experiment.

    Attributes:
        label: The protocol, with the settings that distinguish the experiment from the others.
        candidates, scores: The values tried, and each one's mean `criterion`. A score is None if
            a trial failed, missed its target, or was stopped because it could no longer win.
        at_edge: `best` is the smallest or largest of the numeric candidates.
        trial_count: The trials of each candidate. Their seeds are not among those reported.
        key: Identifies the candidates, seed and criterion, so that a resumed sweep reuses this.
        experiment: The id of the chosen experiment in the study.
    """

    protocol: str
    label: str
    setting: str
    best: Any
    at_edge: bool
    criterion: str
    candidates: list[Any]
    scores: list[float | None]
    trial_count: int
    key: str
    experiment: int = 0

    @property
    def text(self) -> str:
        """One sentence for the output and the report."""
        text = (
            f"{self.label}: {format_assignment(self.setting, self.best)} is the best of "
            f"{len(self.candidates)} values by {self.criterion}, on {self.trial_count} separate "
            f"trial{'s' * (self.trial_count > 1)}."
        )
        if all(score is None for score in self.scores):
            text += " No value succeeded in every trial, so this is the one that was closest."
        return text + " It is at the edge of the grid: extend the grid." * self.at_edge
