"""A protocol: a referee in straight-line code, and the steps that it can ask players to take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from simulator.codes import Code
from simulator.config.settings import Part
from simulator.core.hook_types import Generic, ViewT
from simulator.core.player import Player
from simulator.core.referee import Players
from simulator.core.replies import Replies
from simulator.core.task import Task

# A code, or a method that builds one from (task) or (task, link).
CodeSource = Code | Callable[..., Code | None] | None
_Method = TypeVar("_Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Step:
    """The declaration of one kind of exchange."""

    down: CodeSource
    up: CodeSource
    setup: bool
    keep: bool
    droppable: bool
    vectorized: bool | None


def exchange(
    *,
    down: CodeSource = None,
    up: CodeSource = None,
    setup: bool = False,
    keep: bool = False,
    droppable: bool = False,
    vectorized: bool | None = None,
) -> Callable[[_Method], _Method]:
    """Declare a player's step: `step(self, task, player[, received])` returns its message.

    A step written as `decoded = yield message` resumes with its message as the referee decodes it.

    >>> from simulator import codes
    >>> class GradientDescent(Protocol):
    ...     @exchange(down=codes.Float32("d"), up=codes.Float16("d"))
    ...     def gradient(self, task, player: Player, x):
    ...         return player.shard.gradient(x)

    Args:
        down: The code of the referee's message, if there is one, or a method `(self, task)` or
            `(self, task, link)` that builds it.
        up: The code of each player's reply, if there is one, or such a method.
        setup: Count the exchange in round 0.
        keep: Both ends store the latest exchange, for `last_down` and `last_up`.
        droppable: The referee handles missing replies, so `dropout=` applies to this step.
        vectorized: Overrides the protocol's `vectorized` for this step.

    Returns:
        A decorator that marks the method as a step and returns it.
    """

    def declare_step(method: _Method) -> _Method:
        vars(method)["declared_step"] = Step(down, up, setup, keep, droppable, vectorized)
        return method

    return declare_step


class Protocol(Part, Generic[ViewT]):
    """An interactive protocol: a referee, and steps declared with `@exchange`.

    Annotated class attributes are its settings, and are read-only. An optional type argument, as
    in `Protocol[OptimizationView]`, gives the type of `task` to editors and type checkers.

    >>> from simulator import codes, run
    >>> class Histogram(Protocol):
    ...     task = "learning"
    ...
    ...     @exchange(up=codes.Below("n"))
    ...     def report(self, task, player: Player):
    ...         return player.sample
    ...
    ...     def referee(self, task, players):
    ...         return players.ask(self.report).counts(task.n) / task.players
    >>> run(Histogram, n=8, players=100).bits.up
    300
    """

    kind: ClassVar[str] = "protocol"
    # Raised when the messages or results change for the same settings. Stored files record it.
    revision: ClassVar[int] = 1
    # The task it solves: a class, an installed name or "file.py:Class".
    task: ClassVar[str | type[Task]] = "optimization"
    # Its own defaults for settings of the task or of the run, such as {"channel": "blackboard"}.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # Call each step once per block of players, with arrays, instead of once per player.
    vectorized: ClassVar[bool] = False
    # The referee picks steps or players from the data, and their announcement is counted.
    adaptive: ClassVar[bool] = False

    def referee(self, task: ViewT, players: Players) -> Any:
        """Run the protocol.

        Args:
            task: The public settings of the task.
            players: The interface for exchanges with the players.

        Returns:
            The answer. An iterative protocol instead yields an answer after every round.
        """
        raise NotImplementedError(f"{type(self).__name__} must define referee(self, task, players)")

    def state(self, task: ViewT) -> Mapping[str, Any]:
        """Return the initial value of each name in `player.state`."""
        return {}

    def validate(self, task: ViewT) -> None:
        """Raise `InputError` if the protocol cannot run on this task."""

    def players_needed(self, task: ViewT) -> int | None:
        """Return the number of replies, for the default `players`. `task.players` is None."""
        return None

    def compute_guarantees(self, task: ViewT, round_count: int) -> Mapping[str, float]:
        """Return metrics that the settings and `round_count` determine, such as a privacy level."""
        return {}

    @classmethod
    def get_declared_steps(cls) -> dict[str, Step]:
        """Return the steps by name. An override of a step's body inherits its declaration."""
        return {
            name: member.declared_step
            for base in reversed(cls.__mro__)
            for name, member in vars(base).items()
            if hasattr(member, "declared_step")
        }


class Survey(Protocol[ViewT]):
    """A protocol of one exchange: every player sends one message and the referee decides.

    An optional type argument, as in `Survey[LearningView]`, gives the type of `task`.

    >>> from simulator import codes, run
    >>> class SendSample(Survey):
    ...     def code(self, task):
    ...         return codes.Below(task.n)
    ...
    ...     def message(self, task, player):
    ...         return player.sample
    ...
    ...     def decide(self, task, inbox):
    ...         return inbox.counts(task.n) / task.players
    >>> run(SendSample, n=8, players=100).bits.up
    300
    """

    task: ClassVar[str | type[Task]] = "learning"

    def code(self, task: ViewT) -> Code:
        """Return the code of a message."""
        raise NotImplementedError(f"{type(self).__name__} must define code(self, task)")

    @exchange(up=code, droppable=True)
    def message(self, task: ViewT, player: Player) -> Any:
        """Compute a player's message.

        Args:
            task: The public settings of the task.
            player: One player, or a block of players if `vectorized` is true.

        Returns:
            A value that `code` can encode, or a batch of them if `vectorized` is true.
        """
        raise NotImplementedError(f"{type(self).__name__} must define message(self, task, player)")

    def decide(self, task: ViewT, inbox: Replies) -> Any:
        """Compute the answer.

        Args:
            task: The public settings of the task.
            inbox: The decoded messages, as a stream that can be read once.

        Returns:
            The answer that `Task.score` receives.
        """
        raise NotImplementedError(f"{type(self).__name__} must define decide(self, task, inbox)")

    def referee(self, task: ViewT, players: Players) -> Any:
        return self.decide(task, players.ask("message"))
