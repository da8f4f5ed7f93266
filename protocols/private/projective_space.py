"""The points of a projective space over a prime field, and their orthogonality.

A point is a vector of base-r digits whose leading nonzero digit is 1, so an integer in
[r^d, 2·r^d) for some level d. Points are indexed in increasing order.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator import Array, jit_compile


def is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


@jit_compile
def _convert_to_point(index: Any, prime: int) -> Any:
    power = 1
    while index >= power:
        index, power = index - power, power * prime
    return power + index


@jit_compile
def _convert_to_index(point: int, prime: int) -> int:
    power, offset = 1, 0
    while point >= 2 * power:
        power, offset = power * prime, offset + power
    return offset + point - power


@jit_compile
def _invert_modulo(value: int, prime: int) -> int:
    """Return value^(prime − 2) mod prime, the inverse by Fermat's little theorem."""
    inverse, exponent = 1, prime - 2
    while exponent:
        inverse = inverse * value % prime if exponent & 1 else inverse
        value, exponent = value * value % prime, exponent >> 1
    return inverse


@jit_compile
def _find_orthogonal_points(indices: Array, choices: Array, prime: int) -> Array:
    """Insert into point `choice` the digit that makes it orthogonal to point `index`.

    That digit is at the position of the lowest nonzero digit of point `index`. It is 0 if all the
    digits above it are, so the leading digit of the result is still 1.
    """
    orthogonal_indices = np.empty(len(indices), np.int64)
    for row in range(len(indices)):
        point, power = _convert_to_point(indices[row], prime), 1
        while point % prime == 0:
            point, power = point // prime, power * prime
        high_digits, low_digits = divmod(_convert_to_point(choices[row], prime), power)
        point, pivot = divmod(point, prime)
        product, remaining_digits = 0, high_digits
        while point:
            product += point % prime * (remaining_digits % prime)
            point, remaining_digits = point // prime, remaining_digits // prime
        digit = -product % prime * _invert_modulo(pivot, prime) % prime if product else 0
        orthogonal_point = (high_digits * prime + digit) * power + low_digits
        orthogonal_indices[row] = _convert_to_index(orthogonal_point, prime)
    return orthogonal_indices


@jit_compile
def _sum_over_lines(counts: Array, prime: int, size: int) -> Array:
    """For up to three digits, add each point's count to the points that are orthogonal to it.

    After point 0, the points form rows of r that differ in the last digit: (0, 1, ·), (1, 0, ·),
    (1, 1, ·), and so on. A point y is orthogonal to one point of each row, unless y₀ is 0.
    """
    row_count = max(1, -(-(size - 1) // prime))
    sums = np.zeros(1 + row_count * prime, np.int64)
    rows = sums[1:].reshape(row_count, prime)
    for index in np.flatnonzero(counts):
        high_digits, last = divmod(_convert_to_point(index, prime), prime)
        first, middle = divmod(high_digits, prime)
        scale = prime - _invert_modulo(last, prime) if last else 1
        step, column, count = middle * scale % prime, first * scale % prime, counts[index]
        sums[0] += 0 if last else count
        for row in range(row_count):
            solution = column if row else step
            if last:
                rows[row, solution] += count
            elif solution == 0:
                rows[row] += count
            if row:
                column += step - prime * (column + step >= prime)
    return sums[:size]


@jit_compile
def _add_level_sums(spectrum: Array, level: int, prime: int, sums: Array) -> None:
    """Add to each x the weight of the points r^level + y that are orthogonal to it.

    With G the DFT of the weights over y, and ω = exp(−2πi/r), that is the mean over j < r of
    ω^(j·x_level)·G(j·x), where j·x is taken digit by digit, below `level`.
    """
    roots = np.exp(-2j * np.pi / prime * np.arange(prime))
    powers = prime ** np.arange(level + 1)
    digits, multiples = np.empty(level + 1, np.int64), np.empty(level + 1, np.int64)
    for index in range(len(sums)):
        point = _convert_to_point(index, prime)
        for position in range(level + 1):
            point, digits[position] = divmod(point, prime)
            multiples[position] = 0
        total = spectrum[0].real
        for _ in range(prime // 2):  # The terms j and r − j are conjugate.
            frequency = 0
            for position in range(level + 1):
                multiple = multiples[position] + digits[position]
                multiples[position] = multiple - prime * (multiple >= prime)
                frequency += multiples[position] * powers[position]
            term = roots[multiples[level]] * spectrum[frequency - multiples[level] * powers[level]]
            total += term.real if prime == 2 else 2 * term.real
        sums[index] += total / prime


@dataclass(frozen=True)
class ProjectiveSpace:
    """The points with `digit_count` digits modulo `prime`.

    >>> space = ProjectiveSpace.create(prime=3, min_point_count=10)
    >>> space.digit_count, space.point_count, space.hyperplane_size, space.intersection_size
    (3, 13, 4, 1)
    """

    prime: int
    digit_count: int

    @classmethod
    def create(cls, prime: int, min_point_count: int) -> "ProjectiveSpace":
        """Return the smallest space with at least two digits and `min_point_count` points."""
        space = cls(prime, 2)
        while space.point_count < min_point_count:
            space = cls(prime, space.digit_count + 1)
        return space

    @property
    def point_count(self) -> int:
        return int(self.prime**self.digit_count - 1) // (self.prime - 1)

    @property
    def hyperplane_size(self) -> int:
        """The number of points that are orthogonal to one point."""
        return self.point_count // self.prime

    @property
    def intersection_size(self) -> int:
        """The number of points that are orthogonal to each of two points."""
        return self.hyperplane_size // self.prime

    def find_orthogonal_points(self, indices: Array, choices: Array) -> Array:
        """Return for each point the orthogonal one with number `choice` < `hyperplane_size`."""
        return _find_orthogonal_points(indices, choices, self.prime)

    def sum_orthogonal_counts(self, counts: Array, size: int) -> Array:
        """Return for each of the first `size` points the sum of `counts` over orthogonal points.

        With t ≤ 3 digits this takes time size/r for each nonzero count. With more digits and N
        points it takes time N·log N + size·r·t², and memory N.
        """
        if self.digit_count <= 3:
            return _sum_over_lines(counts, self.prime, size)
        sums, start = np.zeros(size), 0
        for level in range(self.digit_count):
            weights = counts[start : start + self.prime**level]
            spectrum = np.fft.fftn(weights.reshape((self.prime,) * level or 1))
            _add_level_sums(spectrum.ravel(), level, self.prime, sums)
            start += len(weights)
        return np.asarray(np.rint(sums))
