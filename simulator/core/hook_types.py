"""The type variables of `Protocol` and `Task`, and the name of a step.

The type arguments are optional, and exist only for type checkers and editors.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from simulator.core.view import View

if TYPE_CHECKING:
    from typing import Generic as Generic

    # `typing.TypeVar` has `default` only from Python 3.13. Type checkers bundle this module.
    from typing_extensions import TypeVar

    class DefaultView(View, Any):  # type: ignore[misc]
        """The type of `task` in a protocol that has no type argument.

        It lists common settings for completion. Deriving from `Any` admits every other name, and
        lets a subclass annotate `task` with any view.
        """

        n: int
        d: int
        eps: float
        delta: float

    ViewT = TypeVar("ViewT", bound=View, default=DefaultView | Any)
    TruthT = TypeVar("TruthT", default=Any)
else:
    from typing import TypeVar

    class Generic:
        """Adds no base class at run time, since stored class digests cover the whole MRO."""

        def __class_getitem__(cls, type_variable):
            return cls()

        def __mro_entries__(self, bases):
            return ()

    ViewT, TruthT = TypeVar("ViewT", bound=View), TypeVar("TruthT")

# A method that is declared with `@exchange`, or its name.
StepName = str | Callable[..., Any]


def get_step_name(step: StepName) -> str:
    return step if isinstance(step, str) else getattr(step, "__name__", None) or repr(step)
