"""Public-coin hashing."""

from protocols.learning.bit_limited import BitLimitedLearner
from protocols.learning.linear_hash import LinearHash
from simulator import Array, Player, Replies
from simulator.tasks.learning import LearningView


class Hashing(BitLimitedLearner):
    """Each player sends a hash of its sample, under its own public random function.

    The hash is A·x over GF(2), for a random matrix A of ℓ = message_bits rows. With K = 2^ℓ, an
    element of probability p matches a fraction 1/K + p·(1 − 1/K) of the hashes, which the
    referee solves for p. It counts matches in time min(K, n/K) a player instead of n.

    Cost: ℓ bits a player. The mean squared L2 error is ((n − 1)/(K − 1) + 1 − ‖p‖²)/m.

    >>> from simulator import run
    >>> run(Hashing, n=64, message_bits=2, players=1000).bits.total
    2000
    """

    def compute_compressed_variance_ratio(self, task: LearningView) -> float:
        return 1 + task.n / ((1 << self.message_bits) - 1)

    def compress_sample(self, task: LearningView, player: Player) -> Array:
        return LinearHash(task.n, self.message_bits).hash_samples(player.sample, player.public)

    def compute_estimate(self, task: LearningView, inbox: Replies) -> Array:
        return LinearHash(task.n, self.message_bits).compute_estimate(inbox)
