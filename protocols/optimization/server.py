"""The referee's half of a first-order round: from decoded messages to the next model."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from protocols.optimization.buffers import split_message
from protocols.optimization.downlink import unpack_vectors
from protocols.optimization.parts import MethodPart, RefereeContext
from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.base import require_shape
from protocols.optimization.pipeline import Pipeline
from protocols.optimization.preconditioning import get_initial_model
from simulator import Array, Coins, Replies, WeightedSum
from simulator.tasks.optimization import Basis


class Server:
    """Holds the model, its buffers and the referee state of every part.

    Args:
        weights: Each player's fraction p_m of the rows.
        basis: The coordinates of the model.
        step, server_step: The step sizes before the schedule.
        setup: By part, its set-up value.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        weights: Array,
        basis: Basis,
        step: float,
        server_step: float,
        setup: Mapping[MethodPart, Any],
        coins: Coins,
    ) -> None:
        self.model = get_initial_model(pipeline.task)
        self.buffers = pipeline.task.initial_buffers if pipeline.task.buffer_count else None
        self._pipeline, self._task, self.weights = pipeline, pipeline.task, weights
        self.basis, self.step, self._coins = basis, step, coins
        self._shrink_factor = pipeline.compressor.get_shrink_factor(pipeline.task.d)
        self._contexts = {
            part: RefereeContext(self._create_state(part), coins, 0, step, server_step, 1.0, setup)
            for part in pipeline.parts
        }
        self._feedback_states: dict[int, SimpleNamespace] = {}
        self._is_mean = type(pipeline.aggregator).aggregate_updates is Mean.aggregate_updates

    def _create_state(self, part: MethodPart) -> SimpleNamespace:
        return SimpleNamespace(**copy.deepcopy(dict(part.declare_referee_state(self._task))))

    def start_round(self, round_number: int) -> list[Array]:
        """Return the vectors to send to the players."""
        pipeline, contexts = self._pipeline, self._contexts
        step = self.step * pipeline.compute_decay(round_number)
        coins = self._coins.fork(round_number)
        for context in contexts.values():
            context.round, context.step, context.private = round_number, step, coins
        optimizer, update = pipeline.server_optimizer, pipeline.local_update
        point = optimizer.get_query_point(self._task, contexts[optimizer], self.model)
        return [point, *update.get_extra_broadcasts(self._task, contexts[update])]

    def finish_round(self, replies: Replies) -> None:
        """Move the model, unless no player with rows replied and the method is not private."""
        pipeline, task, contexts = self._pipeline, self._task, self._contexts
        if privacy := pipeline.privacy:
            coins = contexts[privacy.transform].private
            self.apply_aggregate(privacy.aggregate_replies(replies, coins))
            return
        can_stream = self._is_mean and pipeline.feedback.linear
        result = self._average_replies(replies) if can_stream else self._aggregate_replies(replies)
        if result is None:
            return
        aggregate, *extra_totals = result
        if extra_totals:
            contracted = [self._shrink_factor * total for total in extra_totals]
            update = pipeline.local_update
            update.update_referee_state(task, contexts[update], contracted)
        self.apply_aggregate(aggregate)

    def apply_aggregate(self, aggregate: Array) -> None:
        """Move the model by the aggregated update, through the transforms and the optimiser."""
        pipeline, task, contexts = self._pipeline, self._task, self._contexts
        update, optimizer = pipeline.local_update, pipeline.server_optimizer
        for transform in reversed(pipeline.transforms):
            aggregate = transform.transform_aggregate(task, contexts[transform], aggregate)
            aggregate = require_shape(transform.transform_aggregate, aggregate, (task.d,))
        change = -contexts[update].step * aggregate if update.returns_gradient else aggregate
        change = change.astype(task.dtype, copy=False)
        model = optimizer.update_model(task, contexts[optimizer], self.model, change)
        model = require_shape(optimizer.update_model, model, (task.d,))
        self.model = model.astype(task.dtype, copy=False)

    def _compute_sampling_factor(self, reply_count: int, replied_weight: float) -> float:
        aggregator = self._pipeline.aggregator
        mean = aggregator if isinstance(aggregator, Mean) else Mean()
        return float(mean.compute_sampling_factor(reply_count / len(self.weights), replied_weight))

    def sum_replies(self, replies: Replies) -> tuple[Any, float] | None:
        """Sum the replies to `work`, and replace the buffers by their weighted mean.

        Returns:
            Σ p_m·message, with a sum for each field of a record, and the factor that makes it an
            estimate of the sum over all players; None if no player replied.
        """
        totals, replied_weight = replies.reduce(WeightedSum(self.weights))
        if totals is None:
            return None
        totals, buffer_total = split_message(self._task, totals)
        self._update_buffers(buffer_total, replied_weight)
        return totals, self._compute_sampling_factor(replies.count, replied_weight)

    def _update_buffers(self, total: Array | None, replied_weight: float) -> None:
        if total is not None and replied_weight:
            self.buffers = (total / replied_weight).astype(np.float32)

    def _average_replies(self, replies: Replies) -> list[Array] | None:
        """Return the estimated mean update and the extra totals, holding one block at a time."""
        if (result := self.sum_replies(replies)) is None:
            return None
        feedback, (total, *extra_totals) = self._pipeline.feedback, unpack_vectors(result[0])
        context = self._contexts[feedback]
        context.sampling_factor = result[1]
        return [
            feedback.recover_update(self._task, context, total, self._shrink_factor),
            *extra_totals,
        ]

    def _aggregate_replies(self, replies: Replies) -> list[Array] | None:
        """Like `_average_replies`, for parts that need each player's vector."""
        batch, aggregator = replies.collect(), self._pipeline.aggregator
        weights = self.weights[batch.index]
        has_rows = weights > 0
        if not has_rows.any():
            return None
        factor = self._compute_sampling_factor(len(weights), weights.sum())
        messages, buffers = split_message(self._task, batch.values)
        self._update_buffers(None if buffers is None else weights @ buffers, weights.sum())
        decoded, *extras = (vectors[has_rows] for vectors in unpack_vectors(messages))
        updates = np.array(list(map(self._recover_update, batch.index[has_rows].tolist(), decoded)))
        weights, context = weights[has_rows], self._contexts[aggregator]
        aggregate = aggregator.aggregate_updates(self._task, context, updates, factor * weights)
        aggregate = require_shape(aggregator.aggregate_updates, aggregate, (self._task.d,))
        # The extras must sum exactly as the players' own copies do, so they bypass the aggregator.
        return [aggregate, *(weights @ vectors for vectors in extras)]

    def _recover_update(self, player_index: int, decoded: Array) -> Array:
        feedback = self._pipeline.feedback
        if player_index not in self._feedback_states:
            self._feedback_states[player_index] = self._create_state(feedback)
        context = replace(self._contexts[feedback], state=self._feedback_states[player_index])
        update = feedback.recover_update(self._task, context, decoded, self._shrink_factor)
        return require_shape(feedback.recover_update, update, (self._task.d,))
