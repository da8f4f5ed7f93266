import itertools
import math

import numpy as np
import pytest
from scipy import stats

from simulator import Coins

COINS = Coins.from_seed(0, 0, "test")
LARGE_BLOCK_COINS = COINS.for_players(np.arange(200_000))
# The probability that a correct generator fails one assertion.
MIN_P_VALUE = 1e-6


def compute_splitmix64(state, steps):
    """SplitMix64 in Python's integers: the output after `steps` increments."""
    z = (state + steps * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_words_are_splitmix_streams():
    assert (
        compute_splitmix64(0, 1) == 0xE220A8397B1DCDAF
    )  # The generator's well-known first output.
    key = COINS.fork("w").key()
    expected = [
        [compute_splitmix64(compute_splitmix64(key, j + 1), i + 1) for i in range(3)]
        for j in (0, 10**11)
    ]
    coins = COINS.for_players(np.array([0, 10**11]))
    assert coins.words("w", 3).tolist() == expected
    assert coins.words("w").tolist() == [row[0] for row in expected]


@pytest.mark.parametrize(
    "draw",
    [
        lambda c: c.uniform("a"),
        lambda c: c.normal("a", 3),
        lambda c: c.integers("a", 7, 2),
        lambda c: c.subset("a", 9, 4, repeats=2),
    ],
)
def test_player_coins_do_not_depend_on_batch(draw):
    index = np.array([3, 17, 18])
    assert np.array_equal(
        draw(COINS.for_players(np.arange(20)))[index], draw(COINS.for_players(index))
    )


def test_seed_trial_purpose_and_name_each_change_draw():
    combinations = itertools.product((1, 11), (1, 11), "ab", "xy")
    index = np.arange(1)
    words = {
        Coins.from_seed(s, t, p).for_players(index).words(name)[0] for s, t, p, name in combinations
    }
    assert len(words) == 16


@pytest.mark.statistical
def test_draws_have_their_distributions():
    assert stats.kstest(LARGE_BLOCK_COINS.uniform("u"), "uniform").pvalue > MIN_P_VALUE
    assert stats.kstest(LARGE_BLOCK_COINS.normal("z"), "norm").pvalue > MIN_P_VALUE
    pairs = LARGE_BLOCK_COINS.integers("i", 10, 2)
    assert stats.chisquare(np.bincount(pairs @ [10, 1])).pvalue > MIN_P_VALUE
    assert stats.chisquare(np.bincount(pairs[::2, 0] * 10 + pairs[1::2, 0])).pvalue > MIN_P_VALUE


def test_integers_scale_words_exactly_even_for_large_limits():
    coins, highs = COINS.for_players(np.arange(4)), [1, 3, 2**40 + 1, 2**62 + 12345]
    expected = [w * h >> 64 for w, h in zip(coins.words("i").tolist(), highs, strict=True)]
    assert coins.integers("i", np.array(highs)).tolist() == expected


@pytest.mark.statistical
def test_subsets_are_uniform_and_padded():
    masks = (1 << LARGE_BLOCK_COINS.subset("s", 6, 3)).sum(axis=1)
    unique_masks, counts = np.unique(masks, return_counts=True)
    assert [int(mask).bit_count() for mask in unique_masks] == [3] * 20
    assert stats.chisquare(counts).pvalue > MIN_P_VALUE
    padded = COINS.for_players(np.arange(2)).subset("s", np.array([0, 2]), 3)
    assert np.sort(padded).tolist() == [[-1, -1, -1], [-1, 0, 1]]


@pytest.mark.parametrize(("population", "size"), [(4, 4), (6, 3), (30, 2)])
@pytest.mark.statistical
def test_ordered_subsets_are_uniform(population, size):
    codes = LARGE_BLOCK_COINS.subset("s", population, size) @ population ** np.arange(size)
    _, counts = np.unique(codes, return_counts=True)
    assert len(counts) == math.perm(population, size)
    assert stats.chisquare(counts).pvalue > MIN_P_VALUE


def test_subset_holds_the_elements_of_floyds_algorithm():
    coins = COINS.for_players(np.arange(50))
    for words, subset in zip(coins.words("s", 8).tolist(), coins.subset("s", 20, 8), strict=True):
        expected = set()
        for last, word in enumerate(words, start=12):
            element = word * (last + 1) >> 64
            expected.add(last if element in expected else element)
        assert set(subset) == expected
