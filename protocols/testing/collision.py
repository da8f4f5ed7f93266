"""The collision tester."""

import numpy as np

from protocols.testing.additive import AdditiveTester
from simulator import Array


class CollisionTest(AdditiveTester):
    """Players send their samples; too many equal pairs mean that the source is far from uniform.

    The statistic Σ N(N − 1)/2 over the counts N has mean C(m, 2)·‖p‖², which is least for the
    uniform distribution. It is Pearson's χ², rescaled.

    Cost: ⌈log₂ n⌉ bits a sample. About 5·√n/eps² samples give errors of 5% each way, which is the
    best order (Canonne, 2022, Theorem 2.1).

    >>> from simulator import run
    >>> run(CollisionTest, source="zipf").output
    'far'
    """

    def compute_terms(self, counts: Array, n: int, sample_count: int | Array) -> Array:
        return np.asarray(counts * (counts - 1.0) / 2)
