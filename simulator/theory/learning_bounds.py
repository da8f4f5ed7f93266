"""Lower bounds and reference curves for distribution learning; docs/bounds.md has the proof."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simulator.config.settings import Settings, setting
from simulator.limits import MAX_DOMAIN_SIZE
from simulator.theory.bound_table import BoundTable

# Far below any achievable error, and far above the value at which 1/eps² overflows.
MIN_EPS = 1e-12
MIN_PRIVACY = 1e-9
# Concentrations of the Dirichlet priors. Each gives a valid lower bound; the largest is used.
_CONCENTRATIONS = 2.0 ** (np.arange(129) / 8)


class BoundSettings(Settings):
    """The settings of `bound` for distribution learning."""

    n: int = setting(256, "number of elements", least=2, most=MAX_DOMAIN_SIZE)
    eps: float = setting(0.1, "allowed L1 error", least=MIN_EPS, most=2)
    delta: float = setting(0.01, "allowed probability of a larger error", above=0, most=0.5)
    message_bits: int | None = setting(None, "maximum message length of a player, in bits", least=1)
    privacy: float | None = setting(None, "the ε of local differential privacy", least=MIN_PRIVACY)


@dataclass(frozen=True, repr=False)
class Bound(BoundTable):
    """Lower bounds for protocols that learn every distribution on n elements.

    Attributes:
        min_samples: Bound on the total samples, for any partition and any communication.
        min_bits: Bound on the expected bits for the worst-case distribution, if each player
            holds one sample and sends one message without reading the others', at the local
            privacy level `privacy` if that is given.
        min_players: Bound on such players, if no message is longer than `message_bits`.
        n_logn_over_eps2, n_over_eps2_logn: The reference curves. They have no constant.

    >>> from simulator import bound
    >>> bound(n=16, eps=0.1).min_bits
    3418
    """

    n: int
    eps: float
    delta: float
    message_bits: int | None
    privacy: float | None
    min_samples: int
    min_bits: int
    min_players: int
    n_logn_over_eps2: float
    n_over_eps2_logn: float

    def format_rows(self) -> list[tuple[str, str]]:
        condition = "one sample and one message per player"
        condition += "" if self.privacy is None else f", privacy={self.privacy:g}"
        rows = [
            ("problem", f"n={self.n} eps={self.eps:g} delta={self.delta:g}, every distribution"),
            ("sample lower bound", f"{self.min_samples:,} (any protocol)"),
            ("bit lower bound", f"{self.min_bits:,} ({condition})"),
        ]
        if self.message_bits is not None or self.privacy is not None:
            limit = f", with message_bits={self.message_bits}" if self.message_bits else ""
            rows.append(("player lower bound", f"{self.min_players:,} (the same{limit})"))
        rows += format_curve_rows(self.n_logn_over_eps2, self.n_over_eps2_logn)
        if not self.min_samples:
            rows.append(("note", "The lower bounds are 0, because eps or delta is too large."))
        return rows


def format_curve_rows(n_logn_over_eps2: float, n_over_eps2_logn: float) -> list[tuple[str, str]]:
    """Return a (label, text) row for each of the two reference curves."""
    return [
        ("(n/ε²)·log₂ n", f"{n_logn_over_eps2:,.0f} (the theorem's rate, no constant)"),
        ("n/(ε²·log₂ n)", f"{n_over_eps2_logn:,.0f} (a weaker curve that it implies)"),
    ]


def compute_learning_bound(problem: BoundSettings) -> Bound:
    n, message_bits = problem.n, problem.message_bits
    min_distinct_messages = _compute_min_distinct_messages(n, problem.eps, problem.delta)
    message_count = n if message_bits is None else min(n, 2 ** min(message_bits, 64))
    capacity = min(message_count - 1, _compute_capacity(n, problem.privacy))
    scale, log2_n = n / problem.eps**2, math.log2(n)
    return Bound(
        **problem.flatten_values(),
        min_samples=math.ceil(min_distinct_messages / (n - 1)),
        # Rounded down, because an expectation need not be an integer.
        min_bits=math.floor(_convert_to_bits(min_distinct_messages, n, problem.privacy)),
        min_players=math.ceil(min_distinct_messages / capacity),
        n_logn_over_eps2=scale * log2_n,
        n_over_eps2_logn=scale / log2_n,
    )


def compute_min_bits_for_mean_error(
    n: int, mean_error: float, privacy: float | None = None
) -> float:
    """Return the lower bound on bits for an expected L1 error ≤ `mean_error` on every source."""
    return _convert_to_bits(_solve_for_mean_error(n, mean_error), n, privacy)


def compute_min_mean_error(n: int, player_count: int, privacy: float | None) -> float:
    """Return the lower bound on the worst-case expected L1 error of a survey of any length."""
    from scipy.optimize import brentq

    def compute_shortfall(log_error: float) -> float:
        required = _solve_for_mean_error(n, math.exp(log_error))
        return required - player_count * _compute_capacity(n, privacy)

    return math.exp(brentq(compute_shortfall, math.log(MIN_EPS), math.log(2)))


def _compute_capacity(n: int, privacy: float | None) -> float:
    """The most that one player adds to S: n − 1, or (e^privacy − 1)²/(4·e^privacy) if smaller."""
    return n - 1 if privacy is None else min(n - 1, math.sinh(min(privacy, 100) / 2) ** 2)


def _convert_to_bits(min_distinct_messages: float, n: int, privacy: float | None) -> float:
    """Every player that adds to S sends at least one bit, which gives the second term."""
    return min_distinct_messages * max(math.log2(n) / (n - 1), 1 / _compute_capacity(n, privacy))


def _solve_for_mean_error(n: int, mean_error: float) -> float:
    d = n - 1
    max_entropy = math.log(n) / 2 + _compute_log_ball_fraction(n, mean_error) + d - d * math.log(d)
    return _solve_for_distinct_messages(n, max_entropy)


def _compute_log_ball_fraction(n: int, eps: float) -> float:
    """ln r: the volume of an L1 ball of radius `eps`, relative to that of the simplex."""
    return math.lgamma(2 * n - 1) - 2 * math.lgamma(n) + (n - 1) * math.log(eps / 2)


@lru_cache(maxsize=1024)
def _compute_min_distinct_messages(n: int, eps: float, delta: float) -> float:
    """S*: the minimum sum over players of (distinct messages − 1). Logarithms are natural."""
    log_ball_fraction = _compute_log_ball_fraction(n, eps)
    if log_ball_fraction >= 0:
        return 0.0
    success_entropy = -delta * math.log(delta) - (1 - delta) * math.log1p(-delta)
    log_volume = math.log(n) / 2 - math.lgamma(n)
    max_entropy = log_volume + success_entropy + (1 - delta) * log_ball_fraction
    return _solve_for_distinct_messages(n, max_entropy)


def _solve_for_distinct_messages(n: int, max_entropy: float) -> float:
    """S* for H = `max_entropy`, the largest possible entropy of p given the messages."""
    from scipy.special import digamma, gammaln

    d = n - 1
    a = _CONCENTRATIONS[_CONCENTRATIONS > 2]
    required_fisher = 2 * math.pi * math.e * d * math.exp(-2 * max_entropy / d)
    prior_fisher = d * (n * a - 1) * (n * a - 2) / (a - 2)
    fisher_bounds = (required_fisher - prior_fisher) * (a - 1) / (n * a - 1)

    a = _CONCENTRATIONS
    prior_entropy = (
        math.log(n) / 2
        + n * gammaln(a)
        - gammaln(n * a)
        + n * (a - 1) * (digamma(n * a) - digamma(a))
    )
    information_bounds = (n * a + 1) * (prior_entropy - max_entropy)
    return float(max(0.0, fisher_bounds.max(), information_bounds.max()))
