"""Tasks whose goal is that the players, and not the referee, learn the answer."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from simulator.arrays import Array
from simulator.core.task import Task


class Observation(NamedTuple):
    """The referee's answer in one run, and a hash of everything that each player received."""

    answer: Any
    view_hashes: Array


class PlayerScoredTask(Task):
    """A task that is scored on `player.state.<scored_state>` at the end of the run."""

    scored_state: ClassVar[str]

    def resolve_answer(
        self,
        truth: Any,
        answer: Any,
        state: Array | None,
        is_capped: bool,
        observe: Callable[[Any], Observation],
    ) -> tuple[Any, Sequence[str]]:
        """The answer that the players end with, and notes for the user.

        Args:
            answer: The referee's answer.
            state: The scored state with a row per player; None unless declared as a numeric array.
            is_capped: Whether `rounds=` ended the run. If so, `state` may be that of a later round,
                restored from a checkpoint.
            observe: Runs the protocol again with the same coins on another ground truth.
        """
        raise NotImplementedError


def get_scored_state_name(task: Task) -> str | None:
    """The name in `player.state` that an engine must return at the end of a run, if any."""
    return task.scored_state if isinstance(task, PlayerScoredTask) else None
