"""Least squares in one round."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from protocols.optimization.preconditioning import WeightedProtocol, require_small_matrices
from simulator import (
    Array,
    Batch,
    InputError,
    Link,
    Player,
    Players,
    Reducer,
    codes,
    exchange,
    setting,
)
from simulator.tasks.optimization import OptimizationView, Shard


class LeastSquares(WeightedProtocol):
    """Exact least squares in one round, from each player's triangular QR factor.

    A player factors its block [1, features, y] and sends the r = min(N_m, q) rows of R, where
    q = d + 1: 64(rq − r(r − 1)/2) bits. The referee stacks the factors on a row √(N·l2) per
    feature, factors again and back-substitutes (Demmel et al., 2012). `form=gram` sends AᵀA and
    Aᵀy instead, in 64(d(d + 1)/2 + d) bits, which squares the condition number.

    >>> from simulator import run
    >>> round(run("least-squares", data="longley", l2=0, players=4).output["intercept"], 2)
    -3482258.63
    """

    defaults: ClassVar[dict[str, Any]] = {"loss": "squared"}

    form: Literal["qr", "gram"] = setting("qr", "send the QR factor, or the Gram matrix")
    precision: Literal[64, 32] = setting(64, "bits of each number sent")

    def validate(self, task: OptimizationView) -> None:
        if task.network:
            raise InputError("least-squares fits only a linear model. Omit model=.")
        if task.loss != "squared":
            raise InputError("least-squares needs loss=squared. For other losses use lbfgs.")
        require_small_matrices(self, task)

    def _compute_row_counts(self, task: OptimizationView, sizes: Array) -> Array:
        """The rows of each player's triangle, whose width is d + 1."""
        return np.minimum(sizes, task.d + 1) if self.form == "qr" else task.d * (sizes > 0)

    def get_triangle_code(self, task: OptimizationView, link: Link) -> codes.Code:
        sizes = link.last_up(self.size) if len(link.index) else np.zeros(0, np.int64)
        row_counts = self._compute_row_counts(task, sizes)
        number = codes.Float64() if self.precision == 64 else codes.Float32()
        return codes.List(number, row_counts * (task.d + 1) - row_counts * (row_counts - 1) // 2)

    @exchange(up=get_triangle_code, droppable=True)
    def triangle(self, task: OptimizationView, player: Player) -> list[Array]:
        summaries = map(self._summarize_shard, player.shard)
        return [summary[_create_upper_mask(*summary.shape)] for summary in summaries]

    def _summarize_shard(self, shard: Shard) -> Array:
        shard.count_work(len(shard) * shard.d)
        summary = np.zeros((0, shard.d + 1))
        for design, targets in shard.iterate_chunks():
            block = np.column_stack([np.roll(design, 1, axis=1), targets])
            summary = self._merge_summaries(
                summary, block if self.form == "qr" else block.T[:-1] @ block
            )
        return summary

    def _merge_summaries(self, summary: Array, other: Array) -> Array:
        if self.form == "qr":
            return np.asarray(np.linalg.qr(np.vstack([summary, other]), mode="r"))
        return summary + other if len(summary) else other

    def referee(self, task: OptimizationView, players: Players) -> dict[str, Array]:
        d, sizes = task.d, self.ask_sizes(players)[0]
        summary, rows = players.ask(self.triangle).reduce(_MergedSummaries(self, task, sizes))
        ridge = rows * task.l2 * np.eye(d, d + 1) * (np.arange(d + 1) > 0)
        summary = self._merge_summaries(summary, np.sqrt(ridge) if self.form == "qr" else ridge)
        matrix, right = summary[:d, :d], summary[:d, d]
        matrix = matrix if self.form == "qr" else matrix + np.triu(matrix, 1).T
        return {"direct": np.roll(self._solve_system(matrix, right, players), -1)}

    def _solve_system(self, matrix: Array, right: Array, players: Players) -> Array:
        # Rank is judged with columns of equal length, so that units do not matter.
        lengths = (
            np.linalg.norm(matrix, axis=0) if self.form == "qr" else np.sqrt(matrix.diagonal())
        )
        lengths = np.where(lengths > 0, lengths, 1)
        left = np.ones(len(lengths)) if self.form == "qr" else lengths
        equilibrated = matrix / lengths / left[:, None]
        solution, _, rank, _ = np.linalg.lstsq(equilibrated, right / left, rcond=len(right) * 1e-15)
        if rank == len(right):
            return np.linalg.solve(matrix, right)
        players.note(
            f"The features are collinear (rank {rank} of {len(right)}, with the intercept), so "
            "many models fit equally well and this is one of them. A larger l2= makes it unique."
        )
        return np.asarray(solution / lengths)


@dataclass(frozen=True)
class _MergedSummaries(Reducer):
    """The summary of all replying players' rows, and the number of those rows."""

    protocol: LeastSquares
    task: OptimizationView
    sizes: Array

    def initialize(self) -> tuple[Array, int]:
        return np.zeros((self.task.d, self.task.d + 1)), 0

    def accumulate(self, partial: tuple[Array, int], batch: Batch) -> tuple[Array, int]:
        d, sizes = self.task.d, self.sizes[batch.index]
        is_sent = np.arange(d + 1) < self.protocol._compute_row_counts(self.task, sizes)[:, None]
        mask = _create_upper_mask(d + 1, d + 1)[np.nonzero(is_sent)[1]]
        stacked = np.zeros(mask.shape)
        stacked[mask] = batch.values.items
        summary = stacked if self.protocol.form == "qr" else stacked.reshape(-1, d, d + 1).sum(0)
        return self.merge(partial, (summary, int(sizes.sum())))

    def merge(self, left: tuple[Array, int], right: tuple[Array, int]) -> tuple[Array, int]:
        return self.protocol._merge_summaries(left[0], right[0]), left[1] + right[1]


def _create_upper_mask(rows: int, columns: int) -> Array:
    return np.arange(rows)[:, None] <= np.arange(columns)
