"""The affine hull of a mixture's constituents, from pairs of items that share a constituent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator import Array, Replies, project_onto_simplex

# In units of √(2n/pairs), noise eigenvalues stay below about 1.
_SIGNAL_THRESHOLD, _NOISE_THRESHOLD = 1.5, 1.0
_MAX_DENSE_SIZE = 200
_PAIRS_PER_PASS = 2**20


def count_pairs(inbox: Replies, n: int) -> Any:
    """Return the sparse n × n counts of the pairs along the messages' last axis."""
    from scipy.sparse import csr_array

    if n * n <= _PAIRS_PER_PASS:
        counts = inbox.counts(n * n, lambda batch: batch.values[..., 0] * n + batch.values[..., 1])
        return csr_array(counts.reshape(n, n), dtype=float)

    # Most pairs are now distinct, so their counts are no smaller than the messages.
    def count_batches(pending: list[Array]) -> Any:
        first, second = np.concatenate([np.zeros((0, 2), np.int32), *pending]).T
        return csr_array((np.ones(len(first)), (first, second)), shape=(n, n))

    total, pending = count_batches([]), []
    for batch in inbox:
        pending.append(batch.values.reshape(-1, 2).astype(np.int32))
        if len(pending) * len(pending[0]) >= _PAIRS_PER_PASS:
            total, pending = total + count_batches(pending), []
    return total + count_batches(pending)


@dataclass(frozen=True)
class Hull:
    """The constituent at the point y is mean + scale ⊙ (y @ axes).

    Attributes:
        scale: The mean plus 0.1/n. Dividing item i by √scale[i] has the effect of splitting it
            into n·mean[i] equal copies, which makes the mixture isotropic.
        variances: The variance of the constituents' points along each axis.
        next_variance: The same for the first axis that was omitted.
        noise: √(2n/pairs), about the largest variance that sampling noise produces.
    """

    mean: Array
    scale: Array
    axes: Array
    variances: Array
    next_variance: float
    noise: float

    @classmethod
    def from_pair_counts(
        cls, counts: Any, pairs: float, k: int, generator: np.random.Generator
    ) -> "Hull":
        """Estimate the hull from the result of `count_pairs`, of effective sample size `pairs`."""
        n = counts.shape[0]
        joint = (counts + counts.T) / (2 * counts.sum())
        mean = joint.sum(axis=1)
        scale, observed_items = mean + 0.1 / n, np.flatnonzero(mean)
        root = np.sqrt(scale[observed_items])
        whitened = (joint[observed_items][:, observed_items] / root / root[:, None]).tocsr()
        values, vectors = _compute_top_eigenpairs(
            whitened, mean[observed_items] / root, k, generator
        )
        noise = math.sqrt(2 * n / pairs)
        rank = np.count_nonzero(values[: k - 1] > _SIGNAL_THRESHOLD * noise)
        axes = np.zeros((rank, n))
        axes[:, observed_items] = vectors[:, :rank].T / root
        return cls(mean, scale, axes, values[:rank], float(np.append(values, 0)[rank]), noise)

    @property
    def exceeds_max_rank(self) -> bool:
        """Whether the constituents clearly span more dimensions than k of them can."""
        return self.next_variance > _SIGNAL_THRESHOLD * self.noise

    def compute_constituents(self, points: Array) -> Array:
        return project_onto_simplex(self.mean + self.scale * (points @ self.axes))

    def estimate_error(self, item_count: float) -> float:
        """Estimate the total variation from a constituent to the hull, given `item_count` items.

        Item i's noise is normal, with variance mean[i] times (1/item_count, from the mean, plus
        1/(2·pairs·variance) from each axis). An omitted axis whose variance v is above the noise
        adds up to 0.4·√v.
        """
        per_axis = self.noise**2 / (4 * len(self.mean))
        variance = 1 / item_count + per_axis * np.sum(1 / self.variances)
        sampling_error = np.sqrt(self.mean * variance / (2 * math.pi)).sum()
        omitted_variance = (
            self.next_variance if self.next_variance > _NOISE_THRESHOLD * self.noise else 0
        )
        return math.hypot(sampling_error, 0.4 * math.sqrt(omitted_variance))


def _compute_top_eigenpairs(
    joint: Any, mean: Array, count: int, generator: np.random.Generator
) -> tuple[Array, Array]:
    """Return the `count` largest eigenpairs of the covariance joint − mean·meanᵀ."""
    if len(mean) <= _MAX_DENSE_SIZE:
        values, vectors = np.linalg.eigh(joint.toarray() - np.outer(mean, mean))
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        covariance = LinearOperator(
            joint.shape, lambda v: joint @ v - mean * (mean @ v), dtype=float
        )
        start = generator.normal(size=len(mean))
        values, vectors = eigsh(covariance, count, which="LA", v0=start, tol=1e-2)
    order = np.argsort(-values)[:count]
    return values[order], vectors[:, order]
