"""Compressors that keep k of the d coordinates."""

import numpy as np

from protocols.optimization.compressors.base import Compressor
from simulator import Array, codes, jit_compile, setting


class _Sparsifier(Compressor):
    k: int | None = setting(None, "coordinates kept, at most d; by default ⌈d/10⌉", least=1)

    def get_kept_count(self, d: int) -> int:
        return min(d, self.k or -(-d // 10))

    def scatter_values(self, indices: Array, values: Array, d: int) -> Array:
        vectors = np.zeros((len(indices), d), values.dtype)
        np.put_along_axis(vectors, indices, values, axis=1)
        return vectors


class TopK(_Sparsifier):
    """The k largest magnitudes and their indices: 32k + about log₂ C(d, k) bits.

    Ties go to the lower index. Biased, with δ = k/d (Stich et al., 2018).

    >>> TopK(k=1).code(4).round_trip([1, -3, 3, 0])
    (array([ 0., -3.,  0.,  0.]), 34)
    """

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        d, magnitudes = vectors.shape[1], np.abs(vectors)
        k = self.get_kept_count(d)
        magnitudes.partition(d - k, axis=1)
        thresholds = magnitudes[:, d - k].copy()
        tie_counts = np.count_nonzero(magnitudes[:, d - k :] == thresholds[:, None], axis=1)
        indices = _select_largest(vectors, thresholds, tie_counts, k)
        codes.Float32(k).write(writer, np.take_along_axis(vectors, indices, axis=1))
        codes.Subset(d, k).write(writer, indices)

    def read(self, reader: codes.Reader, d: int) -> Array:
        k = self.get_kept_count(d)
        values = codes.Float32(k).read(reader)
        return self.scatter_values(codes.Subset(d, k).read(reader), values, d)

    def contraction(self, d: int) -> float:
        return self.get_kept_count(d) / d


class RandK(_Sparsifier):
    """k coordinates picked by public coin, times d/k: 32k bits, as the indices are not sent.

    Unbiased, with ω = d/k − 1.
    """

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        d = vectors.shape[1]
        indices = writer.public.subset("places", d, self.get_kept_count(d))
        codes.Float32(self.get_kept_count(d)).write(
            writer, np.take_along_axis(vectors, indices, axis=1)
        )

    def read(self, reader: codes.Reader, d: int) -> Array:
        k = self.get_kept_count(d)
        values = codes.Float32(k).read(reader) * (d / k)
        return self.scatter_values(reader.public.subset("places", d, k), values, d)

    def variance(self, d: int) -> float:
        return d / self.get_kept_count(d) - 1


@jit_compile
def _select_largest(vectors: Array, thresholds: Array, tie_counts: Array, k: int) -> Array:
    """Return each row's k indices: those above its threshold, and its first `tie_counts` at it."""
    indices = np.empty((len(vectors), k), np.int64)
    for row in range(len(vectors)):
        threshold, tie_count, count = thresholds[row], tie_counts[row], 0
        for column in range(vectors.shape[1]):
            if count == k:
                break
            magnitude = abs(vectors[row, column])
            indices[row, np.uint64(count)] = column  # Always: a branch would be unpredictable.
            count += magnitude > threshold
            if magnitude == threshold and tie_count:
                count, tie_count = count + 1, tie_count - 1
    return indices
