"""signSGD with majority vote."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from protocols.optimization import buffers, step_sizes
from protocols.optimization.compact_downlink import CompactDownlinkMethod
from protocols.optimization.compressors import Compressor, Float32
from protocols.optimization.minibatch_sgd import MinibatchSGD
from protocols.optimization.parts import Aggregator, Feedback
from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.local_updates import BatchSize
from protocols.optimization.pipeline import Pipeline, Schedule
from protocols.optimization.preconditioning import get_initial_model
from protocols.optimization.server import Server
from simulator import Array, Player, Players, codes, exchange, setting
from simulator.tasks.optimization import OptimizationView

# The convergence bound has the sum of the coordinates' curvatures: for a network, this times dL.
_NETWORK_CURVATURE_RATIO = 0.02


class _Signs(Compressor):
    """The sign of each coordinate, with sign(0) = +1: d bits."""

    def write(self, writer: codes.Writer, vectors: Array) -> None:
        writer.write(vectors < 0, 1)

    def read(self, reader: codes.Reader, d: int) -> Array:
        return np.asarray(1 - 2 * reader.read(1, d).astype(reader.dtype))


class SignSGD(CompactDownlinkMethod, MinibatchSGD):
    """signSGD: the signs of each gradient go up, and their majority goes down.

    x ← x − γ_t·sign(Σ sign(g_m)), over the players that have rows. sign(0) is +1 in a gradient, and
    a tied vote is +1 in even rounds and −1 in odd ones. A round costs d bits per player each way.
    With `participation` below 1, the players who are asked get the model instead, in 32d bits. The
    default step is 1/√(dLt), times √F(0) for a loss in the units of the targets. The vote is
    unweighted and biased, so it does not converge to the optimum (Bernstein et al., 2018).

    >>> from simulator import run
    >>> int(run("signsgd", players=10, rounds=1).ledger.by_round("up")[1])
    140
    """

    batch: BatchSize = setting("all", "rows for a gradient, or all", least=1)
    schedule: Schedule | None = setting(
        None, "decay of the step, as for gd; by default sqrt, or constant if step is set"
    )
    server_step: float | None = setting(None, "fixed", listed=False)
    feedback: Feedback | Literal["auto"] = setting("auto", "fixed", listed=False)
    compressor: Compressor = setting(Float32(), "fixed", listed=False)
    aggregator: Aggregator = setting(Mean(), "fixed", listed=False)

    @lru_cache(maxsize=8)  # noqa: B019 - bounded, and protocols are small and immutable
    def get_pipeline(self, task: OptimizationView) -> Pipeline:
        schedule = self.schedule or ("sqrt" if self.step is None else "constant")
        return replace(super().get_pipeline(task), schedule=schedule)

    def compute_default_step(self, pipeline: Pipeline, statistics: step_sizes.Statistics) -> float:
        ratio = _NETWORK_CURVATURE_RATIO if pipeline.task.network else 1.0
        curvature = ratio * (statistics.weights @ statistics.smoothness)
        return 1 / math.sqrt(pipeline.task.d * (curvature or 1.0))

    @exchange(up=codes.Float32(), setup=True)
    def send_initial_loss(self, task: OptimizationView, player: Player) -> Array:
        return self.get_shards(task, player).loss(get_initial_model(task))

    def resolve_steps(
        self, pipeline: Pipeline, players: Players, sizes: Array
    ) -> tuple[float, float]:
        task = pipeline.task
        step, server_step = super().resolve_steps(pipeline, players, sizes)
        if self.step is not None:
            return step, server_step
        if not (task.saturates or task.network):
            # The bound is minimised by √(F(0)/(dLt)), and this F has the units of the targets.
            step *= math.sqrt(abs(players.ask(self.send_initial_loss).mean(sizes))) or 1.0
        return float(players.ask(self.set_step, step).sent), server_step

    def get_player_step(self, pipeline: Pipeline, player: Player) -> float:
        if self.step is not None:
            return super().get_player_step(pipeline, player)
        return float(player.last_down(self.set_step)) * pipeline.compute_decay(player.round)

    def get_update_code(self, task: OptimizationView) -> codes.Code:
        return codes.AsType(_Signs().code(task.d), task.dtype)

    @exchange(down=get_update_code)
    def update_copies(self, task: OptimizationView, player: Player, difference: Any) -> None:
        player.state.copies -= self.get_player_step(self.get_pipeline(task), player) * difference

    def run_rounds(self, pipeline: Pipeline, players: Players, server: Server) -> Iterator[Array]:
        is_shared = pipeline.downlink_mode == "shared"
        server.weights = (server.weights > 0).astype(float)  # Sums of whole votes are exact.
        for round_number in itertools.count(1):
            (query_point,) = server.start_round(round_number)
            message = buffers.extend_message(None if is_shared else query_point, server.buffers)
            sample = self.draw_sample(pipeline, players, round_number)
            if result := server.sum_replies(players.ask(self.work, message, who=sample)):
                vote = np.sign(result[0] + (-0.5 if round_number % 2 else 0.5))
                server.apply_aggregate(vote)
                if is_shared:
                    players.ask(self.update_copies, vote)
            yield server.model
