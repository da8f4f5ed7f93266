"""The parts of a first-order method for one task, with every default decided."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from protocols.optimization.compressors import Compressor
from protocols.optimization.downlink import DownlinkMode, create_initial_copies
from protocols.optimization.parts import (
    Aggregator,
    Attack,
    Feedback,
    LocalUpdate,
    MethodPart,
    ServerOptimizer,
    Transform,
)
from protocols.optimization.parts.feedback import NoFeedback
from protocols.optimization.privacy import PrivateMechanism
from simulator import InputError, codes
from simulator.tasks.optimization import OptimizationView

Schedule = Literal["constant", "sqrt", "inverse", "slow", "gradual"]
# The step has fallen by √2 after this many rounds (slow) or gradient steps (gradual).
_SLOW_DECAY_ROUNDS, _GRADUAL_DECAY_STEPS = 100, 1000


@dataclass(frozen=True)
class Pipeline:
    """The stages of a round, in the order in which an update passes through them."""

    task: OptimizationView
    sample_size: int
    schedule: Schedule
    downlink: Compressor
    downlink_mode: DownlinkMode
    local_update: LocalUpdate
    transforms: list[Transform]
    attack: Attack | None
    feedback: Feedback
    compressor: Compressor
    aggregator: Aggregator
    server_optimizer: ServerOptimizer
    # If set, it draws the samples and aggregates the replies, and set-up sends no statistics.
    privacy: PrivateMechanism | None

    @property
    def parts(self) -> list[MethodPart]:
        attacks = [self.attack] if self.attack else []
        referee_parts = [self.aggregator, self.server_optimizer]
        return [self.local_update, *self.transforms, *attacks, self.feedback, *referee_parts]

    @property
    def broadcast_count(self) -> int:
        return 1 + self.local_update.extra_broadcast_count

    @cached_property
    def sends_plain_updates(self) -> bool:
        """Whether the update is the whole message, and no part reads it back as decoded."""
        update = self.local_update
        has_state_hook = type(update).update_player_state is not LocalUpdate.update_player_state
        is_plain = not (has_state_hook or update.extra_message_count)
        return is_plain and type(self.feedback) is NoFeedback

    @cached_property
    def setup_codes(self) -> dict[MethodPart, codes.Code]:
        """The code of each part that has a set-up message."""
        found = {part: part.get_setup_code(self.task) for part in self.parts}
        return {part: code for part, code in found.items() if code is not None}

    def declare_player_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if self.downlink_mode != "direct":
            state["copies"] = create_initial_copies(self.task, self.broadcast_count)
        for part in self.parts:
            for name, initial in part.declare_player_state(self.task).items():
                if name in state:
                    raise InputError(
                        f"{type(part).__name__} declares player.state.{name}, which another part "
                        "of the method already uses. Choose another name."
                    )
                state[name] = initial
        return state

    def compute_decay(self, round_number: int) -> float:
        """Return the factor on the step in a round, counted from 1."""
        if self.schedule == "slow":
            return 1 / math.sqrt(1 + (round_number - 1) / _SLOW_DECAY_ROUNDS)
        if self.schedule == "gradual":
            steps_taken = (round_number - 1) * self.local_update.get_step_count()
            return 1 / math.sqrt(1 + steps_taken / _GRADUAL_DECAY_STEPS)
        exponent = {"constant": 0.0, "sqrt": -0.5, "inverse": -1.0}[self.schedule]
        return float(round_number**exponent)
