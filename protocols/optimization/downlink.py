"""How the referee's vectors reach the players under a lossy `downlink=` code."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from protocols.optimization.buffers import extend_message, split_message
from protocols.optimization.compressors import Compressor
from protocols.optimization.preconditioning import get_initial_model
from simulator import Array, Players, Replies
from simulator.tasks.optimization import OptimizationView

# direct: the vectors themselves. shared: one compressed difference from a copy that all players
# keep. individual: a compressed difference from each asked player's own copy.
DownlinkMode = Literal["direct", "shared", "individual"]


def create_initial_copies(task: OptimizationView, vector_count: int) -> Array:
    """Return the vectors that everyone knows before round 1: the initial model, then zeros."""
    copies = np.zeros((vector_count, task.d), task.dtype)
    copies[0] = get_initial_model(task)
    return copies


def pack_vectors(vectors: Sequence[Array] | Array) -> Any:
    """Return a message for a code of one vector, or for a record of several."""
    return vectors[0] if len(vectors) == 1 else tuple(vectors)


def unpack_vectors(message: Any) -> tuple[Array, ...]:
    return message if isinstance(message, tuple) else (message,)


class Downlink:
    """The referee's end of the downlink, with its record of the players' copies."""

    def __init__(
        self, task: OptimizationView, mode: DownlinkMode, compressor: Compressor, vector_count: int
    ) -> None:
        self._mode, self._shrink_factor = mode, compressor.get_shrink_factor(task.d)
        self._task, self._copies = task, create_initial_copies(task, vector_count)
        if mode == "individual":
            self._copies = np.repeat(self._copies[:, None], task.players, axis=1)

    def send_vectors(
        self,
        players: Players,
        vectors: Sequence[Array],
        buffers: Array | None,
        sample: Any,
        work_step: Callable[..., Any],
        update_step: Callable[..., Any],
    ) -> Replies:
        """Deliver `vectors` and `buffers`, and return the replies of `sample`, or of all."""
        if self._mode == "direct":
            return players.ask(
                work_step, extend_message(pack_vectors(vectors), buffers), who=sample
            )
        if self._mode == "shared":
            difference = pack_vectors(np.array(vectors) - self._copies)
            self._copies += self._shrink_factor * np.asarray(
                players.ask(update_step, difference).sent
            )
            return players.ask(work_step, buffers, who=sample)
        asked = np.arange(len(players)) if sample is None else sample.index
        differences = np.array(vectors)[:, None] - self._copies[:, asked]
        buffer_rows = None if buffers is None else np.tile(buffers, (len(asked), 1))
        messages = extend_message(pack_vectors(differences), buffer_rows)
        replies = players.ask(work_step, each=messages, who=sample).stored()
        decoded = np.array(unpack_vectors(split_message(self._task, replies.sent)[0]))
        for batch in replies:  # A player that drops out keeps its old copy.
            rows = np.searchsorted(asked, batch.index)
            self._copies[:, batch.index] += self._shrink_factor * decoded[:, rows]
        return replies
