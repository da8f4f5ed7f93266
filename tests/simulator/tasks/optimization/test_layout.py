"""`task.layout` and `task.dtype`."""

import numpy as np
import pytest

from simulator import InputError, configure
from simulator.tasks.optimization import Objective, split_tensors


class Bilinear(Objective):
    labels = "signs"

    def start(self, features, classes):
        return np.ones(2 * features + 2)


class NamedBilinear(Bilinear):
    def get_layout(self, features, classes):
        return [("hidden", [2, features]), ("output", [2])]


class WrongSize(Bilinear):
    def get_layout(self, features, classes):
        return (("hidden", (2, features)),)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (("weights", (13,)), ("intercept", (1,)))),
        ({"data": "iris"}, (("coefficients", (3, 5)),)),
        ({"loss": Bilinear}, (("weights", (28,)),)),
        ({"loss": NamedBilinear}, (("hidden", (2, 13)), ("output", (2,)))),
    ],
)
def test_view_has_layout_and_dtype(settings, expected):
    public = configure("gd", **settings).public
    assert (public["layout"], public["dtype"]) == (expected, "float64")


def test_layout_of_wrong_size_is_rejected():
    with pytest.raises(InputError, match=r"WrongSize.get_layout .* d = 28"):
        configure("gd", loss=WrongSize)


def test_split_tensors_returns_writable_views_per_player():
    vectors = np.arange(16).reshape(2, 8)
    tensors = split_tensors((("weight", (2, 3)), ("bias", (2,))), vectors)
    assert tensors["weight"][1].tolist() == [[8, 9, 10], [11, 12, 13]]
    tensors["weight"][...] = 0
    assert vectors.sum(axis=1).tolist() == [13, 29]
