import math

import pytest

from simulator import InputError, Protocol, bound, codes, exchange, run
from simulator.tasks.learning import Learning
from simulator.theory.learning_bounds import compute_min_mean_error

# From a separate implementation of the theorem, at delta = 0.01 and eps = 0.05, 0.1, 0.25.
MIN_SAMPLES = {
    2: (1362, 326, 43),
    16: (3945, 855, 49),
    256: (49950, 10470, 349),
    1024: (196037, 40968, 1364),
    65536: (12445592, 2597655, 86424),
}


@pytest.mark.parametrize("n", MIN_SAMPLES)
def test_sample_bounds_match_reference(n):
    assert tuple(bound(n=n, eps=eps).min_samples for eps in (0.05, 0.1, 0.25)) == MIN_SAMPLES[n]


def test_bits_players_and_curves():
    bounds = bound(n=1024, eps=0.1, message_bits=1)
    assert 409_670 <= bounds.min_bits <= 409_680
    assert 40_967 * 1023 < bounds.min_players <= 40_968 * 1023
    assert bound(n=1024, message_bits=500).min_players == 40_968
    assert (bounds.n_logn_over_eps2, bounds.n_over_eps2_logn) == pytest.approx((1_024_000, 10_240))
    assert bounds.to_frame()["min_samples"].item() == 40_968
    assert "40,968" in repr(bounds) and "40,968" in bounds._repr_html_()


def test_bound_is_below_empirical_estimator_at_extreme_sizes():
    for n, eps in [(10**8, 0.1), (10**8, 1e-12), (10**6, 0.01)]:
        assert 0 < bound(n=n, eps=eps).min_samples < 0.64 * n / eps**2  # 2/π, in the limit.


def test_bound_is_zero_if_error_ball_covers_simplex():
    assert bound(n=64, eps=1).min_samples == bound(n=64, eps=1).min_bits == 0


@pytest.mark.parametrize("settings", [{"n": 1}, {"eps": 0}, {"delta": 0.6}, {"epsilon": 0.1}])
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        bound(**settings)


class TwoExchanges(Protocol):
    task = "learning"

    @exchange(up=codes.Bit())
    def parity(self, task, player):
        return player.sample % 2

    def referee(self, task, players):
        players.ask(self.parity)
        players.ask(self.parity)
        return [1 / task.n] * task.n


class ExtraPublicSetting(Learning):
    def public(self):
        return super().public() | {"hint": 1}


class AlwaysSucceeds(Learning):
    def succeeded(self, metrics):
        return True


@pytest.mark.parametrize(
    ("protocol", "settings", "expected_bounds", "note"),
    [
        ("send-sample", {}, (3418, 855), ""),
        ("send-sample", {"dropout": 0.2, "channel": "blackboard"}, (3418, 855), ""),
        ("send-sample", {"players": 10}, (3418, 855), "no contradiction"),
        ("multiset", {}, (None, 855), "several samples"),
        (TwoExchanges, {}, (None, 855), "interaction"),
        ("send-sample", {"task": ExtraPublicSetting}, (None, None), "overrides deal"),
    ],
)
def test_run_shows_only_applicable_bounds(protocol, settings, expected_bounds, note):
    standing = run(protocol, n=16, **settings).standing
    assert (standing.min_bits, standing.min_samples) == expected_bounds
    assert note in standing.note and bool(note) == bool(standing.note)


def test_partitioned_samples_have_no_bound(tmp_path):
    (path := tmp_path / "words.txt").write_text("red green blue red " * 20)
    assert run("send-sample", source=path).standing.min_samples > 0
    comparison = run("send-sample", source=path, **{"source.deal": True}).standing
    assert comparison.min_samples is comparison.min_bits is None


def test_a_task_with_another_success_criterion_has_no_reference_curves():
    result = run("send-sample", n=16, task=AlwaysSucceeds)
    assert result.standing is None and "log₂" not in repr(result)


def test_privacy_raises_the_bounds_of_surveys():
    # At e^privacy = 3, a player adds at most (3 − 1)²/12 = 1/3 to S, in place of n − 1 = 1,023.
    private = bound(n=1024, privacy=math.log(3))
    assert 40_967 * 1023 * 3 < private.min_bits <= private.min_players <= 40_968 * 1023 * 3
    assert private.min_samples == 40_968
    assert bound(n=1024, privacy=20).min_players == 40_968
    assert bound(n=1024, privacy=5, message_bits=1).min_players > 40_967 * 1023


@pytest.mark.parametrize("privacy", [0.5, 2, 4])
def test_private_bound_is_within_a_constant_of_the_best_mechanism(privacy):
    # Subset selection has the variance of about 4·e^ε·n/(e^ε − 1)² raw samples, of which 2/π·n/eps²
    # give a mean L1 error of eps.
    n, odds = 1024, math.exp(privacy)
    sufficient_players = 2 / math.pi * n / 0.1**2 * 4 * odds * n / (odds - 1) ** 2
    assert 1 < sufficient_players / bound(n=n, privacy=privacy).min_players < 2
    assert 0.06 < compute_min_mean_error(n, round(sufficient_players), privacy) < 0.1


def test_private_survey_shows_its_bounds_in_output_and_figures():
    result = run("randomized-response", n=16, privacy=1, players=10_000)
    assert result.standing.min_samples == bound(n=16, privacy=1).min_players > 50 * 855
    assert "(proven for privacy=1)" in repr(result)
    lines = result.plot(x="bits_up_per_player", y="l1_error").axes[0].lines
    assert lines[-1].get_ydata()[0] == compute_min_mean_error(16, 10_000, 1)
    assert result.plot(x="bits").axes[0].lines[-1].get_label().endswith("privacy=1")


def test_tester_shows_rates_and_no_bound():
    result = run("public-coin-test", n=256, eps=0.5, message_bits=2, players=500)
    assert [rate.samples for rate in result.standing.rates] == [64, 512, 4096]
    assert result.standing.rates == bound(task="testing", eps=0.5, message_bits=2).rates
    assert "no constant" in repr(result) and "bound" not in repr(result)
