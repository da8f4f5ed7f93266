"""The mean of a normal distribution from one comparison per player and coordinate."""

import math
from typing import ClassVar

import numpy as np

from simulator import (
    Array,
    InputError,
    Player,
    Players,
    Protocol,
    Replies,
    Task,
    codes,
    exchange,
    setting,
)
from simulator.tasks.means import NormalMeanView


def _estimate_offsets(task: NormalMeanView, replies: Replies, is_final: bool = True) -> Array:
    """Return σ·Φ⁻¹(f), the estimate of θ − τ. The fraction f of ones is kept 1/2m from 0 and 1."""
    from scipy.special import ndtri

    one_counts, reply_count = replies.sum(), replies.count
    if not reply_count:
        return np.zeros(task.d)
    if is_final and np.isin(one_counts, (0, reply_count)).any():
        replies.note(
            "All replies were equal in some coordinate, so its mean may be much further from the "
            "threshold than its estimate. Move threshold closer to the mean, or raise players."
        )
    return np.asarray(task.sigma * ndtri(np.clip(one_counts, 0.5, reply_count - 0.5) / reply_count))


class OneBitMean(Protocol[NormalMeanView]):
    """Each player says whether its sample exceeds a public threshold τ.

    With f the fraction of ones, the estimate is τ + σ·Φ⁻¹(f). For t = (θ − τ)/σ, variance_ratio
    tends to Φ(t)(1 − Φ(t))/φ(t)² in expectation: π/2, 2.28 and 7.63 at t = 0, 1 and 2.

    Cost: d bits a player.

    >>> from simulator import run
    >>> run(OneBitMean, players=1000).bits.total
    1000
    """

    task: ClassVar[str | type[Task]] = "normal-mean"
    vectorized = True

    threshold: float = setting(0.0, "the public threshold τ", least=-1e30, most=1e30)

    def validate(self, task: NormalMeanView) -> None:
        if not hasattr(task, "sigma"):
            raise InputError(f"{self.get_name()} needs the known sigma of task=normal-mean.")

    @exchange(up=codes.Bit("d"), droppable=True)
    def compare_with_threshold(self, task: NormalMeanView, player: Player) -> Array:
        return np.asarray(player.vector > self.threshold)

    def referee(self, task: NormalMeanView, players: Players) -> Array:
        return self.threshold + _estimate_offsets(task, players.ask(self.compare_with_threshold))


class TwoRoundMean(OneBitMean):
    """A pilot group runs one-bit-mean, and its estimate is the threshold of the other players.

    variance_ratio tends to π/2 for any θ, since the second threshold tends to θ. The answer uses
    only the second round.

    Cost: d bits a player, and a broadcast of 32d bits. The channel is `broadcast` by default, so
    that message is counted once.

    >>> from simulator import run
    >>> run(TwoRoundMean, players=1000).bits.total
    1032
    """

    defaults: ClassVar = {"channel": "broadcast"}

    threshold: float = setting(0.0, "the pilot group's public threshold", least=-1e30, most=1e30)
    pilot: int | None = setting(
        None, "players in the first round; by default 5·√players, at most half of all", least=1
    )

    def _get_pilot_size(self, task: NormalMeanView) -> int:
        return self.pilot or max(1, min(math.ceil(5 * math.sqrt(task.players)), task.players // 2))

    def validate(self, task: NormalMeanView) -> None:
        super().validate(task)
        if (pilot_size := self._get_pilot_size(task)) >= task.players:
            raise InputError(f"players must be above pilot={pilot_size}; got {task.players}.")

    @exchange(down=codes.Float32("d"), up=codes.Bit("d"), droppable=True)
    def compare_with_pilot(self, task: NormalMeanView, player: Player, offsets: Array) -> Array:
        return np.asarray(player.vector > self.threshold + offsets)

    def referee(self, task: NormalMeanView, players: Players) -> Array:
        pilot_size = self._get_pilot_size(task)
        players.report_resolved(pilot=pilot_size)
        replies = players.ask(self.compare_with_threshold, who=range(pilot_size))
        # The offset from `threshold` is sent, since a float32 may not resolve sigma at the mean.
        offsets = _estimate_offsets(task, replies, is_final=False)
        replies = players.ask(self.compare_with_pilot, offsets, who=range(pilot_size, task.players))
        return np.asarray(self.threshold + replies.sent + _estimate_offsets(task, replies))
