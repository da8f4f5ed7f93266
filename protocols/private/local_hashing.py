"""Local hashing (Wang et al., 2017)."""

from protocols.learning.linear_hash import LinearHash
from protocols.learning.privatized import PrivatizedLearner
from protocols.learning.randomization import (
    DEFAULT_PRIVACY,
    MAX_PRIVACY,
    MIN_PRIVACY,
    PRIVACY_HELP,
    Randomizer,
)
from protocols.private.oracle import SupportRates
from simulator import Array, Player, Replies, setting
from simulator.tasks.learning import LearningView


def get_hashing_rates(randomizer: Randomizer) -> SupportRates:
    """Return the probabilities that an element's hash equals a randomised hash of the sample."""
    collision_probability, signal = 1 / randomizer.size, randomizer.signal_fraction
    return SupportRates(signal + (1 - signal) * collision_probability, collision_probability)


class LocalHashing(PrivatizedLearner):
    """Each player sends a hash of its sample, through randomised response.

    The hash is that of `hashing`: public, linear, and drawn for each player. With E = e^privacy and
    g = 2^ℓ hash values, the sample matches the report with probability a = E/(E + g − 1), and any
    other element with b = 1/g. ℓ is the length up to `message_bits` with the least error, near
    log₂(E + 1). If randomised response on the sample itself is better, that is sent.

    Cost: ℓ bits a player. The mean squared L2 error is
    ((a(1 − a) + (n − 1)·b(1 − b))/(a − b)² + 1 − ‖p‖²)/m, about 4E·n/((E − 1)²·m).

    >>> from simulator import run
    >>> run(LocalHashing, n=1024, privacy=3, players=1000).bits.total
    4000
    """

    message_bits: int = setting(62, "maximum bits in each player's message", least=1, most=62)
    privacy: float = setting(DEFAULT_PRIVACY, PRIVACY_HELP, least=MIN_PRIVACY, most=MAX_PRIVACY)

    def compute_private_variance(self, n: int, randomizer: Randomizer) -> float:
        return get_hashing_rates(randomizer).compute_variance(n)

    def compress_sample(self, task: LearningView, player: Player) -> Array:
        linear_hash = LinearHash(task.n, self.get_message_bits(task))
        return linear_hash.hash_samples(player.sample, player.public)

    def compute_estimate(self, task: LearningView, inbox: Replies) -> Array:
        return LinearHash(task.n, self.get_message_bits(task)).compute_estimate(inbox)
