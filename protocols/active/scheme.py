"""The learner that turns any active compression scheme into a protocol."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from simulator import Array, Link, Player, Players, Protocol, RunError, codes, exchange, setting
from simulator.tasks.active import (
    UNDECIDED,
    Labelling,
    PoolView,
    Rule,
    apply_rules,
    compute_shard_sizes,
)

# The points T, one per row, and the bits B.
Message = tuple[Any, Any]
Coordinates = Sequence[float] | Array


class Oracle:
    """The referee's queries about the hidden function f. Every call is counted."""

    def __init__(self, players: Players) -> None:
        self._players = players

    def label(self, x: Coordinates) -> int:
        """Return 1 if f(x) ≥ 0, else 0."""
        return int(self._players.query("label", _to_float_list(x)))

    def label_each(self, points: Array) -> Array:
        """Return the `label` of each row of `points`."""
        return self._players.query_each("label", np.asarray(points, np.float64)).astype(np.int64)

    def compare(self, x: Coordinates, y: Coordinates) -> bool:
        """Return whether f(x) ≥ f(y)."""
        return self._players.query("compare", _to_float_list(x), _to_float_list(y))

    def is_nearer(self, x: Coordinates, y: Coordinates, label: int) -> bool:
        """Return whether x is strictly nearer the boundary than y, given that both have `label`."""
        return not (self.compare(x, y) if label else self.compare(y, x))


def _to_float_list(x: Coordinates) -> Any:
    return np.asarray(x, np.float64).tolist()


def _find_distinct(points: Array) -> tuple[Array, Array]:
    """Return the distinct points in lexicographic order, and each point's index among them."""
    return np.unique(points, axis=0, return_inverse=True)


class CompressionScheme(Protocol[PoolView]):
    """Sample undecided points, compress, broadcast, and let every player reconstruct.

    Subclasses define `compress` and `reconstruct`. The rules that `reconstruct` returns must never
    mislabel a point, and must label the whole sample. When at most `sample` points remain
    undecided, they are uploaded and their labels returned.

    >>> from simulator import run
    >>> from simulator.tasks.active import Point
    >>> class SendLabels(CompressionScheme):
    ...     def compress(self, task, sample, oracle, memory):
    ...         return sample, [oracle.label(x) for x in sample]
    ...
    ...     def reconstruct(self, task, points, bits, memory):
    ...         return [Point(label, x) for x, label in zip(points, bits)], None
    >>> run(SendLabels, points=100).metrics["queries"]
    100

    After the active compression schemes of Lovett, Moran and Zhang. Players have no oracle, so
    answers that their reconstructor would ask for go into the message instead.
    """

    task = "active-learning"
    # The last round differs, and players with no undecided points are no longer selected.
    adaptive: ClassVar[bool] = True
    vectorized: ClassVar[bool] = True

    sample: int = setting(40, "undecided points drawn in each round", least=1)

    def compress(self, task: PoolView, sample: Array, oracle: Oracle, memory: Any) -> Message:
        """Query the oracle about a sample, and build the message to broadcast.

        Args:
            task: The public settings.
            sample: Distinct undecided points, one per row, in lexicographic order.
            oracle: Answers label and comparison queries.
            memory: The memory from the previous `reconstruct`; None in the first round.

        Returns:
            A list of points and a list of bits.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define compress(self, task, sample, oracle, memory)"
        )

    def reconstruct(
        self, task: PoolView, points: Array, bits: Array, memory: Any
    ) -> tuple[Sequence[Rule], Any]:
        """Derive labelling rules from a message. The referee and the players all call this.

        Args:
            task: The public settings.
            points: The decoded points of the message, one per row.
            bits: The decoded bits of the message.
            memory: The previous memory, which must not be mutated; None in the first round.

        Returns:
            The rules, and the next memory as plain data.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define reconstruct(self, task, points, bits, memory)"
        )

    def get_sample_size(self, task: PoolView, memory: Any) -> int | None:
        """Return the size of the next sample, or None to query all remaining points."""
        return self.sample

    def label_remaining_points(
        self, task: PoolView, points: Array, oracle: Oracle, memory: Any
    ) -> Array:
        """Return the labels of the last undecided points, which are distinct and sorted."""
        return oracle.label_each(points)

    def state(self, task: PoolView) -> Mapping[str, Any]:
        max_shard_size = -(-task.points // task.players)
        return {"labels": np.full(max_shard_size, UNDECIDED, np.int8), "memory": None}

    def get_points_code(self, task: PoolView, link: Link) -> codes.Code:
        return codes.List(codes.Float64(task.d), link.down)

    @exchange(down=codes.EliasGamma(), up=get_points_code, keep=True, vectorized=False)
    def upload(self, task: PoolView, player: Player, count: int) -> Array:
        """Send `count` undecided points, chosen at random."""
        rows = np.flatnonzero(player.state.labels[: len(player.points)] == UNDECIDED)
        if count < len(rows):
            rows = rows[player.private.subset("sample", len(rows), count)]
        return np.asarray(player.points[rows])

    def get_count_code(self, task: PoolView, link: Link) -> codes.Code:
        return codes.Below(compute_shard_sizes(task, link.index) + 1)

    @exchange(
        down=codes.Record(codes.List(codes.Float64("d")), codes.List(codes.Bit())),
        up=get_count_code,
    )
    def learn(self, task: PoolView, player: Player, message: Message) -> Array:
        """Label what the message implies, and report how many points stay undecided."""
        # All selected players received the same messages, so the block shares one reconstruction.
        rules, memory = self.reconstruct(task, message[0], message[1], player.state.memory[0])
        player.state.memory.fill(memory)
        point_mask = _get_point_mask(player)
        labels = player.state.labels[point_mask]
        rows = np.flatnonzero(labels == UNDECIDED)
        labels[rows] = apply_rules(rules, player.points.items.take(rows, axis=0))
        player.state.labels[point_mask] = labels
        return np.asarray(np.count_nonzero(point_mask & (player.state.labels == UNDECIDED), axis=1))

    def get_labels_code(self, task: PoolView, link: Link) -> codes.Code:
        return codes.List(codes.Bit(), link.last_down(self.upload))

    @exchange(down=get_labels_code)
    def finish(self, task: PoolView, player: Player, labels: codes.Ragged) -> None:
        """Store the labels of the last uploaded points, which were all the undecided ones."""
        player.state.labels[_get_point_mask(player) & (player.state.labels == UNDECIDED)] = (
            labels.items
        )

    def referee(self, task: PoolView, players: Players) -> Iterator[Labelling]:
        oracle, memory = Oracle(players), None
        rules: list[Rule] = []
        undecided_counts = compute_shard_sizes(task, np.arange(task.players))
        generator = players.private.generator("allotment")
        while undecided_count := int(undecided_counts.sum()):
            size, is_active = self.get_sample_size(task, memory), undecided_counts > 0
            if size is None:
                players.note(
                    f"Inference stopped, and the last {undecided_count:,} points were queried."
                )
            if size is None or undecided_count <= size:
                points, inverse = _find_distinct(self._collect_points(players, undecided_counts))
                labels = self.label_remaining_points(task, points, oracle, memory)[inverse.ravel()]
                player_labels = codes.Ragged(labels, undecided_counts[is_active])
                who = _select_players(is_active)
                replies = players.ask(self.finish, each=player_labels, who=who)
                yield Labelling(rules, replies.sent.items)
                return
            sample_counts = generator.multivariate_hypergeometric(undecided_counts, size)
            sample, _ = _find_distinct(self._collect_points(players, sample_counts))
            points, bits = self.compress(task, sample, oracle, memory)
            message = np.reshape(points, (len(points), task.d)), np.asarray(bits)
            replies = players.ask(self.learn, message, who=_select_players(is_active))
            undecided_counts[is_active] = replies.values()
            points, bits = replies.sent
            new_rules, memory = self.reconstruct(task, points, bits, memory)
            if uncovered_count := np.count_nonzero(apply_rules(new_rules, sample) == UNDECIDED):
                raise RunError(
                    f"The rules from reconstruct leave {uncovered_count} of the {len(sample)} "
                    "sample points undecided. A compression scheme must label its whole sample."
                )
            rules = [*rules, *new_rules]
            yield Labelling(rules)

    def _collect_points(self, players: Players, sample_counts: Array) -> Array:
        replies = players.ask(
            self.upload,
            each=sample_counts[sample_counts > 0],
            who=_select_players(sample_counts > 0),
        )
        return np.asarray(replies.values().items)


def _select_players(is_selected: Array) -> Array | None:
    """Return None for all players, since a subset costs one scheduling bit per player."""
    return None if is_selected.all() else is_selected


def _get_point_mask(player: Player) -> Array:
    """Return the mask of the entries of `state.labels` that are not padding."""
    return np.asarray(np.arange(player.state.labels.shape[1]) < player.points.counts[:, None])
