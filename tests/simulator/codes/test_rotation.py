import numpy as np
import pytest

from simulator import Coins, InputError, codes


def create_coins(count):
    return Coins.from_seed(0, 0, "public").for_players(np.arange(count))


@pytest.mark.parametrize("d", [1, 2, 3, 16, 17, 32, 127, 130])
def test_shared_rotation_is_an_orthonormal_matrix(d):
    rotation = codes.Rotation(Coins.from_seed(0, 0, "public"), d)
    matrix = rotation.apply(np.eye(d))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(d), atol=1e-12)
    np.testing.assert_allclose(rotation.invert(np.eye(d)), matrix.T, atol=1e-12)


@pytest.mark.parametrize("d", [5, 100])
def test_rotation_of_a_row_depends_only_on_its_coins(d):
    vectors, coins = np.ones((3, d), np.float32), create_coins(3)
    rotated = codes.Rotation(coins, d).apply(vectors)
    assert rotated.dtype == np.float32
    assert (vectors == 1).all()
    assert not np.allclose(rotated[0], rotated[2])
    assert np.array_equal(codes.Rotation(coins[2:], d).apply(vectors[2:]), rotated[2:])


@pytest.mark.statistical
@pytest.mark.parametrize("index", [0, -1])
def test_spike_in_a_long_vector_becomes_normal_in_every_range(index):
    d = 100_010
    vectors, rotation = np.zeros((1, d)), codes.Rotation(create_coins(1), d)
    vectors[0, index] = np.sqrt(d)
    rotated = rotation.apply(vectors)
    np.testing.assert_allclose(rotation.invert(rotated), vectors, atol=1e-9)
    # E|z| = √(2/π), with a standard error of 0.006 in each range.
    assert np.abs(rotated).reshape(10, -1).mean(axis=1) == pytest.approx(0.798, abs=0.03)


def test_wrong_shape_is_rejected():
    with pytest.raises(InputError, match=r"shape \(2, 40\); got \(3, 40\)"):
        codes.Rotation(create_coins(2), 40).apply(np.ones((3, 40)))
