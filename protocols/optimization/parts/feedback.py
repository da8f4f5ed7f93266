"""Feedback: memory at both ends of a link that corrects a compressor's error."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.context import PlayerContext, RefereeContext
from simulator import Array
from simulator.tasks.optimization import OptimizationView


class Feedback(MethodPart):
    """Decides what is compressed, and what the referee makes of it.

    `shrink` is the factor that makes the compressor contractive: 1/(1 + ω) if it is unbiased,
    else 1. In `recover_update`, `referee.state` belongs to the one player whose message it is.
    """

    kind: ClassVar[str] = "feedback"
    # `recover_update` is linear in `decoded` and the state, so it may get the weighted sum of all
    # messages and one state. It must then apply `referee.sampling_factor` itself.
    linear: ClassVar[bool] = False
    # The referee's estimate converges to the exact update, so a constant step does not stall.
    reduces_variance: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "recover_update" in vars(cls):
            cls.linear = vars(cls).get("linear", False)

    @classmethod
    def from_name(cls, value: Any) -> Self:
        names = {"true": "ef14", "false": "none", "none": "none"}
        return super().from_name(names.get(str(value).lower(), value))

    def prepare_message(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        """Return the vector to compress."""
        return update

    def update_memory(
        self, task: OptimizationView, player: PlayerContext, contracted: Array
    ) -> None:
        """Take the player's own message, as decoded and multiplied by `shrink`."""

    def recover_update(
        self, task: OptimizationView, referee: RefereeContext, decoded: Array, shrink: float
    ) -> Array:
        """Return the referee's estimate of the player's update."""
        return referee.sampling_factor * shrink * decoded


class NoFeedback(Feedback):
    """The player sends C(v), and the referee uses it as it is."""

    vectorized = True
    linear = True

    def recover_update(
        self, task: OptimizationView, referee: RefereeContext, decoded: Array, shrink: float
    ) -> Array:
        return referee.sampling_factor * decoded


class EF14(Feedback):
    """The player sends C(v + e) and keeps the residual as e (Seide et al., 2014)."""

    vectorized = True
    linear = True

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"memory": np.zeros(task.d, task.dtype)}

    def prepare_message(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        player.state.memory += update
        return np.asarray(player.state.memory)

    def update_memory(
        self, task: OptimizationView, player: PlayerContext, contracted: Array
    ) -> None:
        player.state.memory -= contracted


class EF21(Feedback):
    """The player sends C(v − h); both ends add it to h, which is used (Richtárik et al., 2021)."""

    vectorized = True
    linear = True
    reduces_variance = True

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"memory": np.zeros(task.d, task.dtype)}

    def declare_referee_state(self, task: OptimizationView) -> Mapping[str, Any]:
        return {"memory": np.zeros(task.d, task.dtype)}

    def prepare_message(
        self, task: OptimizationView, player: PlayerContext, update: Array
    ) -> Array:
        return np.asarray(update - player.state.memory)

    def update_memory(
        self, task: OptimizationView, player: PlayerContext, contracted: Array
    ) -> None:
        player.state.memory += contracted

    def recover_update(
        self, task: OptimizationView, referee: RefereeContext, decoded: Array, shrink: float
    ) -> Array:
        referee.state.memory = referee.state.memory + shrink * decoded
        return np.asarray(referee.state.memory)


class Diana(EF21):
    """As ef21, but the referee uses the old h plus the message (Mishchenko et al., 2019)."""

    vectorized = True
    linear = True

    def recover_update(
        self, task: OptimizationView, referee: RefereeContext, decoded: Array, shrink: float
    ) -> Array:
        estimate = referee.state.memory + referee.sampling_factor * decoded
        super().recover_update(task, referee, decoded, shrink)
        return np.asarray(estimate)
