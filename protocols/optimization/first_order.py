"""The one first-order protocol, of which `gd`, `local-sgd`, `scaffold` and the rest are presets.

model → downlink → local update → transforms → feedback → compressor
                                                              ↓ bits
model ← server optimiser ← transforms ← aggregator ← feedback ← decoder
"""

import itertools
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from protocols.optimization import buffers, step_sizes
from protocols.optimization.compressors import Compressor
from protocols.optimization.downlink import Downlink, pack_vectors, unpack_vectors
from protocols.optimization.first_order_settings import FirstOrderSettings
from protocols.optimization.parts import MethodPart, PlayerContext
from protocols.optimization.parts.aggregators import RobustAggregator
from protocols.optimization.parts.base import (
    call_player_hook,
    compute_player_vectors,
    require_shape,
)
from protocols.optimization.pipeline import Pipeline
from protocols.optimization.preconditioning import get_initial_model
from protocols.optimization.server import Server
from simulator import Array, InputError, Player, Players, codes, exchange
from simulator.tasks.optimization import OptimizationView


def _create_vector_code(task: OptimizationView, compressor: Compressor, count: int) -> codes.Code:
    code = compressor.code(task.d)
    code = code if count == 1 else codes.Record(*[code] * count)
    return code if task.dtype == "float64" else codes.AsType(code, task.dtype)


class FirstOrder(FirstOrderSettings):
    """A model goes down and an update comes up, through parts that settings can replace."""

    def reply(self, task: OptimizationView, player: PlayerContext, x: Array) -> Array:
        """Return the update of each player of a block, given the model. A subclass may wrap it."""
        update = self.get_pipeline(task).local_update
        return compute_player_vectors(update, update.compute_update, task, player, x)

    def state(self, task: OptimizationView) -> dict[str, Any]:
        return self.get_pipeline(task).declare_player_state()

    def validate(self, task: OptimizationView) -> None:
        if privacy := self.get_pipeline(task).privacy:
            hooks = "referee", "run_rounds", "draw_sample", "choose_work_step"
            if any(getattr(type(self), hook) is not getattr(FirstOrder, hook) for hook in hooks):
                raise InputError(
                    f"{self.get_name()} cannot take transform={privacy.transform.get_name()}: the "
                    "guarantee does not cover its own rounds. Use local-sgd or gd."
                )
        super().validate(task)

    # Set-up.

    @exchange(up=codes.Float32(), setup=True)
    def row_smoothness(self, task: OptimizationView, player: Player) -> Array:
        return self.get_shards(task, player).compute_row_smoothness()

    @exchange(up=codes.Float32(), setup=True)
    def mean_curvature(self, task: OptimizationView, player: Player) -> Array:
        return self.get_shards(task, player).compute_mean_curvature()

    @exchange(down=codes.Float32(), setup=True, keep=True)
    def set_step(self, task: OptimizationView, player: Player, step: float) -> None:
        """Players keep the default step."""

    def get_part_setup_code(self, task: OptimizationView) -> codes.Code:
        return codes.Record(*self.get_pipeline(task).setup_codes.values())

    @exchange(up=get_part_setup_code, setup=True)
    def send_part_setup(self, task: OptimizationView, player: Player) -> tuple[Any, ...]:
        context = self._create_context(task, player, 0.0, (get_initial_model(task),), {})
        messages = []
        for part, code in self.get_pipeline(task).setup_codes.items():
            values = call_player_hook(part, part.compute_setup_message, task, context)
            messages.append(values if part.vectorized else code.stack(list(values)))
        return tuple(messages)

    @exchange(down=get_part_setup_code, setup=True, keep=True)
    def receive_part_setup(self, task: OptimizationView, player: Player, values: Any) -> None:
        """Players keep the parts' set-up values."""

    def _exchange_part_setup(self, pipeline: Pipeline, players: Players) -> dict[MethodPart, Any]:
        if not (parts := list(pipeline.setup_codes)):
            return {}
        messages = zip(parts, players.ask(self.send_part_setup).values(), strict=True)
        values = tuple(part.combine_setup_messages(pipeline.task, rows) for part, rows in messages)
        return dict(zip(parts, players.ask(self.receive_part_setup, values).sent, strict=True))

    def _ask_statistics(
        self, pipeline: Pipeline, players: Players, sizes: Array
    ) -> step_sizes.Statistics:
        """Run the exchanges that the default step needs. The settings alone decide which."""
        if pipeline.task.network:
            norms = (
                np.zeros(len(players))
                if pipeline.privacy
                else players.ask(self.smoothness).values()
            )
            return step_sizes.create_network_statistics(pipeline, sizes, norms)
        if pipeline.privacy:
            nominal = np.full(len(players), pipeline.privacy.nominal_smoothness)
            return step_sizes.Statistics(sizes, nominal, nominal, nominal)
        batch = pipeline.local_update.get_batch_size()
        # With batches of one row only R_m matters, and with whole shards only L_m.
        smoothness = players.ask(self.row_smoothness if batch == 1 else self.smoothness).values()
        rows = smoothness if batch in (1, "all") else players.ask(self.row_smoothness).values()
        is_stale = step_sizes.compute_staleness(pipeline) > 0
        curvature = players.ask(self.mean_curvature).values() if is_stale else smoothness
        return step_sizes.Statistics(sizes, smoothness, rows, curvature)

    def compute_default_step(self, pipeline: Pipeline, statistics: step_sizes.Statistics) -> float:
        """Return the step before `step_multiplier` and the schedule, if `step` is not given."""
        return step_sizes.compute_default_step(pipeline, statistics)

    def resolve_steps(
        self, pipeline: Pipeline, players: Players, sizes: Array
    ) -> tuple[float, float]:
        """Return the step and the server step, and send the players a default local step."""
        server_step = pipeline.server_optimizer.get_default_server_step(pipeline.task)
        if self.step is not None:
            return self.step * self.step_multiplier, self.server_step or server_step
        statistics = self._ask_statistics(pipeline, players, sizes)
        default_step = self.compute_default_step(pipeline, statistics)
        step = self.step_multiplier * default_step
        if not pipeline.local_update.returns_gradient:
            step = float(players.ask(self.set_step, step).sent)
            server_step *= step_sizes.compute_server_damping(pipeline, statistics, default_step)
        return step, self.server_step or server_step

    # A round, at the players.

    def get_broadcast_code(self, task: OptimizationView) -> codes.Code:
        pipeline = self.get_pipeline(task)
        return _create_vector_code(task, pipeline.downlink, pipeline.broadcast_count)

    def get_update_code(self, task: OptimizationView) -> codes.Code:
        """Return the code of what `send_updates` sends."""
        pipeline = self.get_pipeline(task)
        count = 1 + pipeline.local_update.extra_message_count
        return _create_vector_code(task, pipeline.compressor, count)

    def get_work_code(self, task: OptimizationView) -> codes.Code | None:
        is_shared = self.get_pipeline(task).downlink_mode == "shared"
        return buffers.extend_code(task, None if is_shared else self.get_broadcast_code(task))

    def get_reply_code(self, task: OptimizationView) -> codes.Code | None:
        return buffers.extend_code(task, self.get_update_code(task))

    @exchange(down=get_broadcast_code)
    def update_copies(self, task: OptimizationView, player: Player, difference: Any) -> None:
        vectors = np.stack(unpack_vectors(difference), axis=-2)
        player.state.copies += self.get_pipeline(task).downlink.get_shrink_factor(task.d) * vectors

    @exchange(down=get_work_code, up=get_reply_code, droppable=True)
    def work(self, task: OptimizationView, player: Player, received: Any = None) -> Any:
        pipeline = self.get_pipeline(task)
        context = self.open_round(pipeline, player, received)
        updates = self.compute_block_updates(pipeline, context, player)
        message = self.send_updates(pipeline, context, updates)
        return (
            buffers.extend_reply(message, context.shard.buffers) if task.buffer_count else message
        )

    def send_updates(self, pipeline: Pipeline, context: PlayerContext, updates: Array) -> Any:
        """Return a block's messages, or a generator that yields them and receives them decoded."""
        if pipeline.sends_plain_updates:
            return updates  # Nothing is remembered, so the players need not decode their messages.
        return self._send_and_remember(pipeline, context, updates)

    def _create_context(
        self, task: OptimizationView, player: Player, step: float, broadcast: Any, setup: Any
    ) -> PlayerContext:
        shards, coins = self.get_shards(task, player), (player.private, player.public)
        return PlayerContext(
            player.index, shards, player.state, *coins, player.round, step, broadcast, setup
        )

    def get_player_step(self, pipeline: Pipeline, player: Player) -> float:
        """Return the step of this round, after the schedule, as the players know it."""
        if self.step is not None:
            step = self.step * self.step_multiplier
        elif pipeline.local_update.returns_gradient:
            step = float("nan")  # Only the referee knows the default step of a gradient method.
        else:
            step = float(player.last_down(self.set_step))
        return step * pipeline.compute_decay(player.round)

    def open_round(self, pipeline: Pipeline, player: Player, received: Any) -> PlayerContext:
        """Return the context of a block's parts, given the downlink of `work`."""
        task = pipeline.task
        received, received_buffers = buffers.split_message(task, received)
        if pipeline.downlink_mode == "direct":
            broadcast = unpack_vectors(received)
        elif pipeline.downlink_mode == "shared":
            broadcast = tuple(player.state.copies[0])  # All have decoded the same differences.
        else:
            self.update_copies(task, player, received)
            broadcast = tuple(player.state.copies.swapaxes(0, 1))
        setup = {}
        if parts := pipeline.setup_codes:
            setup = dict(zip(parts, player.last_down(self.receive_part_setup), strict=True))
        step = self.get_player_step(pipeline, player)
        context = self._create_context(task, player, step, broadcast, setup)
        if task.network:
            context.shard = context.shard.start_training(context.private, received_buffers)
        return context

    def compute_block_updates(
        self, pipeline: Pipeline, context: PlayerContext, player: Player
    ) -> Array:
        """Return the transformed update of each player of a block, honest or not."""
        task = pipeline.task
        if task.byzantine and player.index[-1] >= task.players - task.byzantine:
            return self._compute_attacked_updates(pipeline, context, player)
        return self._compute_updates(pipeline, context)

    def _compute_updates(self, pipeline: Pipeline, context: PlayerContext) -> Array:
        task = pipeline.task
        updates = self.reply(task, context, context.broadcast[0])
        updates = require_shape(self.reply, updates, (len(context), task.d))
        for part in pipeline.transforms:
            updates = compute_player_vectors(part, part.transform_update, task, context, updates)
        return updates

    def _compute_attacked_updates(
        self, pipeline: Pipeline, context: PlayerContext, player: Player
    ) -> Array:
        """Return the updates of a block whose last players, or all, are attackers."""
        task, attack = pipeline.task, pipeline.attack
        assert attack is not None
        honest_count = int(np.searchsorted(context.index, task.players - task.byzantine))
        honest = context.select_players(slice(0, honest_count))
        attackers = context.select_players(slice(honest_count, None))
        updates = [self._compute_updates(pipeline, honest)] if honest_count else []
        if attack.flips_labels:
            flipped = replace(attackers, shard=attackers.shard.flip_labels())
            return np.vstack([*updates, self._compute_updates(pipeline, flipped)])
        shards = player.adversary.honest_shards.with_basis(context.shard.basis)
        index = np.arange(len(shards))
        coins = task.coins.fork("attack", context.round).for_players(index)
        if task.network:
            shards = shards.start_training(coins, attackers.shard.buffers[0])
        observed = None
        for attacker in attackers:
            if observed is None or pipeline.downlink_mode == "individual":
                simulated = replace(
                    attacker, index=index, shard=shards, private=coins, public=coins
                )
                observed = self._compute_updates(pipeline, simulated)[shards.sizes > 0]
            crafted = attack.craft_update(task, attacker, observed)
            updates.append(require_shape(attack.craft_update, crafted, (task.d,)))
        return np.vstack(updates)

    def _send_and_remember(
        self, pipeline: Pipeline, context: PlayerContext, updates: Array
    ) -> Generator[Any, Any, None]:
        task, feedback, update = pipeline.task, pipeline.feedback, pipeline.local_update
        extras = update.compute_extra_messages(task, context, updates)
        message = compute_player_vectors(feedback, feedback.prepare_message, task, context, updates)
        decoded = yield pack_vectors([message, *extras])
        shrink_factor = pipeline.compressor.get_shrink_factor(task.d)
        contracted = [shrink_factor * vectors for vectors in unpack_vectors(decoded)]
        call_player_hook(feedback, feedback.update_memory, task, context, contracted[0])
        update.update_player_state(task, context, contracted)

    # The rounds, at the referee.

    def referee(self, task: OptimizationView, players: Players) -> Iterator[Array]:
        pipeline = self.get_pipeline(task)
        if pipeline.privacy:
            sizes, weights = np.ones(len(players)), np.full(len(players), 1 / len(players))
            players.note(pipeline.privacy.describe_guarantee())
        else:
            sizes, weights = self.ask_sizes(players)
        basis = self.negotiate_basis(task, players, weights)
        step, server_step = self.resolve_steps(pipeline, players, sizes)
        setup = self._exchange_part_setup(pipeline, players)
        self._report_choices(pipeline, players, sizes, step, server_step)
        server = Server(pipeline, weights, basis, step, server_step, setup, players.private)
        for model in self.run_rounds(pipeline, players, server):
            yield basis.to_raw_units(buffers.extend_model(model, server.buffers))

    def run_rounds(self, pipeline: Pipeline, players: Players, server: Server) -> Iterator[Array]:
        """Yield the model after each round, in the coordinates of the players."""
        downlink = Downlink(
            pipeline.task, pipeline.downlink_mode, pipeline.downlink, pipeline.broadcast_count
        )
        for round_number in itertools.count(1):
            steps = self.choose_work_step(pipeline.task, round_number), self.update_copies
            vectors = server.start_round(round_number)
            sample = self.draw_sample(pipeline, players, round_number)
            replies = downlink.send_vectors(players, vectors, server.buffers, sample, *steps)
            server.finish_round(replies)
            yield server.model

    def choose_work_step(self, task: OptimizationView, round_number: int) -> Callable[..., Any]:
        """Return the step that asks for the updates of a round."""
        return self.work

    def draw_sample(self, pipeline: Pipeline, players: Players, round_number: int) -> Any:
        """Return the players to ask in a round, or None for all."""
        if pipeline.privacy:
            return pipeline.privacy.draw_sample(players, round_number)
        return players.sample(pipeline.sample_size) if pipeline.sample_size < len(players) else None

    def _report_choices(
        self, pipeline: Pipeline, players: Players, sizes: Array, step: float, server_step: float
    ) -> None:
        players.report_resolved(
            step=step,
            server_step=server_step,
            schedule=pipeline.schedule,
            feedback=pipeline.feedback.get_name(),
            downlink_mode=pipeline.downlink_mode,
        )
        for name, part in (("transform", self.transform), ("attack", pipeline.attack)):
            players.report_resolved(**{name: "none" if part is None else part.get_name()})
        if isinstance(self.aggregator, RobustAggregator) and np.ptp(sizes[sizes > 0]) > 1:
            players.note(
                f"aggregator={self.aggregator.get_name()} gives every player the same weight, "
                "while the objective weights players by their unequal row counts."
            )
