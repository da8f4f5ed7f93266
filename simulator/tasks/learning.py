"""Learning a distribution on n elements to within eps in L1."""

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged
from simulator.config.settings import setting
from simulator.core.task import Case, LearningProblem, Metrics
from simulator.errors import RunError
from simulator.tasks.sampling import Distribution, Sampling, SamplingView
from simulator.tasks.sources import Dirichlet, Hard

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LearningView(SamplingView):
    """The public settings of the learning task."""

    delta: float


def compute_required_samples(n: int, eps: float, delta: float) -> float:
    """Return the sample size for L1 error eps with probability 1 − delta, on the uniform source.

    The error is nearly a sum of half-normal terms; its quantile is a normal one, corrected for
    skew. Counts are integers, which can cost up to n/12 samples more.
    """
    if n == 1:
        return 1
    z = -NormalDist().inv_cdf(delta)
    z += (z * z - 1) / (6 * math.sqrt(n - 1))
    root = math.sqrt(2 * (n - 1) / math.pi) + z * math.sqrt(1 - 2 / math.pi)
    return (root / eps) ** 2 + n / 12


def _list_concentrations(eps: float) -> list[float]:
    """Powers of two from 1/8 to at most 2/eps², the concentrations that `cost` searches.

    A draw with concentration a is about 0.8/√a from uniform, so the last is within eps of it.

    >>> _list_concentrations(0.5)
    [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0]
    """
    max_concentration = min(
        2 / eps**2, Dirichlet.fields()["concentration"].meaning.most or math.inf
    )
    return [2.0**power for power in range(-3, math.floor(math.log2(max_concentration)) + 1)]


class BoundedErrorTask(Sampling):
    """The base of tasks that allow an error of at most eps, with probability 1 − delta."""

    delta: float = setting(0.01, "allowed probability of a larger error", above=0, most=0.5)

    def get_default_gamma(self) -> float:
        # At gamma ≤ eps the uniform distribution would already be a correct answer.
        return min(2 * self.eps, Hard.get_max_gamma(self.size))

    def default_players(self) -> int:
        return math.ceil(
            compute_required_samples(self.size, self.eps, self.delta) / self.samples_per_player
        )


class Learning(BoundedErrorTask):
    """Estimate a distribution from the players' samples.

    The answer is n probabilities. It succeeds if its L1 distance from the true distribution is at
    most eps.
    """

    def cases(self) -> list[Case]:
        cases = [Case(name, {"source": name}, self.delta) for name in ("uniform", "zipf", "hard")]
        settings = {"source": "dirichlet", "source.concentration": _list_concentrations(self.eps)}
        return [*cases, Case("dirichlet", settings, self.delta)]

    def get_learning_problem(self) -> LearningProblem | None:
        def is_overridden(*names: str) -> bool:
            return any(getattr(type(self), name) is not getattr(Learning, name) for name in names)

        if is_overridden("score", "succeeded"):
            return None
        reason = ""
        if self.split_by is not None:
            reason = "the proof requires independent samples, but split_by gives sites fixed rows"
        elif self.has_assigned_samples:
            reason = "the proof requires independent samples, but source.deal is true"
        elif is_overridden("deal", "public", "oracle"):
            reason = "the task overrides deal, public or oracle"
        return LearningProblem(self.size, self.eps, self.delta, reason)

    def output(self, truth: Distribution, answer: Any) -> Array:
        try:
            estimate = np.asarray(answer, np.float64)
        except (TypeError, ValueError):
            type_name = type(answer).__name__
            raise RunError(f"Expected {self.size} probabilities; got a {type_name}.") from None
        if estimate.shape != (self.size,):
            raise RunError(f"Expected {self.size} probabilities; got shape {estimate.shape}.")
        sample_count = (self.players or 1) * self.samples_per_player
        if isinstance(truth.assigned_samples, Ragged):
            sample_count = len(truth.assigned_samples.items)
        # With very few players, an unbiased estimate can have this sum by coincidence.
        is_count_like = np.asarray(answer).dtype.kind in "iu" or sample_count**2 > 20 * self.size
        if is_count_like and estimate.sum() == sample_count > 9 and estimate.min() >= 0:
            raise RunError(
                f"The answer sums to {sample_count:,}, the number of samples, so it holds counts "
                "and not probabilities: return counts / counts.sum()."
            )
        return estimate

    def notes(self, truth: Distribution, metrics: Metrics) -> list[str]:
        hint = (
            "An l1_error above 2 means that the answer is not a probability vector: if it holds "
            "counts or weights, divide it by its sum."
        )
        return super().notes(truth, metrics) + [hint] * (metrics.get("l1_error", 0) > 2 + 1e-9)

    def score(self, truth: Distribution, answer: Any) -> Metrics:
        errors = self.output(truth, answer) - truth.probabilities
        return {"l1_error": np.abs(errors).sum(), "l2_squared_error": errors @ errors}

    def succeeded(self, metrics: Metrics) -> bool:
        return bool(metrics["l1_error"] <= self.eps)

    def describe(self, truth: Distribution, output: Array) -> list[str]:
        top = np.argsort(-output, kind="stable")[:5]
        names = [name if name.isprintable() else repr(name) for name in self.symbols(top)]
        width = max(map(len, names))
        return [f"{self.size:,} probabilities, of which the largest are"] + [
            f"{name:<{width}}  {output[x]:<#9.4g}  (truth {truth.probabilities[x]:#.4g})"
            for name, x in zip(names, top, strict=True)
        ]

    def plot(self, figure: "Figure", truth: Distribution, output: Array) -> bool:
        axes = figure.subplots()
        self.plot_probabilities(axes, truth, output)
        axes.set_title(f"L1 error {self.score(truth, output)['l1_error']:.3g}")
        figure.legend(loc="outside lower center", ncols=2)
        return True
