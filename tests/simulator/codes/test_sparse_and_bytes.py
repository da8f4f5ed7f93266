import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from simulator import codes

NUMBERS = st.one_of(st.just(0), st.integers(-9, 9), st.integers(-(2**61), 2**61))
BATCHES = st.lists(st.lists(NUMBERS, min_size=6, max_size=6), min_size=1, max_size=5)


def encode_and_decode(code, values):
    """A batch decoded from one stream with no lengths, and the bits of each message."""
    writer = codes.Writer(len(values))
    code.write(writer, code.stack(values))
    payload, bits = writer.finish()
    reader = codes.Reader(payload, bits, len(values))
    decoded = code.read(reader)
    reader.finish()
    return decoded, np.broadcast_to(reader.lengths, len(values)).tolist()


def compute_gamma_length(number):
    return 2 * number.bit_length() - 1


def compute_sparse_length(vector):
    indices = [0] + [index for index, value in enumerate(vector, 1) if value]
    gaps = np.diff(indices).tolist()
    return (
        compute_gamma_length(len(indices))
        + sum(map(compute_gamma_length, gaps))
        + sum(1 + compute_gamma_length(abs(v)) for v in vector if v)
    )


def compute_rice_length(vector, k):
    return sum(((2 * v if v >= 0 else -2 * v - 1) >> k) + 1 + k for v in vector)


@given(BATCHES)
def test_sparse_code_length_depends_only_on_non_zeros(vectors):
    decoded, lengths = encode_and_decode(codes.SparseIntegers(6), vectors)
    assert decoded.tolist() == vectors
    assert lengths == [compute_sparse_length(vector) for vector in vectors]


@given(BATCHES)
def test_header_selects_shortest_code(vectors):
    decoded, lengths = encode_and_decode(codes.ShortestIntegers(6), vectors)
    assert decoded.tolist() == vectors
    assert lengths == [
        4 + min(compute_sparse_length(v), *(compute_rice_length(v, k) for k in range(15)))
        for v in vectors
    ]


@given(st.lists(st.sets(st.integers(0, 10**9), max_size=5), min_size=1, max_size=5))
def test_increasing_positions_round_trip(sets):
    rows = [sorted(positions) for positions in sets]
    decoded, _ = encode_and_decode(codes.Increasing(), rows)
    assert decoded.items.tolist() == [position for row in rows for position in row]
    assert decoded.counts.tolist() == [len(row) for row in rows]


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=4))
def test_bytes_round_trip_with_at_most_header_overhead(strings):
    decoded, lengths = encode_and_decode(codes.Bytes(), strings)
    assert decoded.tolist() == strings
    for string, length in zip(strings, lengths, strict=True):
        assert length <= 2 + compute_gamma_length(len(string) + 1) + 8 * len(string)


def test_repetitive_bytes_are_compressed():
    decoded, bits = codes.Bytes().round_trip(b"1 0 0 " * 10_000 + b"\0")
    assert decoded == b"1 0 0 " * 10_000 + b"\0"
    assert bits < 1000
