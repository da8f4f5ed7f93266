"""The players' final labels, on which a run is scored."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.core.player_scored import Observation
from simulator.errors import RunError
from simulator.tasks.active.pool import Pool
from simulator.tasks.active.rules import UNDECIDED, Labelling


@dataclass(frozen=True, kw_only=True)
class PlayerLabels(Labelling):
    """A label for each point of the pool, or `UNDECIDED`."""

    values: Array

    def labels(self, points: Array) -> Array:
        return self.values


def require_labelling(answer: object) -> Labelling:
    if not isinstance(answer, Labelling):
        raise RunError(f"The answer must be a Labelling; got a {type(answer).__name__}.")
    return answer


def read_state_labels(state: Array | None, point_counts: Array) -> Array | None:
    """The labels in the pool's order; None unless each row of `state` has its player's labels."""
    if state is None or state.ndim != 2 or state.shape[1] < point_counts.max():
        return None
    labels = state[np.arange(state.shape[1]) < point_counts[:, None]]
    is_label = (labels == 0) | (labels == 1) | (labels == UNDECIDED)
    return labels.astype(np.int8) if is_label.all() else None


def find_unsent_labels(
    pool: Pool, point_counts: Array, observe: Callable[[Pool], Observation]
) -> Array:
    """A mask of points whose label in the referee's answer is no function of the messages.

    If a player receives the same messages under two labellings of the pool, and the answers differ
    on one of its points, then the answers hold information that the player did not receive.
    """

    def observe_labels(relabelled: Pool) -> tuple[Array, Array]:
        answer, view_hashes = observe(relabelled)
        return require_labelling(answer).labels(pool.points), view_hashes

    runs = [observe_labels(pool)]
    for relabelled in pool.generate_relabellings():
        with contextlib.suppress(RunError):  # A protocol may assume more than these pools satisfy.
            runs.append(observe_labels(relabelled))
    unsent = np.zeros(len(pool.points), bool)
    for (labels, hashes), (other_labels, other_hashes) in itertools.combinations(runs, 2):
        unsent |= np.repeat(hashes == other_hashes, point_counts) & (labels != other_labels)
    return unsent
