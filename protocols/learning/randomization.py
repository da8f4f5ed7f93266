"""Randomised response on integers, and the range of the privacy level."""

import math
from dataclasses import dataclass

import numpy as np

from simulator import Array, PlayerCoins, jit_compile

# Above 20, a 53-bit uniform draw gives the odds of a random report a relative error over 1e-6.
MIN_PRIVACY, MAX_PRIVACY = 1e-6, 20
DEFAULT_PRIVACY = 4.0
PRIVACY_HELP = "the ε of local differential privacy; less is more private"


@jit_compile
def _randomize_values(values: Array, words: Array, size: int, total_weight: float) -> Array:
    """Draw uniformly below `total_weight`; report the draw if below `size`, else the value."""
    reports = np.empty(len(values), np.int64)
    for row in range(len(values)):
        draw = np.int64(words[row] >> np.uint64(11)) * (total_weight / 2.0**53)
        value = values[row]
        reports[row] = np.int64(draw) if draw < size else value
    return reports


@dataclass(frozen=True)
class Randomizer:
    """Randomised response: a value is e^privacy times as likely as any other below `size`.

    >>> round(Randomizer(size=2, privacy=math.log(3)).signal_fraction, 9)
    0.5
    """

    size: int
    privacy: float

    @property
    def signal_fraction(self) -> float:
        """The probability that the value is kept, and not replaced by a uniform draw."""
        return math.expm1(self.privacy) / (math.expm1(self.privacy) + self.size)

    def randomize_values(self, values: Array, private_coins: PlayerCoins) -> Array:
        """Return one report for each player's value."""
        total_weight = self.size + math.expm1(self.privacy)
        return _randomize_values(values, private_coins.words("ticket"), self.size, total_weight)

    def debias_frequencies(self, frequencies: Array) -> Array:
        """Return the unbiased estimate of the values' distribution, given the reports'."""
        return 1 / self.size + (frequencies - 1 / self.size) / self.signal_fraction
