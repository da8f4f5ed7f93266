"""PowerSGD: low-rank updates from one step of power iteration, with error feedback."""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from protocols.optimization import buffers
from protocols.optimization.compact_downlink import CompactDownlinkMethod
from protocols.optimization.compressors import Compressor, Float32
from protocols.optimization.local_sgd import LocalSGD
from protocols.optimization.low_rank import Factorization
from protocols.optimization.parts import Feedback, LocalUpdate, PlayerContext
from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.feedback import EF14
from protocols.optimization.parts.local_updates import BatchSize, Gradient, LocalSteps
from protocols.optimization.pipeline import Pipeline
from protocols.optimization.server import Server
from simulator import Array, InputError, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView


def _create_code(task: OptimizationView, compressor: Compressor, size: int) -> codes.Code:
    return codes.AsType((compressor if size else Float32()).code(size), task.dtype)


class PowerSGD(CompactDownlinkMethod, LocalSGD):
    """PowerSGD: each tensor of an update is sent as two factors of rank r, with error feedback.

    M_m is a tensor of the update plus the error e_m, as an a × b matrix. Up goes M_m·Q, and down
    goes P, an orthonormal basis of the weighted mean. Up goes Q_m = M_mᵀP. The aggregate is PQᵀ
    for the weighted mean Q, which starts the next round, and e_m = M_m − PQ_mᵀ. A tensor costs
    32r(a + b) bits each way, or 32ab if that is no more. With `participation` below 1, the players
    who are asked also get the model, in 32d bits. The update is a gradient, or with `local_steps`
    or `local_epochs` that of `local-sgd`. Default steps are those without compression (Vogels et
    al., 2019).

    >>> from simulator import run
    >>> result = run("powersgd", data="wine", players=1, rounds=1)
    >>> int(result.ledger.by_round("up")[1]) == 32 * 2 * (3 + 14)
    True
    """

    rank: int = setting(2, "rank r of the factors", least=1)
    local_steps: int = setting(1, "steps K that a player takes in a round", least=1, most=10**6)
    batch: BatchSize = setting("all", "rows for a gradient, or all", least=1)
    compressor: Compressor = setting(Float32(), "code of the players' factors")
    feedback: Feedback | Literal["auto"] = setting(EF14(), "fixed", listed=False)

    def create_local_update(self, task: OptimizationView) -> LocalUpdate:
        settings = self.get_local_settings()
        if self.local_steps == 1:
            if not (self.local_epochs or self.local_momentum or self.weight_decay):
                return Gradient(batch=self.batch)
            if self.local_epochs:
                del settings["local_steps"]
        return LocalSteps(**settings)

    def validate(self, task: OptimizationView) -> None:
        super().validate(task)
        aggregator = self.aggregator
        if type(aggregator).aggregate_updates is not Mean.aggregate_updates:
            raise InputError(
                f"{self.get_name()} averages factors, so aggregator must be mean or "
                f"normalized-mean; got {aggregator.get_name()}."
            )

    @lru_cache(maxsize=8)  # noqa: B019 - bounded, and protocols are small and immutable
    def get_pipeline(self, task: OptimizationView) -> Pipeline:
        pipeline = super().get_pipeline(task)
        if self.compressor.is_rounding_only or self.schedule or self.step is not None:
            return pipeline
        # Unlike the low-rank errors, those of a lossy code do not cancel in the mean.
        return replace(pipeline, schedule="gradual")

    @lru_cache(maxsize=8)  # noqa: B019
    def get_factorization(self, task: OptimizationView) -> Factorization:
        return Factorization(task, self.rank)

    def _get_shrink_factor(self, task: OptimizationView) -> float:
        return self.compressor.get_shrink_factor(self.get_factorization(task).right_size)

    # The first exchange is `work`: the model and Q go down unless players have them, M_m·Q goes up.

    def get_broadcast_code(self, task: OptimizationView) -> codes.Code:
        sizes = task.d, self.get_factorization(task).factor_size
        return codes.Record(*(_create_code(task, self.downlink, size) for size in sizes))

    def get_update_code(self, task: OptimizationView) -> codes.Code:
        return _create_code(task, self.compressor, self.get_factorization(task).left_size)

    def open_round(self, pipeline: Pipeline, player: Player, received: Any) -> PlayerContext:
        context = super().open_round(pipeline, player, received)
        if pipeline.downlink_mode == "shared" and player.round > 1:
            context.broadcast += (player.last_down(self.update_copies),)
        return context

    def send_updates(self, pipeline: Pipeline, context: PlayerContext, updates: Array) -> Array:
        task, factorization = pipeline.task, self.get_factorization(pipeline.task)
        right = context.broadcast[1] if len(context.broadcast) > 1 else None
        warm_start = factorization.create_warm_start(right, task.coins.fork("Q", context.round))
        context.state.memory += updates
        return factorization.compute_left_vectors(context.state.memory, warm_start)

    # The second exchange: P goes down and Q_m goes up.

    def get_basis_vector_code(self, task: OptimizationView) -> codes.Code:
        return _create_code(task, self.downlink, self.get_factorization(task).left_size)

    def get_right_factor_code(self, task: OptimizationView) -> codes.Code:
        return _create_code(task, self.compressor, self.get_factorization(task).right_size)

    def get_step_code(self, task: OptimizationView) -> codes.Code:
        return _create_code(task, self.downlink, self.get_factorization(task).right_size)

    @exchange(down=get_basis_vector_code, keep=True)
    def receive_left_factors(self, task: OptimizationView, player: Player, left: Array) -> None:
        """Players keep P."""

    @exchange(up=get_right_factor_code)
    def send_right_factors(
        self, task: OptimizationView, player: Player
    ) -> Generator[Array, Array, None]:
        factorization = self.get_factorization(task)
        left = player.last_down(self.receive_left_factors)
        decoded = yield factorization.compute_right_vectors(player.state.memory, left)
        contracted = self._get_shrink_factor(task) * decoded
        player.state.memory -= factorization.expand_factors(left, contracted)

    @exchange(down=get_step_code, keep=True)
    def update_copies(self, task: OptimizationView, player: Player, difference: Any) -> None:
        left = player.last_down(self.receive_left_factors)
        player.state.copies += self.get_factorization(task).expand_factors(left, difference)

    def run_rounds(self, pipeline: Pipeline, players: Players, server: Server) -> Iterator[Array]:
        task, factorization = pipeline.task, self.get_factorization(pipeline.task)
        if not factorization.left_size:
            players.note(
                f"No tensor of this model is shorter as factors of rank {self.rank}, so all are "
                "sent whole."
            )
        is_shared = pipeline.downlink_mode == "shared"
        right = np.zeros(factorization.right_size, task.dtype)
        for round_number in itertools.count(1):
            (query_point,) = server.start_round(round_number)
            message = None if is_shared else (query_point, right[: factorization.factor_size])
            sample = self.draw_sample(pipeline, players, round_number)
            previous_model = server.model
            left, right = self._exchange_factors(pipeline, players, server, message, sample)
            if is_shared:
                # The step is PQᵀ times the step sizes, which the players need not know.
                scaled = factorization.compute_right_vectors(server.model - previous_model, left)
                scaled = players.ask(self.update_copies, scaled).sent
                server.model = previous_model + factorization.expand_factors(left, scaled)
            yield server.model

    def _exchange_factors(
        self, pipeline: Pipeline, players: Players, server: Server, message: Any, sample: Any
    ) -> tuple[Array, Array]:
        """Run both exchanges and move the model. Return P as the players decoded it, and Q."""
        task, factorization = pipeline.task, self.get_factorization(pipeline.task)
        replies = players.ask(
            self.work, buffers.extend_message(message, server.buffers), who=sample
        )
        # A player that drops out of the first exchange is not asked in the second.
        respondents = replies.stored().collect().index if task.dropout else sample
        result = server.sum_replies(replies)
        total, sampling_factor = result or (np.zeros(factorization.left_size), 0.0)
        recipients = None if pipeline.downlink_mode == "shared" else respondents
        left = factorization.orthonormalize_columns(total)
        left = players.ask(self.receive_left_factors, left, who=recipients).sent
        right = players.ask(self.send_right_factors, who=respondents).sum(server.weights)
        right = sampling_factor * self._get_shrink_factor(task) * right
        if result is not None:
            server.apply_aggregate(factorization.expand_factors(left, right))
        return left, right
