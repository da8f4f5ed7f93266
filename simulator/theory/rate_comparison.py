"""The known rates of testing, as the result of `bound` and as the `standing` of a tester."""

from dataclasses import dataclass

from simulator.config.settings import Settings, setting
from simulator.limits import MAX_DOMAIN_SIZE
from simulator.theory.bound_table import BoundTable
from simulator.theory.learning_bounds import MIN_EPS
from simulator.theory.testing_rates import Hypothesis, Rate, compute_testing_rates


class RateSettings(Settings):
    """The settings of `bound` for testing."""

    n: int = setting(256, "number of elements", least=2, most=MAX_DOMAIN_SIZE)
    eps: float = setting(0.1, "L1 distance that must be detected", least=MIN_EPS, most=2)
    message_bits: int | None = setting(None, "message length of a player, in bits", least=1)


@dataclass(frozen=True)
class RateComparison:
    """The rates of a testing problem. They have no constant, so there is no `min_bits`."""

    rates: tuple[Rate, ...]
    min_bits: None = None
    note: str = ""

    def format_rows(self) -> list[tuple[str, str]]:
        return [
            (rate.formula, f"{rate.samples:,.0f} samples (rate for {rate.meaning}; no constant)")
            for rate in self.rates
        ]


@dataclass(frozen=True, repr=False)
class RateTable(BoundTable):
    """The known rates of testing `hypothesis`. They are orders of growth, and not bounds."""

    hypothesis: Hypothesis
    n: int
    eps: float
    message_bits: int | None
    rates: tuple[Rate, ...]

    def format_rows(self) -> list[tuple[str, str]]:
        problem = f"{self.hypothesis} testing, n={self.n} eps={self.eps:g}"
        problem += f" message_bits={self.message_bits}" if self.message_bits else ""
        return [("problem", problem), *RateComparison(self.rates).format_rows()]


def compute_rate_table(hypothesis: Hypothesis, problem: RateSettings) -> RateTable:
    rates = compute_testing_rates(hypothesis, problem.n, problem.eps, problem.message_bits)
    return RateTable(hypothesis, **problem.flatten_values(), rates=tuple(rates))
