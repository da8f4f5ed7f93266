"""Default step sizes of first-order methods. docs/optimization.md states the formulas."""

from dataclasses import dataclass

import numpy as np

from protocols.optimization.parts.aggregators import Mean
from protocols.optimization.parts.feedback import EF14, EF21, Diana
from protocols.optimization.parts.server_optimizers import Momentum, Nesterov
from protocols.optimization.pipeline import Pipeline
from simulator import Array
from simulator.tasks.optimization import OptimizationView

# A default step is this numerator over a smoothness. Gradient descent is stable below 2/L, and a
# saturating loss attains its bound on the curvature only at the start.
_STEP_NUMERATOR, _SATURATING_STEP_NUMERATOR = 1.5, 1.9
# Smoothness required per round by which a coordinate is stale, in units of the mean curvature. Each
# keeps an isotropic quadratic stable, which is the worst case for a sparsifier.
_EF21_WEIGHT, _EF14_WEIGHT = 0.2, 1.0
_BIASED_DOWNLINK_WEIGHT, _UNBIASED_DOWNLINK_WEIGHT = 2.0, 5.0
# A network's curvature at the start says little about that in training, so its smoothness L is a
# constant, unless large inputs or targets make its gradients large. R is a multiple of L. M is 0,
# since nearly all directions are flat, so the delay of compression does not lower the step.
_MIN_NETWORK_SMOOTHNESS, _ROW_RATIO = 12.0, 8.0
# L per unit of gradient norm. Under batch normalisation large steps shrink the gradients.
_GRADIENT_WEIGHT, _BATCH_NORM_GRADIENT_WEIGHT = 4.0, 0.8


@dataclass(frozen=True)
class Statistics:
    """What each player reports in set-up.

    Attributes:
        sizes: The row count N_m.
        smoothness, row_smoothness: L_m of its objective, and R_m of its worst row.
        mean_curvature: M_m, the curvature along an average coordinate.
    """

    sizes: Array
    smoothness: Array
    row_smoothness: Array
    mean_curvature: Array

    @property
    def weights(self) -> Array:
        return np.asarray(self.sizes / self.sizes.sum())


def create_network_statistics(pipeline: Pipeline, sizes: Array, squared_norms: Array) -> Statistics:
    """Return nominal curvatures for a network, from the squared norms of its rows' gradients."""
    norm = np.sqrt(sizes @ squared_norms / sizes.sum())
    # A batch of one row uses the running statistics, so it is not normalised.
    is_normalized = pipeline.task.buffer_count and pipeline.local_update.get_batch_size() != 1
    weight = _BATCH_NORM_GRADIENT_WEIGHT if is_normalized else _GRADIENT_WEIGHT
    smoothness = np.full(len(sizes), max(_MIN_NETWORK_SMOOTHNESS, weight * norm))
    if pipeline.local_update.returns_gradient:
        # The pooled objective is smoother than one player's, but momentum accumulates the steps.
        optimizer = pipeline.server_optimizer
        smoothness *= (
            4 if isinstance(optimizer, Momentum) else 2 if isinstance(optimizer, Nesterov) else 0.5
        )
    return Statistics(sizes, smoothness, _ROW_RATIO * smoothness, np.zeros(len(sizes)))


def get_step_numerator(task: OptimizationView) -> float:
    return _SATURATING_STEP_NUMERATOR if task.saturates else _STEP_NUMERATOR


def compute_expected_reply_count(task: OptimizationView, sample_size: int) -> float:
    return max(1.0, sample_size * (1 - task.dropout))


def compute_sampled_smoothness(weights: Array, smoothness: Array, reply_count: float) -> float:
    """Return the expected smoothness of the unbiased mean over `reply_count` random players."""
    mean, largest = weights @ smoothness, len(weights) * (weights * smoothness).max()
    return float(mean + _compute_sampling_variance(len(weights), reply_count) * (largest - mean))


def compute_default_step(pipeline: Pipeline, statistics: Statistics) -> float:
    """Return the players' step before `step_multiplier` and the schedule."""
    task, update = pipeline.task, pipeline.local_update
    sizes, weights, smoothness = statistics.sizes, statistics.weights, statistics.smoothness
    batch = update.get_batch_size()
    batch_variance = _compute_sampling_variance(sizes, sizes if batch == "all" else batch)
    batch_excess = batch_variance * np.maximum(statistics.row_smoothness - smoothness, 0)
    # Uncorrected local steps drift in proportion to the step, however the loss saturates.
    drifts = not (update.returns_gradient or update.corrects_drift)
    numerator = _STEP_NUMERATOR if drifts else get_step_numerator(task)
    numerator *= pipeline.server_optimizer.step_factor * update.get_step_factor()
    largest = float((smoothness + batch_excess).max())
    if update.extra_broadcast_count:
        # Local steps amplify the error in a compressed control variate.
        numerator *= max(1 / update.get_step_count(), pipeline.downlink.contraction(task.d))
    if not update.returns_gradient:
        return numerator / (largest + update.get_added_smoothness() or 1.0)
    reply_count = compute_expected_reply_count(task, pipeline.sample_size)
    bound = compute_sampled_smoothness(weights, smoothness, reply_count)
    if isinstance(pipeline.feedback, EF21) and reply_count < task.players:
        bound *= 2  # Stored gradients stand in for absent players, as in SAG and SAGA.
    noise = batch_excess + _get_compression_variance(pipeline) * (smoothness + batch_excess)
    bound += task.players * (weights * noise).max() / reply_count
    if not isinstance(pipeline.aggregator, Mean):
        bound = max(bound, largest)  # The rule may follow any one player, whatever its weight.
    bound = max(bound, compute_staleness(pipeline) * (weights @ statistics.mean_curvature))
    return numerator / float(bound or 1.0)


def compute_server_damping(pipeline: Pipeline, statistics: Statistics, step: float) -> float:
    """Return the factor on the default server step of a method with local steps.

    A local update contracts the error by at most 1, so the mean update has smoothness 1, and the
    terms of a gradient method's default step apply to the server step.
    """
    task, weights = pipeline.task, statistics.weights
    reply_count = compute_expected_reply_count(task, pipeline.sample_size)
    imbalance = task.players * float(weights @ weights)
    bound = 1 + float(_compute_sampling_variance(task.players, reply_count)) * (imbalance - 1)
    bound += _get_compression_variance(pipeline) * imbalance / reply_count
    if isinstance(pipeline.feedback, EF21):
        bound += (task.players / reply_count - 1) / 2  # Old updates stand in for absent players.
    total_step = pipeline.local_update.get_step_count() * step
    mean_contraction = min(1.0, total_step * (weights @ statistics.mean_curvature))
    bound = max(bound, compute_staleness(pipeline) * mean_contraction)
    return float(min(1.0, _STEP_NUMERATOR / bound))


def compute_staleness(pipeline: Pipeline) -> float:
    """Return the weighted number of rounds by which compression delays a coordinate."""
    task, feedback, compressor = pipeline.task, pipeline.feedback, pipeline.compressor
    if task.saturates and pipeline.schedule != "constant":
        return 0.0  # Bounded gradients cannot diverge, and the decay ends any oscillation.
    interval = task.players / compute_expected_reply_count(task, pipeline.sample_size)
    delay, staleness = 1 / compressor.contraction(task.d) - 1, 0.0
    if isinstance(feedback, Diana) and compressor.variance(task.d) is not None:
        pass  # Its estimate is unbiased, so the error is variance and not delay.
    elif isinstance(feedback, EF21):
        staleness += _EF21_WEIGHT * (interval * (1 + delay) - 1)
    elif isinstance(feedback, EF14):
        staleness += _EF14_WEIGHT * interval * delay
    if pipeline.downlink_mode != "direct":
        is_biased = pipeline.downlink.variance(task.d) is None
        weight = _BIASED_DOWNLINK_WEIGHT if is_biased else _UNBIASED_DOWNLINK_WEIGHT
        weight *= interval if pipeline.downlink_mode == "individual" else 1
        staleness += weight * (1 / pipeline.downlink.contraction(task.d) - 1)
    return staleness * pipeline.server_optimizer.compression_delay_factor


def _compute_sampling_variance(population: Array | int, size: Array | float) -> Array:
    """Return (N − b)/(b(N − 1)): the variance of a mean of b of N items, relative to one item."""
    return np.asarray(np.maximum(population - size, 0) / np.maximum(size * (population - 1), 1))


def _get_compression_variance(pipeline: Pipeline) -> float:
    """Return ω, doubled under DIANA, or 0 if the feedback turns the error into delay."""
    variance = pipeline.compressor.variance(pipeline.task.d) or 0.0
    if isinstance(pipeline.feedback, Diana):
        return 2 * variance
    return 0.0 if isinstance(pipeline.feedback, EF14 | EF21) else variance
