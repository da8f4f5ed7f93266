"""Hadamard response (Acharya, Sun and Zhang, 2019)."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from protocols.learning.linear_hash import compute_parity
from protocols.private.oracle import PrivateLearner
from simulator import Array, Player, Replies, apply_walsh_hadamard, codes, jit_compile, setting
from simulator.tasks.learning import LearningView


@jit_compile
def _draw_reports(
    samples: Array, is_kept: Array, uniform_reports: Array, group_size: int, width: int
) -> Array:
    """Where `is_kept`, move the uniform report into the sample's group and onto H(t, z) = +1."""
    reports = np.empty(len(samples), np.int64)
    for player in range(len(samples)):
        group = np.int64((samples[player] + 0.5) / group_size)  # Faster than integer division.
        row, column = samples[player] - group * group_size + 1, uniform_reports[player] & width - 1
        column ^= (row & -row) * compute_parity(row & column)
        reports[player] = group * width + column if is_kept[player] else uniform_reports[player]
    return reports


@dataclass(frozen=True)
class _Layout:
    """The partition of n elements into groups of `group_size` consecutive ones."""

    n: int
    group_size: int
    privacy: float

    @property
    def group_count(self) -> int:
        return -(-self.n // self.group_size)

    @property
    def width(self) -> int:
        """The order of the Hadamard matrix, whose row 0 is unused."""
        return 1 << self.group_size.bit_length()

    @property
    def signal_fraction(self) -> float:
        return math.expm1(self.privacy) / (2 * self.group_count + math.expm1(self.privacy))

    def compute_variance(self) -> float:
        """Return m·E‖q − p‖² for uniform p."""
        n, size, signal = self.n, self.group_size, self.signal_fraction
        # The sum over the elements of the probability of their group; the last may be short.
        group_mass = (n // size * size**2 + (n % size) ** 2) / n
        return (signal * group_mass + (1 - signal) * n / self.group_count) / signal**2 - 1 / n


@lru_cache(maxsize=64)
def _select_layout(n: int, privacy: float) -> _Layout:
    """Return the layout of least error. A group size or a group count is at most √n + 1."""
    counts = range(1, math.isqrt(n) + 2)
    sizes = {-(-n // count) for count in counts} | {min(size, n) for size in counts}
    layouts = (_Layout(n, size, privacy) for size in sorted(sizes))
    return min(layouts, key=_Layout.compute_variance)


class HadamardResponse(PrivateLearner):
    """Each player sends a column in which its sample's row of a Hadamard matrix is likely +1.

    The elements form B groups of c = ⌈n/B⌉, each with a Hadamard matrix of order w, the least
    power of two above c. With E = e^privacy and probability κ = (E − 1)/(2B + E − 1), a player
    sends its group and a uniform column in which its row is +1; otherwise a uniform group and
    column. The referee transforms each group's counts. No public coins are needed.

    Cost: ⌈log₂ Bw⌉ bits a player, at most ⌈log₂ n⌉ + 2. The mean squared L2 error is
    (Σ_x (2 + (E − 1)·p(group of x))/((2B + E − 1)·κ²) − ‖p‖²)/m, least near B = (E − 1)/2.

    >>> from simulator import run
    >>> run(HadamardResponse, n=1024, privacy=3, players=1000).bits.total
    11000
    """

    groups: int | None = setting(
        None, "maximum number of groups, B; by default the number with the least error", least=1
    )

    def _get_layout(self, task: LearningView) -> _Layout:
        if self.groups is None:
            return _select_layout(task.n, self.privacy)
        return _Layout(task.n, -(-task.n // self.groups), self.privacy)

    def get_resolved_settings(self, task: LearningView) -> dict[str, float]:
        return {"groups": self._get_layout(task).group_count}

    def compute_variance(self, task: LearningView) -> float:
        return self._get_layout(task).compute_variance()

    def code(self, task: LearningView) -> codes.Code:
        layout = self._get_layout(task)
        return codes.Below(layout.group_count * layout.width)

    def message(self, task: LearningView, player: Player) -> Array:
        layout = self._get_layout(task)
        is_kept = player.private.uniform("keep") < layout.signal_fraction
        uniform_reports = player.private.integers("report", layout.group_count * layout.width)
        return _draw_reports(
            player.sample, is_kept, uniform_reports, layout.group_size, layout.width
        )

    def sum_estimates(self, task: LearningView, inbox: Replies) -> Array:
        layout = self._get_layout(task)
        counts = inbox.counts(layout.group_count * layout.width).reshape(-1, layout.width)
        sign_sums = apply_walsh_hadamard(counts)[:, 1 : layout.group_size + 1]
        return np.asarray(sign_sums.ravel()[: task.n] / layout.signal_fraction)
