"""Properties that every code must have, and hand-calculated lengths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator import CodeError, codes
from simulator.codes import Reader, Writer
from simulator.codes.batches import unstack


def make_vector_strategy(element, size):
    return st.lists(element, min_size=size, max_size=size)


def make_float_strategy(width):
    return st.floats(allow_nan=False, allow_infinity=False, width=width)


def make_set_strategy(n, min_size, max_size):
    return st.sets(st.integers(0, n - 1), min_size=min_size, max_size=max_size).map(sorted)


CASES = {
    "bit": (codes.Bit(), st.booleans()),
    "bits": (codes.Bit(67), make_vector_strategy(st.integers(0, 1), 67)),
    "uint0": (codes.UInt(0), st.just(0)),
    "uint63": (codes.UInt(63, 2), make_vector_strategy(st.integers(0, 2**63 - 1), 2)),
    **{f"below{n}": (codes.Below(n), st.integers(0, n - 1)) for n in (1, 2, 1023, 1024, 1025)},
    "matrix": (
        codes.Below(5, (2, 3)),
        make_vector_strategy(make_vector_strategy(st.integers(0, 4), 3), 2),
    ),
    "no-values": (codes.Float32(0), st.just([])),
    "gamma": (codes.EliasGamma(), st.integers(1, 2**63 - 1)),
    "gamma0": (codes.EliasGamma(3, least=0), make_vector_strategy(st.integers(0, 2**62), 3)),
    "rice0": (codes.Rice(0), st.integers(0, 300)),
    "rice5": (codes.Rice(5, 4), make_vector_strategy(st.integers(0, 5000), 4)),
    "signed": (codes.Signed(codes.EliasGamma(least=0)), st.integers(-(2**61), 2**61)),
    "float16": (codes.Float16(3), make_vector_strategy(make_float_strategy(16), 3)),
    "float32": (codes.Float32(), make_float_strategy(32)),
    "float64": (codes.Float64(2), make_vector_strategy(make_float_strategy(64), 2)),
    "huffman": (codes.Huffman([9, 1, 1, 4, 2, 30]), st.integers(0, 5)),
    "huffman1": (codes.Huffman([1]), st.just(0)),
    "record": (
        codes.Record(codes.Bit(), codes.Float64(), codes.Rice(1), codes.Float16()),
        st.tuples(
            st.booleans(), make_float_strategy(64), st.integers(0, 40), make_float_strategy(16)
        ),
    ),
    "list": (codes.List(codes.EliasGamma()), st.lists(st.integers(1, 999), max_size=5)),
    "points": (
        codes.List(codes.Float32(2)),
        st.lists(make_vector_strategy(make_float_strategy(32), 2), max_size=3),
    ),
    **{
        f"subset-{n}-{k}": (codes.Subset(n, k), make_set_strategy(n, k, k))
        for n, k in [(1, 0), (10, 3), (10, 8), (300, 12), (10**5, 5), (2**61, 1), (2**61, 2)]
    },
    **{
        f"sparse-bits-{n}": (codes.SparseBits(n, density), make_set_strategy(n, 0, 9))
        for n, density in [(1, 1.0), (300, 0.5), (1024, 0.01), (2**61, 0.0)]
    },
    "entropy": (codes.Entropy([0.7, 0.2, 0, 0.1, 1e-30]), st.sampled_from([0, 1, 3, 4])),
    "entropy1": (codes.Entropy([1], 3), st.just([0, 0, 0])),
    "entropy-vector": (
        codes.Entropy([1e-9, 0.3, 0.4, 0.3, 1e-12], 12),
        make_vector_strategy(st.integers(0, 4), 12),
    ),
    "entropy-markov": (
        codes.Entropy(codes.FrequencyModel([[9, 1], [1, 3]], [[0, 1], [0, 1]]), (2, 4)),
        make_vector_strategy(make_vector_strategy(st.integers(0, 1), 4), 2),
    ),
    "adaptive": (
        codes.AdaptiveIntegers(6),
        make_vector_strategy(st.integers(-9, 9) | st.integers(1 - 2**62, 2**62 - 1), 6),
    ),
    "shortest": (
        codes.Shortest(codes.Rice(0, 2), codes.UInt(8, 2), codes.AdaptiveIntegers(2, 1, 100)),
        make_vector_strategy(st.sampled_from([0, 1, 99, 100, 255]), 2),
    ),
    "as-type": (
        codes.AsType(codes.Record(codes.Float32(2), codes.UInt(8), codes.Float32()), np.float32),
        st.tuples(
            make_vector_strategy(make_float_strategy(32), 2),
            st.integers(0, 255),
            make_float_strategy(32),
        ),
    ),
    "mapped": (codes.Mapped(codes.UInt(4), lambda x: x + 8, lambda x: x - 8), st.integers(-8, 7)),
}


def to_python_value(value):
    if isinstance(value, tuple):
        return tuple(map(to_python_value, value))
    return np.asarray(value).tolist()


def encode_batch(code, values):
    writer = Writer(len(values))
    code.write(writer, code.stack(values))
    return (*writer.finish(), np.full(len(values), writer.lengths).tolist())


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
def test_every_code_round_trips_is_prefix_free_and_reports_exact_lengths(name, data):
    code, strategy = CASES[name]
    values = data.draw(st.lists(strategy, min_size=1, max_size=6))

    payload, bits, lengths = encode_batch(code, values)
    assert sum(lengths) == bits
    assert len(payload) == (bits + 7) // 8
    reader = Reader(payload, bits, len(values))
    assert [to_python_value(row) for row in unstack(code.read(reader))] == values
    reader.finish()
    assert np.full(len(values), reader.lengths).tolist() == lengths

    # Each message alone has the same length; concatenated with trailing bits, they decode.
    stream, position = 0, 0
    for value, length in zip(values, lengths, strict=True):
        single_payload, single_bits, _ = encode_batch(code, [value])
        assert single_bits == length
        assert int.from_bytes(single_payload, "little") >> length == 0
        stream |= int.from_bytes(single_payload, "little") << position
        position += length
    stream |= data.draw(st.integers(0, 2**64 - 1)) << position
    reader = Reader(stream.to_bytes(position // 8 + 9, "little"), position + 64, 1)
    assert [to_python_value(unstack(code.read(reader))[0]) for _ in values] == values
    assert np.sum(reader.lengths) == position


@pytest.mark.parametrize(
    ("code", "value", "bits"),
    [
        (codes.Below(1), 0, 0),
        (codes.Below(1024), 5, 10),
        (codes.Below(1025), 5, 11),
        (codes.EliasGamma(), 2**53 - 1, 105),
        (codes.EliasGamma(), 2**60 - 1, 119),
        (codes.EliasGamma(), 2**60, 121),
        (codes.EliasGamma(least=0), 27, 9),
        (codes.Rice(3, 2), [7, 16], 4 + 6),
        (codes.List(codes.UInt(5)), [], 1),
        (codes.List(codes.UInt(5), codes.Below(4)), [1, 2, 3], 2 + 15),
        (codes.List(codes.List(codes.Bit())), [[1], [], [0, 1]], 5 + (3 + 1) + 1 + (3 + 2)),
    ],
)
def test_lengths_match_hand_calculation(code, value, bits):
    assert code.round_trip(value)[1] == bits


def test_huffman_minimizes_mean_length():
    # The textbook example, whose optimal code spends 224 bits on these 100 symbols.
    weights = [45, 13, 12, 16, 9, 5]
    assert codes.Huffman(weights).lengths(np.arange(6), 6) @ weights == 224


def test_limits_may_differ_by_message():
    assert codes.Below(np.array([1, 2, 9])).lengths(np.array([0, 1, 8]), 3).tolist() == [0, 1, 4]


@pytest.mark.parametrize(
    ("code", "valid_value", "invalid_value"),
    [
        (codes.Bit(), 1, 2),
        (codes.Bit(), 1, -1),
        (codes.Bit(), 1, 0.5),
        (codes.Bit(), 1, None),
        (codes.UInt(3), 7, 8),
        (codes.UInt(63), 7, 2**70),
        (codes.Below(5), 4, 5),
        (codes.Below(5), 4, -1),
        (codes.Below(5), 4, np.nan),
        (codes.Below(5, 2), [4, 4], [4]),
        (codes.EliasGamma(), 1, 0),
        (codes.Rice(2), 0, -1),
        (codes.Rice(0), 0, 2**50),
        (codes.Float16(), 65504.0, 1e5),
        (codes.Float32(2), [0.0, 1.0], [0.0, np.inf]),
        (codes.Huffman([1, 1]), 1, 2),
        (codes.Entropy([1, 0, 1], 2), [0, 2], [2, 1]),
        (codes.Entropy([1, 0, 1]), 2, 3),
        (codes.AdaptiveIntegers(1), [5], [-(2**62)]),
        (codes.List(codes.Shortest(codes.UInt(3), codes.Rice(0))), [1, 2], [8]),
        (codes.Subset(9, 2), [8, 0], [4, 4]),
        (codes.Subset(9, 2), [8, 0], [4, 9]),
        (codes.Subset(9, 2), [8, 0], [-1, 4]),
        (codes.SparseBits(9, 0.1), [0, 8], [4, 4]),
        (codes.SparseBits(9, 0.1), [0, 8], [9]),
        (codes.List(codes.Bit()), [1, 1, 1], [1, 2]),
        (codes.Record(codes.Bit(), codes.Bit()), (1, 1), (1,)),
    ],
)
def test_invalid_value_is_rejected_with_its_row(code, valid_value, invalid_value):
    with pytest.raises(CodeError) as raised:
        encode_batch(code, [valid_value, valid_value, invalid_value, valid_value])
    assert raised.value.row == 2


def test_decoder_that_catches_overrun_still_fails():
    reader = Reader(b"\x01", 1, 1)
    reader.read(1)
    with pytest.raises(CodeError):
        reader.read(1)
    with pytest.raises(CodeError, match="not prefix-free"):
        reader.finish()


def test_oversized_block_is_rejected_before_allocation():
    with pytest.raises(CodeError, match="limit is 4,000,000,000"):
        encode_batch(codes.Rice(0), [3 * 10**9, 3 * 10**9])
