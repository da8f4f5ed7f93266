"""Symmetric matrices as messages: lower triangles, their low-rank code, and the Newton step."""

import math

import numpy as np

from protocols.optimization.compressors import Compressor
from simulator import Array, codes, setting
from simulator.tasks.optimization import Shards


def get_triangle_size(side: int) -> int:
    """Return the number of elements on and below the diagonal of a square matrix."""
    return side * (side + 1) // 2


def _get_side(triangle_size: int) -> int:
    return math.isqrt(2 * triangle_size)


def compute_hessian_triangles(shards: Shards, x: Array) -> Array:
    """Return the lower triangle of each player's Hessian at `x`, in row-major order."""
    is_lower = np.tri(len(x), dtype=bool)
    return np.array([shard.hessian(x)[is_lower] for shard in shards])


def expand_triangle(triangle: Array) -> Array:
    """Return the symmetric matrix with this lower triangle.

    >>> expand_triangle(np.array([1.0, 2.0, 3.0])).tolist()
    [[1.0, 2.0], [2.0, 3.0]]
    """
    side = _get_side(len(triangle))
    matrix, is_lower = np.empty((side, side)), np.tri(side, dtype=bool)
    matrix[is_lower] = matrix.T[is_lower] = triangle
    return matrix


def compute_frobenius_norms(triangles: Array) -> Array:
    """Return the Frobenius norm of each symmetric matrix, given one lower triangle per row."""
    diagonals = triangles[:, np.cumsum(np.arange(1, _get_side(triangles.shape[1]) + 1)) - 1]
    return np.asarray(
        np.sqrt(2 * np.vecdot(triangles, triangles) - np.vecdot(diagonals, diagonals))
    )


def compute_newton_step(gradient: Array, hessian: Array, compressor: Compressor) -> Array:
    """Return −H⁻¹g, with curvatures made positive and kept above the rounding of `compressor`."""
    rounding = max(abs(compressor.code(1).round_trip([1 / 3])[0][0] * 3 - 1), 1e-14)
    diagonal = np.abs(hessian.diagonal())
    scales = np.sqrt(np.where(diagonal > 1e-20, diagonal, 1))
    curvatures, eigenvectors = np.linalg.eigh(hessian / scales / scales[:, None])
    curvatures = np.maximum(np.abs(curvatures), rounding * max(1, curvatures[-1]))
    return np.asarray(-(eigenvectors @ ((gradient / scales) @ eigenvectors / curvatures)) / scales)


class Eigenpairs(Compressor):
    """The r eigenpairs of largest absolute eigenvalue of a symmetric matrix: 32r(side + 1) bits.

    A vector is the lower triangle of the matrix. Biased, with δ = r/side in the Frobenius norm.

    >>> Eigenpairs(rank=1).code(3).round_trip([1.0, 0.0, -2.0])[1]
    96
    """

    rank: int = setting(1, "eigenpairs r that are sent", least=1)

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        side = _get_side(vectors.shape[1])
        rank = min(self.rank, side)
        pairs = np.empty((len(vectors), side + 1, rank))
        for pair, triangle in zip(pairs, vectors, strict=True):
            # Not ARPACK, whose restarts on a matrix of low rank are not seeded.
            eigenvalues, eigenvectors = np.linalg.eigh(expand_triangle(triangle))
            largest = np.argsort(-np.abs(eigenvalues), kind="stable")[:rank]
            pair[0], pair[1:] = eigenvalues[largest], eigenvectors[:, largest]
        codes.Float32((side + 1, rank)).write(writer, pairs)

    def read(self, reader: codes.Reader, d: int) -> Array:
        side = _get_side(d)
        pairs = codes.Float32((side + 1, min(self.rank, side))).read(reader)
        triangles, is_lower = np.empty((reader.count, d)), np.tri(side, dtype=bool)
        for triangle, pair in zip(triangles, pairs, strict=True):
            eigenvalues, eigenvectors = pair[0], pair[1:]
            triangle[:] = ((eigenvectors * eigenvalues) @ eigenvectors.T)[is_lower]
        return triangles

    def contraction(self, d: int) -> float:
        return min(1.0, self.rank / _get_side(d))
