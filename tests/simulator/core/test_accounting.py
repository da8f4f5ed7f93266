"""Bit counts of protocols that are small enough for a hand calculation."""

import numpy as np
import pytest

from simulator import InputError, Protocol, RunError, Task, codes, exchange, run


class IndexTask(Task):
    """Player j holds j."""

    players: int = 6

    def draw(self, coins):
        return None

    def deal(self, truth, index, coins):
        return {"sample": index}

    def score(self, truth, answer):
        return {"sum": float(np.sum(answer))}


class Echo(Protocol):
    task = IndexTask

    @exchange(up=codes.EliasGamma(least=0), setup=True)
    def send_sample(self, task, player):
        return player.sample

    @exchange(down=codes.UInt(5), up=codes.UInt(7), droppable=True)
    def add(self, task, player, offset):
        return player.sample + offset

    @exchange(down=codes.Bit())
    def receive_bit(self, task, player, bit):
        pass

    def referee(self, task, players):
        players.ask(self.send_sample)
        all_replies = players.ask(self.add, 10)
        subset_replies = players.ask(self.add, each=[1, 2], who=[1, 4])
        return [*all_replies.values(), *subset_replies.values()]


def make_protocol(referee, **attributes):
    return type("Custom", (Echo,), {"referee": referee, **attributes})


SETUP_BITS = [1, 3, 3, 5, 5, 5]  # Elias gamma of 1 … 6.


def test_ledger_counts_by_direction_round_and_player():
    result = run(Echo)
    assert result.output == [10, 11, 12, 13, 14, 15, 2, 6]
    assert result.rounds == 2
    assert vars(result.bits) == {"up": 22 + 56, "down": 40, "down_broadcast": 15, "total": 118}
    assert result.ledger.by_round("up").tolist() == [22, 42, 14]
    assert result.ledger.by_round("down").tolist() == [0, 30, 10]
    assert result.ledger.up_by_player.tolist() == [8, 17, 10, 12, 19, 12]
    assert result.ledger.down_by_player.tolist() == [5, 10, 5, 5, 10, 5]
    assert result.to_frame()["up_max"].tolist() == [5, 7, 7]


@pytest.mark.parametrize("channel", ["broadcast", "blackboard"])
def test_shared_channels_charge_a_broadcast_once(channel):
    assert run(Echo, channel=channel).bits.total == 78 + 15


def test_adaptive_schedule_is_charged_for_steps_and_subsets():
    bits = run(make_protocol(Echo.referee, adaptive=True)).bits
    # Three steps take 2 bits for each of 6 + 6 + 2 recipients; the subset, a bit for all 6.
    assert (bits.up, bits.down, bits.down_broadcast) == (78, 40 + 28 + 6, 15 + 6 + 6)


def test_public_subset_is_not_counted_when_adaptive():
    def referee(self, task, players):
        return players.ask(self.add, 0, who=players.sample(2)).values()

    assert run(make_protocol(referee, adaptive=True)).bits.down == 2 * (2 + 5)


def test_each_yield_is_a_round_and_last_answer_is_output():
    def referee(self, task, players):
        for offset in range(5):
            players.ask(self.receive_bit, 1)
            yield players.ask(self.add, offset).sum()

    result = run(make_protocol(referee), rounds=3, curve=True)
    assert (result.rounds, result.output, result.curve.tolist()) == (3, 27, [15, 21, 27])
    assert result.curves()["bits"].tolist() == [78, 156, 234]
    assert run(make_protocol(referee)).rounds == 5


def test_max_bits_error_names_first_exceeding_player():
    assert run(Echo, max_bits=7).bits.up == sum(SETUP_BITS) + 56
    with pytest.raises(RunError, match=r"player 3, round 0.*5 bits.*max_bits=4"):
        run(Echo, max_bits=4)


@pytest.mark.parametrize("vectorized", [False, True])
def test_out_of_range_value_error_names_player_and_round(vectorized):
    protocol = make_protocol(Echo.referee, vectorized=vectorized)
    with pytest.raises(RunError, match=r"player 118, round 1.*128 does not fit in 7 bits"):
        run(protocol, players=200)


@pytest.mark.parametrize(
    ("step", "arguments", "expected_message"),
    [
        ("add", {}, r"'add' declares a down= code, but ask\(\) received no value"),
        ("send_sample", {"value": 1}, "'send_sample' declares no down= code"),
        ("send_sample", {"each": [1] * 6}, "'send_sample' declares no down= code"),
    ],
)
def test_downlink_must_match_step_declaration(step, arguments, expected_message):
    with pytest.raises(RunError, match=expected_message):
        run(make_protocol(lambda self, task, players: players.ask(step, **arguments)))


def test_referee_cannot_suppress_exchange_error():
    def referee(self, task, players):
        try:
            return players.ask(self.add, 31).values()
        except RunError:
            return 0

    with pytest.raises(RunError, match="does not fit"):
        run(make_protocol(referee), players=200)


@pytest.mark.statistical
def test_dropped_players_are_charged_only_for_downlink():
    def referee(self, task, players):
        replies = players.ask(self.add, 0, who=range(100))
        return [replies.count, *replies.values()]

    result = run(make_protocol(referee), players=100, dropout=0.3)
    reply_count = result.output[0]
    assert 48 <= reply_count <= 92  # Bin(100, 0.7), within 4.8 standard deviations.
    assert (result.bits.up, result.bits.down) == (7 * reply_count, 500)
    assert result.ledger.dropped == 100 - reply_count
    assert np.flatnonzero(result.ledger.up_by_player).tolist() == result.output[1:]


def test_dropout_is_rejected_without_droppable_step():
    class NotDroppable(Protocol):
        task = IndexTask
        send_sample = Echo.send_sample

    with pytest.raises(InputError, match="needs every reply"):
        run(NotDroppable, dropout=0.1)


def test_time_model_matches_hand_calculation():
    # 118 bits on a shared link, and five directions that carry any.
    assert run(Echo, bandwidth=10, latency=2).timing.seconds == pytest.approx(11.8 + 10)
    # Separate links: the longest messages are 5, then 5 + 7 twice.
    assert run(Echo, bandwidth=10, shared_link=False).timing.seconds == pytest.approx(2.9)
    assert run(Echo, link="cross-rack").timing.seconds == pytest.approx(118 / 2.4e9)
    straggler_timing = run(Echo, bandwidth=1e18, compute_seconds=1, stragglers=1, slowdown=4).timing
    assert (straggler_timing.seconds, straggler_timing.stragglers) == (pytest.approx(12), 14)
