"""Unary encoding (Wang et al., 2017)."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from protocols.private.noise_bits import draw_packed_bits, draw_sparse_bits
from protocols.private.oracle import SupportLearner, SupportRates, require_message_size
from simulator import Array, Batch, Player, Reducer, Replies, codes, jit_compile, setting
from simulator.tasks.learning import LearningView

# Above this density of ones, coding eight bits at a time is faster, and no longer.
_MIN_DENSE_FRACTION = 1 / 8
_MIN_DENSE_BITS = 128  # Fewer would be dominated by the padding of the last byte.


class _PackedBitsCode(codes.Huffman):
    """A Huffman code of bytes. Each counts as eight elements, so that blocks fit in the cache."""

    def estimate_element_count(self) -> int:
        return 8 * super().estimate_element_count()


@jit_compile
def _add_bits(messages: Array, counts: Array) -> None:
    """Add bit i of byte j of each message to `counts[8·j + i]`, eight counters to a word."""
    for start in range(0, len(messages), 255):  # A counter is one byte.
        words = np.zeros(messages.shape[1], np.int64)
        for message in messages[start : start + 255]:
            for column in range(len(words)):
                byte = message[column]
                spread = (byte | byte << 28) & 0x0000000F0000000F
                spread = (spread | spread << 14) & 0x0003000300030003
                words[column] += (spread | spread << 7) & 0x0101010101010101
        counts += words.view(np.uint8)[: len(counts)]


@dataclass(frozen=True)
class _BitCounts(Reducer):
    """Counts the ones at each of n positions, in messages of packed bytes."""

    n: int

    exact: ClassVar[bool] = True

    def initialize(self) -> Array:
        return np.zeros(self.n, np.int64)

    def accumulate(self, partial: Array, batch: Batch) -> Array:
        _add_bits(batch.values, partial)
        return partial


class UnaryEncoding(SupportLearner):
    """Each player sends n noisy bits, of which its sample's is the most likely to be 1.

    The sample's bit is 1 with probability a and every other with probability b, where
    a(1 − b) = E·b(1 − a) and E = e^privacy. `variant` selects among those pairs:

    - `optimal`: b/(1 − b) = √((E + n − 1)/(E + (n − 1)·E²)), which minimises the error.
    - `oue`: a = ½, the limit of `optimal` for n ≫ E (Wang et al., 2017).
    - `rappor`: a = 1 − b = √E/(√E + 1).

    Cost: about n·H(b) + log₂(1/b) bits a player, for the binary entropy H. Sparse bits are sent as
    Rice-coded runs of zeros, and dense ones in a Huffman code of their bytes. The mean squared L2
    error is ((a(1 − a) + (n − 1)·b(1 − b))/(a − b)² + 1 − ‖p‖²)/m.

    >>> from simulator import run
    >>> round(run(UnaryEncoding, n=1024, privacy=3, players=1000).bits.total, -4)
    290000
    """

    variant: Literal["optimal", "oue", "rappor"] = setting(
        "optimal", "the bits' probabilities: least error, a = 1/2, or symmetric"
    )

    def get_support_rates(self, task: LearningView) -> SupportRates:
        ratio, other_count = math.exp(self.privacy), task.n - 1
        odds = {
            "optimal": math.sqrt((ratio + other_count) / (ratio + other_count * ratio**2)),
            "oue": 1 / ratio,
            "rappor": 1 / math.sqrt(ratio),
        }[self.variant]
        return SupportRates(ratio * odds / (1 + ratio * odds), odds / (1 + odds))

    def validate_parameters(self, task: LearningView) -> None:
        require_message_size(self, task, task.n * self.get_support_rates(task).false_positive)

    def _get_density(self, task: LearningView) -> float:
        rates = self.get_support_rates(task)
        return (rates.true_positive + (task.n - 1) * rates.false_positive) / task.n

    def _is_dense(self, task: LearningView) -> bool:
        return task.n >= _MIN_DENSE_BITS and self._get_density(task) >= _MIN_DENSE_FRACTION

    def code(self, task: LearningView) -> codes.Code:
        density = self._get_density(task)
        if not self._is_dense(task):
            return codes.SparseBits(task.n, density)
        byte_weights = (density / (1 - density)) ** np.bitwise_count(np.arange(256)).astype(int)
        return _PackedBitsCode(byte_weights, -(-task.n // 8))

    def message(self, task: LearningView, player: Player) -> Array | codes.Ragged:
        rates, samples = self.get_support_rates(task), player.sample
        is_kept = player.private.uniform("keep") < rates.true_positive
        if not self._is_dense(task):
            return draw_sparse_bits(player.private, task.n, rates.false_positive, samples, is_kept)
        packed = draw_packed_bits(player.private, task.n, rates.false_positive, np.uint8)
        cells, shifts = (np.arange(len(player)), samples >> 3), samples & 7
        packed[cells] = packed[cells] & ~(1 << shifts) | is_kept << shifts
        return packed

    def count_support(self, task: LearningView, inbox: Replies) -> Array:
        if self._is_dense(task):
            return np.asarray(inbox.reduce(_BitCounts(task.n)))
        return inbox.counts(task.n, lambda batch: batch.values.items)
