"""k-ary randomised response."""

from protocols.learning.learner import Learner, compute_frequencies, require_one_sample
from protocols.learning.randomization import (
    DEFAULT_PRIVACY,
    MAX_PRIVACY,
    MIN_PRIVACY,
    PRIVACY_HELP,
    Randomizer,
)
from simulator import Array, Player, Replies, Survey, codes, setting
from simulator.tasks.learning import LearningView


class RandomizedResponse(Learner, Survey[LearningView]):
    """Each player reports its sample or, for privacy, a random element.

    The sample is e^privacy times as likely to be reported as any one other element, which is local
    differential privacy at that level. A fraction a = (e^privacy − 1)/(e^privacy + n − 1) of the
    reports follows p and the rest are uniform; the referee subtracts those.

    Cost: ⌈log₂ n⌉ bits a player. With r = a·p + (1 − a)/n, the mean squared L2 error is
    (1 − ‖r‖²)/(a²·m), so it takes 1/a² times the players of send-sample.

    >>> from simulator import run
    >>> run(RandomizedResponse, n=8, privacy=1, players=1000).bits.total
    3000
    """

    privacy: float = setting(DEFAULT_PRIVACY, PRIVACY_HELP, least=MIN_PRIVACY, most=MAX_PRIVACY)

    def compute_variance_ratio(self, task: LearningView) -> float:
        return Randomizer(task.n, self.privacy).signal_fraction ** -2

    def validate(self, task: LearningView) -> None:
        require_one_sample(self, task)

    def code(self, task: LearningView) -> codes.Code:
        return codes.Below(task.n)

    def message(self, task: LearningView, player: Player) -> Array:
        return Randomizer(task.n, self.privacy).randomize_values(player.sample, player.private)

    def decide(self, task: LearningView, inbox: Replies) -> Array:
        frequencies = compute_frequencies(inbox.counts(task.n))
        estimate = Randomizer(task.n, self.privacy).debias_frequencies(frequencies)
        return self.finalize_estimate(task, estimate, inbox.count)
