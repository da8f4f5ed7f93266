"""Learning a mixture of k coins."""

import math
from typing import ClassVar, Literal

import numpy as np

from protocols.mixtures.likelihood import Fit, HeadCounts
from protocols.mixtures.moments import solve_coins
from protocols.mixtures.snapshots import (
    HeadFormat,
    attach_error_estimate,
    compute_effective_sample_size,
    reject_fit,
    require_aperture,
)
from simulator import Array, Player, Players, Protocol, Task, codes, exchange, setting
from simulator.tasks.mixtures import Mixture, MixtureView


def _count_heads(tosses: Array) -> Array:
    """Return the head counts, with a direction axis of length 1."""
    return np.asarray((tosses @ np.ones(tosses.shape[2], np.int64))[:, None])


def _convert_to_coins(fit: Fit) -> Mixture:
    return Mixture.from_coins(fit.weights, fit.points[:, 0].clip(0, 1))


class CoinMixture(Protocol[MixtureView]):
    """Learn k coins from how many heads each player saw in 2k − 1 tosses of its coin.

    Head counts give unbiased estimates of the moments Σ w·aʲ for j < 2k. The biases a are the
    roots of the polynomial whose coefficients solve the moments' Hankel system, and the weights w
    follow by least squares. The answer is the maximum-likelihood fit from that or from random
    starts.

    A player with m snapshots of s tosses sends, for the same output:
      raw        m·s bits.
      heads      m·⌈log₂(s+1)⌉ bits.
      histogram  s·⌈log₂(m+1)⌉ bits.

    Exact moments determine the coins. Coins within a width of δ take about δ^(2−4k) snapshots; the
    output has a caveat if the estimated error exceeds eps, or if the counts reject every fit of k
    coins.

    >>> from simulator import run
    >>> result = run("coins", k=2, players=10**6, **{"source.biases": (0.3, 0.7)})
    >>> result.output["biases"].round(2), result.bits.total
    (array([0.3, 0.7]), 2000000)

    After Rabani, Schulman and Swamy (2014). The likelihood fit is a departure from them.
    """

    task: ClassVar[str | type[Task]] = "coin-learning"
    revision: ClassVar[int] = 2
    vectorized = True

    message: Literal["heads", "histogram", "raw"] = setting("heads", "what players send")

    def players_needed(self, task: MixtureView) -> int:
        snapshots = min(10**7, 5 * 10**task.k / task.eps**2)
        return math.ceil(round(snapshots) / task.samples_per_player)

    def validate(self, task: MixtureView) -> None:
        require_aperture(task)

    def _get_head_format(self, task: MixtureView) -> HeadFormat:
        return HeadFormat(task, self.message == "histogram")

    def code(self, task: MixtureView) -> codes.Code:
        if self.message == "raw":
            return codes.Bit((task.samples_per_player, task.aperture))
        return self._get_head_format(task).get_code(1)

    @exchange(up=code, droppable=True)
    def tosses(self, task: MixtureView, player: Player) -> Array:
        if self.message == "raw":
            return player.samples
        return self._get_head_format(task).build_message(_count_heads(player.samples))

    def referee(self, task: MixtureView, players: Players) -> Mixture:
        inbox, head_format = players.ask(self.tosses), self._get_head_format(task)
        if self.message == "raw":
            counts = head_format.count_heads(inbox, 1, lambda batch: _count_heads(batch.values))
        else:
            counts = head_format.sum_histograms(inbox, 1)
        if not counts.any():
            return attach_error_estimate(task, players, Mixture.from_coins([1], [0.5]), 1.0)
        snapshots = compute_effective_sample_size(counts.sum(), task.distinct_snapshots)
        data = HeadCounts(np.zeros(1), np.ones((1, 1)), counts / counts.sum(), snapshots)
        coins = solve_coins(data.frequencies[0], task.k)
        if coins.is_approximate:
            players.note(
                f"No {task.k} coins have exactly the observed moments; these fit them best."
            )
        generator = players.private.generator("fit")
        fit = data.fit_mixture(Fit(coins.weights, coins.biases[:, None]), generator.random)
        if data.is_fit_rejected(fit):
            return reject_fit(task, players, _convert_to_coins(fit))
        error = data.estimate_error(fit, task.delta, generator.random, _convert_to_coins, generator)
        return attach_error_estimate(task, players, _convert_to_coins(fit), error)
