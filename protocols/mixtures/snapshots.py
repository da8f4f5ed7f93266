"""Shared by the coin and mixture learners: head-count messages and an estimate's diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from protocols.histograms import compute_histograms
from simulator import Array, Batch, InputError, Players, Replies, codes
from simulator.tasks.mixtures import Mixture, MixtureView


def require_aperture(task: MixtureView) -> None:
    if task.aperture < 2 * task.k - 1:
        raise InputError(
            f"Snapshots of {task.aperture} items cannot tell all mixtures of k={task.k} apart "
            f"(see source=lookalike). Use aperture={2 * task.k - 1} or more, or lower k."
        )


def compute_effective_sample_size(drawn: float, distinct: float | None) -> float:
    """Return the effective size of `drawn` draws with replacement from `distinct` samples."""
    return drawn if distinct is None else drawn * distinct / (drawn + distinct)


@dataclass(frozen=True)
class HeadFormat:
    """The message format of head counts, which are indexed by player, direction and snapshot.

    They are sent individually, or as each direction's histogram without its last bin.
    """

    task: MixtureView
    as_histogram: bool

    def get_code(self, directions: int) -> codes.Code:
        m, s = self.task.samples_per_player, self.task.aperture
        if self.as_histogram:
            return codes.Below(m + 1, (directions, s))
        return codes.Below(s + 1, (directions, m))

    def build_message(self, heads: Array) -> Array:
        if not self.as_histogram:
            return heads
        return compute_histograms(heads, self.task.aperture + 1)[..., :-1]

    def sum_histograms(self, inbox: Replies, direction_count: int) -> Array:
        """Return, for each direction, the histogram of the head counts in all replies."""
        if not self.as_histogram:
            return self.count_heads(inbox, direction_count, lambda batch: batch.values)
        bins = inbox.sum()
        snapshots = inbox.count * self.task.samples_per_player
        return np.column_stack([bins, snapshots - bins.sum(axis=1)])

    def count_heads(
        self, inbox: Replies, direction_count: int, get_heads: Callable[[Batch], Array]
    ) -> Array:
        """Like `sum_histograms`, for the individual head counts that `get_heads` derives."""
        bin_count = self.task.aperture + 1
        offsets = bin_count * np.arange(direction_count)[:, None]
        counts = inbox.counts(direction_count * bin_count, lambda batch: get_heads(batch) + offsets)
        return counts.reshape(direction_count, bin_count)


def reject_fit(task: MixtureView, players: Players, mixture: Mixture) -> Mixture:
    """Return `mixture` with the caveat of a failed goodness-of-fit test, and no estimated error."""
    players.note(
        f"A goodness-of-fit test on the head counts rejects the best fit with k={task.k}, so its "
        "error cannot be estimated. Try a larger k."
    )
    return replace(mixture, caveat=mixture.caveat or f"not a mixture of k={task.k}")


def attach_error_estimate(
    task: MixtureView, players: Players, mixture: Mixture, error: float
) -> Mixture:
    """Return `mixture` with its estimated error, and with a caveat if that exceeds eps."""
    mixture = replace(mixture, estimated_error=min(1.0, error))
    if 2 * error <= task.eps:
        return mixture
    hint = "more players" if task.distinct_pairs is None else "more data"
    players.note(
        f"Too few samples: transport_error may be about {mixture.estimated_error:.2g}, and "
        f"eps={task.eps:g} allows {task.eps / 2:g}. Use {hint}, or a smaller k."
    )
    return replace(mixture, caveat=mixture.caveat or "too few samples")
