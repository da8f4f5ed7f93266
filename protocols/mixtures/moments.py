"""k coins from the first 2k moments of their biases, by Prony's method."""

import math
from typing import NamedTuple

import numpy as np

from simulator import Array


class CoinMixtureEstimate(NamedTuple):
    """Coins by increasing bias. `is_approximate`: no k coins have exactly these moments."""

    weights: Array
    biases: Array
    is_approximate: bool


def solve_coins(frequencies: Array, k: int) -> CoinMixtureEstimate:
    """Solve for k coins from the frequencies of 0, 1, …, s heads in s ≥ 2k − 1 tosses.

    >>> coins = solve_coins(np.array([9, 3, 3, 1]) / 16, 2)
    >>> coins.weights.round(9), coins.biases.round(9) + 0
    (array([0.5, 0.5]), array([0. , 0.5]))
    """
    from scipy.optimize import nnls

    s = len(frequencies) - 1
    # The probability that j given tosses are all heads is the j-th moment.
    all_heads = [[math.comb(x, j) / math.comb(s, j) for x in range(s + 1)] for j in range(2 * k)]
    moments = np.array(all_heads) @ frequencies
    hankel = moments[np.add.outer(range(k), range(k))]
    coefficients = np.linalg.lstsq(hankel, -moments[k:])[0]
    biases = np.sort(np.roots(np.append(1, coefficients[::-1])).real.clip(0, 1))
    weights, residual = nnls(np.vander(biases, 2 * k, increasing=True).T, moments, maxiter=100 * k)
    return CoinMixtureEstimate(weights / weights.sum(), biases, residual > 1e-9)
