"""The API of steps and referees."""

import numpy as np
import pytest

from simulator import (
    InputError,
    Part,
    Protocol,
    RunError,
    Settings,
    Survey,
    View,
    codes,
    configure,
    exchange,
    run,
)


class Noisy(Protocol):
    """Uses every kind of coin, state, and its own message as decoded."""

    task = "learning"

    def state(self, task):
        return {"error": 0.0}

    @exchange(up=codes.Record(codes.Float16(), codes.Below(9), codes.Float32(2)))
    def send_values(self, task, player):
        value = player.sample + player.state.error + player.private.uniform("noise")
        sent = yield value, player.public.integers("tag", 9), player.private.normal("pair", 2)
        player.state.error = value - sent[0]

    def referee(self, task, players):
        total = 0.0
        for _ in range(3):
            replies = players.ask(self.send_values, who=players.sample(30)).collect()
            values, tags, pairs = replies.values
            assert np.array_equal(tags, replies.public.integers("tag", 9))
            total += values.sum() + pairs.sum()
        return np.full(task.n, total)


class VectorizedNoisy(Noisy):
    vectorized = True


def test_per_player_and_vectorized_steps_give_same_result():
    per_player, vectorized = (
        run(protocol, n=3, players=41) for protocol in (Noisy, VectorizedNoisy)
    )
    assert np.array_equal(per_player.output, vectorized.output)
    assert per_player.bits == vectorized.bits
    assert not np.array_equal(per_player.output, run(Noisy, n=3, players=41, seed=1).output)


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_state_changes_only_for_selected_players(is_vectorized):
    class CountsCalls(Protocol):
        task, vectorized = "learning", is_vectorized

        def state(self, task):
            return {"visits": 10}

        @exchange(up=codes.UInt(8))
        def count_call(self, task, player):
            player.state.visits += 1
            return player.state.visits

        def referee(self, task, players):
            for who in ([0, 5], range(4, 7), np.arange(8) == 5):
                players.ask(self.count_call, who=who)
            return players.ask(self.count_call).values()

    assert run(CountsCalls, n=8, players=8).output.tolist() == [12, 11, 11, 11, 12, 14, 12, 11]


def test_code_can_depend_on_stored_messages():
    class VariableLength(Protocol):
        task = "learning"

        @exchange(down=codes.UInt(3), up=codes.UInt(3), keep=True)
        def send_length(self, task, player, extra):
            return player.index + extra

        def build_list_code(self, task, link):
            return codes.List(codes.Bit(), link.last_up(self.send_length))

        @exchange(up=build_list_code)
        def send(self, task, player):
            return [1] * (player.index + player.last_down(self.send_length))

        def referee(self, task, players):
            players.ask(self.send_length, 2)
            return players.ask(self.send, who=[1, 4]).values().counts

    result = run(VariableLength, n=2, players=5)
    assert result.output.tolist() == [3, 6]
    assert result.ledger.by_round("up").tolist() == [0, 15, 9]


class Chain(Protocol):
    task = "learning"

    @exchange(up=codes.UInt(8))
    def double(self, task, player):
        return 1 + sum(int(post.values.sum()) for post in player.board)

    def referee(self, task, players):
        return np.array([players.ask(self.double, who=[j]).sum() for j in range(task.players)])


def test_blackboard_exposes_earlier_messages_and_counts_them_once():
    result = run(Chain, n=5, players=5, channel="blackboard")
    assert (result.output.tolist(), result.bits.total) == ([1, 2, 4, 8, 16], 40)
    with pytest.raises(InputError, match="channel=blackboard"):
        run(Chain, n=5, players=5)


@pytest.mark.parametrize("value", [0, 255, 256, 2**32, -1, 0.5])
def test_blackboard_preserves_values(value):
    class Echo(Protocol):
        task, vectorized = "learning", True

        @exchange(up=codes.Float32() if value == 0.5 else codes.Signed(codes.EliasGamma(least=0)))
        def write(self, task, player):
            return np.full(len(player), value)

        @exchange(up=codes.Float64(2))
        def read(self, task, player):
            assert all(post.values.itemsize == 8 for post in player.board[:])
            index, values = (np.concatenate(p) for p in list(zip(*player.board, strict=True))[1:])
            assert index.tolist() == [0, 2, 3, 4]
            return np.tile([values.min(), values.max()], (len(player), 1))

        def referee(self, task, players):
            players.ask(self.write, who=[0, 2, 3, 4])
            return players.ask(self.read).values()[0]

    assert run(Echo, n=2, players=12, channel="blackboard").output.tolist() == [value, value]


class OneHot(Survey):
    vectorized = True

    def code(self, task):
        return codes.Record(codes.Bit("n"), codes.Float32())


@pytest.mark.parametrize(
    ("protocol", "settings", "blocks"),
    [
        ("send-sample", {"players": 100}, 4),
        ("send-sample", {"players": 100, "blocks": 20}, 20),
        ("send-sample", {"players": 3, "blocks": 20}, 3),
        (OneHot, {"players": 2**20, "n": 1023}, 2**9),
        ("gd", {"players": 64}, 2),
        ("gd", {"players": 64, "data": "synthetic", "rows": 2**19, "features": 4}, 4),
    ],
)
def test_settings_determine_block_count(protocol, settings, blocks):
    assert configure(protocol, **settings).create_job().run_context.block_count == blocks


def test_more_blocks_change_neither_data_nor_coins():
    few_blocks, many_blocks = (run("two-round", players=999, blocks=blocks) for blocks in (1, 50))
    assert (few_blocks.output.tolist(), few_blocks.bits) == (
        many_blocks.output.tolist(),
        many_blocks.bits,
    )


class Index(Survey):
    def code(self, task):
        return codes.UInt(4)

    def message(self, task, player):
        return player.index


def run_with_decide(decide):
    return run(type("Custom", (Index,), {"decide": decide}), n=3, players=7).output.tolist()


def test_type_argument_changes_no_base_class():
    class Typed(Survey[View]):
        pass

    # Stored class digests cover the MRO, so `typing.Generic` must not be part of it.
    assert Typed.__mro__ == (Typed, Survey, Protocol, Part, Settings, object)


def test_inbox_reductions_match_hand_calculation():
    weights = np.array([1, 0, 0, 0, 0, 0, 3])
    assert run_with_decide(lambda s, t, inbox: inbox.mean(by=lambda j: j % 3)) == [3, 2.5, 3.5]
    assert run_with_decide(lambda s, t, inbox: inbox.mean(weights, by=lambda j: j // 3)) == [
        0,
        0,
        6,
    ]
    assert run_with_decide(lambda s, t, inbox: inbox.counts(3, lambda b: b.values % 3)) == [3, 2, 2]

    def reduce_repeatedly(self, task, inbox):
        inbox.stored()
        return np.array([inbox.sum(), inbox.mean(), inbox.mean(weights)])

    assert run_with_decide(reduce_repeatedly) == [21, 3, 4.5]


def test_second_pass_over_inbox_raises():
    with pytest.raises(RunError, match="read once"):
        run_with_decide(lambda self, task, inbox: inbox.sum() + inbox.sum())


@pytest.mark.parametrize(
    ("misuse", "expected_message"),
    [
        (lambda self, task, player, x: task.source, "source"),
        (lambda self, task, player, x: setattr(task, "n", 1), "read-only"),
        (lambda self, task, player, x: setattr(self, "memo", 1), "cannot assign"),
        (lambda self, task, player, x: x.fill(0), "read-only"),
        (lambda self, task, player, x: player.state.memo, "not declared"),
        (lambda self, task, player, x: 1, "declares no up= code"),
    ],
)
def test_uncounted_channels_are_rejected(misuse, expected_message):
    class InvalidProtocol(Protocol):
        task = "learning"

        @exchange(down=codes.Float32(2))
        def step(self, task, player, x):
            return misuse(self, task, player, x)

        def referee(self, task, players):
            players.ask(self.step, [1, 2])

    with pytest.raises(RunError, match=expected_message):
        run(InvalidProtocol, players=3)


def test_step_exception_reports_line_player_and_round():
    class Faulty(Index):
        def message(self, task, player):
            return 1 // (player.index - 5) % 2

        def decide(self, task, inbox):
            return inbox.values()

    with pytest.raises(RunError, match=r"Faulty\.message, player 5, round 1: ZeroDiv") as raised:
        run(Faulty, players=9)
    assert "return 1 // (player.index - 5) % 2" in str(raised.value)
    assert "player_cursor.py" not in str(raised.value)


def test_non_finite_answer_raises():
    with pytest.raises(RunError, match="diverged"):
        run_with_decide(lambda self, task, inbox: np.full(3, np.nan))
