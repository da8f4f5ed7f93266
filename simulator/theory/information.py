"""The mutual information between a player's message and the signs of the paired hard instance.

Elements 2i and 2i + 1 have probabilities (1 ± γ·sign_i)/n. A message table maps each element to
the id of its message, counted from 0. Information is in bits and conditional on the other signs,
because only the conditional information sums over players to an upper bound.
"""

import math
from functools import lru_cache

import numpy as np

from simulator.arrays import Array

_BISECTION_STEP_COUNT = 52  # The mantissa bits of a float64.


def compute_information(table: Array, gamma: float) -> Array:
    """Return I(sign_i; message | other signs) for each pair i.

    >>> compute_information(np.array([0, 1, 2, 2]), gamma=1.0).tolist()
    [0.5, 0.0]
    """
    is_split = np.repeat(table[::2] != table[1::2], 2)
    element_counts = np.bincount(table)
    split_counts = np.bincount(table[is_split], minlength=len(element_counts))
    base = len(table) + 1
    keys, key_indices = np.unique(element_counts * base + split_counts, return_inverse=True)
    terms = np.array([_compute_message_term(*divmod(key, base), gamma) for key in keys.tolist()])
    element_terms = terms[key_indices][table] * is_split
    return np.asarray((element_terms[::2] + element_terms[1::2]) / len(table))


@lru_cache(maxsize=2**16)
def _compute_message_term(element_count: int, split_count: int, gamma: float) -> float:
    """Return n times the contribution of one message to the information.

    `element_count` elements map to the message, and `split_count` of them are in a pair whose
    other element maps to another message.
    """
    from scipy.special import gammaln, xlog1py

    if not split_count:
        return 0.0
    other_count = split_count - 1
    k = np.arange(split_count)  # The other split pairs whose sign favours this message.
    log_binomials = gammaln(split_count) - gammaln(k + 1) - gammaln(split_count - k)
    weight = element_count + gamma * (2 * k - other_count)
    bias = np.minimum(gamma / weight, 1)
    divergence = weight * (xlog1py(1 + bias, bias) + xlog1py(1 - bias, -bias)) / math.log(4)
    return float(np.exp(log_binomials - other_count * math.log(2)) @ divergence)


def symmetrize_table(table: Array) -> Array:
    """Return the table that sends xy for 2i and yx for 2i + 1, where `table` sends x and y."""
    partner = table.reshape(-1, 2)[:, ::-1].ravel()
    return np.unique(table * len(table) + partner, return_inverse=True)[1]


def compute_class_sizes(table: Array) -> Array:
    """Return, for each pair, the number of pairs with the same two messages in either order."""
    x, y = table[::2], table[1::2]
    keys = np.minimum(x, y) * len(table) + np.maximum(x, y)
    _, class_indices, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(sizes[class_indices])


def compute_max_guess_probability(information: Array) -> Array:
    """Return Fano's upper bound on the probability of guessing a uniform sign.

    >>> compute_max_guess_probability(np.array([0.0, 0.5, 2.0])).round(3).tolist()
    [0.5, 0.89, 1.0]
    """
    from scipy.special import entr

    low, high = np.full(np.shape(information), 0.5), np.ones(np.shape(information))
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        is_feasible = 1 - (entr(middle) + entr(1 - middle)) / math.log(2) < information
        low, high = np.where(is_feasible, middle, low), np.where(is_feasible, high, middle)
    return np.where(information > 0, high, 0.5)
