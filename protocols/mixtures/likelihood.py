"""One mixture fitted to the head counts of several directions, by damped Fisher scoring.

Every function works on a stack of fits at once: starting points, or resamples of the data.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from simulator import Array
from simulator.tasks.mixtures import Mixture

_MAX_STEPS = 200
_MIN_BIAS = 1e-6
_RANDOM_STARTS = 20
_RESAMPLES = 20
_ALTERNATIVE_COUNT = 30
# An upper bound on the probability that `is_fit_rejected` rejects a true mixture.
_TEST_LEVEL = 0.01
# Draws plausible points, in an array of the given shape.
PointSampler = Callable[[tuple[int, ...]], Array]


class Fit(NamedTuple):
    """Weights of the shape (…, k), and the constituents' coordinates, (…, k, D)."""

    weights: Array
    points: Array


@dataclass(frozen=True)
class HeadCounts:
    """In direction l, a constituent at the point y is a coin of bias offsets[l] + slopes[l]·y.

    `frequencies[l, x]` is the fraction of the `snapshots` that gave x heads in direction l.
    """

    offsets: Array
    slopes: Array
    frequencies: Array
    snapshots: float

    def fit_mixture(self, start: Fit, sample_points: PointSampler) -> Fit:
        """Return the maximum-likelihood fit, optimised from `start` and from random points."""
        k = len(start.weights)
        perturbed = _perturb_fit(start, sample_points((1, *start.points.shape)))
        weights = [start.weights, *perturbed.weights, *np.full((_RANDOM_STARTS, k), 1 / k)]
        points = [
            start.points,
            *perturbed.points,
            *sample_points((_RANDOM_STARTS, *start.points.shape)),
        ]
        fits, values = self._maximize_likelihood(
            Fit(np.array(weights), np.array(points)), self.frequencies[None]
        )
        best = int(values.argmax())
        return Fit(fits.weights[best], fits.points[best])

    def estimate_error(
        self,
        fit: Fit,
        delta: float,
        sample_points: PointSampler,
        to_mixture: Callable[[Fit], Mixture],
        generator: np.random.Generator,
    ) -> float:
        """Estimate the 1 − delta quantile of the distance from `fit` to the true mixture."""
        mixture = to_mixture(fit)

        def compute_distances(fits: Fit) -> list[float]:
            others = [to_mixture(Fit(*parameters)) for parameters in zip(*fits, strict=True)]
            return list(map(float, mixture.compute_distances(others)))

        resampled = np.quantile(
            compute_distances(self._fit_resamples(fit, sample_points, generator)), 1 - delta
        )
        alternatives = compute_distances(
            self._find_alternative_fits(fit, delta, sample_points, generator)
        )
        # A constituent with less than this weight may be absent from the sample.
        unseen_weight = -math.log(delta) / self.snapshots
        return max(float(resampled), unseen_weight, *alternatives)

    def is_fit_rejected(self, fit: Fit) -> bool:
        """Whether a G-test rejects k coins with shared weights in every direction.

        The biases are fitted again without the constraint of `offsets` and `slopes`, which have
        sampling errors of their own. The statistic is then at most that of the true mixture, which
        is χ² on s degrees of freedom in each direction. Directions use the same snapshots, so the
        threshold treats them as perfectly correlated.
        """
        from scipy.special import chdtri, xlogy

        direction_count, s = len(self.offsets), self.frequencies.shape[1] - 1
        free = replace(self, offsets=np.zeros(direction_count), slopes=np.eye(direction_count))
        biases = (self.offsets + fit.points @ self.slopes.T).clip(2 * _MIN_BIAS, 1 - 2 * _MIN_BIAS)
        start = Fit(fit.weights[None], biases[None])
        (weights, biases), [value] = free._maximize_likelihood(start, self.frequencies[None])
        # A bias of exactly 0 or 1 is out of the optimiser's range, which is no evidence of misfit.
        distances = np.minimum(biases, 1 - biases)[0].clip(_MIN_BIAS, None)
        boundary_loss = s * weights[0] @ np.sum(distances * (distances < 10 * _MIN_BIAS), axis=1)
        divergence = xlogy(self.frequencies, self.frequencies).sum() - value - boundary_loss
        return bool(2 * self.snapshots * divergence > direction_count * chdtri(s, _TEST_LEVEL))

    def _fit_resamples(
        self, fit: Fit, sample_points: PointSampler, generator: np.random.Generator
    ) -> Fit:
        """Return the fits to bootstrap resamples of the head counts."""
        size = max(1, round(self.snapshots))
        counts = generator.multinomial(size, self.frequencies, (_RESAMPLES, len(self.offsets)))
        starts = _perturb_fit(fit, sample_points((_RESAMPLES, *fit.points.shape)))
        return self._maximize_likelihood(starts, counts / size)[0]

    def _find_alternative_fits(
        self, fit: Fit, delta: float, sample_points: PointSampler, generator: np.random.Generator
    ) -> Fit:
        """Return fits with other fixed weights that a likelihood-ratio test cannot reject.

        Resampling misses these when constituents are close: it stays near the first fit.
        """
        observed, (directions, dimension) = self.frequencies[None], self.slopes.shape
        best = self._evaluate_likelihood(
            np.log(fit.weights + 1e-300)[None], fit.points[None], observed
        )[0]
        # At level delta/5, since this is only one source of error. Directions beyond the
        # dimension repeat evidence from the same snapshots.
        deviance = NormalDist().inv_cdf(delta / 10) ** 2 * directions / dimension
        min_value = best - deviance / (2 * self.snapshots)

        weights = generator.dirichlet(np.full(len(fit.weights), 2), _ALTERNATIVE_COUNT)
        starts = Fit(weights, sample_points((_ALTERNATIVE_COUNT, *fit.points.shape)))
        fits, values = self._maximize_likelihood(starts, observed, hold_weights=True)
        weights, points = (part[values >= min_value] for part in fits)
        if not len(weights):
            return Fit(weights, points)
        # Each is then perturbed, about its mean, as far as the test allows.
        perturbations = sample_points(points.shape)
        perturbations -= weights[:, None] @ perturbations
        for step_size in 0.7 ** np.arange(14):
            is_allowed = (
                self._evaluate_likelihood(
                    np.log(weights), points + step_size * perturbations, observed
                )[0]
                >= min_value
            )
            points[is_allowed] += step_size * perturbations[is_allowed]
        return Fit(weights, points)

    def _evaluate_likelihood(
        self, log_weights: Array, points: Array, observed: Array
    ) -> tuple[Array, Array, Array]:
        """Return the penalised log-likelihood, its gradient and the Fisher matrix, in (ln w, y)."""
        from scipy.special import softmax

        fits, k = log_weights.shape
        s = observed.shape[-1] - 1
        heads, coefficients = (
            np.arange(s + 1),
            np.array([float(math.comb(s, x)) for x in range(s + 1)]),
        )
        weights = softmax(log_weights, axis=1)
        unclipped = self.offsets + points @ self.slopes.T  # By fit, constituent and direction.
        biases = unclipped.clip(_MIN_BIAS, 1 - _MIN_BIAS)[..., None]
        excess = unclipped - biases[..., 0]
        binomial = coefficients * np.exp(heads * np.log(biases) + (s - heads) * np.log1p(-biases))
        components = weights[:, :, None, None] * binomial
        model = components.sum(axis=1) + 1e-100
        value = (observed * np.log(model)).sum(axis=(1, 2)) - (excess**2).sum(axis=(1, 2))

        by_weight = components - weights[:, :, None, None] * model[:, None]
        by_bias = (
            components * (heads - s * biases) / (biases * (1 - biases)) * (excess == 0)[..., None]
        )
        by_point = by_bias[:, :, None] * self.slopes.T[:, :, None]
        jacobian = np.hstack(
            [part.reshape(fits, -1, model[0].size) for part in (by_weight, by_point)]
        )
        gradient = (jacobian @ (observed / model).reshape(len(value), -1, 1))[..., 0]
        gradient[:, k:] -= 2 * (excess @ self.slopes).reshape(fits, -1)
        fisher = jacobian / model.reshape(fits, 1, -1) @ jacobian.transpose(0, 2, 1)
        return value, gradient, fisher

    def _maximize_likelihood(
        self, starts: Fit, observed: Array, hold_weights: bool = False
    ) -> tuple[Fit, Array]:
        from scipy.special import softmax

        fits, k = starts.weights.shape
        observed = np.broadcast_to(observed, (fits, *observed.shape[1:]))

        def evaluate_parameters(rows: Array, parameters: Array) -> tuple[Array, Array, Array]:
            return self._evaluate_likelihood(
                parameters[:, :k], parameters[:, k:].reshape(len(parameters), k, -1), observed[rows]
            )

        parameters = np.hstack([np.log(starts.weights + 1e-12), starts.points.reshape(fits, -1)])
        active, damping = np.arange(fits), np.full(fits, 1e-3)
        value, gradient, fisher = evaluate_parameters(active, parameters)
        free = slice(k if hold_weights else 0, None)
        for _ in range(_MAX_STEPS):
            damped = fisher[active] + damping[active, None, None] * np.eye(parameters.shape[1])
            step = np.zeros_like(parameters[active])
            step[:, free] = np.linalg.solve(damped[:, free, free], gradient[active, free, None])[
                ..., 0
            ]
            # A fit has converged when its predicted gain is negligible against the sampling noise.
            is_improving = (step * gradient[active]).sum(axis=1) * self.snapshots > 1e-5
            active, step = active[is_improving], step[is_improving]
            if not len(active):
                break
            candidate = evaluate_parameters(active, parameters[active] + step)
            is_accepted = candidate[0] > value[active]
            accepted_rows = active[is_accepted]
            parameters[accepted_rows] += step[is_accepted]
            value[accepted_rows], gradient[accepted_rows], fisher[accepted_rows] = (
                part[is_accepted] for part in candidate
            )
            damping[active] = np.maximum(damping[active] * np.where(is_accepted, 0.2, 5), 1e-9)
        points = parameters[:, k:].reshape(starts.points.shape)
        return Fit(softmax(parameters[:, :k], axis=1), points), value


def _perturb_fit(fit: Fit, random_points: Array) -> Fit:
    """Return starts near `fit`. Coincident or zero-weight constituents are stationary points."""
    weights = 0.9 * fit.weights + 0.1 / len(fit.weights)
    return Fit(np.tile(weights, (len(random_points), 1)), 0.97 * fit.points + 0.03 * random_points)
