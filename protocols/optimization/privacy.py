"""The mechanism of `transform=dp-fedavg`: its sample, its aggregate and its guarantee."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from protocols.optimization import privacy_accounting
from protocols.optimization.parts import MethodPart, Transform
from protocols.optimization.parts.aggregators import Aggregator, Mean
from protocols.optimization.parts.feedback import Feedback, NoFeedback
from protocols.optimization.parts.local_updates import LocalUpdate
from protocols.optimization.parts.transforms import DPFedAvg
from simulator import Array, Batch, Coins, InputError, Players, Reducer, Replies
from simulator.tasks.optimization import OptimizationView


@dataclass(frozen=True)
class ClippedSum(Reducer):
    """Σ v·min(1, norm/‖v‖) over the decoded vectors v."""

    norm: float

    def initialize(self) -> float:
        return 0.0

    def accumulate(self, partial: Array | float, batch: Batch) -> Array:
        vectors = batch.values
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        factors = self.norm / np.maximum(norms, self.norm)
        return np.asarray(partial + factors.astype(vectors.dtype) @ vectors)


@dataclass(frozen=True)
class PrivateMechanism:
    """A Poisson-sampled Gaussian mechanism in every round.

    Attributes:
        sampling_probability: q, the probability that a round asks a player.
    """

    # Default steps use this in place of the players' own smoothness. A local step is then 0.1.
    nominal_smoothness: ClassVar[float] = 15.0

    task: OptimizationView
    transform: DPFedAvg
    sampling_probability: float

    def draw_sample(self, players: Players, round_number: int) -> Any:
        """Return a Poisson sample, which is a uniform subset of binomial size; None if q = 1."""
        if self.sampling_probability == 1:
            return None
        generator = self.task.coins.generator("sample size", round_number)
        return players.sample(int(generator.binomial(len(players), self.sampling_probability)))

    def aggregate_replies(self, replies: Replies, private_coins: Coins) -> Array:
        """Return the noisy sum of clipped updates, divided by the expected number of replies."""
        task, transform = self.task, self.transform
        total: Array = private_coins.generator("privacy noise").standard_normal(task.d, task.dtype)
        total *= transform.noise_multiplier * transform.norm
        total += replies.reduce(ClippedSum(transform.norm))
        total /= self.sampling_probability * task.players * (1 - task.dropout)
        return total

    def compute_guarantees(self, round_count: int) -> dict[str, float]:
        """Return the metrics of the guarantee, or none if ε is infinite."""
        noise_multiplier, delta = self.transform.noise_multiplier, self.transform.delta
        if not noise_multiplier:
            return {}
        arguments = noise_multiplier, round_count, delta
        unamplified = privacy_accounting.compute_gaussian_epsilon(*arguments)
        # Dropout lowers the probability that a player is included, so q remains an upper bound.
        epsilon = privacy_accounting.compute_sampled_gaussian_epsilon(
            self.sampling_probability, *arguments
        )
        guarantees = {"epsilon": epsilon, "epsilon_unamplified": unamplified, "delta": delta}
        return guarantees if math.isfinite(unamplified) else {}

    def describe_guarantee(self) -> str:
        """Return the note that accompanies the metrics."""
        if not self.transform.noise_multiplier:
            return "With transform.noise_multiplier=0 the run has no privacy guarantee."
        text = (
            "epsilon and delta cover the models, for adding or removing one player. They do not "
            "cover the messages, their bit counts or the other metrics."
        )
        if self.sampling_probability < 1:
            text += " Against an observer who knows the samples, use epsilon_unamplified."
        return text

    def validate(self, parts: Sequence[MethodPart]) -> None:
        """Raise `InputError` unless the guarantee holds with `parts`, and can be computed."""
        task = self.task
        conflicts = list(filter(None, map(self._describe_conflict, parts)))
        if task.byzantine:
            conflicts.insert(0, "byzantine=: attackers' updates depend on other players' rows")
        if task.buffer_count:
            conflicts.append(
                "a model with buffers, such as batch norm: they are statistics of the rows, and "
                "are neither clipped nor noised. Use GroupNorm or LayerNorm"
            )
        if conflicts:
            raise InputError(f"transform={self.transform.get_name()} cannot take {conflicts[0]}.")
        is_required = self.sampling_probability < 1 and self.transform.noise_multiplier
        if is_required and importlib.util.find_spec("dp_accounting") is None:
            raise InputError(
                f"transform={self.transform.get_name()} with participation below 1 computes ε with "
                'the package dp-accounting. Install it with pip install ".[dp-accounting]" in '
                "bittally's directory, or use participation=1."
            )

    def _describe_conflict(self, part: MethodPart) -> str | None:
        """Return the part and the reason, if it uses data outside the noisy sum or replaces it."""
        if part.get_setup_code(self.task) is not None:
            return f"{type(part).__name__}: its set-up message is not protected by the noise"
        if isinstance(part, LocalUpdate) and (part.corrects_drift or part.extra_message_count):
            return "a method with control variates: the guarantee covers one clipped update a round"
        if isinstance(part, Feedback) and type(part) is not NoFeedback:
            return (
                f"feedback={part.get_name()}: its memory assumes that the referee uses each "
                "message without clipping it"
            )
        if isinstance(part, Aggregator) and type(part) is not Mean:
            return (
                f"aggregator={part.get_name()}: the noise is calibrated to the sum of clipped "
                "updates, divided by a constant"
            )
        if isinstance(part, DPFedAvg) and part is not self.transform:
            return "a second transform of its kind"
        return None


def create_private_mechanism(
    task: OptimizationView, transforms: Sequence[Transform], participation: float
) -> PrivateMechanism | None:
    """Return the mechanism of the transform `dp-fedavg`, or None if the chain has none."""
    for transform in transforms:
        if isinstance(transform, DPFedAvg):
            # participation=0 stands for one player a round.
            return PrivateMechanism(task, transform, participation or 1 / task.players)
    return None
