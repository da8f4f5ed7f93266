"""Every learner through the same checks."""

import numpy as np
import pytest
from scipy.stats import binom

from simulator import InputError, configure, run

BIT_LIMITED = ["grouping", "hashing", "hadamard", "simulate-infer"]
ONE_SAMPLE = [*BIT_LIMITED, "randomized-response", "two-round", "sequential-huffman"]
LEARNERS = ["send-sample", "multiset", "quantized-histogram", *ONE_SAMPLE]
ZIPF = 1 / np.arange(1, 17) / sum(1 / x for x in range(1, 17))
VARIANCE_SUM = 1 - ZIPF @ ZIPF


def get_lossy_settings(name):
    """Settings under which the protocol loses something, even on few elements."""
    settings_by_name = {"quantized-histogram": {"samples_per_player": 16, "step": 3}}
    settings_by_name |= {
        "multiset": {"samples_per_player": 5},
        "randomized-response": {"privacy": 2},
    }
    return {"message_bits": 2} if name in BIT_LIMITED else settings_by_name.get(name, {})


def run_trials(name, count, **settings):
    experiment = configure(name, **get_lossy_settings(name) | settings)
    return [run(experiment, trial=trial) for trial in range(count)]


def assert_mean(values, expected):
    """Compare within 4.5 standard errors, which holds for 170 means with probability 0.996."""
    values = np.asarray(values)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - expected) <= 4.5 * error).all()


def compute_rounding_variance(samples, step):
    counts = np.arange(samples + 1)[:, None]
    return (binom.pmf(counts, samples, ZIPF) * (counts % step) * (step - counts % step)).sum()


def compute_simulate_infer_error(teams):
    accepted = np.prod(1 - np.add.reduceat(ZIPF, range(0, 16, 3)) / 2) / 2
    samples = np.arange(1, teams + 1)
    return VARIANCE_SUM * (binom.pmf(samples, teams, accepted) / samples).sum()


def compute_randomized_response_error(privacy):
    signal_fraction = (np.exp(privacy) - 1) / (np.exp(privacy) + 15)
    reports = signal_fraction * ZIPF + (1 - signal_fraction) / 16
    return (1 - reports @ reports) / signal_fraction**2


SQUARED_ERRORS = {
    "send-sample": VARIANCE_SUM / 960,
    "two-round": VARIANCE_SUM / 960,
    "sequential-huffman": VARIANCE_SUM / 960,
    "multiset": VARIANCE_SUM / (5 * 960),
    "grouping": 6 * VARIANCE_SUM / 960,
    "hashing": (15 / 3 + VARIANCE_SUM) / 960,
    "hadamard": 8 * VARIANCE_SUM / 960,
    "simulate-infer": compute_simulate_infer_error(960 // 12),
    "quantized-histogram": (VARIANCE_SUM / 16 + compute_rounding_variance(16, 3) / 16**2) / 960,
    "randomized-response": compute_randomized_response_error(2) / 960,
}


@pytest.mark.statistical
@pytest.mark.parametrize("name", LEARNERS)
def test_raw_estimates_are_unbiased_with_the_predicted_error(name):
    results = run_trials(name, 80, n=16, players=960, source="zipf", project=False)
    assert_mean([result.output for result in results], ZIPF)
    assert_mean([result.metrics["l2_squared_error"] for result in results], SQUARED_ERRORS[name])


@pytest.mark.statistical
def test_send_sample_has_its_exact_mean_l1_error():
    exact = 4 * (binom.pmf(np.arange(101), 100, 0.25) * np.abs(np.arange(101) - 25)).sum() / 100
    assert exact == pytest.approx(0.1377, abs=1e-6)
    assert_mean(
        [r.metrics["l1_error"] for r in run_trials("send-sample", 150, n=4, players=100)], exact
    )


@pytest.mark.statistical
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("n", [7, 8, 9])
def test_estimates_are_unbiased_with_dropout_and_uneven_sizes(name, n):
    # The largest standard deviation of an element, for simulate-infer, is 0.004.
    result = run(
        name,
        n=n,
        players=200_003,
        source="zipf",
        dropout=0.4,
        project=False,
        **get_lossy_settings(name),
    )
    assert result.ledger.dropped == pytest.approx(80_000, rel=0.02)
    assert result.output == pytest.approx(result.truth.probabilities, abs=0.016)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(("n", "dropout"), [(1, 0), (2, 0), (21, 0), (21, 0.7), (21, 1 - 1e-9)])
def test_output_is_a_distribution_with_few_or_no_replies(name, n, dropout):
    output = run(
        name, n=n, players=16, source="zipf", dropout=dropout, **get_lossy_settings(name)
    ).output
    assert output.shape == (n,) and output.min() >= 0 and output.sum() == pytest.approx(1)


@pytest.mark.statistical
@pytest.mark.parametrize("name", LEARNERS)
def test_default_players_succeed_and_a_third_of_them_do_not(name):
    default_results = run_trials(name, 25, n=32, eps=0.25, delta=0.05)
    # Binomial(25, delta = 0.05) exceeds 6 with probability 0.0002.
    assert sum(result.succeeded for result in default_results) >= 19
    reduced_results = run_trials(name, 10, n=32, eps=0.25, players=default_results[0].players // 3)
    assert sum(result.succeeded for result in reduced_results) <= 4


@pytest.mark.parametrize(
    ("name", "settings", "bits"),
    [
        ("send-sample", {"n": 1024}, 10),
        ("send-sample", {"n": 1025, "samples_per_player": 3}, 33),
        ("send-sample", {"n": 1}, 0),
        ("randomized-response", {"n": 100}, 7),
        *[
            (name, {"n": 100, "message_bits": bits}, bits)
            for name in BIT_LIMITED
            for bits in (1, 6)
        ],
        *[(name, {"n": 100, "message_bits": 20}, 7) for name in BIT_LIMITED],
    ],
)
def test_fixed_width_costs_are_exact(name, settings, bits):
    tally = run(name, players=1001, **settings).bits
    assert (tally.up, tally.down) == (1001 * bits, 0)


@pytest.mark.parametrize(
    ("name", "samples", "settings"),
    [
        *[("multiset", s, {}) for s in (1, 15, 16, 17, 200)],
        ("quantized-histogram", 40, {"step": 1}),
        ("two-round", 1, {}),
        ("two-round", 1, {"pilot": 3}),
        ("sequential-huffman", 1, {}),
        *[(name, 1, {"message_bits": 4}) for name in BIT_LIMITED],
    ],
)
def test_lossless_protocols_give_send_samples_answer(name, samples, settings):
    task = {"n": 16, "players": 301, "source": "zipf", "samples_per_player": samples}
    assert run(name, **task, **settings).output == pytest.approx(run("send-sample", **task).output)


@pytest.mark.parametrize("name", ONE_SAMPLE)
def test_one_sample_protocols_reject_more(name):
    with pytest.raises(InputError, match="one sample per player"):
        configure(name, samples_per_player=2)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("grouping", {"players": 17}, "at least 18 players"),
        ("hadamard", {"players": 31}, "at least 32 players"),
        ("simulate-infer", {"players": 35}, "at least 36 players"),
        ("two-round", {"players": 5, "pilot": 6}, "pilot must be at most"),
        ("quantized-histogram", {"samples_per_player": 1}, "use multiset"),
        ("sequential-huffman", {"channel": "private"}, "channel=blackboard"),
    ],
)
def test_impossible_settings_are_rejected(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        run(name, **settings)


@pytest.mark.parametrize("name", ["send-sample", *ONE_SAMPLE])
def test_a_million_elements_work(name):
    bit_settings = {"message_bits": 8} if name in BIT_LIMITED else {}
    wave_settings = {"first_wave": 10_000} if name == "sequential-huffman" else {}
    output = run(name, n=10**6, players=20_000, **bit_settings, **wave_settings).output
    assert output.shape == (10**6,) and output.sum() == pytest.approx(1)


@pytest.mark.statistical
@pytest.mark.parametrize("name", LEARNERS)
def test_shrinkage_removes_most_of_the_error_on_the_uniform_source(name):
    # The remaining fraction is (1 − 1/χ)², for χ = 1 ± 0.09, if the assumed variance is right.
    unbiased, shrunk = (
        run_trials(name, 1, n=256, players=3000, project=False, estimator=estimator)[0]
        for estimator in ("unbiased", "shrinkage")
    )
    assert shrunk.bits == unbiased.bits
    assert shrunk.metrics["l2_squared_error"] < 0.2 * unbiased.metrics["l2_squared_error"]


def test_shrinkage_matches_hand_calculation():
    # 8 samples of one of 5 elements: the variance is 0.8/8 and the squared distance from uniform
    # is 0.8, so the factor is 1 − (2/4)·0.1/0.8 = 15/16.
    result = run("send-sample", source=[1.0, 0, 0, 0, 0], players=8, estimator="shrinkage")
    assert result.output == pytest.approx([0.95, 0.0125, 0.0125, 0.0125, 0.0125])
