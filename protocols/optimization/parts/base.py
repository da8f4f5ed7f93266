"""What all parts of a first-order method share: state, set-up and per-player calls."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from protocols.optimization.parts.context import PlayerContext
from simulator import Array, Part, RunError, codes
from simulator.tasks.optimization import OptimizationView


class MethodPart(Part):
    """A stage of a first-order method, with its player half and its referee half in one class."""

    # Player hooks get a block of players, with a row each. Built-in hooks work in both forms.
    vectorized: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Never inherited: a subclass of a built-in part is written for one player too.
        cls.vectorized = vars(cls).get("vectorized", False)

    def declare_player_state(self, task: OptimizationView) -> Mapping[str, Any]:
        """Return the initial value of each name that this part keeps in `player.state`."""
        return {}

    def declare_referee_state(self, task: OptimizationView) -> Mapping[str, Any]:
        """Return the initial value of each name that this part keeps in `referee.state`."""
        return {}

    def validate(self, task: OptimizationView) -> None:
        """Raise `InputError` if the part cannot run on this task."""

    def get_setup_code(self, task: OptimizationView) -> codes.Code | None:
        """Return the code of a message that goes up and then down before round 1, if any."""
        return None

    def compute_setup_message(self, task: OptimizationView, player: PlayerContext) -> Any:
        """Return the player's set-up message. `player.broadcast[0]` is the initial model."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_setup_message")

    def combine_setup_messages(self, task: OptimizationView, messages: Any) -> Any:
        """Return the value that both halves then read as `setup[self]`, from a row per player."""
        raise NotImplementedError(f"{type(self).__name__} must define combine_setup_messages")


def call_player_hook(
    part: MethodPart,
    hook: Callable[..., Any],
    task: OptimizationView,
    player: PlayerContext,
    *vectors: Array,
) -> list[Any] | Array:
    """Return a result per player of `hook(task, player, *vectors)`, vectorised or not.

    Each of `vectors` is shared by the block or has a row per player.
    """
    if part.vectorized:
        return hook(task, player, *vectors)  # type: ignore[no-any-return]
    return [
        hook(task, single, *(v[row] if v.ndim > 1 else v for v in vectors))
        for row, single in enumerate(player)
    ]


def compute_player_vectors(
    part: MethodPart,
    hook: Callable[..., Any],
    task: OptimizationView,
    player: PlayerContext,
    *vectors: Array,
) -> Array:
    """Like `call_player_hook`, for a hook that must return a vector of d numbers per player."""
    results = call_player_hook(part, hook, task, player, *vectors)
    if part.vectorized:
        return require_shape(hook, results, (len(player), task.d))
    return np.array([require_shape(hook, result, (task.d,)) for result in results])


def require_shape(hook: Callable[..., Any], result: Any, shape: tuple[int, ...]) -> Array:
    """Return the result of `hook` as an array, or raise if NumPy would silently broadcast it."""
    array = np.asarray(result)
    if array.shape != shape:
        actual = "None" if result is None else f"shape {array.shape}"
        raise RunError(f"{hook.__qualname__} must return an array of shape {shape}; got {actual}")
    return array
