"""Distinguishing the uniform distribution from those at distance at least eps in L1."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.core.task import Case, Metrics
from simulator.errors import InputError, RunError
from simulator.tasks.sampling import Distribution, Sampling, SamplingView
from simulator.tasks.sources import Hard
from simulator.tasks.sparse_source import Sparse, compute_min_lowered_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNIFORM, FAR = "uniform", "far"
# Distances are sums of floats, and the hard source lies exactly on the boundary.
_ROUNDING_TOLERANCE = 1e-12


class UniformityView(SamplingView):
    """The public settings of the testing task."""

    alpha: float
    beta: float


def compute_collision_samples(n: int, eps: float, alpha: float, beta: float) -> float:
    """Return the sample size for a collision test of level alpha and power 1 − beta on `hard`.

    Pearson's statistic is then about χ² with noncentrality m·eps². The last factor allows for the
    greater variance of collisions on a far source.
    """
    from scipy.special import chdtri, chndtrinc

    noncentrality = float(chndtrinc(chdtri(n - 1, alpha), n - 1, beta))
    return max(2, noncentrality / eps**2 * (1 + eps**2 / 4))


class HypothesisTesting(Sampling):
    """The base of tasks that decide whether the source is a null distribution or eps from it.

    A distribution that is neither has no wrong answer: both count as correct, and the result says
    so.
    """

    headline: ClassVar[str] = "error"
    hypothesis: ClassVar[Literal["uniformity", "identity", "closeness"]] = "uniformity"
    # The answer that accepts the null hypothesis, and the name of its distribution in notes.
    null_answer: ClassVar[str] = UNIFORM
    null_name: ClassVar[str] = UNIFORM

    eps: float = setting(0.1, "L1 distance from uniform that must be detected", least=1e-9, most=2)
    alpha: float = setting(0.05, "allowed probability of a false alarm", least=1e-6, below=0.5)
    beta: float = setting(
        0.05, "allowed probability of missing a far source", least=1e-9, below=0.5
    )

    def get_default_gamma(self) -> float:
        return self.eps

    def _validate_size(self) -> None:
        if self.size < 2:
            raise InputError("Every distribution on one element is uniform; n must be at least 2.")

    def default_players(self) -> int:
        samples = compute_collision_samples(self.size, self.eps, self.alpha, self.beta)
        return math.ceil(samples / self.samples_per_player)

    def get_null_probabilities(self, truth: Distribution) -> Array | float:
        """Return the probabilities of the elements under the null hypothesis."""
        return 1 / self.size

    def _get_expected_answer(self, distance: float) -> str | None:
        if distance == 0:
            return self.null_answer
        return FAR if distance >= self.eps - _ROUNDING_TOLERANCE else None

    def _compute_distance(self, truth: Distribution) -> float:
        distance = float(np.abs(truth.probabilities - self.get_null_probabilities(truth)).sum())
        return distance if distance > _ROUNDING_TOLERANCE else 0.0

    def score(self, truth: Distribution, answer: Any) -> Metrics:
        if not isinstance(answer, str) or answer not in (self.null_answer, FAR):
            raise RunError(f'A tester must answer "{self.null_answer}" or "far"; got {answer!r}.')
        distance = self._compute_distance(truth)
        correct = self._get_expected_answer(distance) in (answer, None)
        return {"correct": correct, "error": int(not correct), "l1_distance": distance}

    def succeeded(self, metrics: Metrics) -> bool:
        return bool(metrics["correct"])

    def notes(self, truth: Distribution, metrics: Metrics) -> list[str]:
        notes, distance = super().notes(truth, metrics), metrics["l1_distance"]
        if self._get_expected_answer(distance) is None:
            notes.append(
                f"The source is {distance:.3g} from {self.null_name}: neither {self.null_answer} "
                f"nor eps={self.eps:g} away. Either answer counts as correct."
            )
        return notes

    def format_verdict(self, truth: Distribution, output: str) -> str:
        """Return the title of a plot."""
        distance = self._compute_distance(truth)
        return f"Answer: {output}. True distance {distance:.3g}, eps = {self.eps:g}"


class UniformityTesting(HypothesisTesting):
    """Decide whether the players' distribution is uniform or at least eps from it.

    The answer is "uniform" or "far". A distribution that is neither has no wrong answer: both
    count as correct, and the result says so.
    """

    def settled(self) -> Self:
        task = super().settled()
        task._validate_size()
        if isinstance(task.source, Sparse) and task.source.gamma is None:
            return task.replace(source=task.source.replace(gamma=self.eps))
        return task

    def cases(self) -> list[Case]:
        """Return the uniform source, and far sources that each expose one kind of partial test."""
        n, lowered_count = self.size, compute_min_lowered_count(self.size, self.eps)
        far_settings: dict[str, dict[str, Any]] = {
            # These leave most elements at 1/n, for testers that read only some elements.
            "sparse": {},
            "sparse range": {"source.layout": "consecutive"},
            "sparse alternate": {"source.layout": "alternate"},
            # Probability stays within residue classes, for testers that read only low bits.
            "opposite ranges": {
                "source.layout": "opposite",
                "source.raised": max(1, min(lowered_count, n - lowered_count)),
            },
            # These are for testers that look only for a deficit, or only for an excess.
            "one heavy element": {"source.lowered": n - 1},
            "missing elements": {"source.raised": max(1, n - lowered_count)},
        }
        cases = [Case("uniform", {"source": "uniform"}, self.alpha)]
        if self.eps <= Hard.get_max_gamma(n):
            cases.append(Case("hard", {"source": "hard"}, self.beta))
        return cases + [
            Case(name, {"source": "sparse", **settings}, self.beta)
            for name, settings in far_settings.items()
        ]

    def plot(self, figure: "Figure", truth: Distribution, output: str) -> bool:
        axes = figure.subplots()
        self.plot_probabilities(axes, truth, None)
        axes.axhline(1 / self.size, linestyle="--", linewidth=1, label="uniform", zorder=4)
        axes.set_title(self.format_verdict(truth, output))
        figure.legend(loc="outside lower center", ncols=2)
        return True
