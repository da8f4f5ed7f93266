"""Lengths of the entropy and subset codes against their information content, and corrupt input."""

import itertools
import math

import numpy as np
import pytest

from simulator import CodeError, codes

ZIPF = 1 / np.arange(1, 1025)


def encode_batch(code, values):
    writer = codes.Writer(len(values))
    code.write(writer, values)
    return writer.finish()


def measure_lengths(code, values):
    """Assert that the batch decodes to itself, and return the bits of each message."""
    reader = codes.Reader(*encode_batch(code, values), len(values))
    decoded = code.read(reader)
    reader.finish()
    if isinstance(values, codes.Ragged):
        assert np.array_equal(decoded.counts, values.counts)
        decoded, values = decoded.items, values.items
    assert np.array_equal(decoded, values)
    return np.broadcast_to(reader.lengths, reader.count)


def compute_empirical_entropy(values):
    counts = np.unique(values, return_counts=True)[1]
    return -counts @ np.log2(counts / counts.sum())


@pytest.mark.parametrize("weights", [ZIPF, [0.999, 0.001], [1] * 3, np.ones(70_000)])
@pytest.mark.parametrize("size", [1, 1000])
def test_entropy_code_is_within_two_bits_of_the_information(weights, size):
    probabilities = np.divide(weights, np.sum(weights))
    symbols = np.random.default_rng(0).choice(len(weights), (100, size), p=probabilities)
    information = -np.log2(probabilities)[symbols].sum(axis=1)
    excess = measure_lengths(codes.Entropy(weights, size), symbols) - information
    assert -0.05 < excess.min() <= excess.max() < 2.05


def test_dyadic_probabilities_give_huffman_lengths():
    lengths = measure_lengths(codes.Entropy([4, 2, 1, 1]), np.arange(4))
    assert lengths.tolist() == [1, 2, 3, 3]


def test_carry_propagates_through_a_long_message():
    # The middle symbol keeps the interval across ½, until the last symbol decides the side.
    symbols = np.ones((2, 200), np.int64)
    symbols[:, -1] = 0, 2
    assert measure_lengths(codes.Entropy([1, 2, 1], 200), symbols).tolist() == [201, 201]


def test_frequencies_match_hand_calculation():
    assert codes.FrequencyModel([1e308] * 3).frequencies.tolist() == [
        [1431655765, 1431655766, 1431655765]
    ]
    assert codes.FrequencyModel([5e-324, 0, 1e10]).frequencies.tolist() == [[1, 0, 2**32 - 1]]


def test_finite_state_model_codes_each_symbol_in_its_state():
    # Each symbol determines the next, so only the first takes a bit.
    model = codes.FrequencyModel([[1, 1], [0, 1], [1, 0]], [[1, 2]] * 3)
    symbols = np.array([[0, 1, 0, 1], [1, 0, 1, 0]])
    assert measure_lengths(codes.Entropy(model, 4), symbols).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "non-empty"),
        (([0, 0],), "positive entry"),
        (([1, -1],), "at least 0"),
        (([1, np.nan],), "finite"),
        ((["a"],), "numbers"),
        (([[1, 1], [1, 2]],), "transitions is required"),
        (([[1, 1], [1, 2]], [[0, 2], [0, 0]]), "states 0 to 1"),
    ],
)
def test_invalid_model_is_rejected(arguments, message):
    with pytest.raises(CodeError, match=message):
        codes.FrequencyModel(*arguments)


@pytest.mark.parametrize("size", [4000, 2**14 + 1])
@pytest.mark.parametrize("spread", [0, 0.2, 1, 30])
def test_adaptive_code_is_near_the_empirical_entropy_in_any_order(size, spread):
    values = np.rint(np.random.default_rng(0).laplace(0, spread, size)).astype(np.int64)
    lengths = measure_lengths(codes.AdaptiveIntegers(size), np.array([values, np.sort(values)]))
    assert lengths.max() < 1.02 * compute_empirical_entropy(values) + 100


@pytest.mark.parametrize("k", range(7))
def test_small_subsets_take_the_bits_of_their_rank(k):
    subsets = np.array(list(itertools.combinations(range(6), k)), np.int64)
    expected = math.ceil(math.log2(math.comb(6, k)))
    assert set(measure_lengths(codes.Subset(6, k), subsets)) == {expected}
    assert codes.Subset(6, k).expected_bits == expected


@pytest.mark.statistical
@pytest.mark.parametrize("k", [49, 275, 975])
def test_large_subsets_are_within_two_percent_of_their_entropy(k):
    generator, code = np.random.default_rng(0), codes.Subset(1024, k)
    subsets = np.sort([generator.permutation(1024)[:k] for _ in range(200)])
    assert measure_lengths(code, subsets).mean() == pytest.approx(code.expected_bits, abs=1.5)
    assert 1 < code.expected_bits / math.log2(math.comb(1024, k)) < 1.02


@pytest.mark.parametrize("density", [0.1, 0.3, 0.6])
def test_expected_bits_of_sparse_vectors_match_enumeration(density):
    vectors, code = (
        np.array(list(itertools.product((0, 1), repeat=10))),
        codes.SparseBits(10, density),
    )
    ones = codes.Ragged(np.nonzero(vectors)[1], vectors.sum(axis=1))
    probabilities = np.where(vectors, density, 1 - density).prod(axis=1)
    assert measure_lengths(code, ones) @ probabilities == pytest.approx(code.expected_bits)


@pytest.mark.parametrize(
    ("code", "value"),
    [
        (codes.Entropy(ZIPF, 30), np.arange(30) ** 2),
        (codes.AdaptiveIntegers(30), np.arange(-15, 15) ** 3),
        (codes.AdaptiveIntegers(2**14), np.pad(np.arange(-5, 5), (0, 2**14 - 10))),
        (codes.Subset(11, 4), np.arange(4)),
        (codes.Subset(1000, 30), np.arange(30) ** 2),
        (codes.SparseBits(1000, 0.2), np.arange(30) ** 2),
    ],
)
def test_corrupt_stream_raises_or_is_the_message_of_another_value(code, value):
    payload, bits = encode_batch(code, code.stack([value]))
    stream, error_count = int.from_bytes(payload, "little"), 0
    for length in range(bits):
        with pytest.raises(CodeError):
            code.read(codes.Reader(payload, length, 1))
    for corrupted in [0, 2**bits - 1, *(stream ^ 1 << index for index in range(bits))]:
        reader = codes.Reader(corrupted.to_bytes(len(payload), "little"), bits, 1)
        try:
            decoded = code.read(reader)
            reader.finish()
        except CodeError:
            error_count += 1
        else:
            assert int.from_bytes(encode_batch(code, decoded)[0], "little") == corrupted
    assert error_count
