"""Known rates of distribution testing. A rate is an order of growth, and has no constant."""

import math
from dataclasses import dataclass
from typing import Literal

Hypothesis = Literal["uniformity", "identity", "closeness"]


@dataclass(frozen=True)
class Rate:
    """The value of one rate.

    Attributes:
        formula: The rate of the number of samples.
        meaning: The protocols to which it applies.
        samples: The value of `formula`.
        bits: `samples` times the length of one sample's message.
    """

    formula: str
    meaning: str
    samples: float
    bits: float


def compute_testing_rates(
    hypothesis: Hypothesis, n: int, eps: float, message_bits: int | None = None
) -> list[Rate]:
    """Return the rate with whole samples, followed by any known rates with shorter messages.

    The sources are Canonne (2022, Theorems 2.1, 4.1 and 4.4) and, for closeness, Chan,
    Diakonikolas, Valiant and Valiant (2014).

    >>> [rate.samples for rate in compute_testing_rates("identity", 256, 0.5, message_bits=2)]
    [64.0, 512.0, 4096.0]

    Args:
        hypothesis: The null hypothesis.
        n: The number of elements.
        eps: The L1 distance to detect.
        message_bits: The length ℓ of each player's message; None for whole samples.

    Returns:
        One rate, or three for uniformity and identity if 2^ℓ < n.
    """
    sample_bits = (n - 1).bit_length()
    formula, samples = "√n/ε²", math.sqrt(n) / eps**2
    if hypothesis == "closeness":
        formula, samples = "max(n^(2/3)/ε^(4/3), √n/ε²)", max((n / eps**2) ** (2 / 3), samples)
    rates = [Rate(formula, "whole samples", samples, samples * sample_bits)]
    if hypothesis == "closeness" or message_bits is None or message_bits >= sample_bits:
        return rates
    return rates + [
        Rate(formula, f"ℓ-bit messages, {coins} coins", players, players * message_bits)
        for formula, coins, players in (
            ("n/(2^(ℓ/2)·ε²)", "public", n / (2 ** (message_bits / 2) * eps**2)),
            ("n^1.5/(2^ℓ·ε²)", "private", n**1.5 / (2**message_bits * eps**2)),
        )
    ]
