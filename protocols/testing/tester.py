"""The base of testers, whose threshold is calibrated by Monte Carlo simulation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from protocols.histograms import compute_histograms
from protocols.learning.send_sample import get_all_samples, get_sample_code
from simulator import Array, InputError, Player, Replies, Survey, codes, setting
from simulator.tasks.testing import FAR, UNIFORM, UniformityView, compute_collision_samples

_MAX_BATCH_ELEMENTS = 2**15
# Simulations per unit of 1/alpha. More would add little power.
_SIMULATIONS_PER_ALARM = 10
# Factor on the sample size that compensates for the variance of a simulated threshold.
_SAMPLE_SIZE_MARGIN = 1.06


@dataclass(frozen=True)
class StatisticInput:
    """The counts that the referee received, their null distribution, and the test statistic.

    Attributes:
        counts: A table. Under the null hypothesis its rows are independent and multinomial.
        probabilities: The null probabilities of each row's columns; None if they are all equal.
        statistic: Maps a stack of tables to one number per table, which is large for a far source.
    """

    counts: Array
    probabilities: Array | None
    statistic: Callable[[Array], Array]

    def simulate_null_tables(self, generator: np.random.Generator, table_count: int) -> Array:
        """Draw `table_count` tables with the same row totals under the null hypothesis."""
        totals, (row_count, column_count) = self.counts.sum(axis=1), self.counts.shape
        if self.probabilities is None and row_count == 1 and totals[0] < 8 * column_count:
            # Drawing the samples is faster than one binomial draw per column.
            samples = generator.integers(column_count, size=(table_count, totals[0]))
            return compute_histograms(samples, column_count)[:, None]
        probabilities = (
            np.full(column_count, 1 / column_count)
            if self.probabilities is None
            else self.probabilities
        )
        return generator.multinomial(totals, probabilities, size=(table_count, row_count))

    def is_among_largest(
        self, max_rank: int, simulation_count: int, generator: np.random.Generator
    ) -> bool:
        """Whether fewer than `max_rank` of the simulated statistics reach the observed one."""
        observed = self.statistic(self.counts[None])[0]
        batch_size = max(1, min(2 * max_rank, _MAX_BATCH_ELEMENTS // self.counts.size))
        exceedance_count = 0
        # Stop as soon as the remaining simulations cannot change the outcome.
        while exceedance_count < max_rank <= exceedance_count + simulation_count:
            table_count = min(batch_size, simulation_count)
            tables = self.simulate_null_tables(generator, table_count)
            exceedance_count += int((self.statistic(tables) >= observed).sum())
            simulation_count -= table_count
        return exceedance_count < max_rank


class Tester(Survey[UniformityView]):
    """A survey that answers "far" if its statistic is large among Z simulated null ones.

    Under the null hypothesis the observed statistic is exchangeable with those, so it is among the
    top ⌊alpha·(Z + 1)⌋ with probability at most alpha, for any n, number of players and dropout.
    """

    task = "testing"
    vectorized = True
    null_answer: ClassVar[str] = UNIFORM

    simulations: int | None = setting(
        None,
        "null surveys that the referee simulates for its threshold; by default 10/alpha − 1",
        least=1,
        most=10**8,
    )

    def build_statistic_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        raise NotImplementedError(
            f"{type(self).__name__} must define build_statistic_input(self, task, inbox)"
        )

    def compute_required_samples(self, task: UniformityView) -> float:
        """Return the sample size at which an exact test has power 1 − beta on the hard source."""
        return compute_collision_samples(task.n, task.eps, task.alpha, task.beta)

    def players_needed(self, task: UniformityView) -> int:
        return math.ceil(
            _SAMPLE_SIZE_MARGIN * self.compute_required_samples(task) / task.samples_per_player
        )

    def validate(self, task: UniformityView) -> None:
        min_simulations = math.ceil(1 / task.alpha) - 1
        if self.simulations is not None and self.simulations < min_simulations:
            raise InputError(
                f"At alpha={task.alpha:g}, simulations must be at least {min_simulations:,}; "
                f"got {self.simulations:,}."
            )

    def describe_low_power(self, task: UniformityView, reply_count: int) -> str | None:
        """Return a note if `reply_count` is too small for power 1 − beta; otherwise None."""
        if reply_count * task.samples_per_player >= self.compute_required_samples(task):
            return None
        return (
            f"{reply_count:,} replies are too few to detect a distance of eps={task.eps:g} with "
            f"probability {1 - task.beta:g}; that takes about {self.players_needed(task):,}. "
            "False alarms are still at most alpha."
        )

    def decide(self, task: UniformityView, inbox: Replies) -> str:
        statistic_input = self.build_statistic_input(task, inbox)
        if warning := self.describe_low_power(task, inbox.count):
            inbox.note(warning)
        simulations = self.simulations or math.ceil(_SIMULATIONS_PER_ALARM / task.alpha) - 1
        max_rank = math.floor(task.alpha * (simulations + 1) + 1e-9)
        is_far = statistic_input.is_among_largest(
            max_rank, simulations, task.coins.generator("null")
        )
        return FAR if is_far else self.null_answer


class CentralTester(Tester):
    """A tester whose players send their samples. Subclasses define `statistic`.

    >>> from simulator import run
    >>> class MaxCount(CentralTester):
    ...     def statistic(self, counts):
    ...         return counts.max(axis=1)
    >>> run(MaxCount, source="zipf").output
    'far'
    """

    def statistic(self, counts: Array) -> Array:
        """Compute the test statistic, which must be large for a far source.

        Args:
            counts: Histograms of samples, of shape (histograms, n).

        Returns:
            One number per histogram.
        """
        raise NotImplementedError(f"{type(self).__name__} must define statistic(self, counts)")

    def code(self, task: UniformityView) -> codes.Code:
        return get_sample_code(task)

    def message(self, task: UniformityView, player: Player) -> Array:
        return get_all_samples(task, player)

    def build_statistic_input(self, task: UniformityView, inbox: Replies) -> StatisticInput:
        counts = inbox.counts(task.n)[None]
        return StatisticInput(counts, None, lambda tables: self.statistic(tables[:, 0]))
