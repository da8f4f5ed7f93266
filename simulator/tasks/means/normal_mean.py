"""Estimating the mean of a normal distribution whose variance is known."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.core.task import Case, Metrics
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.means.base import VectorTask, VectorView
from simulator.tasks.means.ziggurat import generate_normals


class NormalMeanView(VectorView):
    """The public settings of the normal-mean task."""

    sigma: float


@dataclass(frozen=True)
class NormalDistribution:
    """The ground truth of a trial."""

    mean: Array


class NormalMeanEstimation(VectorTask):
    """Estimate θ from one sample of N(θ, sigma²) per player and coordinate.

    `mse` is the squared error per coordinate, and a run succeeds if it is at most eps.
    `variance_ratio` is players·mse/sigma², whose expectation is 1 for the sample mean.

    >>> from simulator import run
    >>> list(run("compressed-mean", task="normal-mean", compressor="float32").metrics)
    ['mse', 'variance_ratio']
    """

    headline: ClassVar[str] = "mse"

    eps: float = setting(1e-3, "allowed mse", above=0)
    sigma: float = setting(1.0, "standard deviation of a sample", least=1e-30, most=1e30)
    mean: float | None = setting(
        None,
        "θ in every coordinate; by default uniform from −sigma to sigma",
        least=-1e30,
        most=1e30,
        secret=True,
    )

    def settled(self) -> Self:
        return self.replace(d=self.dimension)

    def default_players(self) -> int:
        from scipy.special import chdtri

        # The factor exceeds the variance ratio of one bit at |θ| = sigma, which is 2.28.
        quantile = chdtri(self.dimension, self.delta) / self.dimension
        return max(2, math.ceil(min(2.5 * quantile * self.sigma**2 / self.eps, 1e18)))

    def cases(self) -> list[Case]:
        means = {"mean=0": 0.0, "mean=sigma": self.sigma}
        return [Case(name, {"mean": mean}, self.delta) for name, mean in means.items()]

    def draw(self, coins: Coins) -> NormalDistribution:
        self.require_vector_memory()
        if self.mean is not None:
            return NormalDistribution(np.full(self.dimension, self.mean))
        generator = coins.generator("mean")
        return NormalDistribution(generator.uniform(-self.sigma, self.sigma, self.dimension))

    def deal(self, truth: NormalDistribution, index: Array, coins: PlayerCoins) -> dict[str, Array]:
        noise = generate_normals(coins, "noise", self.dimension)
        return {"vector": truth.mean + self.sigma * noise}

    def score(self, truth: NormalDistribution, answer: Any) -> Metrics:
        assert self.players is not None
        mse = self.compute_squared_error(truth, answer) / self.dimension
        return {"mse": mse, "variance_ratio": self.players * mse / self.sigma**2}
