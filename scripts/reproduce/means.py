"""Compare the mean estimators with their formulas: `python scripts/reproduce/means.py`."""

import math

import numpy as np

from protocols.means.sqkr import compute_kashin_coefficients
from simulator import Coins, codes, run

# The settings of a one-bit estimator, and the limit of its variance ratio.
ONE_BIT_CASES = [
    ("one-bit-mean", 0, math.pi / 2),
    ("one-bit-mean", 1, 2.2798),
    ("one-bit-mean", 2, 7.6269),
    ("two-round-mean", 1, math.pi / 2 / 0.95),
]


def print_row(label: str, measured: float, expected: float) -> None:
    print(f"| {label} | {measured:.5g} | {expected:.5g} |", flush=True)


def measure_squared_bias(d: int, frame_count: int = 20_000) -> float:
    """Return ‖E residual‖² of the Kashin representation of a unit vector along one axis."""
    coins = Coins.from_seed(0, 0, "public").for_players(np.arange(frame_count))
    vectors = np.tile(np.eye(1, d), (frame_count, 1))
    coefficients = compute_kashin_coefficients(vectors, 2.2 / math.sqrt(2 * d), coins)
    residuals = vectors - codes.Rotation(coins, 2 * d).invert(coefficients)[:, :d]
    return float(np.sum(residuals.mean(axis=0) ** 2))


def main() -> None:
    for label, values, variance in (
        ("8 values of 0.3", [0.3] * 8, 0.00375),
        ("0.1, …, 0.8", np.arange(1, 9) / 10, 0.01125),
    ):
        output = run("correlated-mean", source=np.tile(values, (10**5, 1)).T, low=0, high=1).output
        print_row(f"`correlated-mean`, {label}", np.mean((output - np.mean(values)) ** 2), variance)
    metrics = run("sqkr", d=64, privacy=3, kashin_level=2.5, players=50_000).metrics
    print_row("`sqkr d=64 privacy=3 kashin_level=2.5`", metrics["vnmse"], 268.48)
    for protocol, mean, ratio in ONE_BIT_CASES:
        metrics = run(protocol, mean=mean, players=10_000, d=20_000).metrics
        print_row(f"`{protocol} mean={mean}`", metrics["variance_ratio"], ratio)
    for d in (3, 4, 8, 16, 64):
        print(f"SQKR at d={d}: squared bias {measure_squared_bias(d):.1e}")


if __name__ == "__main__":
    main()
