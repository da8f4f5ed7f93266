"""Histograms rounded to one step, which the referee chooses from the players' sizes."""

import bisect
import math
from functools import partial
from statistics import NormalDist
from typing import ClassVar

import numpy as np

from protocols.learning.learner import Learner
from protocols.learning.multiset import MultisetCode
from protocols.learning.sites import SIZE_CODE, SizePrefixedCode, count_samples, validate_sites
from simulator import Array, Player, PlayerCoins, Players, codes, exchange, setting
from simulator.tasks.learning import LearningView
from simulator.tasks.sampling import is_split

# With independent samples, the fraction of eps that is allowed for rounding.
_ROUNDING_SHARE = 0.5
_MAX_STEP = 10**8


def select_step(sizes: Array, site_counts: Array, n: int, eps: float, delta: float) -> int:
    """Return the largest step whose L1 rounding error is within `eps` with probability 1 − `delta`.

    A count with remainder r is rounded with variance r·(step − r). The sum V of these variances is
    largest when each site's counts are equal, and at most step/2. The L1 error of the counts then
    has a mean of at most √(n·V) and a variance of at most V, and its quantile is taken as normal.
    A step that meets `eps` even if every count has the largest possible error is always allowed.

    >>> select_step(np.array([1000]), np.array([1]), n=4, eps=0.1, delta=0.01)
    26

    Args:
        sizes: The distinct numbers of samples that a site holds.
        site_counts: The number of sites of each size.
        n: The number of elements.
        eps: The allowed L1 error of the frequencies.
        delta: The allowed probability of a larger error.

    Returns:
        A step of at least 1.
    """
    sizes, max_cell_counts = sizes.astype(float), np.minimum(sizes, n)
    allowed_error = eps * (site_counts @ sizes)
    quantile = math.sqrt(n) - NormalDist().inv_cdf(delta)

    def is_too_coarse(step: int) -> bool:
        remainders = np.clip(sizes / n, 1, max(1, step / 2))
        variance = site_counts @ (max_cell_counts * remainders * (step - remainders))
        max_error = site_counts @ max_cell_counts * (step - 1.0)
        return bool(min(quantile * math.sqrt(variance), max_error) > allowed_error)

    return 1 + bisect.bisect_left(range(2, _MAX_STEP + 1), True, key=is_too_coarse)


def round_multisets(samples: codes.Ragged, n: int, step: int, coins: PlayerCoins) -> codes.Ragged:
    """Return lists in which an element with count c occurs c/`step` times, rounded at random."""
    keys = np.repeat(n * np.arange(len(samples)), samples.counts)
    keys += samples.items
    if n * len(samples) <= 4 * len(keys):  # A dense histogram is then faster than a sort.
        histogram = np.bincount(keys)
        cells = np.flatnonzero(histogram)
        counts = histogram[cells]
    else:
        cells, counts = np.unique(keys, return_counts=True)
    owners, elements = np.divmod(cells, n)
    ranks = np.arange(len(cells)) - np.searchsorted(owners, np.arange(len(samples)))[owners]
    dithers = coins.integers("dither", step, int(ranks.max(initial=0)) + 1)
    levels = (counts + dithers[owners, ranks]) // step
    sizes = np.bincount(owners, levels, len(samples)).astype(np.int64)
    return codes.Ragged(np.repeat(elements, levels), sizes)


class PooledHistogram(Learner):
    """Sites send their sizes, and then their counts rounded to a step that the referee broadcasts.

    Rounding is random and unbiased, so its errors average out over the sites, and the step is the
    largest that keeps the L1 error of the pooled frequencies within eps. The rounded counts are
    sent as a multiset. Without split_by the sizes are public, and half of eps is for rounding.

    Cost: the size and the step, and about log₂ C(n + t − 1, t) bits for a site with t·step rows.
    Beyond the first two, that stops growing with the number of rows.

    >>> from simulator import run
    >>> result = run(PooledHistogram, source=["a", "b"] * 500, split_by=[0] * 900 + [1] * 100)
    >>> result.resolved["step"], result.succeeded
    (26, True)
    """

    handles_sites: ClassVar[bool] = True
    defaults: ClassVar = {"samples_per_player": 4096}

    step: int | None = setting(
        None,
        "counts are rounded to multiples of this; by default the largest that meets eps",
        least=1,
        most=_MAX_STEP,
    )

    def validate(self, task: LearningView) -> None:
        validate_sites(self, task)

    def compute_variance_ratio(self, task: LearningView) -> float:
        return 1 / (1 - _ROUNDING_SHARE**2)

    @exchange(up=SIZE_CODE, setup=True)
    def report_size(self, task: LearningView, player: Player) -> Array:
        return _get_sample_lists(player).counts

    def get_counts_code(self, task: LearningView) -> codes.Code:
        return SizePrefixedCode(partial(MultisetCode, task.n))

    @exchange(down=codes.EliasGamma(), up=get_counts_code)
    def report_counts(self, task: LearningView, player: Player, step: int) -> codes.Ragged:
        return round_multisets(_get_sample_lists(player), task.n, step, player.private)

    def referee(self, task: LearningView, players: Players) -> Array:
        if is_split(task):
            sizes, site_counts = np.unique(
                players.ask(self.report_size).values(), return_counts=True
            )
            eps = task.eps
        else:
            sizes, site_counts = np.array([task.samples_per_player]), np.array([task.players])
            eps = _ROUNDING_SHARE * task.eps
        step = self.step or select_step(sizes, site_counts, task.n, eps, task.delta)
        players.report_resolved(step=step)
        levels = count_samples(task, players.ask(self.report_counts, step))
        sample_count = int(site_counts @ sizes)
        return self.finalize_estimate(task, levels * (step / sample_count), sample_count)


def _get_sample_lists(player: Player) -> codes.Ragged:
    samples: Array | codes.Ragged = player.samples
    if isinstance(samples, codes.Ragged):
        return samples
    return codes.Ragged(samples.ravel(), np.full(len(samples), samples.shape[1]))
