"""Transforms: functions applied to a player's update before feedback and compression."""

from typing import ClassVar

import numpy as np

from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.context import PlayerContext, RefereeContext
from simulator import Array, setting
from simulator.tasks.optimization import OptimizationView


class Transform(MethodPart):
    """Changes each update, the aggregate, or both. Define either hook.

    >>> from simulator import run
    >>> class Saturate(Transform):
    ...     def transform_update(self, task, player, update):
    ...         return np.tanh(update)
    >>> run("gd", transform=Saturate, rounds=3).metrics["objective"] < 0.69
    True
    """

    kind: ClassVar[str] = "transform"

    then: "Transform | None" = setting(None, "a transform to apply after this one")

    def transform_update(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        """Return the vector that the player passes on in place of `update`."""
        return update

    def transform_aggregate(
        self, task: OptimizationView, referee: RefereeContext, aggregate: Array
    ) -> Array:
        """Return the vector that the referee passes on. A chain applies these in reverse."""
        return aggregate

    def get_chain(self) -> list["Transform"]:
        """Return this transform and those that follow it."""
        return [self, *(self.then.get_chain() if self.then else ())]


class Clip(Transform):
    """Scales an update down to a Euclidean norm of at most `norm`."""

    vectorized = True

    norm: float = setting(1.0, "largest Euclidean norm of an update", above=0)

    def transform_update(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        norms = np.linalg.norm(update, axis=-1, keepdims=True)
        return np.asarray(update * (self.norm / np.maximum(norms, self.norm)))


class Noise(Transform):
    """Adds independent normal noise to every coordinate of an update."""

    vectorized = True

    scale: float = setting(0.01, "standard deviation of the noise", least=0)

    def transform_update(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        # The chain length names the draw, so that two noise transforms are independent.
        noise = player.private.normal(f"noise {len(self.get_chain())}", task.d)
        return np.asarray(update + self.scale * noise)


class DPFedAvg(Transform):
    """DP-FedAvg: the referee clips every decoded update and adds Gaussian noise to their sum.

    Each player is asked independently with probability q = `participation`, and the aggregate is
    (Σ Δ_m·min(1, S/‖Δ_m‖) + N(0, z²S²·I))/(qn), also in a round without replies. Set-up sends no
    statistics. The metrics `epsilon`, `epsilon_unamplified` and `delta` give the guarantee for
    adding or removing one player, against an observer of the models (McMahan et al., 2018).

    >>> from simulator import run
    >>> round(run("local-sgd", transform="dp-fedavg", rounds=1).metrics["epsilon"], 3)
    4.377
    """

    vectorized = True

    norm: float = setting(0.1, "largest Euclidean norm S of a decoded update", above=0)
    noise_multiplier: float = setting(1.0, "standard deviation z of the noise, over S", least=0)
    delta: float = setting(1e-5, "δ at which ε is reported", above=0, below=1)
