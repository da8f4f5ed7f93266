"""Mixtures of k distributions, learnt from snapshots. See docs/mixtures.md."""

from simulator.tasks.mixtures.base import MixtureView
from simulator.tasks.mixtures.coins import CoinLearning
from simulator.tasks.mixtures.learning import MixtureLearning
from simulator.tasks.mixtures.mixture import Mixture
from simulator.tasks.mixtures.sources import Biased, Collinear, Lookalike, MixtureSource, Random

__all__ = [
    "Biased",
    "CoinLearning",
    "Collinear",
    "Lookalike",
    "Mixture",
    "MixtureLearning",
    "MixtureSource",
    "MixtureView",
    "Random",
]
