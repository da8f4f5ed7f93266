"""Counts returned in place of probabilities get a message that names the fix."""

import pytest

from protocols.learning.send_sample import SendSample
from simulator import RunError, run


def make_survey(transform):
    def decide(self, task, inbox):
        return transform(inbox.counts(task.n))

    return type("Mine", (SendSample,), {"decide": decide})


@pytest.mark.parametrize("transform", [lambda c: c, lambda c: c.astype(float), list])
def test_counts_are_rejected(transform):
    with pytest.raises(RunError, match=r"return counts / counts\.sum\(\)"):
        run(make_survey(transform), n=8, players=500)


@pytest.mark.parametrize("transform", [lambda c: c + 0.5, lambda c: c / 5])
def test_smoothed_counts_and_percentages_get_a_note(transform):
    assert "divide it by its sum" in run(make_survey(transform), n=8, players=500).notes[0]


def test_a_probability_vector_gets_no_note():
    assert not run(make_survey(lambda c: c), n=8, players=1).notes
