import itertools
from importlib import resources

import numpy as np
import pytest

from protocols.optimization.compressors import (
    QSGD,
    Compressor,
    Drive,
    Eden,
    Natural,
    RandK,
    Stochastic,
    TopK,
    Trellis,
)
from protocols.optimization.compressors.trellis_search import build_trellis_model
from protocols.optimization.moments import Moments
from simulator import CodeError, Coins, codes, run

NAMES = ["float16", "float32", "float64", "sign", "qsgd", "top-k", "rand-k", "natural", "drive"]
NAMES += ["eden", "trellis", "stochastic"]
VECTOR = np.random.default_rng(0).standard_normal(100)
DRAWS = 3000


def encode_and_decode(compressor, vectors):
    code, index = Compressor.from_name(compressor).code(vectors.shape[1]), np.arange(len(vectors))
    public, private = (
        Coins.from_seed(0, 0, kind).for_players(index) for kind in ("public", "private")
    )
    writer = codes.Writer(len(vectors), public, private)
    code.write(writer, vectors)
    reader = codes.Reader(*writer.finish(), len(vectors), public)
    decoded = code.read(reader)
    reader.finish()
    return decoded, np.broadcast_to(reader.lengths, len(vectors))


def compute_relative_error(decoded, vector=VECTOR):
    return np.mean(np.sum((decoded - vector) ** 2, axis=1)) / (vector @ vector)


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("float16", 1600),
        ("float32", 3200),
        ("float64", 6400),
        ("sign", 132),
        ("top-k", 10 * 32 + 44),  # C(100, 10) is 2^43.98.
        ("rand-k", 320),
        ("natural", 900),
        ("drive", 32 + 100),
        ("eden", 32 + 200),
        ("stochastic", 64 + 200),
    ],
)
def test_lengths(name, bits):
    assert encode_and_decode(name, np.array([VECTOR, 0 * VECTOR]))[1].tolist() == [bits, bits]


def test_qsgd_decodes_exact_levels():
    assert QSGD(levels=5).code(5).round_trip([0, 0, 6, 0, -8])[0].tolist() == [0, 0, 6, 0, -8]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("d", [1, 2, 15, 16, 17])
def test_zero_stays_zero_at_any_size(name, d):
    decoded = encode_and_decode(name, np.array([np.zeros(d), VECTOR[:d]]))[0]
    assert not decoded[0].any()
    assert decoded[1] @ VECTOR[:d] > 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_non_finite_input_is_rejected(name, invalid_value):
    with pytest.raises(CodeError, match="finite"):
        encode_and_decode(name, np.array([[1.0, invalid_value, 2.0]]))


@pytest.mark.parametrize(
    ("compressor", "minimum", "maximum"),
    [
        (QSGD(levels=10), 0.1, 1.0),
        (QSGD(levels=1), 5, 10),
        (RandK(k=20), 3.9, 4.1),  # Exactly d/k − 1, within sampling error.
        (Natural(), 0.03, 1 / 8),
    ],
)
@pytest.mark.statistical
def test_unbiased_compressors_have_their_variance(compressor, minimum, maximum):
    decoded = encode_and_decode(compressor, np.tile(VECTOR, (DRAWS, 1)))[0]
    assert minimum < compute_relative_error(decoded) < maximum
    assert compressor.variance(100) == pytest.approx(maximum, rel=0.03)
    # Without bias, the mean of the draws has 1/DRAWS of the error.
    assert (
        compute_relative_error(decoded.mean(axis=0, keepdims=True))
        < 2 * compute_relative_error(decoded) / DRAWS
    )


@pytest.mark.statistical
def test_biased_compressors_contract():
    kept = np.abs(VECTOR).sum() ** 2 / (100 * VECTOR @ VECTOR)
    assert compute_relative_error(encode_and_decode("sign", VECTOR[None])[0]) == pytest.approx(
        1 - kept
    )
    assert 0 < compute_relative_error(encode_and_decode(TopK(k=10), VECTOR[None])[0]) < 0.9
    assert encode_and_decode(TopK(k=2), np.ones((1, 5)))[0].tolist() == [[1, 1, 0, 0, 0]]


@pytest.mark.parametrize(("name", "bound"), [("float16", 2.0**-11), ("float32", 2.0**-24)])
def test_floats_round(name, bound):
    assert bound / 4 < np.abs(encode_and_decode(name, VECTOR[None])[0] / VECTOR - 1).max() <= bound


@pytest.mark.statistical
def test_natural_is_unbiased_below_the_normal_range():
    decoded = encode_and_decode(Natural(), np.full((DRAWS, 1), 2.0**-128))[0] * 2.0**126
    assert set(decoded.ravel()) == {0, 1}
    assert decoded.mean() == pytest.approx(0.25, abs=0.03)  # Four standard errors.


def test_moments_are_close_in_units_of_the_spread_and_constants_are_exact():
    means, spreads = np.array([1.7e9 + 0.4, -3e-7, 0.1, 0, 0]), np.array([1, 1e-9, 0, 5, 0])
    (got_means, got_spreads), _ = Moments(5, precision=3).round_trip((means, spreads))
    assert (np.abs(got_means - means) <= spreads / 16).all()
    assert (np.abs(got_spreads - spreads) <= spreads / 16).all()


def test_the_template_compresses_either_direction(tmp_path):
    path = tmp_path / "mine.py"
    path.write_bytes((resources.files("simulator") / "templates/compressor.py.txt").read_bytes())
    result = run(
        "gd", compressor=f"{path}:MyCompressor", downlink=f"{path}:MyCompressor", until=0.01
    )
    assert result.succeeded
    assert set(result.ledger.by_round()[1:]) == {2 * 10 * (32 + 4 * 14)}


@pytest.mark.parametrize("name", NAMES)
def test_float32_vectors_give_the_bits_and_values_of_their_float64_copies(name):
    vectors, code = VECTOR.astype(np.float32), Compressor.from_name(name).code(100)
    actual, actual_bits = codes.AsType(code, np.float32).round_trip(vectors)
    expected, expected_bits = code.round_trip(vectors.astype(np.float64))
    assert (actual.dtype, expected.dtype, actual_bits) == (np.float32, np.float64, expected_bits)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_float32_frame_is_decoded_without_a_copy():
    writer, code = codes.Writer(1), codes.AsType(Compressor.from_name("float32").code(100), "f4")
    code.write(writer, VECTOR.astype(np.float32)[None])
    payload, bits = writer.finish()
    assert np.shares_memory(code.read(codes.Reader(payload, bits, 1)), np.frombuffer(payload))


@pytest.mark.statistical
@pytest.mark.parametrize("d", [10, 16, 100, 2**14])
def test_qsgd_is_within_the_bits_of_its_paper(d):
    generator = np.random.default_rng(0)
    vectors = generator.standard_normal(d), np.ones(d), np.eye(1, d)[0], np.arange(d) % 4 == 0
    for vector in vectors:
        assert encode_and_decode("qsgd", np.tile(vector, (20, 1)))[1].mean() <= 2.8 * d + 32


@pytest.mark.statistical
@pytest.mark.parametrize("d", [2, 5, 17, 64])
@pytest.mark.parametrize(
    "compressor",
    [Drive(), Eden(bits=0.5), Eden(bits=2.5), Trellis(bits=1), Stochastic(bits=1)],
    ids=repr,
)
def test_rotated_compressors_are_unbiased_on_identical_sparse_vectors(compressor, d):
    vector = np.pad([2.0, 1.0], (0, d - 2))
    decoded = encode_and_decode(compressor, np.tile(vector, (2000, 1)))[0]
    assert compute_relative_error(decoded, vector) < 1.05 * compressor.variance(d)
    standard_errors = decoded.std(axis=0) / np.sqrt(len(decoded))
    assert (np.abs(decoded.mean(axis=0) - vector) < 5 * standard_errors + 1e-6).all()


@pytest.mark.parametrize("compressor", [Drive(), Eden(bits=8), Trellis(bits=0.5), Trellis(bits=8)])
@pytest.mark.parametrize("d", [1, 3, 40])
@pytest.mark.parametrize("magnitude", [1e-30, 1e30])
def test_decoded_vector_has_the_exact_component_along_the_input(compressor, d, magnitude):
    decoded = encode_and_decode(compressor, np.tile(magnitude * VECTOR[:d], (20, 1)))[0]
    assert decoded @ VECTOR[:d] / magnitude == pytest.approx(VECTOR[:d] @ VECTOR[:d], rel=1e-5)


@pytest.mark.parametrize(
    ("bits", "level_bits", "variance"),
    [(1, 100, 0.570796), (2, 200, 0.133121), (4, 400, 0.009592), (0.29, 29, np.pi / 0.58 - 1)],
)
def test_eden_has_its_published_length_and_variance(bits, level_bits, variance):
    assert Eden(bits=bits).code(100).round_trip(VECTOR)[1] == 32 + level_bits
    assert Eden(bits=bits).variance(100) == pytest.approx(variance, abs=1e-6)


@pytest.mark.statistical
@pytest.mark.parametrize(("bits", "max_error"), [(1, 0.385), (1.5, 0.163), (2, 0.076), (4, 0.0044)])
def test_trellis_is_within_half_a_decibel_of_the_bound(bits, max_error):
    d = 2**16
    vector = np.random.default_rng(0).lognormal(size=d)
    decoded, lengths = encode_and_decode(Trellis(bits=bits), np.tile(vector, (8, 1)))
    error, rate = compute_relative_error(decoded, vector), lengths.mean() / d
    assert error <= max_error
    assert rate == pytest.approx(bits, abs=0.01)
    assert 0 < 10 * np.log10(4**rate * error / (1 + error)) <= 0.5
    assert Trellis(bits=bits).variance(d) == pytest.approx(error, rel=0.03)


def test_trellis_search_finds_the_best_of_all_paths():
    model = build_trellis_model(1.0, 8)
    values = np.array([0.3, -1.2, 0.8, 2.1, -0.4, 0.05], np.float32)
    paths = np.array(list(itertools.product(range(-2, 4), repeat=6))) + model.limit
    states, costs = np.zeros(len(paths), int), np.zeros(len(paths))
    for value, symbols in zip(values, paths.T, strict=True):
        costs += (value - (symbols - model.limit) * model.step) ** 2
        costs += np.log(2) / 2 * model.frequencies.symbol_bits[states, symbols]
        states = model.frequencies.transitions[states, symbols]
    assert model.search_paths(values[None], 1.0)[0].tolist() == [paths[costs.argmin()].tolist()]


@pytest.mark.statistical
def test_stochastic_attains_its_variance_on_the_worst_vector():
    # At one bit each of the 8 zeros becomes ±1, so the error is 8 against ‖v‖² = 2.
    vector = np.pad([1.0, -1.0], (0, 8))
    compressor = Stochastic(bits=1, rotate=False)
    decoded = encode_and_decode(compressor, np.tile(vector, (DRAWS, 1)))[0]
    assert compute_relative_error(decoded, vector) == 4 <= compressor.variance(10)
    assert decoded.mean(axis=0) == pytest.approx(vector, abs=0.08)


def test_stochastic_keeps_the_default_step_at_large_d():
    settings = {"data": "synthetic", "features": 2000, "rows": 50, "players": 10, "rounds": 1}
    assert run("local-sgd", compressor="stochastic", **settings).resolved["server_step"] == 1
