"""The baseline of active learning."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from simulator import Link, Player, Players, Protocol, codes, exchange
from simulator.tasks.active import UNDECIDED, Labelling, PoolView, compute_shard_sizes


class ActiveSendAll(Protocol[PoolView]):
    """Upload the whole pool, query every label and return the labels: the baseline.

    It takes one round, n label queries and (64d + 1)·n bits under every downlink convention.

    >>> from simulator import run
    >>> run("active-send-all", points=100, d=3).bits.total
    19300
    """

    task = "active-learning"
    vectorized: ClassVar[bool] = True

    def state(self, task: PoolView) -> Mapping[str, Any]:
        return {"labels": np.full(-(-task.points // task.players), UNDECIDED, np.int8)}

    def get_points_code(self, task: PoolView, link: Link) -> codes.Code:
        return codes.List(codes.Float64(task.d), compute_shard_sizes(task, link.index))

    @exchange(up=get_points_code)
    def upload(self, task: PoolView, player: Player) -> Any:
        return player.points

    def get_labels_code(self, task: PoolView, link: Link) -> codes.Code:
        return codes.List(codes.Bit(), compute_shard_sizes(task, link.index))

    @exchange(down=get_labels_code)
    def finish(self, task: PoolView, player: Player, labels: codes.Ragged) -> None:
        point_mask = np.arange(player.state.labels.shape[1]) < labels.counts[:, None]
        player.state.labels[point_mask] = labels.items

    def referee(self, task: PoolView, players: Players) -> Iterator[Labelling]:
        pool = players.ask(self.upload).values()
        labels = players.query_each("label", pool.items)
        replies = players.ask(self.finish, each=codes.Ragged(labels, pool.counts))
        yield Labelling(rest=replies.sent.items)
