"""Probability models for entropy coding, as integer frequencies that both ends of a link share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simulator.arrays import Array, make_read_only_view
from simulator.errors import CodeError

PRECISION_BITS = 32
_TOTAL_FREQUENCY = 2**PRECISION_BITS
_MAX_LOOKUP_BITS = 16


class FrequencyModel:
    """Probabilities of the symbols 0 … n − 1, rounded to integer frequencies that total 2³².

    A symbol has a positive frequency exactly if its probability is positive. The rounding uses only
    sequential sums, products and quotients, so equal probabilities give equal frequencies on every
    machine. With `transitions` it is a finite-state source: each message starts in state 0, and
    symbol s leads from state c to `transitions[c][s]`.

    >>> FrequencyModel([2, 1, 1, 0]).frequencies // 2**30
    array([[2, 1, 1, 0]])
    >>> markov = FrequencyModel([[0.9, 0.1], [0.5, 0.5]], transitions=[[0, 1], [0, 1]])
    >>> markov.symbol_bits.round(2)
    array([[0.15, 3.32],
           [1.  , 1.  ]])

    Args:
        probabilities: n non-negative weights, which are normalised; or a row of them per state.
        transitions: The next state for each state and symbol. Required for several states.

    Attributes:
        cumulative: For each state, the n + 1 cumulative frequencies from 0 to 2³².
        transitions: The next states, of shape (states, n).
        lookup: For each state and each of 2^k equal parts of the total, the symbol at its start.
        max_symbol_bits: An upper bound on the bits of any symbol of positive probability.
    """

    def __init__(self, probabilities: ArrayLike, transitions: ArrayLike | None = None) -> None:
        weights = _validate_weights(probabilities)
        self.cumulative = make_read_only_view(_compute_cumulative_frequencies(weights))
        self.transitions = make_read_only_view(_validate_transitions(transitions, weights.shape))
        self.lookup = make_read_only_view(_build_lookup_table(self.cumulative))
        frequencies = self.frequencies
        self.max_symbol_bits = (
            PRECISION_BITS + 2 - int(frequencies[frequencies > 0].min()).bit_length()
        )

    @property
    def frequencies(self) -> Array:
        """The integer frequencies, of shape (states, n)."""
        return np.diff(self.cumulative.view(np.int64))

    @property
    def symbol_bits(self) -> Array:
        """−log₂ of each rounded probability, of shape (states, n); infinite where that is 0."""
        with np.errstate(divide="ignore"):
            return np.asarray(PRECISION_BITS - np.log2(self.frequencies))


def _convert_table(table: Any, name: str) -> Array:
    try:
        return np.array(table, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise CodeError(f"{name} must be a rectangular array of numbers: {error}") from None


def _validate_weights(probabilities: ArrayLike) -> Array:
    weights = _convert_table(probabilities, "probabilities")
    if weights.ndim != 2 or not weights.size:
        raise CodeError(
            f"probabilities must be a non-empty list, or one per state; got shape {weights.shape}"
        )
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise CodeError(f"probabilities must be finite and at least 0; got {weights[~is_valid][0]}")
    if not weights.any(axis=1).all():
        raise CodeError("probabilities must have a positive entry for every state")
    return weights


def _validate_transitions(transitions: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if transitions is None:
        if shape[0] > 1:
            raise CodeError(f"probabilities has {shape[0]} rows, so transitions is required")
        return np.zeros(shape, np.uint32)
    table = _convert_table(transitions, "transitions")
    if table.shape != shape or not np.isin(table, np.arange(shape[0])).all():
        raise CodeError(f"transitions must have shape {shape} and hold states 0 to {shape[0] - 1}")
    return table.astype(np.uint32, order="C")


def _compute_cumulative_frequencies(weights: Array) -> Array:
    """Round the cumulative distribution, after reserving one unit for each rare symbol."""
    scaled = np.ldexp(weights, -np.frexp(weights.max(axis=1, keepdims=True))[1])  # No overflow.
    sums = np.cumsum(scaled, axis=1)
    totals = sums[:, -1:]
    reserved = np.cumsum((weights > 0) & (scaled < totals * (2 / _TOTAL_FREQUENCY)), axis=1)
    cumulative = np.zeros((len(weights), weights.shape[1] + 1), np.uint64)
    cumulative[:, 1:] = np.rint(sums / totals * (_TOTAL_FREQUENCY - reserved[:, -1:])) + reserved
    return cumulative


def _build_lookup_table(cumulative: Array) -> Array:
    state_count, symbol_count = len(cumulative), cumulative.shape[1] - 1
    max_bits = max(1, _MAX_LOOKUP_BITS - (state_count - 1).bit_length())
    bits = min(max(8, symbol_count.bit_length() + 3), max_bits)
    starts = np.arange(2**bits + 1, dtype=np.uint64) << np.uint64(PRECISION_BITS - bits)
    starts[-1] -= np.uint64(1)
    return np.array([np.searchsorted(row, starts, "right") - 1 for row in cumulative], np.uint32)
