"""The (ε, δ) of repeated Gaussian mechanisms, for adding or removing one player."""

import math
from functools import lru_cache

# Below this the accountant overflows. ε is then in the thousands with or without amplification.
_MIN_NOISE_MULTIPLIER = 0.01


def compute_gaussian_epsilon(noise_multiplier: float, round_count: int, delta: float) -> float:
    """Return the exact ε of T rounds with every player.

    With μ = √T/z it solves δ = Φ(μ/2 − ε/μ) − e^ε·Φ(−μ/2 − ε/μ).

    >>> round(compute_gaussian_epsilon(1.0, 1, 1e-5), 5)
    4.37718

    Args:
        noise_multiplier: z > 0, the standard deviation of the noise over the sensitivity.
        round_count: T.
        delta: δ, between 0 and 1.

    Returns:
        The smallest ε for which the rounds together are (ε, δ)-differentially private.
    """
    from scipy.optimize import brentq
    from scipy.special import erfcx, ndtr, ndtri

    mu = math.sqrt(round_count) / noise_multiplier

    def compute_excess_delta(t: float) -> float:
        # For t = ε/μ − μ/2. In this form no term overflows or cancels when μ is large.
        return float(ndtr(-t) - math.exp(-t * t / 2) * erfcx((t + mu) / math.sqrt(2)) / 2 - delta)

    if compute_excess_delta(-mu / 2) <= 0:
        return 0.0
    t = brentq(compute_excess_delta, max(-mu / 2, -40), 1 - ndtri(delta))
    return float(mu * (t + mu / 2))


@lru_cache(maxsize=256)
def compute_sampled_gaussian_epsilon(
    sampling_probability: float, noise_multiplier: float, round_count: int, delta: float
) -> float:
    """Return an upper bound on the ε of T rounds with Poisson sampling.

    For q < 1 it uses the privacy loss distributions of the package dp-accounting.

    >>> round(compute_sampled_gaussian_epsilon(1.0, 5.0, 100, 1e-5), 5)
    9.99726

    Args:
        sampling_probability: q, the probability that a round includes a player.
        noise_multiplier, round_count, delta: As for `compute_gaussian_epsilon`.

    Returns:
        ε against an observer who does not know the samples.
    """
    unamplified = compute_gaussian_epsilon(noise_multiplier, round_count, delta)
    if sampling_probability == 1 or not unamplified or noise_multiplier < _MIN_NOISE_MULTIPLIER:
        return unamplified
    import dp_accounting

    # Rounding to the grid is pessimistic. The interval is a small fraction of the privacy loss of
    # one round, which bounds both the error and the size of the grid for any z.
    interval = max(sampling_probability / (200 * noise_multiplier), 1e-4 / noise_multiplier**2)
    event = dp_accounting.PoissonSampledDpEvent(
        sampling_probability, dp_accounting.GaussianDpEvent(noise_multiplier)
    )
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    return min(unamplified, float(accountant.compose(event, round_count).get_epsilon(delta)))
