"""`bound`: the lower bounds or known rates of a task, at one point or on a grid of settings."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

from simulator.config.settings import Settings
from simulator.errors import InputError, format_suggestion
from simulator.theory.bound_table import BoundTable
from simulator.theory.distortion_bounds import (
    DistortionBound,
    DistortionSettings,
    compute_distortion_bound,
)
from simulator.theory.learning_bounds import Bound as Bound
from simulator.theory.learning_bounds import BoundSettings, compute_learning_bound
from simulator.theory.rate_comparison import RateSettings, compute_rate_table

# For each task, its settings and the function of them that computes the result.
_TASKS: dict[str, tuple[type[Settings], Callable[[Any], BoundTable]]] = {
    "learning": (BoundSettings, compute_learning_bound),
    "mean-estimation": (DistortionSettings, compute_distortion_bound),
    "testing": (RateSettings, partial(compute_rate_table, "uniformity")),
    "identity-testing": (RateSettings, partial(compute_rate_table, "identity")),
    "closeness-testing": (RateSettings, partial(compute_rate_table, "closeness")),
}


class Bounds(tuple[Any, ...]):
    """A result of `bound` for each point of a grid of settings.

    >>> [point.min_samples for point in bound(n=[16, 256])]
    [855, 10470]
    """

    def to_dict(self) -> list[dict[str, Any]]:
        """Return the document that `bittally bound --json` prints."""
        return [point.to_dict() for point in self]

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each point."""
        import pandas as pd

        return pd.DataFrame(self.to_dict())

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self))

    def _repr_html_(self) -> str:
        return "".join(point._repr_html_() for point in self)


@overload
def bound(*, task: Literal["learning"] = ..., **settings: float | str | None) -> Bound: ...
@overload
def bound(*, task: Literal["mean-estimation"], **settings: float | str) -> DistortionBound: ...
@overload
def bound(*, task: str = ..., **settings: Any) -> Any: ...
def bound(*, task: str = "learning", **settings: Any) -> Any:
    """Compute the lower bounds of a task or, for testing, its known rates.

    >>> bound(n=1024, eps=0.1, delta=0.01).min_samples
    40968
    >>> [point.n for point in bound(n=[16, 32, 64])]
    [16, 32, 64]
    >>> bound(task="mean-estimation", bits_per_coordinate=2).min_vnmse
    0.0625

    Args:
        task: "learning", "mean-estimation", "testing", "identity-testing" or "closeness-testing".
        settings: For learning, `n`, `eps`, `delta`, `message_bits` and `privacy`. For mean
            estimation, `d`, `players`, `bits_per_coordinate` and `eps`. For testing, `n`, `eps` and
            `message_bits`. A list or an array is an axis.

    Returns:
        A `Bound` for learning, or the other task's counterpart; with axes, `Bounds` for every
        combination, the last axis varying fastest.
    """
    if not isinstance(task, str) or task not in _TASKS:
        raise InputError(f"bound has no task {task!r}. {format_suggestion(str(task), _TASKS)}")
    settings_class, compute_result = _TASKS[task]
    fields = settings_class.fields()
    for name in settings.keys() - fields.keys():
        if owner := next((key for key, (cls, _) in _TASKS.items() if name in cls.fields()), None):
            raise InputError(f"{name} is a setting of task={owner}, but not of task={task}.")
    axes = {
        name: list(value)
        for name, value in settings.items()
        if name in fields and fields[name].is_axis(value)
    }
    if not axes:
        return compute_result(settings_class.build(settings))
    for name, values in axes.items():
        if not values:
            raise InputError(f"{name} is an empty list; give it at least one value.")
    points = (dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))
    return Bounds(compute_result(settings_class.build(settings | point)) for point in points)
