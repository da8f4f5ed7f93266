"""Send-the-sample, the baseline of every survey."""

from typing import ClassVar

from protocols.learning.learner import Learner
from protocols.learning.sites import count_samples, validate_sites
from simulator import Array, Player, Replies, Survey, codes
from simulator.tasks.learning import LearningView
from simulator.tasks.sampling import SamplingView, is_split


def get_sample_code(task: SamplingView) -> codes.Code:
    """Return the code for all of a player's samples, at ⌈log₂ n⌉ bits each."""
    if is_split(task):
        return codes.List(codes.Below(task.n))
    return codes.Below(task.n, task.samples_per_player if task.samples_per_player > 1 else None)


def get_all_samples(task: SamplingView, player: Player) -> Array:
    """Return the message to encode with `get_sample_code`."""
    return player.samples if is_split(task) or task.samples_per_player > 1 else player.sample


class SendSample(Learner, Survey[LearningView]):
    """Each player sends its samples; the referee outputs their frequencies.

    Cost: ⌈log₂ n⌉ bits a sample. With m samples in all, the mean squared L2 error is
    (1 − ‖p‖²)/m, and about 0.64·n/eps² samples reach L1 error eps. With one sample each, no
    protocol sends fewer bits by more than a constant factor (Diakonikolas, Grigorescu, Li,
    Natarajan, Onak and Schmidt, 2017).

    >>> from simulator import run
    >>> run(SendSample, n=1000, players=50, samples_per_player=3).bits.total
    1500
    """

    handles_sites: ClassVar[bool] = True

    def validate(self, task: LearningView) -> None:
        validate_sites(self, task)

    def code(self, task: LearningView) -> codes.Code:
        return get_sample_code(task)

    def message(self, task: LearningView, player: Player) -> Array:
        return get_all_samples(task, player)

    def decide(self, task: LearningView, inbox: Replies) -> Array:
        return self.estimate_from_counts(task, count_samples(task, inbox))
