import numpy as np
import pytest

from simulator import Survey, codes, configure
from simulator.audit.instance_rule import find_instance_dependence
from simulator.tasks.juntas import Junta

pytestmark = pytest.mark.statistical


class FitsGivenColumns(Survey):
    task, vectorized = "junta-learning", True
    columns: tuple[int, ...] = (0, 1)

    def code(self, task):
        return codes.Below(4)

    def message(self, task, player):
        return player.sample[:, list(self.columns)] @ [2, 1]

    def decide(self, task, inbox):
        return Junta(list(self.columns), inbox.counts(4) / inbox.count)


class CountsSamples(Survey):
    vectorized = True

    def code(self, task):
        return codes.Below(task.n)

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return inbox.counts(task.n) / inbox.count


class AssumesDecreasingProbabilities(CountsSamples):
    def decide(self, task, inbox):
        return np.sort(super().decide(task, inbox))[::-1]


def test_columns_copied_from_the_given_seed_are_found():
    settings = {"d": 20, "k": 2, "source": "parity", "players": 4000}
    truth = configure(FitsGivenColumns, **settings).create_job(seed=3).truth
    columns = tuple(map(int, truth.junta.columns))
    finding = find_instance_dependence(configure(FitsGivenColumns, columns=columns, **settings), 3)
    assert finding.is_conclusive
    assert "other instances of the same source" in finding.detail


def test_an_assumption_that_holds_on_half_of_the_sources_is_a_warning():
    experiment = configure(AssumesDecreasingProbabilities, n=16, source="zipf", players=20_000)
    finding = find_instance_dependence(experiment, 0)
    assert not finding.is_conclusive
    assert "dirichlet" in finding.detail


@pytest.mark.parametrize(
    "settings",
    [
        {"source": "dirichlet", "players": 700},  # It succeeds about half of the time.
        {"source": "dirichlet", "source.concentration": 1e-9, "players": 20},  # A point mass.
    ],
)
def test_chance_failures_and_harder_sources_are_not_reported(settings):
    experiment = configure(CountsSamples, n=16, **settings)
    assert [find_instance_dependence(experiment, seed) for seed in range(5)] == [None] * 5
