"""Random directions in the hull, along which a mixture of distributions is one of coins."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from protocols.mixtures.hull import Hull
from protocols.mixtures.likelihood import Fit, HeadCounts
from protocols.mixtures.moments import solve_coins
from simulator import Array


@dataclass(frozen=True)
class Directions:
    """In direction l, item i shows heads with probability tables[l, i] / max_entry.

    The first D directions are a random basis, the next D − 1 each mix one of those with the last,
    and any others are random. The constituent at y has the bias offsets[l] + slopes[l]·y.
    """

    tables: Array
    offsets: Array
    slopes: Array

    @classmethod
    def draw(cls, hull: Hull, max_entry: int, generator: np.random.Generator) -> "Directions":
        dimension = len(hull.axes)
        basis = np.linalg.qr(generator.normal(size=(dimension, dimension)))[0]
        angles = generator.uniform(math.pi / 8, 3 * math.pi / 8, (dimension - 1, 1))
        extra_directions = generator.normal(size=(dimension if dimension > 1 else 0, dimension))
        directions = np.vstack(
            [
                basis,
                np.cos(angles) * basis[:-1] + np.sin(angles) * basis[-1],
                extra_directions / np.linalg.norm(extra_directions, axis=1, keepdims=True),
            ]
        )
        # Without clipping, a few outliers would compress the range of all the biases.
        values = (directions @ hull.axes).clip(-1, 1)
        values -= values.min(axis=1, keepdims=True)
        tables = np.rint(max_entry * values / (values.max(axis=1, keepdims=True) + 1e-300))
        # Use the rounded tables, since they determine the players' tosses.
        offsets = tables @ hull.mean / max_entry
        slopes = (tables * hull.scale) @ hull.axes.T / max_entry
        return cls(tables.astype(np.int64), offsets, slopes)


def match_directions(data: HeadCounts, k: int) -> Fit:
    """Solve for each direction's coins, and match them across directions by the mixed ones."""
    dimension = data.slopes.shape[1]
    coins = [solve_coins(row, k) for row in data.frequencies[: 2 * dimension - 1]]
    shifts = [
        estimate.biases - offset for estimate, offset in zip(coins, data.offsets, strict=False)
    ]
    pairings, last = np.array(list(itertools.permutations(range(k)))), dimension - 1
    orders = []
    for axis in range(last):
        axis_coefficient, last_coefficient = np.linalg.lstsq(
            data.slopes[[axis, last]].T, data.slopes[dimension + axis]
        )[0]
        predicted = np.sort(
            axis_coefficient * shifts[axis][pairings] + last_coefficient * shifts[last], axis=1
        )
        orders.append(pairings[np.abs(predicted - shifts[dimension + axis]).sum(axis=1).argmin()])
    orders.append(np.arange(k))
    weights = np.mean([coins[axis].weights[order] for axis, order in enumerate(orders)], axis=0)
    paired = np.array([shifts[axis][order] for axis, order in enumerate(orders)])
    return Fit(weights, np.linalg.lstsq(data.slopes[:dimension], paired)[0].T)
