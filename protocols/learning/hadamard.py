"""The recursive Hadamard response (Chen, Kairouz and Özgür, 2020)."""

import numpy as np

from protocols.learning.privatized import PrivatizedLearner
from protocols.learning.randomization import Randomizer
from simulator import Array, Player, Replies, apply_walsh_hadamard
from simulator.tasks.learning import LearningView


def _count_low_bits(n: int, message_bits: int) -> int:
    return (n - 1).bit_length() - message_bits + 1


class Hadamard(PrivatizedLearner):
    """Each player sends its sample's high bits, and one parity of the others.

    With ℓ = message_bits and B = 2^(⌈log₂ n⌉ − ℓ + 1), write the sample as a·B + t. Player j sends
    a and the parity of t ∧ (j mod B). The mean signs are the Hadamard transform of each range of B
    probabilities, which the referee inverts.

    Cost: ℓ bits a player. If n is a power of two the mean squared L2 error is B·(1 − ‖p‖²)/m:
    that of grouping at ℓ = 1, and up to twice as much for longer messages.

    With `privacy` the message goes through randomised response, which keeps it with probability
    κ = (e^privacy − 1)/(e^privacy + 2^ℓ − 1), and the error is B·(1/κ² − ‖p‖²)/m. More bits can
    then be worse, so ℓ is the best length up to `message_bits`. This is the recursive Hadamard
    response of Chen, Kairouz and Özgür (2020).

    >>> from simulator import run
    >>> run(Hadamard, n=64, message_bits=2, players=1000).bits.total
    2000
    >>> run(Hadamard, n=64, message_bits=2, privacy=0.5, players=1000).bits.total
    1000
    """

    def count_roles(self, task: LearningView) -> int:
        return 1 << _count_low_bits(task.n, self.get_message_bits(task))

    def compute_compressed_variance_ratio(self, task: LearningView) -> float:
        return min(self.count_roles(task), task.n)

    def compute_private_variance(self, n: int, randomizer: Randomizer) -> float:
        width = 1 << _count_low_bits(n, randomizer.size.bit_length() - 1)
        signal = randomizer.signal_fraction
        # The sum over the elements of the probability of their range; the last may be short.
        range_mass = (n // width * width**2 + (n % width) ** 2) / n
        report_mass = signal * range_mass + (1 - signal) * 2 * n / randomizer.size
        return report_mass / signal**2 - range_mass / n

    def compress_sample(self, task: LearningView, player: Player) -> Array:
        low_bits = _count_low_bits(task.n, self.get_message_bits(task))
        parity = np.bitwise_count(player.sample & player.index & ((1 << low_bits) - 1)) & 1
        return np.asarray(player.sample >> low_bits << 1 | parity)

    def compute_estimate(self, task: LearningView, inbox: Replies) -> Array:
        rows, bits = self.count_roles(task), self.get_message_bits(task)
        table = inbox.counts(
            rows << bits, lambda batch: (batch.index & (rows - 1)) << bits | batch.values
        ).reshape(rows, -1, 2)
        reply_counts = table.sum(axis=(1, 2))
        if not reply_counts.all():
            inbox.note("Some parities had no reply, so they are set to 0; raise players.")
        spectrum = (table[..., 0] - table[..., 1]).T / np.maximum(reply_counts, 1)
        return apply_walsh_hadamard(spectrum).ravel()[: task.n] / rows
