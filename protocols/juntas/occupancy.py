"""Simulates how often values repeat among N uniform draws, in about √N steps instead of N.

Values are exchangeable, so the state is only `at_least[c]`, the number of values that have been
drawn at least c times. It is valid from `low`, the least count, to one above `high`, the greatest.
"""

import math
from typing import Any

import numpy as np

from simulator import Array, jit_compile

# A batch falls short of the remaining draws by this many standard deviations.
_BATCH_MARGIN = 2.5
# The cost of one Poisson or binomial variate, and of starting a batch, in single draws.
_VARIATE_COST, _BATCH_COST = 3, 100
# Above this, rounding of 1 − p biases NumPy's binomial, and the Poisson limit is more accurate.
_MAX_BINOMIAL_COUNT = 2**40


@jit_compile
def _get_poisson_range(rate: float) -> tuple[int, int]:
    """Return a half-open range that holds all but 10⁻¹⁵ of the Poisson distribution."""
    spread = 8 * math.sqrt(rate)
    return max(0, int(rate - spread)), int(rate + spread) + 20


@jit_compile
def _compute_continuation_probabilities(rate: float) -> Array:
    """Return P(X > j | X ≥ j) for X ~ Poisson(rate) and each j in `_get_poisson_range`."""
    start, stop = _get_poisson_range(rate)
    probabilities, odds = np.empty(stop - start), 0.0  # P(X > j) / P(X = j), from the last j down.
    for value in range(stop - 1, start - 1, -1):
        probabilities[value - start] = odds / (1 + odds)
        odds = (1 + odds) * rate / max(value, 1)
    return probabilities


@jit_compile
def _draw_poisson_batch(
    generator: Any, rate: float, at_least: Array, low: int, high: int, histogram: Array
) -> tuple[int, int, int]:
    """Draw every value Poisson(`rate`) more times, and store the new counts in `histogram`.

    Returns the number of draws, and bounds on the new counts.
    """
    start, stop = _get_poisson_range(rate)
    histogram[low + start : high + stop] = 0
    continuation_probabilities = _compute_continuation_probabilities(rate)
    draw_count = 0
    for count in range(low, high + 1):
        remaining = at_least[count] - at_least[count + 1]
        if remaining < stop - start:
            for _ in range(remaining):
                increment = min(max(generator.poisson(rate), start), stop - 1)
                histogram[count + increment] += 1
                draw_count += increment
            continue
        for increment in range(start, stop):
            probability = continuation_probabilities[increment - start]
            if remaining > _MAX_BINOMIAL_COUNT:
                continuing = generator.poisson(remaining * probability)
            else:
                continuing = generator.binomial(remaining, probability)
            histogram[count + increment] += remaining - continuing
            draw_count += increment * (remaining - continuing)
            remaining = continuing
            if not remaining:
                break
    return draw_count, low + start, high + stop - 1


@jit_compile
def _load_histogram(histogram: Array, low: int, high: int, at_least: Array) -> tuple[int, int, int]:
    """Fill `at_least`. Return the least count, the greatest, and the number of equal pairs."""
    while not histogram[low]:
        low += 1
    while not histogram[high]:
        high -= 1
    at_least[high + 1] = pair_count = 0
    for count in range(high, low - 1, -1):
        at_least[count] = at_least[count + 1] + histogram[count]
        pair_count += histogram[count] * (count * (count - 1) // 2)
    return low, high, pair_count


@jit_compile
def _draw_singly(
    generator: Any, draw_count: int, at_least: Array, low: int, high: int
) -> tuple[int, int]:
    """Update `at_least` for each draw. Return the new `high` and the number of new equal pairs."""
    value_count, pair_count = at_least[low], 0
    for _ in range(draw_count):
        # The drawn value has this rank by decreasing count, and a binary search finds that count.
        rank, count, length = int(generator.random() * value_count), low, high - low + 1
        while length > 1:
            half = length >> 1
            count += half & (rank - at_least[np.uint64(count + half)]) >> 63  # Branch-free.
            length -= half
        if count == high:
            high += 1
            at_least[high + 1] = 0
        at_least[np.uint64(count + 1)] += 1
        pair_count += count
    return high, pair_count


@jit_compile
def simulate_coincidences(
    generator: Any, value_count: int, sizes: Array, singletons: Array, collisions: Array
) -> None:
    """Count the values seen once, and the equal pairs, after each of the increasing `sizes` draws.

    `singletons` and `collisions` have a row per simulation and a column per size. Most draws are
    made in batches that give each value a Poisson number of them. Given its total, such a batch is
    exactly that many uniform draws, so a batch that overshoots a size can be rejected without bias.
    """
    length = sizes[-1] + _get_poisson_range(float(sizes[-1]))[1] + 2
    at_least, histogram = np.empty(length, np.int64), np.empty(length, np.int64)
    for simulation in range(len(singletons)):
        at_least[0], at_least[1] = value_count, 0
        low = high = pair_count = drawn_count = 0
        for column in range(len(sizes)):
            size = sizes[column]
            while size - drawn_count > _BATCH_COST:
                gap = size - drawn_count
                rate = (gap - _BATCH_MARGIN * math.sqrt(gap)) / value_count
                start, stop = _get_poisson_range(rate)
                if gap < _VARIATE_COST * min(value_count, (high - low + 1) * (stop - start)):
                    break
                batch = _draw_poisson_batch(generator, rate, at_least, low, high, histogram)
                if batch[0] <= gap:
                    drawn_count += batch[0]
                    low, high, pair_count = _load_histogram(histogram, batch[1], batch[2], at_least)
            high, new_pair_count = _draw_singly(generator, size - drawn_count, at_least, low, high)
            drawn_count, pair_count = size, pair_count + new_pair_count
            has_singletons = low <= 1 <= high
            singletons[simulation, column] = at_least[1] - at_least[2] if has_singletons else 0
            collisions[simulation, column] = pair_count
