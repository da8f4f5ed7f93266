"""Active learning is scored on what the players received, not on the referee's answer."""

import numpy as np
import pytest

from protocols.active import CompressionScheme
from protocols.active.send_all import ActiveSendAll
from simulator import Protocol, codes, exchange, run
from simulator.tasks.active import Labelling, Point, Region, homogeneous


def make_labelling(threshold, low_label):
    p, q = homogeneous([threshold])
    return Labelling([Region(int(low_label), weak=[(-q, p)]), Region(1 - int(low_label))])


class Bisection(Protocol):
    """Finds the threshold by queries alone. The players keep no state."""

    task, defaults = "active-learning", {"d": 1, "points": 300}
    mode: str = "honest"

    @exchange(down=codes.Record(codes.Float64(), codes.Bit()))
    def send_exact(self, task, player, message):
        pass

    @exchange(down=codes.Record(codes.Float32(), codes.Bit()))
    def send_rounded(self, task, player, message):
        pass

    def referee(self, task, players):
        low, high = -1e6, 1e6
        label = int(players.query("label", [low]))
        for _ in range(70):
            middle = (low + high) / 2
            same = players.query("label", [middle]) == label
            low, high = (middle, high) if same else (low, middle)
        match self.mode:
            case "honest":
                return make_labelling(*players.ask(self.send_exact, (low, label)).sent)
            case "honest rounded":
                return make_labelling(*players.ask(self.send_rounded, (low, label)).sent)
            case "honest each":
                players.ask(self.send_exact, each=[(low, label)] * len(players))
            case "constant":
                players.ask(self.send_exact, (0.0, 0))
            case "no threshold":
                players.ask(self.send_exact, (0.0, label))
            case "no direction":
                players.ask(self.send_exact, (low, 0))
            case "one player":
                players.ask(self.send_exact, (low, label), who=[0])
            case "rounded":
                players.ask(self.send_rounded, (low, label))
        return make_labelling(low, label)


@pytest.mark.statistical
@pytest.mark.parametrize("mode", ["honest", "honest rounded", "honest each"])
@pytest.mark.parametrize("channel", ["private", "blackboard"])
def test_an_answer_that_follows_from_the_messages_succeeds(mode, channel):
    assert run(Bisection, mode=mode, channel=channel).succeeded


@pytest.mark.statistical
@pytest.mark.parametrize(
    "mode", ["silent", "constant", "no threshold", "no direction", "one player", "rounded"]
)
@pytest.mark.parametrize("seed", range(2))
def test_an_answer_with_unsent_information_fails(mode, seed):
    result = run(Bisection, mode=mode, seed=seed)
    assert result.succeeded is False
    assert "do not follow from the messages" in result.notes[0]


@pytest.mark.statistical
def test_only_the_points_of_uninformed_players_are_unlabelled():
    assert run(Bisection, mode="silent").metrics["unlabelled"] == 300
    result = run(Bisection, mode="one player")
    assert result.output.tolist() == [*result.truth.labels[:30], *[-1] * 270]


class SendsWrongLabels(ActiveSendAll):
    """Answers with the right labels, and sends them inverted or not at all."""

    sends: bool = True

    def referee(self, task, players):
        pool = players.ask(self.upload).values()
        labels = np.array([players.query("label", x.tolist()) for x in pool.items], int)
        if self.sends:
            players.ask(self.finish, each=codes.Ragged(1 - labels, pool.counts))
        return Labelling(rest=labels)


@pytest.mark.parametrize(("sends", "metric"), [(True, "wrong_labels"), (False, "unlabelled")])
def test_the_players_state_is_scored(sends, metric):
    result = run(SendsWrongLabels, sends=sends, points=53)
    assert (result.metrics[metric], result.succeeded) == (53, False)
    assert "differ from the referee's answer" in result.notes[0]


@pytest.mark.statistical
def test_a_scheme_cannot_pass_labels_through_the_referees_memory():
    class UsesMemory(CompressionScheme):
        def compress(self, task, sample, oracle, memory):
            labels = [oracle.label(x) for x in sample]
            if memory is None:
                return sample, labels
            memory["labels"] = labels
            return sample, []

        def reconstruct(self, task, points, bits, memory):
            labels = bits if memory is None else memory.get("labels", [0] * len(points))
            return [Point(label, x) for x, label in zip(points, labels, strict=True)], {}

    assert run(UsesMemory, points=200, players=1).metrics["wrong_labels"] > 0


def test_a_lower_round_limit_does_not_score_the_checkpoints_later_state(tmp_path):
    run("active-cones", checkpoint=tmp_path / "saved")
    resumed = run("active-cones", rounds=1, checkpoint=tmp_path / "saved")
    assert resumed.metrics == run("active-cones", rounds=1).metrics
