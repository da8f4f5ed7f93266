import numpy as np
import pytest
from scipy.stats import binom, chisquare

from protocols.testing import collision, private_coin, public_coin, tv, unique
from protocols.testing.tester import StatisticInput
from simulator import InputError, configure, run

BIT_LIMITED = ["public-coin-test", "private-coin-test"]
TESTERS = ["collision-test", "tv-test", "unique-test", *BIT_LIMITED]


def count_alarms(name, trials, **settings):
    bit_limit = {"message_bits": 2} if name in BIT_LIMITED else {}
    experiment = configure(name, **bit_limit | settings)
    return sum(run(experiment, trial=trial).output == "far" for trial in range(trials))


def test_statistics_by_hand():
    counts = np.array([[3, 1, 0, 0], [1, 1, 1, 1]])
    assert collision.CollisionTest().statistic(counts).tolist() == [3, 0]
    assert unique.UniqueTest().statistic(counts).tolist() == [-1, -4]
    assert tv.TVTest().statistic(counts).tolist() == [16, 0]


@pytest.mark.statistical
def test_public_coin_statistic_is_pearsons_over_unequal_cells():
    inputs = []

    class Recording(public_coin.PublicCoinTest):
        def build_compressed_input(self, task, inbox):
            inputs.append(super().build_compressed_input(task, inbox))
            return inputs[0]

    run(Recording, n=5, message_bits=1, players=16 * 5000)
    counts = inputs[0].counts
    expected = chisquare(counts, [3000, 2000], axis=1).statistic.sum()
    assert inputs[0].statistic(counts[None])[0] == pytest.approx(expected)
    assert expected < 46  # The 99.99% point of χ² with 16 degrees of freedom.


@pytest.mark.statistical
def test_the_threshold_has_exactly_the_level_of_its_rank():
    generator, trials = np.random.default_rng(0), 2000
    weights = generator.normal(size=50)  # No ties.
    rejected = sum(
        StatisticInput(counts, None, lambda t: t[:, 0] @ weights).is_among_largest(2, 9, generator)
        for counts in generator.multinomial(100, np.full(50, 0.02), (trials, 1))
    )
    assert rejected / trials == pytest.approx(2 / 10, abs=0.036)  # Four standard errors.


@pytest.mark.statistical
@pytest.mark.parametrize("name", TESTERS)
@pytest.mark.parametrize(
    "settings", [{"n": 101, "players": 70, "dropout": 0.3}, {"n": 7, "players": 4}]
)
def test_false_alarms_are_controlled_with_very_few_players(name, settings):
    assert count_alarms(name, 40, alpha=0.1, **settings) <= binom.ppf(0.999, 40, 0.1)


@pytest.mark.statistical
@pytest.mark.parametrize("name", TESTERS)
def test_default_players_have_power_on_the_hard_source_and_keep_the_level(name):
    settings = {"n": 1024, "eps": 0.9} if name == "unique-test" else {"n": 50, "eps": 0.4}
    assert count_alarms(name, 40, source="hard", **settings) >= binom.ppf(0.001, 40, 0.95)
    assert count_alarms(name, 40, **settings) <= binom.ppf(0.999, 40, 0.05)


@pytest.mark.parametrize("name", TESTERS)
def test_too_few_players_get_a_note_and_no_false_alarm(name):
    assert not run(name).notes
    result = run(name, players=20, source="zipf", dropout=1 - 1e-9)
    assert result.output == "uniform" and "too few" in result.notes[-1]


@pytest.mark.parametrize(
    ("name", "settings", "bits"),
    [
        ("collision-test", {"samples_per_player": 3}, 24),
        ("unique-test", {}, 8),
        *[(name, {"message_bits": 3}, 3) for name in BIT_LIMITED],
        *[(name, {"message_bits": 30}, 8) for name in BIT_LIMITED],
    ],
)
def test_costs_are_exact(name, settings, bits):
    assert run(name, players=100, **settings).bits.total == 100 * bits


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("unique-test", {"players": 256}, "fewer than n=256"),
        ("collision-test", {"simulations": 18}, "at least 19"),
        ("private-coin-test", {"players": 17}, "at least 18 players"),
        *[(name, {"samples_per_player": 2}, "one sample per player") for name in BIT_LIMITED],
    ],
)
def test_impossible_settings_are_rejected(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        configure(name, **settings)


def test_unique_test_notes_when_no_player_count_suffices():
    result = run("unique-test", eps=0.1)
    assert result.players == 255 and "use collision-test" in result.notes[0]


@pytest.mark.statistical
@pytest.mark.parametrize("players", [20, 2000])
def test_private_coin_null_tables_are_multinomial(players):
    inputs = []

    class Recording(private_coin.PrivateCoinTest):
        def build_compressed_input(self, task, inbox):
            inputs.append(super().build_compressed_input(task, inbox))
            return inputs[0]

    run(Recording, n=5, message_bits=2, players=players)
    tables = inputs[0].simulate_null_tables(np.random.default_rng(0), 20_000)
    probabilities, group_size = np.array([[1, 1, 1, 2], [1, 1, 0, 3]]) / 5, players // 2
    assert (tables.sum(axis=2) == group_size).all()
    # Both tolerances are over four standard errors.
    assert tables.mean(axis=0) == pytest.approx(group_size * probabilities, rel=0.02)
    assert tables.var(axis=0) == pytest.approx(
        group_size * probabilities * (1 - probabilities), rel=0.05
    )
