"""The trellis of the entropy-coded quantiser: its model, and the search for the best path."""

import decimal
import functools
import itertools
import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from simulator import Array, codes, jit_compile

# The parity-check polynomials (h₀, h₁) by number of states.
_POLYNOMIALS = {8: (0o13, 0o4), 64: (0o103, 0o24), 256: (0o515, 0o362)}
# step·2^bits by number of states, at which a normal vector takes these rates to within 0.01.
_RATES = (0.5, 0.625, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6, 8)
_STEP_FACTORS = {
    8: (1.602, 1.698, 1.737, 1.820, 1.900, 1.945, 1.984, 2.007, 2.038, 2.051, 2.063, 2.066, 2.066),
    64: (1.698, 1.685, 1.714, 1.810, 1.885, 1.941, 1.980, 2.005, 2.038, 2.052, 2.062, 2.066, 2.066),
    256: (1.733, 1.673, 1.707, 1.8, 1.886, 1.943, 1.981, 2.005, 2.036, 2.052, 2.062, 2.066, 2.066),
}
# The search commits to its best path after this many coordinates, which bounds its memory.
_SEGMENT_SIZE = 2**14


@dataclass(frozen=True)
class TrellisModel:
    """Levels j·step for |j| ≤ limit, as symbols j + limit. State s permits only j ≡ s mod 2.

    Attributes:
        frequencies: The entropy model, with a row per state.
        distortion: D = 4^−bits, the least mean squared error at this rate.
        penalties: For each symbol, its bits times the slope 2D·ln 2 of distortion against rate.
        edges: For each state, (previous state, j mod 4) of its two incoming edges.
    """

    frequencies: codes.FrequencyModel
    step: float
    limit: int
    distortion: float
    penalties: Array
    edges: Array

    def search_paths(self, rows: Array, gain: float) -> tuple[Array, Array]:
        """Quantise `gain`·z for each row z; return the symbols, and Σ z·j for each row."""
        symbols, products = np.empty(rows.shape, np.int64), np.zeros(len(rows))
        factors = gain / self.step, 1 - self.distortion
        _search_paths(rows, *factors, self.penalties / self.step**2, self.edges, symbols, products)
        return symbols, products


@functools.lru_cache(maxsize=32)
def build_trellis_model(bits: float, state_count: int) -> TrellisModel:
    """Return the model for a rate, with the same frequencies on every machine."""
    points = zip(_RATES, _STEP_FACTORS[state_count], strict=True)
    (low, left), (high, right) = next(
        pair for pair in itertools.pairwise(points) if bits <= pair[1][0]
    )
    # The C library's exp and pow differ between platforms, and the decimal module's do not.
    with decimal.localcontext(decimal.Context(prec=20, traps=[])):
        resolution = Decimal(2) ** Decimal(-bits)
        step = Decimal(left + (right - left) * (bits - low) / (high - low)) * resolution
        limit, variance = 4 * math.ceil(Decimal("1.5") / step), 1 - resolution * resolution
        half = [float((-(j * step) * (j * step) / (2 * variance)).exp()) for j in range(limit + 1)]
    levels, states = np.arange(-limit, limit + 1), np.arange(state_count)[:, None]
    h0, h1 = _POLYNOMIALS[state_count]
    transitions = (states ^ h0 * (states % 2) ^ h1 * (levels % 4 // 2)) >> 1
    weights = np.array(half)[np.abs(levels)] * (levels % 2 == states % 2)
    model = codes.FrequencyModel(weights, transitions)
    distortion = 1 - float(variance)
    penalties = 2 * distortion * math.log(2) * model.symbol_bits[:2].min(axis=0)
    # `limit` is a multiple of 4, so symbols 0 to 3 stand for the residues of j.
    edges = np.argwhere(np.arange(4) % 2 == states % 2)
    edges = edges[np.argsort(transitions[tuple(edges.T)], kind="stable")].reshape(state_count, 4)
    return TrellisModel(model, float(step), limit, distortion, penalties, edges.astype(np.uint8))


@jit_compile
def _get_first_candidate(value: float, shrink: float, limit: int) -> int:
    """Return the first of the four consecutive symbols that are considered for `value`."""
    return int(min(max(value * shrink + (limit - 1), 0.0), 2.0 * limit - 3))


@jit_compile
def _search_paths(
    rows: Array,
    factor: float,
    shrink: float,
    penalties: Array,
    edges: Array,
    symbols: Array,
    products: Array,
) -> None:
    """Minimise Σ (factor·z − j)² + penalties[j + limit] over paths from state 0, by Viterbi."""
    state_count, limit, d = len(edges), len(penalties) // 2, rows.shape[1]
    decisions = np.empty((min(d, _SEGMENT_SIZE), state_count), np.uint8)
    totals, costs = np.empty((2, state_count)), np.empty(4)
    for row in range(len(rows)):
        final_state = 0
        for start in range(0, d, _SEGMENT_SIZE):
            values = rows[row, start : start + _SEGMENT_SIZE]
            totals[0] = np.inf
            totals[0, final_state] = 0.0
            for column in range(len(values)):
                value = factor * values[column]
                first = _get_first_candidate(value, shrink, limit)
                for offset in range(4):
                    symbol = np.uint64(first + offset)
                    error = value - (first + offset - limit)
                    costs[symbol & np.uint64(3)] = error * error + penalties[symbol]
                old, new = np.uint64(column & 1), np.uint64(~column & 1)
                for state in range(np.uint64(state_count)):
                    left = totals[old, edges[state, 0]] + costs[edges[state, 1]]
                    right = totals[old, edges[state, 2]] + costs[edges[state, 3]]
                    totals[new, state] = left if left < right else right
                    decisions[column, state] = left >= right
            final_state = int(np.argmin(totals[len(values) & 1]))
            current, product = np.uint64(final_state), 0.0
            for column in range(len(values) - 1, -1, -1):
                edge = np.uint64(2) * np.uint64(decisions[column, current])
                first = _get_first_candidate(factor * values[column], shrink, limit)
                chosen = first + (np.int64(edges[current, edge + np.uint64(1)]) - first & 3)
                symbols[row, start + column], current = chosen, np.uint64(edges[current, edge])
                product += (chosen - limit) * np.float64(values[column])
            products[row] += product
