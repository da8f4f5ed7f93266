"""The rate-distortion lower bounds of mean estimation; docs/bounds.md has the proof."""

import math
from dataclasses import dataclass

from simulator.config.settings import Settings, setting
from simulator.limits import MAX_DOMAIN_SIZE, MAX_PLAYERS
from simulator.theory.bound_table import BoundTable


def compute_min_vnmse(bits_per_coordinate: float, is_unbiased: bool) -> float:
    """Return 4^−b or, for an unbiased protocol, 1/(4^b − 1), which needs b > 0.

    >>> compute_min_vnmse(1, False), round(compute_min_vnmse(1, True), 6)
    (0.25, 0.333333)
    """
    distortion = float(4.0**-bits_per_coordinate)
    if not is_unbiased:
        return distortion
    return distortion / -math.expm1(-bits_per_coordinate * math.log(4))


def compute_min_uplink_bits(d: int, player_count: int, nmse: float, is_unbiased: bool) -> int:
    """Return the total bits below which the expected nmse exceeds `nmse`, rounded down."""
    vnmse = player_count * nmse
    rate = (math.log2(vnmse + 1 if is_unbiased else max(vnmse, 1)) - math.log2(vnmse)) / 2
    return math.floor(player_count * d * rate)


class DistortionSettings(Settings):
    """The settings of `bound` for mean estimation."""

    d: int = setting(1024, "number of coordinates", least=1, most=MAX_DOMAIN_SIZE)
    players: int = setting(100, "number of players", least=1, most=MAX_PLAYERS)
    bits_per_coordinate: float = setting(1.0, "mean uplink bits of a player, over d", least=1e-12)
    eps: float = setting(0.001, "allowed expected nmse", above=0, most=1e100)


@dataclass(frozen=True, repr=False)
class DistortionBound(BoundTable):
    """Lower bounds for independent normal vectors, and therefore for the worst case.

    Attributes:
        min_vnmse, min_nmse: Bounds on the expected errors at `bits_per_coordinate`.
        min_bits: Bound on the expected total uplink bits for an expected nmse of at most `eps`.
        min_unbiased_vnmse, min_unbiased_nmse, min_unbiased_bits: The same, for unbiased protocols.
    """

    d: int
    players: int
    bits_per_coordinate: float
    eps: float
    min_vnmse: float
    min_nmse: float
    min_bits: int
    min_unbiased_vnmse: float
    min_unbiased_nmse: float
    min_unbiased_bits: int

    def format_rows(self) -> list[tuple[str, str]]:
        rate = f"at bits_per_coordinate={self.bits_per_coordinate:g}"
        return [
            ("problem", f"d={self.d} players={self.players}, independent normal vectors"),
            ("vnmse lower bound", f"{self.min_vnmse:.4g} {rate}"),
            ("  if unbiased", f"{self.min_unbiased_vnmse:.4g}"),
            ("nmse lower bound", f"{self.min_nmse:.4g} {rate}"),
            ("  if unbiased", f"{self.min_unbiased_nmse:.4g}"),
            ("bit lower bound", f"{self.min_bits:,} for a mean nmse of eps={self.eps:g}"),
            ("  if unbiased", f"{self.min_unbiased_bits:,}"),
        ]


def compute_distortion_bound(problem: DistortionSettings) -> DistortionBound:
    d, player_count = problem.d, problem.players
    min_vnmse = compute_min_vnmse(problem.bits_per_coordinate, False)
    min_unbiased_vnmse = compute_min_vnmse(problem.bits_per_coordinate, True)
    return DistortionBound(
        **problem.flatten_values(),
        min_vnmse=min_vnmse,
        min_nmse=min_vnmse / player_count,
        min_bits=compute_min_uplink_bits(d, player_count, problem.eps, False),
        min_unbiased_vnmse=min_unbiased_vnmse,
        min_unbiased_nmse=min_unbiased_vnmse / player_count,
        min_unbiased_bits=compute_min_uplink_bits(d, player_count, problem.eps, True),
    )
