"""Shared parts of the learners for sites, which are players whose numbers of samples differ."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator import Array, InputError, Protocol, Replies, codes
from simulator.tasks.sampling import SamplingView, is_split

SIZE_CODE = codes.EliasGamma(least=0)


def validate_sites(protocol: Protocol, task: SamplingView) -> None:
    """Raise `InputError` for a setting that would bias the estimate of the pooled rows."""
    if not is_split(task):
        return
    if task.dropout:
        raise InputError(
            "With split_by, the sites that reply are not a sample of the pooled rows, so dropout "
            f"must be 0; got {task.dropout:g}."
        )
    if (estimator := getattr(protocol, "estimator", "unbiased")) != "unbiased":
        raise InputError(
            "With split_by there is no sampling error to reduce, so estimator must be unbiased; "
            f"got {estimator}."
        )


def count_samples(task: SamplingView, inbox: Replies) -> Array:
    """Return the histogram of the samples in all messages, which may differ in length."""
    return inbox.counts(task.n, lambda batch: getattr(batch.values, "items", batch.values))


@dataclass(frozen=True)
class SizePrefixedCode(codes.Code):
    """Encodes a list of integers as its size, followed by the list in `build_code(size)`.

    >>> SizePrefixedCode(lambda size: codes.UInt(4, size)).round_trip([3, 9])
    (array([3, 9]), 11)
    """

    build_code: Callable[[int], codes.Code]
    lossy = True  # As the inner code may be.

    def _iterate_sizes(self, lists: codes.Ragged) -> Iterator[tuple[codes.Code, Array, Array]]:
        """Yield each positive size's code, a mask of its lists, and the indices of their items."""
        starts = lists.starts
        for size in np.unique(lists.counts[lists.counts > 0]).tolist():
            has_size = lists.counts == size
            yield self.build_code(size), has_size, starts[has_size, None] + np.arange(size)

    def write(self, writer: codes.Writer, values: codes.Ragged) -> None:
        SIZE_CODE.write(writer, values.counts)
        for code, has_size, indices in self._iterate_sizes(values):
            code.write(writer.only(has_size), values.items[indices])

    def read(self, reader: codes.Reader) -> codes.Ragged:
        sizes = SIZE_CODE.read(reader)
        lists = codes.Ragged(np.empty(sizes.sum(), np.int64), sizes)
        for code, has_size, indices in self._iterate_sizes(lists):
            lists.items[indices] = code.read(reader.only(has_size))
        return lists

    def stack(self, values: Sequence[Any]) -> codes.Ragged:
        return codes.List(SIZE_CODE).stack(values)
