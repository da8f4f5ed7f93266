"""The empirical total variation tester."""

import numpy as np

from protocols.testing.additive import AdditiveTester
from simulator import Array
from simulator.tasks.testing import UniformityView


class TVTest(AdditiveTester):
    """Players send their samples; the referee measures how far their frequencies are from uniform.

    The statistic is Σ |n·N − m| over the counts N: the empirical total variation distance, scaled
    to an integer. With at most n samples it depends only on how many elements are unseen.

    Cost: ⌈log₂ n⌉ bits a sample, for slightly more samples than collision-test needs.

    >>> from simulator import run
    >>> run(TVTest, source="zipf").output
    'far'
    """

    def compute_required_samples(self, task: UniformityView) -> float:
        # Absolute deviations are less efficient than squares, by √(π − 2) for normal counts.
        return 1.07 * super().compute_required_samples(task)

    def compute_terms(self, counts: Array, n: int, sample_count: int | Array) -> Array:
        return np.asarray(np.abs(counts * float(n) - sample_count))
