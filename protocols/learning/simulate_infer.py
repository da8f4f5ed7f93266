"""Simulate-and-infer (Acharya, Canonne and Tyagi, 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from protocols.learning.bit_limited import BitLimitedLearner
from protocols.learning.grouping import Groups
from protocols.learning.learner import compute_frequencies
from simulator import Array, Batch, Player, Reducer, Replies
from simulator.tasks.learning import LearningView


def simulate_samples(groups: Groups, index: Array, reports: Array) -> Array:
    """Return the samples simulated by complete teams, from their nonzero `reports`."""
    team, role = np.divmod(index, 2 * groups.count)
    primary = role < groups.count
    # The sentinels let every primary be compared with its predecessor and successor.
    teams = np.concatenate([[-1], team[primary], [-1]])
    unique_primaries = np.flatnonzero(primary)[
        (teams[1:-1] != teams[:-2]) & (teams[1:-1] != teams[2:])
    ]
    checkers = index[unique_primaries] + groups.count
    checker_replied = (
        index[np.minimum(np.searchsorted(index, checkers), len(index) - 1)] == checkers
    )
    accepted = unique_primaries[~checker_replied]
    return np.asarray(role[accepted] * groups.width + reports[accepted] - 1)


@dataclass(frozen=True)
class TeamCounts(Reducer):
    """Counts the samples of the teams inside a block, and keeps the reports of the other teams.

    A block's first and last team may continue in other blocks. Their nonzero reports, about one
    per block, are kept as arrays of (player indices, reports).
    """

    groups: Groups

    exact: ClassVar[bool] = True

    def estimate_element_count(self) -> int:
        return self.groups.n

    def initialize(self) -> tuple[Array, list[Array]]:
        return np.zeros(self.groups.n, np.int64), []

    def accumulate(
        self, partial: tuple[Array, list[Array]], batch: Batch
    ) -> tuple[Array, list[Array]]:
        counts, boundary_reports = partial
        rows, team_size = np.flatnonzero(batch.values != 0), 2 * self.groups.count
        index, reports = batch.index[rows], batch.values[rows]
        first_team, last_team = batch.index[[0, -1]] // team_size
        is_inside = (index >= (first_team + 1) * team_size) & (index < last_team * team_size)
        np.add.at(counts, simulate_samples(self.groups, index[is_inside], reports[is_inside]), 1)
        if not is_inside.all():
            boundary_reports.append(np.stack([index[~is_inside], reports[~is_inside]]))
        return partial


class SimulateInfer(BitLimitedLearner):
    """Teams of players let the referee simulate exact samples, which it then counts.

    A team has a primary and a checker for each of grouping's g groups. Each forms grouping's
    message and erases it with probability ½. If exactly one primary reports an element, and its
    checker reports none, that element is a draw from p. A missing reply counts as an erasure.

    Cost: ℓ = message_bits bits a player. A team yields a sample with probability 0.25 to 0.304, so
    it takes 6.6 to 8 times the players of grouping; in return any centralised method can use the
    samples (Acharya, Canonne and Tyagi, 2018).

    >>> from simulator import run
    >>> run(SimulateInfer, n=64, message_bits=2, players=1000).bits.total
    2000
    """

    def count_roles(self, task: LearningView) -> int:
        return 2 * Groups(task.n, self.message_bits).count

    def compute_compressed_variance_ratio(self, task: LearningView) -> float:
        width = Groups(task.n, self.message_bits).width
        full_group_count, remainder = divmod(task.n, width)
        acceptance_probability = (
            (1 - width / task.n / 2) ** full_group_count * (1 - remainder / task.n / 2) / 2
        )
        return self.count_roles(task) / acceptance_probability

    def compress_sample(self, task: LearningView, player: Player) -> Array:
        reports = Groups(task.n, self.message_bits).compute_reports(player)
        nonzero_rows = np.flatnonzero(reports != 0)
        reports[nonzero_rows] *= player.private[nonzero_rows].integers("keep", 2)
        return reports

    def compute_estimate(self, task: LearningView, inbox: Replies) -> Array:
        groups = Groups(task.n, self.message_bits)
        counts, boundary_reports = inbox.reduce(TeamCounts(groups))
        if boundary_reports:
            index, reports = np.hstack(boundary_reports)
            order = np.argsort(index)
            # The last team is ignored if it has too few players.
            order = order[index[order] < task.players - task.players % self.count_roles(task)]
            np.add.at(counts, simulate_samples(groups, index[order], reports[order]), 1)
        if not counts.any():
            inbox.note("No team yielded a sample, so the answer is uniform; raise players.")
        return compute_frequencies(counts)
