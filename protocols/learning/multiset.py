"""Sending samples without their order."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from protocols.histograms import compute_histograms
from protocols.learning.send_sample import SendSample
from protocols.learning.sites import SizePrefixedCode
from simulator import Array, CodeError, Player, codes
from simulator.tasks.learning import LearningView
from simulator.tasks.sampling import is_split


def select_rice_code(mean: float, size: int) -> codes.Rice:
    """Return the shortest Rice code for `size` geometric values with this `mean`."""
    return codes.Rice(codes.select_rice_parameter(mean), size)


@dataclass(frozen=True)
class MultisetCode(codes.Code):
    """Encodes `size` values below n without their order, in about log₂ C(n + size − 1, size) bits.

    If size < n it writes the gaps between the sorted values, otherwise the first n − 1 counts. The
    values are decoded in increasing order.

    >>> MultisetCode(16, 3).round_trip([9, 2, 9])
    (array([2, 9, 9]), 10)
    """

    n: int
    size: int
    lossy = True  # The order is lost.

    @property
    def _rice_code(self) -> codes.Rice:
        length, total = sorted((self.size, self.n - 1))
        return select_rice_code(total / (length + 1), length)

    def write(self, writer: codes.Writer, values: Any) -> None:
        samples = writer.integers(codes.validate_shape(writer, values, self.size), 0, self.n)
        if self.size < self.n:
            self._rice_code.write(writer, np.diff(np.sort(samples), prepend=0))
        else:
            self._rice_code.write(writer, compute_histograms(samples, self.n)[:, :-1])

    def read(self, reader: codes.Reader) -> Array:
        decoded = self._rice_code.read(reader)
        remainders = max(self.size, self.n - 1) - decoded.sum(axis=1)
        if (remainders < 0).any():
            raise CodeError(f"These bits are not {self.size} values below {self.n}")
        if self.size < self.n:
            return np.cumsum(decoded, axis=1)
        elements = np.tile(np.arange(self.n), reader.count)
        return np.repeat(elements, np.column_stack([decoded, remainders]).ravel()).reshape(
            -1, self.size
        )


class Multiset(SendSample):
    """Each player sends its s samples without their order, which saves most of the bits.

    It sends the gaps between its sorted samples if s < n, and otherwise its counts, in a Rice code
    determined by n and s. The counts are a sufficient statistic, so the error is that of
    send-sample.

    Cost: about log₂ C(n + s − 1, s) bits a player. That is log₂(e·n/s) a sample for small s, and 2
    at s = n: the log n bits per sample are needed only when players hold few.

    >>> from simulator import run
    >>> run(Multiset, n=256, samples_per_player=256, players=10).bits.total < 2 * 2560
    True
    """

    defaults: ClassVar = {"samples_per_player": 256}

    def code(self, task: LearningView) -> codes.Code:
        if is_split(task):
            return SizePrefixedCode(partial(MultisetCode, task.n))
        return MultisetCode(task.n, task.samples_per_player)

    def message(self, task: LearningView, player: Player) -> Array:
        return player.samples
