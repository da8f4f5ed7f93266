import numpy as np
import pytest
from scipy import stats

from simulator.studies.cost.confidence import estimate_quantile
from simulator.studies.cost.fits import estimate_error_exponent, has_fixed_size_failures
from simulator.studies.cost.trials import TRIAL


@pytest.mark.parametrize(("count", "delta"), [(30, 0.05), (30, 0.01), (72, 0.05)])
@pytest.mark.parametrize(
    "distribution", [stats.foldnorm(1), stats.expon(), stats.chi2(1), stats.weibull_min(0.5)]
)
@pytest.mark.statistical
def test_quantile_limits_cover_skewed_errors(distribution, count, delta):
    samples = distribution.rvs((400, count), random_state=np.random.default_rng(0))
    _, lows, highs = np.transpose([estimate_quantile(sample, delta) for sample in samples])
    quantile = distribution.isf(delta)
    # The nominal 95%, less four standard errors.
    assert np.mean((lows <= quantile) & (quantile <= highs)) >= 0.906


def test_limits_are_order_statistics_with_enough_trials():
    # For B ~ Bin(100, 0.95), P(B ≤ 89) = 0.011, P(B ≤ 90) = 0.028 and P(B ≤ 98) = 0.963.
    assert estimate_quantile(np.arange(1.0, 101), 0.05)[1:] == (90, 100)


@pytest.mark.statistical
def test_exponent_standard_error_matches_its_scatter():
    generator = np.random.default_rng(0)

    def draw_trials(value, count):
        rows = np.zeros(count, TRIAL)
        rows["error"] = generator.rayleigh(size=count) * value**-0.7
        return rows

    fits = [
        estimate_error_exponent({100: draw_trials(100, 15), 300: draw_trials(300, 30)}, 300)
        for _ in range(400)
    ]
    values = [fit.value for fit in fits]
    assert np.mean(values) == pytest.approx(0.7, abs=0.04)
    assert np.mean([fit.standard_error for fit in fits]) == pytest.approx(np.std(values), rel=0.15)


def test_failures_that_only_become_rarer_are_detected():
    def make_trials(errors):
        rows = np.zeros(len(errors), TRIAL)
        rows["error"], rows["failed"] = errors, errors > 1
        return rows

    centre = make_trials(np.repeat([0.3, 1.1], [93, 7]))
    rarer, smaller = (make_trials(np.repeat([0.5, error], [18, 12])) for error in (1.1, 1.9))
    assert has_fixed_size_failures({100: rarer, 300: centre}, 300, 0.05)
    assert not has_fixed_size_failures({100: smaller, 300: centre}, 300, 0.05)
