"""The modelled duration of a run on a given network, computed from its ledger."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import Settings, setting
from simulator.core.ledger import Ledger
from simulator.randomness import Coins

_BITS_PER_GIGABYTE = 8e9
_GIGABYTES_PER_SECOND = {"memory": 50.0, "disk": 1.0, "rack": 1.0, "cross-rack": 0.3}


@dataclass(frozen=True)
class Timing:
    """Modelled seconds in round 0 (set-up), 1, 2, …, and the number of straggling replies."""

    seconds_by_round: Array
    stragglers: int

    @property
    def seconds(self) -> float:
        return float(self.seconds_by_round.sum())


class Network(Settings):
    """An exchange lasts: downlink + the slowest player's computing + uplink.

    A direction that carries bits takes `latency` plus its bits over the bandwidth: all of them
    if the referee's link is shared, otherwise those of the longest message.
    """

    link: Literal["memory", "disk", "rack", "cross-rack"] = setting(
        "rack", "50, 1, 1 or 0.3 GB/s, for modelled time"
    )
    bandwidth: float | None = setting(None, "bits per second, instead of link", least=1e-6)
    latency: float = setting(0.0, "seconds added to each direction used", least=0, most=10**9)
    shared_link: bool = setting(True, "messages queue on the referee's one link")
    compute_seconds: float = setting(
        0.0, "a player's computing time per exchange", least=0, most=10**9
    )
    seconds_per_row: float = setting(
        0.0, "a player's computing time per row gradient that it evaluates", least=0, most=10**9
    )
    stragglers: float = setting(0.0, "probability that a reply straggles", least=0, most=1)
    slowdown: float = setting(10.0, "factor by which a straggler is slower", least=1, most=10**9)

    def compute_timing(self, ledger: Ledger, rounds: int, coins: Coins) -> Timing:
        """A straggler is `slowdown` times slower at computing and at sending its reply."""
        table = ledger.exchanges
        rate = self.bandwidth or _GIGABYTES_PER_SECOND[self.link] * _BITS_PER_GIGABYTE
        down, up = (ledger.charged_down, "up") if self.shared_link else ("down_max", "up_max")
        seconds = sum(
            self.latency * (table[column] > 0) + table[column] / rate for column in (down, up)
        )
        compute_seconds = self.compute_seconds * (table["replied"] > 0)
        compute_seconds = compute_seconds + self.seconds_per_row * table["work_max"]
        seconds = seconds + compute_seconds
        straggler_counts = np.zeros(len(table), np.int64)
        if self.stragglers:
            straggler_counts = coins.generator("stragglers").binomial(
                table["replied"], self.stragglers
            )
            reply_seconds = (
                compute_seconds + self.latency * (table["up"] > 0) + table["up_max"] / rate
            )
            seconds = seconds + (self.slowdown - 1) * reply_seconds * (straggler_counts > 0)
        return Timing(np.bincount(table["round"], seconds, rounds + 1), int(straggler_counts.sum()))
