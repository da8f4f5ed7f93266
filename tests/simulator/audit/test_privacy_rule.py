import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from simulator import Protocol, Survey, codes, configure, exchange
from simulator.audit import privacy_rule
from simulator.audit.message_sampler import MessageSampler
from simulator.audit.privacy_search import Comparison, LevelBound

SURVEYS = Path(__file__).parent / "private_surveys.py"


@pytest.fixture
def examine(monkeypatch):
    """Applies the rule with a fraction of its draws, to keep the tests short."""

    def examine_protocol(protocol, draw_fraction=0.02, **settings):
        monkeypatch.setattr(privacy_rule, "_WORK_BUDGET", draw_fraction * 2e9)
        is_local = isinstance(protocol, str) and protocol[0].isupper()
        experiment = configure(f"{SURVEYS}:{protocol}" if is_local else protocol, **settings)
        return privacy_rule.examine_privacy(experiment.create_job(), experiment.protocol.privacy)

    return examine_protocol


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("FlipsBits", {"factor": 2}),
        ("FlipsBits", {"factor": 2, "privacy": 3, "draw_fraction": 0.05}),
        ("FlipsBitsPerPlayer", {"factor": 2, "n": 2, "draw_fraction": 0.05}),
        ("RandomizedSample", {"factor": 1.25, "privacy": 4}),
        ("HashesPerPlayer", {"factor": 2, "privacy": 2}),
        ("UsesPublicCoins", {"draw_fraction": 0.05}),
        ("UsesCommonCoins", {}),
        ("NoiselessHash", {}),
        ("NoiselessGroup", {}),
        ("ExposesOneElement", {}),
        ("LeaksThroughSilence", {}),
        ("LeaksThroughLength", {}),
        ("AsksTwice", {"n": 4}),
        ("AddsLaplaceNoise", {"factor": 1.25, "privacy": 2, "n": 2, "draw_fraction": 0.05}),
    ],
)
def test_a_higher_level_than_declared_fails(examine, name, settings):
    status, detail = examine(name, players=500, **settings)
    assert status == "FAILED", detail


@pytest.mark.statistical
@pytest.mark.parametrize(
    "name", ["RandomizedSample", "FlipsBits", "FlipsBitsPerPlayer", "HashesPerPlayer"]
)
def test_the_declared_level_passes_as_evidence(examine, name):
    status, detail = examine(name, n=4, players=500, privacy=2, dropout=0.5)
    assert status == "ok"
    assert "evidence and not a proof" in detail


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"privacy": 15}, "a lower privacy"), ({"privacy": 1, "n": 10**5}, "a smaller n")],
)
def test_little_power_is_a_warning(examine, settings, advice):
    status, detail = examine("randomized-response", players=100, **settings)
    assert status == "WARNING"
    assert advice in detail


def test_a_protocol_with_a_downlink_is_reported_as_untested(examine):
    class Interactive(Protocol):
        task = "learning"
        privacy: float = 1.0

        @exchange(down=codes.Bit(), up=codes.Bit())
        def reply(self, task, player, received):
            return received

        def referee(self, task, players):
            return players.ask(self.reply, 1).counts(task.n) / task.players

    status, detail = examine(Interactive, n=2, players=10)
    assert status == "WARNING"
    assert "not tested" in detail


def test_a_task_without_candidate_inputs_supplies_dealt_ones(examine):
    class SendsFirstBit(Survey):
        task = "junta-learning"
        privacy: float = 1.0

        def code(self, task):
            return codes.Bit()

        def message(self, task, player):
            return player.samples.flat[0] % 2

        def decide(self, task, inbox):
            return inbox.sum()

    assert examine(SendsFirstBit, players=100)[0] == "FAILED"


def test_messages_are_the_bit_strings_of_single_players():
    class SendsTwoFields(Survey):
        def code(self, task):
            return codes.Record(codes.Rice(0), codes.UInt(2))

        def message(self, task, player):
            return player.sample, player.index

    context = configure(SendsTwoFields, n=4, players=4).create_job().run_context
    sampler, rows = MessageSampler(context, {"sample": np.array([2, 0])}), np.arange(2)
    messages = sampler.draw_messages(1, [(1, "message")], rows, rows, rows)
    # The sample in unary, then the index 1 with its low bit first.
    assert messages.bits.tolist() == [[0, 0, 1, 1, 0], [1, 1, 0, 0, 0]]
    assert messages.lengths.tolist() == [5, 3]


@pytest.mark.parametrize(("first", "second"), [(700, 200), (1000, 0), (40, 3)])
def test_the_bound_is_a_ratio_of_clopper_pearson_limits(first, second):
    lower, upper = (binomtest(count, 1000).proportion_ci(1 - 1e-4) for count in (first, second))
    bound = LevelBound(Comparison(0, 0, 0, 1), "bits", first, second, 1000)
    assert bound.level == pytest.approx(max(0, math.log(lower.low / upper.high)), rel=1e-6)
