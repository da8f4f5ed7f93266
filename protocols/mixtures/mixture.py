"""Learning a mixture of k arbitrary distributions from snapshots of 2k − 1 items."""

import math
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from protocols.mixtures.directions import Directions, match_directions
from protocols.mixtures.hull import Hull, count_pairs
from protocols.mixtures.likelihood import Fit, HeadCounts
from protocols.mixtures.snapshots import (
    HeadFormat,
    attach_error_estimate,
    compute_effective_sample_size,
    reject_fit,
    require_aperture,
)
from protocols.round_sizes import validate_first_round_size
from simulator import (
    Array,
    InputError,
    Link,
    Player,
    PlayerCoins,
    Players,
    Protocol,
    Task,
    codes,
    exchange,
    setting,
)
from simulator.tasks.mixtures import Mixture, MixtureView

_MAX_DEFAULT_SNAPSHOTS = 10**7


class MixtureLearner(Protocol[MixtureView]):
    """Learn k distributions on n items: find their hull from pairs, then toss coins along it.

    In round 1, players send two items of a snapshot. Rescaled to be isotropic, the pairs'
    covariance spans the constituents' affine hull, of dimension D < k. The referee broadcasts L
    random directions in it (1 if D = 1, else 3D − 1) as tables of items' head probabilities.
    In round 2, other players toss a coin for each item and count heads. The referee solves for
    k coins in each direction, matches them, fits all directions jointly, and projects the
    constituents onto the simplex.

    For each snapshot of s items, round 1 costs 2⌈log₂ n⌉ bits. In round 2, for the same output:
      heads      L·⌈log₂(s+1)⌉ bits, after a broadcast of L·n·table_bits and its length.
      histogram  L·s·⌈log₂(m+1)⌉ bits for all m snapshots, after the same broadcast.
      raw        s·⌈log₂ n⌉ bits and no broadcast; the referee tosses the coins.

    The constituents may be linearly dependent. With N pairs the error is about 0.5·√(n/N); the
    output has a caveat if the samples were too few for eps.

    >>> from simulator import run
    >>> run("mixture", n=100, k=3, source="collinear", players=200_000).bits.up
    1700000

    After Rabani, Schulman and Swamy (2014). Rescaling items instead of splitting them, the
    rounded tables and the joint fit are departures from them.
    """

    task: ClassVar[str | type[Task]] = "mixture-learning"
    revision: ClassVar[int] = 2
    vectorized = True

    message: Literal["heads", "histogram", "raw"] = setting("heads", "what round 2 sends")
    first_round: int | None = setting(None, "players who send pairs; by default half", least=1)
    table_bits: int = setting(4, "bits for an item's probability of heads", least=1, most=16)

    def players_needed(self, task: MixtureView) -> int:
        snapshots = max(4 * task.k * task.n, 10 * 4**task.k) / task.eps**2
        if task.distinct_pairs is not None:  # More draws from a file add little information.
            snapshots = 4 * task.distinct_pairs
        snapshots = min(round(snapshots), _MAX_DEFAULT_SNAPSHOTS // 2)
        return 2 * max(1, math.ceil(snapshots / task.samples_per_player))

    def validate(self, task: MixtureView) -> None:
        require_aperture(task)
        if task.aperture < 2:
            raise InputError("Round 1 sends pairs, so aperture must be at least 2; got 1.")
        validate_first_round_size(self._get_first_round_size(task), task.players)

    def _get_first_round_size(self, task: MixtureView) -> int:
        return self.first_round or task.players // 2

    def _get_head_format(self, task: MixtureView) -> HeadFormat:
        return HeadFormat(task, self.message == "histogram")

    def get_pair_code(self, task: MixtureView) -> codes.Code:
        return codes.Below(task.n, (task.samples_per_player, 2))

    @exchange(up=get_pair_code, droppable=True)
    def pairs(self, task: MixtureView, player: Player) -> Array:
        return player.samples[:, :, :2]

    def get_table_code(self, task: MixtureView) -> codes.Code:
        return codes.List(codes.UInt(self.table_bits, task.n))

    def get_head_code(self, task: MixtureView, link: Link) -> codes.Code:
        return self._get_head_format(task).get_code(len(link.down))

    @exchange(down=get_table_code, up=get_head_code, droppable=True)
    def heads(self, task: MixtureView, player: Player, tables: Array) -> Array:
        return self._get_head_format(task).build_message(
            self._toss_coins(tables, player.samples, player.public)
        )

    def get_raw_code(self, task: MixtureView) -> codes.Code:
        return codes.Below(task.n, (task.samples_per_player, task.aperture))

    @exchange(up=get_raw_code, droppable=True)
    def raw(self, task: MixtureView, player: Player) -> Array:
        return player.samples

    def _toss_coins(self, tables: Array, snapshots: Array, coins: PlayerCoins) -> Array:
        """Return the heads by player, direction and snapshot. Both sides have the public coins."""
        _, m, s = snapshots.shape
        heads = np.empty((len(snapshots), len(tables), m), np.int64)
        for direction, table in enumerate(tables):
            draws = coins.integers(f"toss {direction}", 2**self.table_bits - 1, m * s)
            heads[:, direction] = np.einsum(
                "pms->pm", draws.reshape(-1, m, s) < table[snapshots], dtype=np.int64
            )
        return heads

    def _count_heads(self, task: MixtureView, players: Players, tables: Array) -> Array:
        second_round_players = range(self._get_first_round_size(task), task.players)
        head_format = self._get_head_format(task)
        if self.message != "raw":
            inbox = players.ask(self.heads, tables, who=second_round_players)
            return head_format.sum_histograms(inbox, len(tables))
        return head_format.count_heads(
            players.ask(self.raw, who=second_round_players),
            len(tables),
            lambda batch: self._toss_coins(tables, batch.values, batch.public),
        )

    def referee(self, task: MixtureView, players: Players) -> Mixture:
        inbox = players.ask(self.pairs, who=range(self._get_first_round_size(task)))
        counts = count_pairs(inbox, task.n)
        if not (pairs := counts.sum()):
            return attach_error_estimate(
                task, players, _make_single_mixture(np.full(task.n, 1 / task.n)), 1.0
            )
        generator = players.private.generator("learn")
        hull = Hull.from_pair_counts(
            counts, compute_effective_sample_size(pairs, task.distinct_pairs), task.k, generator
        )
        distinct_items = task.distinct_snapshots and task.aperture * task.distinct_snapshots
        hull_error = hull.estimate_error(compute_effective_sample_size(2 * pairs, distinct_items))
        if len(hull.axes):
            mixture, coin_error = self._fit_constituents(task, players, hull, generator)
        else:
            mixture, coin_error = _make_single_mixture(hull.mean), 0.0
        mixture = replace(mixture, caveat=_report_rank(task, players, hull))
        if coin_error is None:
            return reject_fit(task, players, mixture)
        if hull.exceeds_max_rank or (task.k > 1 and not len(hull.axes)):
            return mixture
        return attach_error_estimate(task, players, mixture, math.hypot(hull_error, coin_error))

    def _fit_constituents(
        self, task: MixtureView, players: Players, hull: Hull, generator: np.random.Generator
    ) -> tuple[Mixture, float | None]:
        """Run round 2. Return the mixture and its error, which is None if the fit is rejected."""
        directions = Directions.draw(hull, 2**self.table_bits - 1, generator)
        counts = self._count_heads(task, players, directions.tables)
        if not (snapshots := counts[0].sum()):
            return _make_single_mixture(hull.mean), 1.0
        effective_size = compute_effective_sample_size(snapshots, task.distinct_snapshots)
        data = HeadCounts(directions.offsets, directions.slopes, counts / snapshots, effective_size)

        def sample_points(shape: tuple[int, ...]) -> Array:
            return generator.normal(0, math.sqrt(hull.variances.mean()), shape)

        def to_mixture(fit: Fit) -> Mixture:
            return Mixture(fit.weights, hull.compute_constituents(fit.points))

        fit = data.fit_mixture(match_directions(data, task.k), sample_points)
        if data.is_fit_rejected(fit):
            return to_mixture(fit), None
        return to_mixture(fit), data.estimate_error(
            fit, task.delta, sample_points, to_mixture, generator
        )


def _make_single_mixture(distribution: Array) -> Mixture:
    return Mixture(np.ones(1), distribution[None])


def _report_rank(task: MixtureView, players: Players, hull: Hull) -> str:
    """Add a note if the hull's dimension is not k − 1, and return the caveat."""
    if hull.exceeds_max_rank:
        players.note(f"The pairs show more than k={task.k} constituents. Try a larger k.")
        return f"more than {task.k} constituents" if task.k > 1 else "more than one constituent"
    if task.k > 1 and not len(hull.axes):
        players.note(
            "The pairs show no difference between constituents, so the answer is their mean. "
            f"Either there is only one, or the samples are too few: n={task.n:,} usually takes "
            f"{100 * task.n:,} independent pairs, and these are worth "
            f"{2 * task.n / hull.noise**2:,.0f}."
        )
        return "one constituent, or too few samples"
    if len(hull.axes) < task.k - 1:
        players.note(
            f"The constituents span {len(hull.axes)} of {task.k - 1} possible dimensions, as far "
            f"as the pairs show. A further difference of about {0.4 * math.sqrt(hull.noise):.2g} "
            "in total variation could go unseen."
        )
    return ""
