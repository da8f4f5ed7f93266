import numpy as np
import pytest

from simulator import InputError, Survey, codes, meter


class Classes(Survey):
    """Sends its side of the pair, and which class of `size` pairs the pair is in."""

    size: int = 1

    def code(self, task):
        return codes.Below(task.n // self.size)

    def message(self, task, player):
        return player.sample // (2 * self.size) * 2 + player.sample % 2


class VectorizedClasses(Classes):
    vectorized = True


class TwoFields(VectorizedClasses):
    def code(self, task):
        return codes.Record(codes.Below(task.n // self.size // 2), codes.Bit())

    def message(self, task, player):
        return player.sample // (2 * self.size), player.sample % 2


class ElementIndicator(Survey):
    def code(self, task):
        return codes.Bit()

    def message(self, task, player):
        return player.sample == player.index % task.n


class SometimesSilent(Classes):
    def message(self, task, player):
        return player.sample if player.private.uniform("speak") < 0.25 else 0


@pytest.mark.parametrize(
    ("size", "bits", "guess_probability", "case"),
    [(1, 3.686e-4, 0.841, 0), (32, 1.109e-5, 0.562, 1), (512, 6.883e-7, 0.515, 2)],
)
def test_reference_values(size, bits, guess_probability, case):
    result = meter(VectorizedClasses, size=size, n=1024, gamma=0.5, players=1000, long_bits=10)
    assert result.information == pytest.approx(bits, rel=5e-4)
    assert result.guess_cap == pytest.approx(guess_probability, abs=5e-4)
    assert result.error_floor == pytest.approx(1 - guess_probability, abs=5e-4)
    assert result.case_shares[case] == 1
    assert result.symmetrised_bits == 2 * result.message_bits == 2 * np.log2(1024 / size)


def test_plain_vectorized_and_composite_messages_are_equivalent():
    plain, *others = (
        meter(protocol, size=4, n=32, players=9).by_sign
        for protocol in (Classes, VectorizedClasses, TwoFields)
    )
    assert all(other == pytest.approx(plain) for other in others)


def test_tables_depend_on_player_index():
    result = meter(ElementIndicator, n=8, players=3, gamma=0.5)
    assert result.by_sign[0] == pytest.approx(2 * result.by_sign[1])
    assert result.by_sign[1] > 0 and not result.by_sign[2:].any()
    assert result.silent_share == 0.75
    assert result.to_frame()["guess_cap"].tolist()[2:] == [0.5, 0.5]


@pytest.mark.statistical
def test_many_players_are_sampled_with_their_coins_fixed():
    full_information = meter(Classes, n=8, players=1).information
    result = meter(SometimesSilent, n=8, players=10**9)
    assert result.metered_players == 4096 and "a random 4,096" in repr(result)
    assert result.information_error == pytest.approx(
        full_information * (3 / 16 / 4096) ** 0.5, rel=0.1
    )
    assert abs(result.information - full_information / 4) < 4 * result.information_error


def test_player_state_is_reset_between_elements():
    class CountsCalls(VectorizedClasses):
        def state(self, task):
            return {"call_count": 0}

        def message(self, task, player):
            player.state.call_count = player.state.call_count + 1
            return player.sample * (player.state.call_count == 1)

    # A sample is in a given pair with probability 1/4, and then determines its sign.
    assert meter(CountsCalls, n=8, players=1, gamma=1).information == pytest.approx(0.25)


def test_dropout_scales_the_information():
    full, half = (meter("send-sample", n=8, players=4, dropout=d) for d in (0, 0.5))
    assert half.total_information == pytest.approx(full.total_information / 2)


@pytest.mark.parametrize(
    ("protocol", "settings", "reason"),
    [
        ("multiset", {}, "samples_per_player=1"),
        ("two-round", {}, "interactive"),
        ("send-sample", {"n": 7}, "even n"),
        ("send-sample", {"source": "zipf"}, "hard instance"),
        ("send-sample", {"gamma": 2}, "gamma"),
    ],
)
def test_unsupported_experiments_are_rejected(protocol, settings, reason):
    with pytest.raises(InputError, match=reason):
        meter(protocol, **settings)
