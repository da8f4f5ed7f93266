"""The settings of a first-order method, and how their defaults choose its parts."""

import dataclasses
from functools import lru_cache
from typing import Any, ClassVar, Literal

from protocols.optimization.compressors import Compressor, Float32, Float64
from protocols.optimization.compressors.layerwise import apply_layerwise
from protocols.optimization.downlink import DownlinkMode
from protocols.optimization.parts import (
    Aggregator,
    Attack,
    Feedback,
    LocalUpdate,
    ServerOptimizer,
    Transform,
)
from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.attacks import SignFlip
from protocols.optimization.parts.feedback import EF14, EF21, Diana, NoFeedback
from protocols.optimization.parts.server_optimizers import SGD
from protocols.optimization.parts.transforms import DPFedAvg
from protocols.optimization.pipeline import Pipeline, Schedule
from protocols.optimization.preconditioning import PreconditionedProtocol
from protocols.optimization.privacy import create_private_mechanism
from simulator import InputError, setting
from simulator.tasks.optimization import OptimizationView


class FirstOrderSettings(PreconditionedProtocol):
    """Declares the settings. A preset defines `create_local_update` and may change defaults."""

    simulates_attacks: ClassVar[bool] = True
    averages_buffers: ClassVar[bool] = True
    # Why the preset takes neither `participation` nor `dropout`; empty if it takes both.
    full_participation_reason: ClassVar[str] = ""

    step: float | None = setting(None, "step size; by default from the smoothness", above=0)
    step_multiplier: float = setting(1.0, "factor on the step, default or given", above=0)
    server_step: float | None = setting(
        None, "step size of the server optimiser; by default 1, or 0.1 if adaptive", above=0
    )
    schedule: Schedule | None = setting(
        None,
        "divides the step in round t by 1 (constant), √t (sqrt), t (inverse), √(1 + (t − 1)/100) "
        "(slow) or √(1 + s/1000) after s gradient steps (gradual); by default gradual if the "
        "method is noisy and step is not set",
    )
    participation: float = setting(1.0, "fraction of players asked in a round", above=0, most=1)
    transform: Transform | None = setting(None, "applied to each update before compression")
    feedback: Feedback | Literal["auto"] = setting(
        "auto", "correction of the compressor's error; by default chosen for the compressor"
    )
    compressor: Compressor = setting(Float32(), "code of the players' vectors")
    downlink: Compressor = setting(Float32(), "code of the referee's vectors")
    layerwise: bool = setting(False, "apply compressor and downlink to each tensor separately")
    downlink_mode: DownlinkMode | None = setting(
        None, "send the model, or its difference from a copy shared by all or kept by each player"
    )
    aggregator: Aggregator = setting(Mean(), "rule that combines the updates")
    server_optimizer: ServerOptimizer = setting(SGD(), "rule that moves the model")
    attack: Attack | None = setting(None, "what byzantine= players send; by default sign-flip")

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        """Return the preset's local update, built from its settings."""
        raise NotImplementedError(f"{type(self).__name__} must define create_local_update")

    def create_server_optimizer(self) -> ServerOptimizer:
        return self.server_optimizer

    @classmethod
    def get_declared_steps(cls) -> dict[str, Any]:
        steps = super().get_declared_steps()
        if cls.full_participation_reason:
            steps["work"] = dataclasses.replace(steps["work"], droppable=False)
        return steps

    @lru_cache(maxsize=8)  # noqa: B019 - bounded, and protocols are small and immutable
    def get_pipeline(self, task: OptimizationView) -> Pipeline:
        """Return the parts in use. They follow from public settings, so both ends agree."""
        update = self.create_local_update(task)
        sample_size = max(1, round(self.participation * task.players))
        is_partial = sample_size < task.players or task.dropout > 0
        has_drift = update.get_step_count() > 1 and not update.corrects_drift
        is_noisy = update.get_batch_size() != "all" or has_drift
        transforms = self.transform.get_chain() if self.transform else []
        privacy = create_private_mechanism(task, transforms, self.participation)
        feedback = self.choose_feedback(task, update, is_noisy or is_partial)
        if privacy is not None and self.feedback == "auto":
            feedback = NoFeedback()
        if not (feedback.reduces_variance or update.corrects_drift):
            is_noisy = is_noisy or is_partial
        return Pipeline(
            task=task,
            sample_size=sample_size,
            schedule=self.schedule or ("gradual" if is_noisy and self.step is None else "constant"),
            downlink=apply_layerwise(self.downlink, task) if self.layerwise else self.downlink,
            downlink_mode=self.downlink_mode or self.choose_downlink_mode(task, sample_size),
            local_update=update,
            transforms=transforms,
            attack=(self.attack or SignFlip()) if task.byzantine else None,
            feedback=feedback,
            compressor=self.get_compressor(task),
            aggregator=self.aggregator,
            server_optimizer=self.create_server_optimizer(),
            privacy=privacy,
        )

    def get_compressor(self, task: OptimizationView) -> Compressor:
        """Return the compressor of a whole update, which `layerwise` applies tensor by tensor."""
        return apply_layerwise(self.compressor, task) if self.layerwise else self.compressor

    def _get_preconditioner(self, task: OptimizationView) -> str:
        return "none" if self.get_pipeline(task).privacy else super()._get_preconditioner(task)

    @property
    def reports_privacy(self) -> bool:
        """Whether the result has a privacy guarantee, which `until=` would invalidate."""
        transforms = self.transform.get_chain() if self.transform else []
        return any(isinstance(transform, DPFedAvg) for transform in transforms)

    def compute_guarantees(self, task: OptimizationView, round_count: int) -> dict[str, float]:
        privacy = self.get_pipeline(task).privacy
        return privacy.compute_guarantees(round_count) if privacy else {}

    def choose_feedback(
        self, task: OptimizationView, update: LocalUpdate, is_noisy: bool
    ) -> Feedback:
        """Return the feedback in use, which `feedback=auto` leaves to the method."""
        if isinstance(self.feedback, Feedback):
            return self.feedback
        if self.compressor.is_rounding_only or update.corrects_drift:
            return NoFeedback()
        is_unbiased = self.compressor.variance(task.d) is not None
        if not is_noisy:
            return Diana() if is_unbiased else EF21()
        # A memory of noisy or old updates predicts the next one badly, and decay averages noise.
        return NoFeedback() if is_unbiased or isinstance(self.compressor, Float64) else EF14()

    def choose_downlink_mode(self, task: OptimizationView, sample_size: int) -> DownlinkMode:
        """Return the default of `downlink_mode`."""
        if self.downlink.is_rounding_only:
            return "direct"
        return "shared" if sample_size == task.players else "individual"

    def validate(self, task: OptimizationView) -> None:
        pipeline, name = self.get_pipeline(task), self.get_name()
        if pipeline.privacy:
            pipeline.privacy.validate(pipeline.parts)
        if self.full_participation_reason and self.participation < 1:
            raise InputError(f"{name} needs participation=1: {self.full_participation_reason}.")
        if pipeline.local_update.corrects_drift and type(pipeline.feedback) is not NoFeedback:
            raise InputError(
                f"{name} cannot take feedback={pipeline.feedback.get_name()}: its controls already "
                "remember what the compressor lost. Leave feedback= out."
            )
        if self.attack is not None and not task.byzantine:
            raise InputError(f"attack={self.attack.get_name()} needs attackers. Add byzantine=.")
        if pipeline.attack is not None and not pipeline.attack.flips_labels:
            for part in (pipeline.local_update, *pipeline.transforms):
                if part.declare_player_state(task):
                    raise InputError(
                        f"attack={pipeline.attack.get_name()} recomputes the honest updates, which "
                        f"{type(part).__name__} derives from private state. Use attack=label-flip."
                    )
        pipeline.declare_player_state()
        for part in pipeline.parts:
            part.validate(task)
