"""The base of users' tasks on samples of one unknown distribution."""

from simulator.config.settings import setting
from simulator.core.task import Case, Metrics
from simulator.errors import InputError, format_suggestion
from simulator.tasks.learning import BoundedErrorTask, Learning


class Estimation(BoundedErrorTask):
    """Estimate any property of a distribution from the players' samples.

    A subclass defines `score(truth, answer)`, where `truth.probabilities` is the distribution. A
    run succeeds if the first metric, or the `headline`, is at most `eps`. The settings and the
    players' data are those of `learning`.

    >>> import math
    >>> from simulator import run
    >>> class L2(Estimation):
    ...     def score(self, truth, answer):
    ...         return {"l2_error": math.dist(answer, truth.probabilities)}
    >>> run("send-sample", task=L2, n=16, eps=0.1, players=1000).succeeded
    True
    """

    eps: float = setting(0.1, "allowed value of the headline metric", least=1e-9)
    delta: float = setting(0.05, "allowed probability of a larger error", above=0, most=0.5)

    def cases(self) -> list[Case]:
        return Learning(n=self.size, eps=min(self.eps, 2), delta=self.delta).cases()

    def succeeded(self, metrics: Metrics) -> bool:
        name = self.headline or next(iter(metrics))
        if name not in metrics:
            raise InputError(
                f"headline={name!r} is not a metric. {format_suggestion(name, metrics)}"
            )
        if metrics[name] < 0:
            raise InputError(
                f"{type(self).__name__}.score gave {name}={metrics[name]:g}, which would pass for "
                "any eps: return an error that is not negative, such as abs(answer - true_value)."
            )
        return bool(metrics[name] <= self.eps)
