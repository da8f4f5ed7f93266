"""The mean estimators, against values that were computed independently of them."""

import math

import numpy as np
import pytest

from protocols.means.sqkr import SQKR, compute_kashin_coefficients
from protocols.optimization.compressors import Compressor
from simulator import Coins, InputError, codes, configure, run


class RoundToInteger(Compressor):
    def write(self, writer, vectors):
        codes.Signed(codes.UInt(4, vectors.shape[1])).write(writer, np.rint(vectors).astype(int))

    def read(self, reader, d):
        return codes.Signed(codes.UInt(4, d)).read(reader).astype(float)


def test_compressed_mean_takes_a_user_compressor():
    result = run("compressed-mean", compressor=RoundToInteger, source=[[1.25, -2], [0.75, 3.5]])
    assert result.output.tolist() == [1, 1]
    # The squared norms add up to 18.375, the mean is (1, 0.75), and the errors are ∓0.25 and 0.5.
    assert result.metrics == pytest.approx(
        {"nmse": 0.0625 / 9.1875, "vnmse": 0.375 / 18.375, "bits_per_coordinate": 4}
    )


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("compressor", "bits", "expected_vnmse"),
    [("stochastic", 1, 4.85), ("stochastic", 4, 0.0801), ("eden", 2, 0.1331)],
)
def test_compressors_match_reference_on_lognormal_vectors(compressor, bits, expected_vnmse):
    # The references are means of per-vector ratios, which is vnmse for vectors of equal norm.
    settings = {"compressor": compressor, "compressor.bits": bits, "max_norm": 1}
    settings |= {"compressor.rotate": False} if compressor == "stochastic" else {}
    metrics = run("compressed-mean", source="lognormal", players=800, **settings).metrics
    # The range of a lognormal vector is heavy-tailed: the standard error is up to 2.3%.
    assert metrics["vnmse"] == pytest.approx(expected_vnmse, rel=0.12)
    assert metrics["nmse"] == pytest.approx(metrics["vnmse"] / 800, rel=0.25)


@pytest.mark.statistical
def test_bias_does_not_average_out_on_identical_vectors():
    biased, unbiased = (
        run("compressed-mean", compressor=name, source="identical").metrics
        for name in ("sign", "drive")
    )
    assert biased["nmse"] == pytest.approx(biased["vnmse"])
    assert unbiased["nmse"] == pytest.approx((math.pi / 2 - 1) / 100, rel=0.2)


def test_payload_bits_sets_the_rate_of_the_compressor():
    assert run("compressed-mean", d=100, players=1, payload_bits=250).bits.up == 32 + 250
    stochastic = run("compressed-mean", compressor="stochastic", d=100, players=1, payload_bits=250)
    assert stochastic.bits.up == 64 + 200
    with pytest.raises(InputError, match=r"top-k lacks. Its settings are: k"):
        configure("compressed-mean", compressor="top-k", payload_bits=8)
    with pytest.raises(InputError, match=r"payload_bits=90 with d=10 .* at most 8"):
        configure("compressed-mean", d=10, payload_bits=90)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("values", "expected_variance"), [([0.3] * 8, 0.00375), (np.arange(1, 9) / 10, 0.01125)]
)
def test_correlated_rounding_has_the_exact_variance(values, expected_variance):
    result = run("correlated-mean", source=np.tile(values, (20_000, 1)).T, low=0, high=1)
    errors = result.output - np.mean(values)
    assert abs(errors.mean()) < 5 * math.sqrt(expected_variance / 20_000)
    assert np.mean(errors**2) == pytest.approx(expected_variance, rel=0.05)  # 5 standard errors.
    assert result.bits.total == 8 * 20_000


@pytest.mark.parametrize("rotate", [False, True])
def test_correlated_error_on_identical_vectors_is_below_one_step_over_players(rotate):
    # With players·d above 2²⁰, coordinates share permutations.
    result = run(
        "correlated-mean",
        source="identical",
        players=1100,
        d=1000,
        coordinate_bits=2,
        rotate=rotate,
    )
    step = 12 / 3  # Normal coordinates are within ±6, and there are four levels.
    assert 0 < np.sqrt(np.mean((result.output - result.truth.mean) ** 2)) < step / 1100
    assert (result.bits.up, result.bits.down) == (1100 * (64 + 2000), 1100 * 64)


@pytest.mark.parametrize("values", [[[0.1, 0.1]], [[-2.0], [-2.0]], [[1e20, -1e-20], [0.1, 0.3]]])
def test_correlated_range_contains_every_coordinate(values):
    result = run("correlated-mean", source=values, coordinate_bits=16)
    assert result.metrics["vnmse"] < 1e-8


def test_correlated_rounding_rejects_a_coordinate_outside_the_public_range():
    with pytest.raises(InputError, match=r"Player 1 has the coordinate 1.5, outside low=0"):
        run("correlated-mean", source=[[0.5], [1.5]], low=0, high=1)
    with pytest.raises(InputError, match="both low and high"):
        configure("correlated-mean", low=0)


@pytest.mark.statistical
def test_sqkr_has_its_reference_error():
    result = run("sqkr", d=64, privacy=3, kashin_level=2.5, players=3000, source="identical")
    assert result.bits.up == 3 * 3000
    assert result.metrics["vnmse"] == pytest.approx(268.48, rel=0.03)
    # nmse is χ² with 64 degrees of freedom, so its relative deviation is 0.18.
    assert result.metrics["nmse"] == pytest.approx(268.48 / 3000, rel=0.8)


@pytest.mark.statistical
def test_sqkr_is_unbiased_at_another_scale():
    rows = np.tile([3.0, -4.0, 0.0], (20_000, 1))
    result = run("sqkr", source=rows, d=3, max_norm=6, privacy=6)
    # A player's squared error is about 3·max_norm², so the deviation per coordinate is 0.045.
    assert result.output == pytest.approx([3, -4, 0], abs=0.22)


@pytest.mark.statistical
@pytest.mark.parametrize("d", [1, 3, 64])
def test_kashin_coefficients_are_flat_and_represent_the_vector(d):
    coins, limit = Coins.from_seed(0, 0, "public").for_players(np.arange(300)), 2.2 / (2 * d) ** 0.5
    vectors = np.tile(np.eye(1, d), (300, 1))
    coefficients = compute_kashin_coefficients(vectors, limit, coins)
    residuals = vectors - codes.Rotation(coins, 2 * d).invert(coefficients)[:, :d]
    assert np.abs(coefficients).max() <= limit
    assert np.sum(residuals.mean(axis=0) ** 2) < 1e-5


def test_sqkr_limits_its_bits_and_needs_a_norm_bound():
    assert run(SQKR, privacy=5, message_bits=2, players=10).bits.up == 20
    with pytest.raises(InputError, match="needs max_norm"):
        configure(SQKR, max_norm=None)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("protocol", "settings", "expected_ratio"),
    [
        ("one-bit-mean", {"mean": 5, "players": 1000}, math.pi / 2),
        ("one-bit-mean", {"mean": 7, "players": 1000}, 2.2798),
        ("one-bit-mean", {"mean": 1, "players": 4000}, 7.6269),
        ("two-round-mean", {"mean": 7, "players": 10_000}, 1.652),
    ],
)
def test_one_bit_estimators_have_the_asymptotic_variance(protocol, settings, expected_ratio):
    result = run(protocol, d=2000, sigma=2, threshold=5, **settings)
    # The standard error over 2,000 coordinates is 3.2%.
    assert result.metrics["variance_ratio"] == pytest.approx(expected_ratio, rel=0.14)
    assert not result.notes


def test_one_bit_estimate_is_clipped_with_a_note_if_all_replies_agree():
    result = run("one-bit-mean", mean=100, players=20)
    assert result.output == pytest.approx([1.959964])  # Φ⁻¹(1 − 1/40).
    assert "All replies were equal" in result.notes[0]


def test_one_bit_estimate_without_replies_is_the_threshold_without_a_note():
    result = run("one-bit-mean", threshold=3, players=2, dropout=1 - 1e-9)
    assert result.output.tolist() == [3]
    assert not result.notes


@pytest.mark.parametrize("protocol", ["one-bit-mean", "two-round-mean"])
def test_one_bit_estimators_reject_a_task_without_sigma(protocol):
    with pytest.raises(InputError, match="needs the known sigma of task=normal-mean"):
        configure(protocol, task="mean-estimation")


def test_two_round_mean_counts_its_broadcast():
    result = run("two-round-mean", d=3, players=10_000)
    assert result.resolved["pilot"] == 500
    assert (result.bits.total, result.bits.down) == (30_000 + 96, 9500 * 96)
    with pytest.raises(InputError, match="players must be above pilot=1"):
        configure("two-round-mean", players=1)
