"""Attacks: what the `byzantine=` players send. Their messages are encoded and counted too."""

from typing import ClassVar

import numpy as np

from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.context import PlayerContext
from simulator import Array, setting
from simulator.tasks.optimization import OptimizationView


class Attack(MethodPart):
    """Replaces the attackers' updates. Define `craft_update`.

    >>> from simulator import run
    >>> class Silent(Attack):
    ...     def craft_update(self, task, player, honest_updates):
    ...         return np.zeros(task.d)
    >>> run("gd", byzantine=1, attack=Silent, rounds=3).metrics["objective"] < 0.69
    True
    """

    kind: ClassVar[str] = "attack"
    # The attacker follows the protocol on flipped labels, and `craft_update` is not called.
    flips_labels: ClassVar[bool] = False

    def craft_update(
        self, task: OptimizationView, player: PlayerContext, honest_updates: Array
    ) -> Array:
        """Return one attacker's update, given a row for every honest player that has rows."""
        raise NotImplementedError(
            f"{type(self).__name__} must define craft_update(self, task, player, honest_updates)"
        )


class SignFlip(Attack):
    """−c·μ, where μ is the mean honest update: a sign flip at c = 1."""

    scale: float = setting(1.0, "factor c on the negated mean", least=0)

    def craft_update(
        self, task: OptimizationView, player: PlayerContext, honest_updates: Array
    ) -> Array:
        return np.asarray(-self.scale * honest_updates.mean(axis=0))


class InnerProduct(SignFlip):
    """Inner-product manipulation: −c·μ with c = 2."""

    scale = 2.0


class LittleIsEnough(Attack):
    """μ − z·s, where s is the honest updates' standard deviation (Baruch et al., 2019)."""

    deviations: float = setting(1.5, "standard deviations z subtracted from the mean")

    def craft_update(
        self, task: OptimizationView, player: PlayerContext, honest_updates: Array
    ) -> Array:
        mean, deviation = honest_updates.mean(axis=0), honest_updates.std(axis=0)
        return np.asarray(mean - self.deviations * deviation)


class Mimic(Attack):
    """A copy of the first honest update."""

    def craft_update(
        self, task: OptimizationView, player: PlayerContext, honest_updates: Array
    ) -> Array:
        return np.asarray(honest_updates[0])


class LabelFlip(Attack):
    """The honest update on one honest player's rows, with negated targets or reversed classes."""

    flips_labels = True
