"""Normal vectors by the ziggurat method, several times as fast as `PlayerCoins.normal`."""

import math
from functools import cache

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.randomness import PlayerCoins, compute_splitmix64

_LAYER_COUNT = 256
# Where the tail starts: the value for which the layers end exactly at the mode.
_TAIL_START = 3.654152885361009


@cache
def _compute_layers() -> tuple[Array, Array]:
    """Return the width and the lower edge of each layer of equal area under exp(−x²/2)."""
    height = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    widths, heights = [area / height, _TAIL_START], [0.0, height]
    for _ in range(_LAYER_COUNT - 2):
        heights.append(heights[-1] + area / widths[-1])
        widths.append(math.sqrt(-2 * math.log(heights[-1])))
    return np.array([*widths, 0.0]), np.array([*heights, 1.0])


@jit_compile
def _convert_to_uniform(word: np.uint64) -> float:
    """Return a number in (0, 1) from the high 52 bits."""
    return float((np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52)


@jit_compile
def _draw_magnitude(word: np.uint64, widths: Array, heights: Array) -> float:
    """Return a half-normal number. The low 8 bits of `word` select the first layer."""
    while True:
        layer = np.int64(word & np.uint64(_LAYER_COUNT - 1))
        magnitude = float(_convert_to_uniform(word) * widths[layer])
        if magnitude < widths[layer + 1]:
            return magnitude
        while layer == 0:  # The tail, by rejection from an exponential distribution.
            word = compute_splitmix64(word, 0)
            excess = -math.log(_convert_to_uniform(word)) / _TAIL_START
            word = compute_splitmix64(word, 0)
            if -2 * math.log(_convert_to_uniform(word)) > excess * excess:
                return _TAIL_START + excess
        word = compute_splitmix64(word, 0)
        height = heights[layer] + _convert_to_uniform(word) * (heights[layer + 1] - heights[layer])
        if height < math.exp(-magnitude * magnitude / 2):
            return magnitude
        word = compute_splitmix64(word, 0)


@jit_compile
def _fill_normals(words: Array, widths: Array, heights: Array, out: Array) -> None:
    for position in range(len(words)):
        word = words[position]
        layer = word & np.uint64(_LAYER_COUNT - 1)
        magnitude = _convert_to_uniform(word) * widths[layer]
        if magnitude >= widths[layer + np.uint64(1)]:  # 1.5% of the draws need the general case.
            magnitude = _draw_magnitude(word, widths, heights)
        out[position] = magnitude * (np.int64(word >> np.uint64(7) & np.uint64(2)) - 1)


def generate_normals(coins: PlayerCoins, name: str, size: int) -> Array:
    """Return `size` standard normal numbers for each player."""
    words = coins.words(name, size)
    normals = words.view(np.float64)
    _fill_normals(words.ravel(), *_compute_layers(), normals.ravel())
    return normals
