"""A task: the ground truth, each player's data, and the score of an answer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import Part, setting
from simulator.core.hook_types import Generic, TruthT
from simulator.core.view import View as View
from simulator.errors import InputError, RunError, format_suggestion
from simulator.limits import MAX_PLAYERS
from simulator.randomness import Coins, PlayerCoins

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Metrics = dict[str, Any]
"""The result of `Task.score`: numbers by name, such as `{"error": 0.1}`."""
# Large enough to amortize Python's overhead, and small enough for a vector per player.
_MAX_BLOCK_SIZE = 2**15


@dataclass(frozen=True)
class Case:
    """Settings under which a protocol must succeed, except with probability `delta`.

    >>> Case("skewed", {"source": "zipf"}, delta=0.05).name
    'skewed'

    Attributes:
        name: The label in the results of `cost`.
        settings: Settings of the task. A list is an axis, which `cost` searches for the hardest
            value.
        delta: The allowed failure probability.
    """

    name: str
    settings: Mapping[str, Any]
    delta: float


@dataclass(frozen=True)
class Target:
    """The value of a metric at which a run is stopped."""

    metric: str
    value: float
    higher_is_better: bool = False

    def is_reached(self, value: float) -> bool:
        return bool(value >= self.value if self.higher_is_better else value <= self.value)


@dataclass(frozen=True)
class LearningProblem:
    """Learning a distribution on `n` elements to L1 error `eps`, with failure probability `delta`.

    >>> LearningProblem(n=100, eps=0.1, delta=0.05).exclusion_reason
    ''

    Attributes:
        exclusion_reason: Why the proofs of the lower bounds do not cover the task, or else "".
    """

    n: int
    eps: float
    delta: float
    exclusion_reason: str = ""


class Task(Part, Generic[TruthT]):
    """A problem. A subclass declares settings as fields, and defines `draw`, `deal` and `score`.

    `truth` is the ground truth that `draw` returns. Protocols receive neither it nor the `secret`
    settings. An optional type argument, as in `Task[float]`, gives its type.

    >>> class GaussianMean(Task[float]):
    ...     def draw(self, coins):
    ...         return coins.generator("mean").uniform(-1, 1)
    ...
    ...     def deal(self, truth, index, coins):
    ...         return {"sample": truth + coins.normal("noise")}
    ...
    ...     def score(self, truth, answer):
    ...         return {"error": abs(answer - truth)}
    >>> GaussianMean().score(0.5, 0.25)
    {'error': 0.25}
    """

    kind: ClassVar[str] = "task"
    # The metric that curves plot and searches optimize; lower is better. None: the first.
    headline: ClassVar[str | None] = None
    # Whether plots and studies score the answer of every round, not only the last.
    has_curve: ClassVar[bool] = True
    # Whether a block's data stay in memory once it is asked twice. If not, `deal` is called again.
    caches_data: ClassVar[bool] = True
    # The oracle's queries, which are among the metrics even in a run that makes none.
    query_kinds: ClassVar[tuple[str, ...]] = ()
    # The integer setting that `cost` minimizes. None: `cost` measures the settings as given.
    resource_setting: ClassVar[str | None] = "players"
    # Appended to the error that `cost` raises if `succeeded` returns None.
    success_criterion_hint: ClassVar[str] = "Define succeeded(self, metrics) in the task."
    # The settings that only score or stop a run. They may change when a checkpoint is continued.
    scoring_settings: ClassVar[tuple[str, ...]] = ()
    # The settings that a protocol spends, so that compared protocols keep their own defaults.
    budget_settings: ClassVar[tuple[str, ...]] = ("players",)

    players: int | None = setting(
        None, "number of players; by default what the protocol needs", least=1, most=MAX_PLAYERS
    )
    input_notes: tuple[str, ...] = setting(
        (), "what `settled` found in the input that the user should know", secret=True, listed=False
    )

    def draw(self, coins: Coins) -> TruthT:
        """Return the ground truth of one trial, drawn with `coins.generator(...)`."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(self, coins)")

    def deal(self, truth: TruthT, index: Array, coins: PlayerCoins) -> Mapping[str, Any]:
        """Generate the data of one block. It may be called again, and must then return the same.

        Args:
            truth: The result of `draw`.
            index: The consecutive player indices of the block.
            coins: These players' coins, the only permitted source of randomness.

        Returns:
            Columns with one row per player: `{"sample": rows}` becomes `player.sample`. A column is
            an array, a `Ragged`, or any object that has a length, iterates over players and can be
            indexed by an array of row indices.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define deal(self, truth, index, coins)"
        )

    def score(self, truth: TruthT, answer: Any) -> Metrics:
        """Evaluate an answer.

        Args:
            truth: The result of `draw`.
            answer: What the referee returned or yielded.

        Returns:
            Metrics by name. For the first, or `headline`, lower is better.
        """
        raise NotImplementedError(f"{type(self).__name__} must define score(self, truth, answer)")

    def compute_metrics(self, truth: TruthT, answer: Any) -> Metrics:
        """Call `score`, validate its result, and convert it to Python numbers."""
        scores = self.score(truth, answer)
        if not (isinstance(scores, Mapping) and scores and all(type(k) is str for k in scores)):
            raise RunError(
                f"{type(self).__name__}.score must return numbers by name, as in "
                f'{{"error": 0.1}}; got {scores!r:.80}.'
            )
        return {k: v.item() if isinstance(v, np.generic) else v for k, v in scores.items()}

    def succeeded(self, metrics: Metrics) -> bool | None:
        """Return whether `metrics` count as success; None if the task has no criterion."""
        return None

    def get_success_threshold(self, metrics: Metrics) -> float | None:
        """The largest successful value of the headline metric; None if it does not decide success.

        The default bisects `succeeded`, with the other metrics fixed at those of one run.
        """
        name = self.headline or next(iter(metrics))

        def is_success(value: float) -> bool:
            return bool(self.succeeded({**metrics, name: value}))

        low, high = 1e-100, 1e100
        if not isinstance(metrics.get(name), float) or not is_success(low) or is_success(high):
            return None
        for _ in range(64):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if is_success(middle) else (low, middle)
        return low

    def get_player_sample_count(self) -> int:
        """Return the number of samples that one player holds; `cost` budgets its trials by it."""
        return 1

    def cases(self) -> list[Case]:
        """Return the instances that `cost` requires a protocol to pass by default."""
        return [Case("", {}, getattr(self, "delta", 0.05))]

    def settled(self) -> Self:
        """Return the task with the defaults resolved that depend on other settings or on files."""
        return self

    def default_players(self) -> int:
        """Return the number of players if neither the user nor the protocol gives one."""
        return 1000

    def public(self) -> dict[str, Any]:
        """Return the `View`'s attributes as plain data: by default, the non-secret settings."""
        return {
            name: getattr(self, name)
            for name, field in self.fields().items()
            if not field.meaning.secret and field.part is None
        }

    def get_trial_public(self, truth: TruthT) -> dict[str, Any]:
        """Return `View` attributes that vary with the seed, such as a random initial model.

        They replace entries of `public` that are None. They are not counted, so they must not
        depend on the players' data.
        """
        return {}

    def block_size(self) -> int:
        """Return the players per block. It fixes summation order, so only settings affect it."""
        return self.compute_block_size(_MAX_BLOCK_SIZE)

    def compute_block_size(self, max_size: int, actor_count: int = 4) -> int:
        """Return a block size of at most `max_size` that gives each of `actor_count` a block."""
        assert self.players is not None
        return max(1, min(max_size, -(-self.players // actor_count)))

    def select_player_inputs(self, truth: TruthT, index: Array) -> tuple[Self, TruthT]:
        """Return the task and ground truth that an actor needs for its players; by default all.

        A task whose ground truth holds the data overrides this, so that each actor of a cluster
        receives only its own part. It is ignored for a subclass that overrides `deal` again.

        Args:
            truth: The result of `draw`.
            index: The actor's player indices, in increasing order.

        Returns:
            A task and a ground truth for which `deal` gives these players the same data.
        """
        return self, truth

    def needs_gpu(self) -> bool:
        """Return whether the players' steps need a GPU, which actors on Ray must then request."""
        return False

    def oracle(self, truth: TruthT) -> Any:
        """Return an object whose methods answer the referee's `players.query(...)` with a bool."""
        return None

    def output(self, truth: TruthT, answer: Any) -> Any:
        """Return `Result.output`: numbers, strings, arrays, lists and dictionaries."""
        return answer

    def describe(self, truth: TruthT, output: Any) -> list[str]:
        """Format `output` as a few lines of text."""
        with np.printoptions(precision=4, threshold=12, edgeitems=4):
            return str(output).splitlines()[:8]

    def notes(self, truth: TruthT, metrics: Metrics) -> list[str]:
        """Return warnings about the data or `metrics`, for `Result.notes`."""
        return []

    def plot(self, figure: "Figure | Any", truth: TruthT, output: Any) -> bool:
        """Draw `output` on a Matplotlib figure, and return whether anything was drawn."""
        return False

    def compute_round_metrics(self, truth: TruthT, answer: Any, complete: bool) -> dict[str, float]:
        """Score an interim answer.

        Args:
            complete: Include every metric that has a curve, not only the headline and the target's.

        Returns:
            Metrics by name, with the headline first.
        """
        metrics = self.compute_metrics(truth, answer)
        if self.headline is not None and self.headline not in metrics:
            raise InputError(
                f"No metric {self.headline!r}. {format_suggestion(self.headline, metrics)}"
            )
        name = self.headline or next(iter(metrics))
        return {name: float(metrics[name])}

    def get_learning_problem(self) -> LearningProblem | None:
        """Return the problem whose lower bounds a result shows, or None if there is none."""
        return None

    def get_hard_instance_distance(self) -> float | None:
        """Return the default `gamma` of `meter`, or None if there is no paired hard instance."""
        return None

    def get_target(self) -> Target | None:
        """Return the target at which a run is stopped, if it has one."""
        return None

    def collect_work(self, data: Mapping[str, Any]) -> tuple[int, int]:
        """Return and reset the row gradients evaluated on `data`: (total, most by one player)."""
        return 0, 0

    def get_resolved_settings(self) -> dict[str, Any]:
        """Return the task's settings that belong in `Result.resolved`."""
        return {}

    def get_input_summaries(self) -> list[dict[str, Any]]:
        """Return what was read from each data file, as plain fields and a printable `text`."""
        return []

    def validate_protocol(self, protocol: Part) -> None:
        """Raise `InputError` if `protocol` would silently ignore one of the task's settings."""

    def get_default_rounds(self) -> int:
        """Return the default of `rounds=`."""
        return 10_000
