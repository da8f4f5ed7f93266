"""The linear algebra of PowerSGD: which tensors are factorised, and how factors are packed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simulator import Array, Coins
from simulator.tasks.optimization import OptimizationView, get_tensor_slices


@dataclass(frozen=True)
class _Matrix:
    """A tensor as an a × b matrix: its range in the model, and those of its packed factors."""

    shape: tuple[int, int]
    model_range: slice
    left_range: slice
    right_range: slice


class Factorization:
    """Approximates each tensor of a model by PQᵀ, where P is a × r and Q is b × r.

    A tensor's first axis has length a, and its other axes together b. It is factorised if
    r(a + b) < ab, and is otherwise sent whole. A left vector packs every Pᵀ. A right vector packs
    every Qᵀ, and then the whole tensors. Model vectors and packed vectors have a row per player
    or no leading axis.

    Attributes:
        left_size: The length of a left vector.
        factor_size: The length of the part of a right vector that holds the Qᵀ.
        right_size: The length of a right vector.
    """

    def __init__(self, task: OptimizationView, rank: int) -> None:
        self._rank, self._model_size, self._dtype = rank, task.d, task.dtype
        self._matrices: list[_Matrix] = []
        whole_ranges, self.left_size, self.factor_size = [], 0, 0
        for (_, shape), model_range in zip(
            task.layout, get_tensor_slices(task.layout), strict=True
        ):
            a, b = math.prod(shape[:1]), math.prod(shape[1:])
            if rank * (a + b) >= a * b:
                whole_ranges.append(model_range)
                continue
            left_range = slice(self.left_size, self.left_size + rank * a)
            right_range = slice(self.factor_size, self.factor_size + rank * b)
            self._matrices.append(_Matrix((a, b), model_range, left_range, right_range))
            self.left_size, self.factor_size = left_range.stop, right_range.stop
        self.right_size, self._whole_ranges = self.factor_size, []
        for model_range in whole_ranges:
            start = self.right_size
            self.right_size += model_range.stop - model_range.start
            self._whole_ranges.append((model_range, slice(start, self.right_size)))

    def _get_factor(self, packed: Array, packed_range: slice) -> Array:
        return packed[..., packed_range].reshape(*packed.shape[:-1], self._rank, -1)

    def _get_matrix(self, vectors: Array, matrix: _Matrix) -> Array:
        return vectors[..., matrix.model_range].reshape(*vectors.shape[:-1], *matrix.shape)

    def create_warm_start(self, right: Array | None, coins: Coins) -> list[Array]:
        """Return each Qᵀ of a right vector, with rows of largest magnitude 1.

        Scaling leaves the span of MQ unchanged, and keeps it from underflowing. A zero row would
        stay zero, so it is drawn again from `coins`, as are all rows if `right` is None.
        """
        factors = []
        for index, matrix in enumerate(self._matrices):
            factor = np.zeros((self._rank, matrix.shape[1]), self._dtype)
            if right is not None:
                factor[:] = self._get_factor(right, matrix.right_range)
            if (is_zero := ~factor.any(axis=1)).any():
                factor[is_zero] = coins.generator(index).standard_normal(factor.shape)[is_zero]
            factors.append(factor / np.abs(factor).max(axis=1, keepdims=True))
        return factors

    def compute_left_vectors(self, vectors: Array, warm_start: Sequence[Array]) -> Array:
        """Return the left vectors of MQ."""
        left = np.empty((*vectors.shape[:-1], self.left_size), self._dtype)
        for matrix, factor in zip(self._matrices, warm_start, strict=True):
            product = self._get_matrix(vectors, matrix) @ factor.T
            self._get_factor(left, matrix.left_range)[:] = product.mT
        return left

    def orthonormalize_columns(self, left: Array) -> Array:
        """Return one left vector with each P replaced by an orthonormal basis that spans it."""
        result = np.empty(self.left_size, self._dtype)
        for matrix in self._matrices:
            # Householder reflections, since Gram–Schmidt divides by zero if P has a lower rank.
            basis = np.linalg.qr(self._get_factor(left, matrix.left_range).T)[0]
            self._get_factor(result, matrix.left_range)[:] = basis.T
        return result

    def compute_right_vectors(self, vectors: Array, left: Array) -> Array:
        """Return the right vectors of MᵀP, for the P of one left vector."""
        right = np.empty((*vectors.shape[:-1], self.right_size), self._dtype)
        for matrix in self._matrices:
            product = self._get_factor(left, matrix.left_range) @ self._get_matrix(vectors, matrix)
            self._get_factor(right, matrix.right_range)[:] = product
        for model_range, right_range in self._whole_ranges:
            right[..., right_range] = vectors[..., model_range]
        return right

    def expand_factors(self, left: Array, right: Array) -> Array:
        """Return the model vectors PQᵀ, for one left vector and any number of right vectors."""
        vectors = np.empty((*right.shape[:-1], self._model_size), self._dtype)
        for matrix in self._matrices:
            np.matmul(
                self._get_factor(left, matrix.left_range).T,
                self._get_factor(right, matrix.right_range),
                out=self._get_matrix(vectors, matrix),
            )
        for model_range, right_range in self._whole_ranges:
            vectors[..., model_range] = right[..., right_range]
        return vectors
