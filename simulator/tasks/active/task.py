"""Labelling a pool that the players hold, with queries to an oracle that the referee holds."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged
from simulator.config.settings import setting
from simulator.core.player_scored import Observation, PlayerScoredTask
from simulator.core.task import Case, Metrics, View
from simulator.errors import InputError
from simulator.limits import require_memory
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.active.exact_arithmetic import compute_certain_signs
from simulator.tasks.active.oracle import HalfSpace, LabelColumn
from simulator.tasks.active.player_labels import (
    PlayerLabels,
    find_unsent_labels,
    read_state_labels,
    require_labelling,
)
from simulator.tasks.active.plotting import plot_pool
from simulator.tasks.active.pool import PointTable, Pool, load_points, validate_pool_size
from simulator.tasks.active.rules import UNDECIDED, Labelling
from simulator.tasks.active.sources import Gaussian, GivenPoints, Instance, PoolSource
from simulator.tasks.data_source import ReadSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_POINTS, _DEFAULT_D, _DEFAULT_PLAYERS = 10_000, 2, 10


class PoolView(View):
    """The public settings of active learning: the pool's size and dimension."""

    points: int
    d: int


def compute_shard_sizes(task: PoolView, index: Array) -> Array:
    """Return the number of points of each player in `index`."""
    return np.asarray(
        (index + 1) * task.points // task.players - index * task.points // task.players
    )


class ActiveLearning(ReadSettings, PlayerScoredTask):
    """Label every point of a pool by a hidden half-space, never wrongly, with few queries.

    The label of x is 1 if f(x) = w·x + b ≥ 0, else 0. The players hold consecutive, equal parts
    as `player.points`. The referee may ask `players.query("label", x)`, and
    `players.query("compare", x, y)` for whether f(x) ≥ f(y). Its answer is a `Labelling`, but
    the run is scored on the players' final labels, in `player.state.labels`.
    """

    scored_state: ClassVar[str] = "labels"
    has_curve: ClassVar[bool] = False
    # More players split the same pool, so their number is part of the problem.
    resource_setting: ClassVar[str | None] = None
    query_kinds: ClassVar[tuple[str, ...]] = ("compare", "label")

    players: int | None = setting(None, "number of players; by default 10", least=1, most=10**6)
    points: int | None | Any = setting(  # noqa: RUF036 - "auto" must be tried before a file name
        None, "number of points (by default 10,000), or a file of points", least=1
    )
    d: int | None = setting(None, "dimension; by default 2, or the file's", least=1, most=10**4)
    source: PoolSource | None = setting(None, "the pool (by default gaussian), or a file")
    columns: tuple[str, ...] = setting((), "a file's coordinates, as a+b; by default all columns")
    target: str = setting("", "a file's label column, which replaces the hidden half-space")
    positive: str = setting(
        "", "the value of target that gets label 1; by default the later of two"
    )
    weights: tuple[float, ...] = setting((), "the hidden w, as 1+-2; by default drawn at random")
    offset: float | None = setting(None, "the hidden b; 0 if only weights are given")

    @cached_property
    def _table(self) -> PointTable | None:
        """The user's points, if there are any."""
        if self.points is None or isinstance(self.points, int):
            if not isinstance(self.source, GivenPoints):
                return None
            data = self.source.data
        elif self.source is not None:
            raise InputError("points= names a file, so it is the source: leave out source=.")
        elif _is_number(self.points):
            raise InputError(f"points must be an integer or a file; got {self.points!r}.")
        else:
            data = self.points
        return load_points(
            data, self.columns, self.target, self.positive, **self.get_read_options()
        )

    def get_input_summaries(self) -> list[dict[str, Any]]:
        return [] if self._table is None else [self._table.summary]

    @property
    def _column_labels(self) -> Array | None:
        return None if self._table is None else self._table.labels

    @property
    def _shape(self) -> tuple[int, int]:
        if self._table is None:
            return self.points or _DEFAULT_POINTS, self.d or _DEFAULT_D
        point_count, d = self._table.values.shape
        return point_count, d

    def settled(self) -> Self:
        point_count, d = self._shape
        for name in ("columns", "target", "positive"):
            if self._table is None and getattr(self, name):
                raise InputError(f"{name}= refers to a file's columns, so it needs points=FILE.")
        if self._column_labels is not None and (self.weights or self.offset is not None):
            raise InputError("The label column gives the labels: leave out weights= and offset=.")
        if self._table is not None and self.d not in (None, d):
            raise InputError(
                f"d is {self.d}, but the points have {d} columns "
                f"({', '.join(self._table.names[:12])}). Choose among them with columns=."
            )
        if isinstance(self.points, int) and self.points != point_count:
            raise InputError(
                f"The file has {point_count:,} points, not {self.points:,}; omit points=."
            )
        validate_pool_size(point_count, d)
        if (self.weights or self.offset is not None) and len(self.weights) != d:
            raise InputError(
                f"weights needs a number for each of the {d} coordinates, joined by +, "
                f"as in weights=1+-2; got {len(self.weights)}."
            )
        if self._table is not None:
            return self.replace(d=d)
        return self.replace(points=point_count, d=d, source=self.source or Gaussian())

    def default_players(self) -> int:
        return min(_DEFAULT_PLAYERS, self._shape[0])

    def public(self) -> dict[str, Any]:
        point_count, d = self._shape
        return {"players": self.players, "points": point_count, "d": d}

    def block_size(self) -> int:
        point_count, d = self._shape
        assert self.players is not None
        # Each block reconstructs the hypothesis anew. For a small pool, or in many dimensions,
        # that is most of the work, so more blocks would only repeat it.
        block_count = min(4, -(-point_count // (5000 if d <= 4 else 10**6)))
        return -(-self.players // block_count)

    def draw(self, coins: Coins) -> Pool:
        point_count, d = self._shape
        # Every protocol needs at least two copies of the points, and 16 more bytes per point.
        require_memory(
            16 * point_count * (d + 1),
            f"A pool with points={point_count:,} and d={d:,}",
            "Use fewer points or coordinates.",
        )
        if self._table is not None and self._table.labels is not None:
            return Pool(self._table.values, None, 0.0, self._table.labels)
        generator = coins.generator("pool")
        if self._table is None:
            instance = (self.source or Gaussian()).draw(*self._shape, generator)
        else:
            instance = _draw_median_split(self._table.values, generator)
        if self.weights:
            instance = instance[0], np.array(self.weights), self.offset or 0.0
        points, weights = (np.ascontiguousarray(part, np.float64) for part in instance[:2])
        offset = float(instance[2])
        if points.shape != self._shape or weights.shape != self._shape[1:]:
            raise InputError(
                f"The source must give points of shape {self._shape} and {self._shape[1]} "
                f"weights; got shapes {points.shape} and {weights.shape}."
            )
        if not all(np.isfinite(part).all() for part in (points, weights, offset)):
            raise InputError("The points, the weights and the offset must all be finite numbers.")
        return Pool.from_half_space(points, weights, offset)

    def deal(self, truth: Pool, index: Array, coins: PlayerCoins) -> dict[str, Any]:
        assert self.players is not None
        edges = np.append(index, index[-1] + 1) * len(truth.points) // self.players
        return {"points": Ragged(truth.points[edges[0] : edges[-1]], np.diff(edges))}

    def oracle(self, truth: Pool) -> HalfSpace | LabelColumn:
        if truth.weights is None:
            return LabelColumn(truth.points, truth.labels)
        return HalfSpace.from_weights(truth.weights, truth.offset)

    def resolve_answer(
        self,
        truth: Pool,
        answer: Any,
        state: Array | None,
        is_capped: bool,
        observe: Callable[[Pool], Observation],
    ) -> tuple[Labelling, Sequence[str]]:
        answer, view = require_labelling(answer), PoolView(self.public())
        point_counts = compute_shard_sizes(view, np.arange(view.players))
        labels, notes = read_state_labels(state, point_counts), []
        if labels is None:
            labels = answer.labels(truth.points)
            unsent = find_unsent_labels(truth, point_counts, observe) & (labels != UNDECIDED)
            labels[unsent] = UNDECIDED
            notes.append(
                f"The answer has {unsent.sum():,} labels that do not follow from the messages "
                "that their players received, so they count as unlabelled. Send the labels or "
                "rules, and build the answer from replies.sent."
                if unsent.any()
                else "The players keep no state.labels, so the referee's answer was scored, after "
                "reruns on other labellings found no label that was not sent. Keep state.labels "
                "for an exact score without reruns."
            )
        elif is_capped:
            labels[answer.labels(truth.points) == UNDECIDED] = UNDECIDED
        elif (labels != truth.labels).any() and (labels != answer.labels(truth.points)).any():
            notes.append(
                "The players' state.labels, which are scored, differ from the referee's answer: "
                "some labels were not sent, or not stored."
            )
        return PlayerLabels(values=labels), notes

    def score(self, truth: Pool, answer: Any) -> Metrics:
        labels = require_labelling(answer).labels(truth.points)
        return {
            "wrong_labels": np.count_nonzero(labels == 1 - truth.labels),
            "unlabelled": np.count_nonzero(labels == UNDECIDED),
        }

    def succeeded(self, metrics: Metrics) -> bool:
        return not metrics["wrong_labels"] and not metrics["unlabelled"]

    def cases(self) -> list[Case]:
        # The task allows no wrong label, so one failed trial must disqualify a protocol in `cost`.
        return [Case("", {}, 1e-4)]

    def output(self, truth: Pool, answer: Labelling) -> Array:
        """A label for each row of the pool or file; −1 where there is none."""
        labels = answer.labels(truth.points)
        if self._table is None:
            return labels
        by_row = np.full(len(self._table.complete), UNDECIDED, np.int8)
        by_row[self._table.complete] = labels
        return by_row

    def describe(self, truth: Pool, output: Any) -> list[str]:
        counts = [f"{np.count_nonzero(output == label):,} labelled {label}" for label in (1, 0)]
        if undecided_count := np.count_nonzero(output == UNDECIDED):
            counts.append(f"{undecided_count:,} without a label (-1)")
        preview = " ".join(map(str, output[:24])) + (" ..." if len(output) > 24 else "")
        lines = [", ".join(counts), f"in order: {preview}"]
        if self._table is not None:
            lines.append(f"coordinates: {', '.join(self._table.names[:12])}")
            if self._table.label_description:
                lines.append(f"labels: {self._table.label_description}")
        return lines

    def notes(self, truth: Pool, metrics: Metrics) -> list[str]:
        notes = []
        if metrics["unlabelled"]:
            notes.append(
                f"The run ended with {metrics['unlabelled']:,} points undecided. They have no "
                "label; if rounds= stopped it, raise that."
            )
        if self._table is None:
            return notes
        if dropped_count := np.count_nonzero(~self._table.complete):
            notes.append(f"Rows with a missing value get -1: {dropped_count:,} of them.")
        if truth.weights is None:
            if metrics["wrong_labels"]:
                notes.append(
                    "Inferred labels are right only if a half-space separates the classes, and "
                    "queried ones only if rows with equal coordinates have equal labels."
                )
        elif not self.weights:
            notes.append(
                "The hidden half-space is random; give yours with weights= and offset=, or a "
                "label column with target=."
            )
        elif boundary_count := _count_boundary_points(truth.points, truth.weights, truth.offset):
            notes.append(
                f"Points on the boundary or within rounding error of it: {boundary_count:,}. "
                "Their labels are exact for the numbers as doubles, in which 0.1 + 0.2 exceeds 0.3."
            )
        return notes

    def plot(self, figure: "Figure", truth: Pool, output: Any) -> bool:
        names = [f"x{axis + 1}" for axis in range(min(2, self._shape[1]))]
        if self._table is not None:
            names, output = list(self._table.names), output[self._table.complete]
        plot_pool(figure.subplots(), truth, output, names)
        figure.legend(loc="outside upper center", ncols=4)
        return True


def _count_boundary_points(points: Array, weights: Array, offset: float) -> int:
    return int(
        np.count_nonzero(
            compute_certain_signs(points, [HalfSpace.from_weights(weights, offset).vector]) == 0
        )
    )


def _is_number(value: Any) -> bool:
    try:
        float(str(value))
    except ValueError:
        return False
    return True


def _draw_median_split(points: Array, generator: np.random.Generator) -> Instance:
    """Draw a half-space that splits `points` evenly, with weights scaled to the columns' ranges."""
    with np.errstate(all="ignore"):
        weights = generator.standard_normal(points.shape[1]) / np.ptp(points, axis=0)
        weights[~np.isfinite(weights)] = 0
        return points, weights, -float(np.median(points @ weights))
