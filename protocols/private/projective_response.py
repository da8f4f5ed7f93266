"""Projective geometry response (Feldman, Nelson, Nguyen and Talwar, 2022)."""

import itertools
import math
from functools import lru_cache

import numpy as np

from protocols.private.oracle import SupportLearner, SupportRates
from protocols.private.projective_space import ProjectiveSpace, is_prime
from simulator import Array, InputError, Player, Replies, codes, setting
from simulator.tasks.learning import LearningView

_MAX_SMALL_SPACE_POINTS = 2**25


def _get_max_point_count(n: int) -> int:
    """Return the limit on the size of the referee's histogram. The prime 2 is always within it."""
    return max(_MAX_SMALL_SPACE_POINTS, 4 * n)


def _compute_rates(space: ProjectiveSpace, privacy: float) -> SupportRates:
    excess, size = math.expm1(privacy), space.hyperplane_size
    total_weight = space.point_count + excess * size
    return SupportRates(
        (excess + 1) * size / total_weight, (excess * space.intersection_size + size) / total_weight
    )


@lru_cache(maxsize=64)
def _select_space(n: int, privacy: float) -> ProjectiveSpace:
    """Return the space of least error. With two digits, only the smallest prime can be best."""
    max_point_count = _get_max_point_count(n)
    primes = [
        *filter(is_prime, range(2, min(n, math.isqrt(max_point_count)))),
        next(filter(is_prime, itertools.count(n - 1))),
    ]
    spaces = (ProjectiveSpace.create(prime, n) for prime in primes)
    return min(
        (space for space in spaces if space.point_count <= max_point_count),
        key=lambda space: _compute_rates(space, privacy).compute_variance(n),
    )


class ProjectiveResponse(SupportLearner):
    """Each player sends a point of a projective space that is likely orthogonal to its sample.

    The elements are the first n of the N = (r^t − 1)/(r − 1) points with t digits modulo a prime
    r. Each is orthogonal to s = (N − 1)/r points, and two share s′ = (s − 1)/r of them. With
    E = e^privacy and Z = N + (E − 1)·s, a point that is orthogonal to the sample is sent with
    probability E/Z, and any other with 1/Z. The best r is near E + 1. No public coins are needed.

    Cost: ⌈log₂ N⌉ bits a player. With a = E·s/Z and b = ((E − 1)·s′ + s)/Z, the mean squared L2
    error is ((a(1 − a) + (n − 1)·b(1 − b))/(a − b)² + 1 − ‖p‖²)/m, close to subset-selection's.

    >>> from simulator import run
    >>> result = run(ProjectiveResponse, n=1024, privacy=3, players=1000)
    >>> result.resolved["prime"], result.bits.total
    (19, 13000)
    """

    prime: int | None = setting(
        None, "the field's size, r; by default the prime with the least error", least=2, most=10**9
    )

    def _get_space(self, task: LearningView) -> ProjectiveSpace:
        if self.prime is None:
            return _select_space(task.n, self.privacy)
        return ProjectiveSpace.create(self.prime, task.n)

    def get_support_rates(self, task: LearningView) -> SupportRates:
        return _compute_rates(self._get_space(task), self.privacy)

    def get_resolved_settings(self, task: LearningView) -> dict[str, float]:
        return {"prime": self._get_space(task).prime}

    def validate_parameters(self, task: LearningView) -> None:
        if self.prime is not None and not is_prime(self.prime):
            raise InputError(f"prime must be a prime number; got {self.prime}.")
        point_count, limit = self._get_space(task).point_count, _get_max_point_count(task.n)
        if point_count > limit:
            raise InputError(
                f"With n={task.n:,} and prime={self.prime}, the projective space has "
                f"{point_count:,} points; the limit is {limit:,}. Lower prime, or leave it out."
            )

    def code(self, task: LearningView) -> codes.Code:
        return codes.Below(self._get_space(task).point_count)

    def message(self, task: LearningView, player: Player) -> Array:
        space, coins = self._get_space(task), player.private
        excess_weight = math.expm1(self.privacy) * space.hyperplane_size
        signal_fraction = excess_weight / (space.point_count + excess_weight)
        reports = coins.integers("report", space.point_count)
        rows = np.flatnonzero(coins.uniform("keep") < signal_fraction)
        choices = coins[rows].integers("orthogonal", space.hyperplane_size)
        reports[rows] = space.find_orthogonal_points(player.sample[rows], choices)
        return reports

    def count_support(self, task: LearningView, inbox: Replies) -> Array:
        space = self._get_space(task)
        return space.sum_orthogonal_counts(inbox.counts(space.point_count), task.n)
