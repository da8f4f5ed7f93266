"""Methods in which the referee picks a direction, and the players' losses decide its length."""

import math
from typing import Any

import numpy as np

from protocols.optimization.compressors import Compressor, Float32
from protocols.optimization.preconditioning import PreconditionedProtocol, get_initial_model
from simulator import Array, InputError, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView

_SUFFICIENT_DECREASE = 1e-4
_MAX_HALVINGS = 40
_OVERFLOW_LOSS = 1e38  # Replaces a loss that overflowed.


class LineSearch(PreconditionedProtocol):
    """Everyone holds the same model x, and a step s is kept if F falls by 0.0001·|g·s| or more.

    Players send the change in their loss, which float32 resolves long after the loss itself has
    stopped changing in its 24 bits. The number of trials depends on the data, so the
    announcement of each exchange is counted.
    """

    adaptive = True

    def get_step_code(self, task: OptimizationView) -> codes.Code:
        raise NotImplementedError

    def state(self, task: OptimizationView) -> dict[str, Any]:
        return {"x": get_initial_model(task), "loss": 0.0, "length": 0.0}

    def apply_verdict(self, task: OptimizationView, player: Player, accepted: bool) -> Array:
        """Return the players' model, after applying the trial step if it was `accepted`."""
        state = player.state
        if accepted:
            state.x += state.length[0] * player.last_down(self.propose)
        state.loss = self.get_shards(task, player).loss(state.x[0])
        return np.asarray(state.x[0])

    @exchange(down=get_step_code, up=codes.Float32(), keep=True)
    def propose(self, task: OptimizationView, player: Player, step: Array) -> Array:
        player.state.length = 1.0
        return self._compute_loss_change(task, player, step)

    @exchange(down=codes.EliasGamma(), up=codes.Float32())
    def shorten(self, task: OptimizationView, player: Player, halvings: int) -> Array:
        player.state.length *= 0.5**halvings
        return self._compute_loss_change(task, player, player.last_down(self.propose))

    def _compute_loss_change(self, task: OptimizationView, player: Player, step: Array) -> Array:
        state = player.state
        with np.errstate(all="ignore"):
            change = (
                self.get_shards(task, player).loss(state.x[0] + state.length[0] * step) - state.loss
            )
        return np.where(change < _OVERFLOW_LOSS, change, _OVERFLOW_LOSS)

    def search_step_length(
        self, players: Players, weights: Array, gradient: Array, proposal: Any
    ) -> tuple[Array | None, int]:
        """Return the accepted step or None, and how often the proposal was halved."""
        replies = players.ask(self.propose, proposal)
        step, change, total_halvings = replies.sent, replies.sum(weights), 0
        while not (change < 0 and change <= _SUFFICIENT_DECREASE * (gradient @ step)):
            slope = float(gradient @ step)
            if slope >= 0 or total_halvings >= _MAX_HALVINGS:
                return None, total_halvings
            # Towards the minimum of the interpolating parabola, by at most 8 halvings.
            halvings = min(8, max(1, round(math.log2(2 * (change - slope) / -slope))))
            step, total_halvings = step * 0.5**halvings, total_halvings + halvings
            change = players.ask(self.shorten, halvings).sum(weights)
        return step, total_halvings


class FloatLineSearch(LineSearch):
    """A line search whose vectors are sent as floats."""

    compressor: Compressor = setting(Float32(), "float32 or float64, for the players' vectors")
    downlink: Compressor = setting(Float32(), "float32 or float64, for the steps")

    def validate(self, task: OptimizationView) -> None:
        if not (self.compressor.is_rounding_only and self.downlink.is_rounding_only):
            raise InputError(
                f"{self.get_name()} takes only float32 or float64 for compressor= and downlink=: a "
                "fixed lossy code corrupts its curvature. Use quantized-lbfgs, or gd."
            )

    def get_step_code(self, task: OptimizationView) -> codes.Code:
        return self.downlink.code(task.d)
