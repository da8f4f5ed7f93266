"""Randomness as a pure function of (seed, trial, purpose, exchange, draw name, player, index).

Nothing is consumed by a draw, so results cannot depend on how players are batched or placed, or
on the order of calls. Two draws with one name give the same values.
"""

from hashlib import blake2b
from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_LOW_MASK = np.uint64(0xFFFFFFFF)
_HALF_WIDTH = np.uint64(32)


@jit_compile
def compute_splitmix64(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator that starts at `key`.

    A `jit_compile` kernel can call it to draw a data-dependent number of words.

    >>> hex(compute_splitmix64(np.uint64(0), 0))
    '0xe220a8397b1dcdaf'

    Args:
        key: A uint64, such as an element of `PlayerCoins.words`.
        counter: The index of the output, from 0.

    Returns:
        A uniform uint64.
    """
    z = key + (np.uint64(counter) + np.uint64(1)) * _GOLDEN_GAMMA
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit_compile
def _multiply_high(word: Any, high: Any) -> Any:
    """⌊word·high / 2⁶⁴⌋, from 32-bit halves."""
    high = np.uint64(high)
    middle = (word >> _HALF_WIDTH) * (high & _LOW_MASK) + (
        ((word & _LOW_MASK) * (high & _LOW_MASK)) >> _HALF_WIDTH
    )
    carry = (word & _LOW_MASK) * (high >> _HALF_WIDTH) + (middle & _LOW_MASK)
    return np.int64(
        (word >> _HALF_WIDTH) * (high >> _HALF_WIDTH)
        + (middle >> _HALF_WIDTH)
        + (carry >> _HALF_WIDTH)
    )


@jit_compile
def _fill_words(key: Any, index: Array, size: int, out: Array) -> None:
    if size == 1:  # Loops over players alone use SIMD, and two short ones are faster than one.
        for row in range(len(index)):
            out[row] = compute_splitmix64(key, index[row])
        for row in range(len(index)):
            out[row] = compute_splitmix64(out[row], 0)
        return
    for row in range(len(index)):
        stream = compute_splitmix64(key, index[row])
        words = out[row * size : (row + 1) * size]
        for position in range(size):
            words[position] = compute_splitmix64(stream, position)


@jit_compile
def _scale_words(words: Array, high: Array, size: int, out: Array) -> None:
    for row in range(len(high)):
        for position in range(row * size, (row + 1) * size):
            out[position] = _multiply_high(words[position], high[row])


@jit_compile
def _fill_subsets(words: Array, population: Array, stamps: Array, out: Array) -> None:
    """Floyd's algorithm with an inside-out shuffle: one word per element, for any population."""
    for row in range(out.shape[0]):
        size = min(out.shape[2], population[row])
        for repeat in range(out.shape[1]):
            stamp = row * out.shape[1] + repeat + 1
            row_words, subset = words[row, repeat], out[row, repeat]
            for position in range(size):
                # Unsigned indices skip Numba's check for negative ones.
                last = np.uint64(population[row] - size + position)
                word, high = row_words[position], last + np.uint64(1)
                element = np.uint64(_multiply_high(word, high))
                element = last if stamps[element] == stamp else element
                stamps[element] = stamp
                # `element` is the high half of word·high. The low half is independent of it, up to
                # a bias of population·size / 2⁶⁴, and selects the index to swap with.
                swap_index = np.uint64(_multiply_high(word * high, np.uint32(position + 1)))
                subset[position] = subset[swap_index]
                subset[swap_index] = element


class Coins:
    """A stateless source of randomness: equal labels give equal values, for every party.

    >>> coins = Coins.from_seed(0, 0, "public")
    >>> coins.generator("table").integers(10**9) == coins.generator("table").integers(10**9)
    np.True_
    """

    __slots__ = ("_path",)

    def __init__(self, path: str) -> None:
        self._path = path

    @classmethod
    def from_seed(cls, seed: int, trial: int, purpose: str) -> "Coins":
        # Hashed, so that holding the public coins does not reveal the seed of the data.
        return cls(blake2b(f"{seed}/{trial}/{purpose}".encode(), digest_size=16).hexdigest())

    def fork(self, *labels: object) -> "Coins":
        """Return coins that are independent for each sequence of labels."""
        return Coins("\0".join((self._path, *map(str, labels))))

    def generator(self, *labels: object) -> np.random.Generator:
        """Return a new NumPy generator whose seed is determined by these coins and `labels`."""
        return np.random.default_rng(self.fork(*labels).key(16))

    def for_players(self, index: Array) -> "PlayerCoins":
        """Return independent coins for each of the players `index`."""
        return PlayerCoins(self, index)

    def key(self, size: int = 8) -> int:
        """Return a random integer of `size` bytes."""
        return int.from_bytes(blake2b(self._path.encode(), digest_size=size).digest(), "little")


class PlayerCoins:
    """Independent coins for each of several players: `player.private` and `player.public`.

    Every method takes the `name` of the draw, which alone determines its values, and returns one
    row per player, with `size` columns if `size` is given.

    >>> coins = Coins.from_seed(0, 0, "private").for_players(np.arange(3))
    >>> coins.uniform("dither", size=2).shape
    (3, 2)
    >>> bool(coins.uniform("dither")[2] == coins[2:].uniform("dither")[0])
    True
    """

    __slots__ = ("_coins", "_index")

    def __init__(self, coins: Coins, index: Array) -> None:
        self._coins = coins
        self._index = index

    def fork(self, *labels: object) -> "PlayerCoins":
        return PlayerCoins(self._coins.fork(*labels), self._index)

    def __getitem__(self, rows: Any) -> "PlayerCoins":
        return PlayerCoins(self._coins, self._index[rows])

    def words(self, name: str, size: int | None = None) -> Array:
        """Uniform 64-bit words."""
        column_count = 1 if size is None else int(size)
        out = np.empty(len(self._index) * column_count, np.uint64)
        _fill_words(np.uint64(self._coins.fork(name).key()), self._index, column_count, out)
        return out if size is None else out.reshape(len(self._index), column_count)

    def uniform(self, name: str, size: int | None = None) -> Array:
        """Uniform on [0, 1)."""
        return (self.words(name, size) >> np.uint64(11)).view(np.int64) * 2.0**-53

    def normal(self, name: str, size: int | None = None) -> Array:
        """Standard normal."""
        from scipy.special import ndtri

        # Midpoints of 2⁵² bins, so that the quantile is never infinite.
        bins = (self.words(name, size) >> np.uint64(12)).view(np.int64)
        return np.asarray(ndtri((bins + 0.5) * 2.0**-52))

    def integers(self, name: str, high: int | Array, size: int | None = None) -> Array:
        """Uniform on 0 … high − 1. `high` may differ by player."""
        words = self.words(name, size)
        highs = np.array(high, np.int64, ndmin=1)
        if highs.size and (highs.min() < 1 or len(highs) not in (1, len(words))):
            raise ValueError(f"high must be at least 1, for all players or for each; got {high}")
        out = words.view(np.int64)
        _scale_words(words.ravel(), highs, words.size // max(1, len(highs)), out.ravel())
        return out

    def subset(
        self, name: str, population: int | Array, size: int, repeats: int | None = None
    ) -> Array:
        """Draw distinct integers, uniform as a set and in order.

        So `subset(name, n, n)` is a random permutation.

        Args:
            name: The name of the draw.
            population: The exclusive upper bound, for all players or for each.
            size: The number of values. If it exceeds `population`, the rest are −1.
            repeats: The number of independent subsets per player.

        Returns:
            An array of the shape (players, size), or (players, repeats, size).
        """
        shape = (len(self._index), 1 if repeats is None else repeats, size)
        populations = np.full(shape[0], population, np.int64)
        stamps = np.zeros(populations.max(initial=0), np.int64)
        out = np.full(shape, -1, np.int64)
        _fill_subsets(self.words(name, shape[1] * size).reshape(shape), populations, stamps, out)
        return out[:, 0] if repeats is None else out
