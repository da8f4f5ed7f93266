import json
import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import foldnorm

from simulator import Case, InputError, Protocol, RunError, Survey, Task, codes, cost, run
from simulator.studies.grid import expand_grid


class KnownError(Task):
    """Needs no data: its error is noise/√players + bias, so the least players are known."""

    bias: float = 0.0
    delta: float = 0.05

    def draw(self, coins):
        return coins.generator().random()

    def score(self, truth, answer):
        return {"error": self.bias + math.sqrt(-math.log(truth) / self.players)}

    def succeeded(self, metrics):
        return metrics["error"] <= 0.1


class VerdictOnly(KnownError):
    def score(self, truth, answer):
        return {"correct": super().score(truth, answer)["error"] <= 0.1}

    def succeeded(self, metrics):
        return metrics["correct"]


class SharpThreshold(VerdictOnly):
    def score(self, truth, answer):
        return {"correct": self.players >= 37}


class WithNull(VerdictOnly):
    """One case fails at the rate `level`, for any number of players."""

    null: bool = False
    level: float = 0.05

    def cases(self):
        return [Case("null", {"null": True}, 0.05), Case("far", {"null": False}, 0.05)]

    def score(self, truth, answer):
        return {"correct": truth > self.level} if self.null else super().score(truth, answer)


class Idle(Protocol):
    task = KnownError
    min_players: int = 1
    max_accepted: int = 10**12
    multiple: int = 1

    def validate(self, task):
        if (
            not self.min_players <= task.players <= self.max_accepted
            or task.players % self.multiple
        ):
            raise InputError("players is out of range")

    def referee(self, task, players):
        return 0


class Guess(Survey):
    vectorized = True

    def code(self, task):
        return codes.Bit()

    def message(self, task, player):
        return np.zeros(len(player), int)

    def decide(self, task, inbox):
        return np.full(task.n, 1 / task.n)


# exp(−0.01·players) = 0.05. Each tolerance below is about three standard errors.
LEAST_PLAYERS = 100 * math.log(20)


def is_within_doubled_interval(result, expected):
    """One 95% interval misses at 1 seed in 20; doubled in log scale, it spans 4 standard errors."""
    low, high = result.players_interval
    return low**2 / result.players < expected < high**2 / result.players


@pytest.mark.statistical
def test_error_quantile_finds_known_answer():
    result = cost(Idle, jobs=1, trials=1000)
    # 1,000 trials near the answer and 250 fresh ones; locating it takes 300 to 800 more.
    assert result.method == "error quantile" and 1250 <= result.total_trials < 3000
    assert result.players == pytest.approx(LEAST_PLAYERS, rel=0.14)
    assert is_within_doubled_interval(result, LEAST_PLAYERS)
    assert result.success_rate == pytest.approx(0.95, abs=0.05)


@pytest.mark.statistical
def test_few_trials_extrapolate_tail_with_note():
    result = cost(Idle, jobs=1, trials=60, delta=0.01)
    assert result.method == "fitted error tail" and "extrapolate" in repr(result)
    assert is_within_doubled_interval(result, 100 * math.log(100))


@pytest.mark.statistical
def test_failure_rate_search_ignores_null_case_at_its_level():
    result = cost(Idle, task=WithNull, jobs=1, trials=800)
    assert (result.method, result.worst_case) == ("failure rates", "far")
    assert result.players == pytest.approx(LEAST_PLAYERS, rel=0.17)


@pytest.mark.statistical
def test_a_null_above_its_level_never_succeeds():
    result = cost(Idle, task=WithNull, level=0.3, jobs=1, trials=200)
    assert (result.succeeded, result.worst_case, result.players) == (False, "null", None)


@pytest.mark.statistical
def test_a_null_slightly_above_its_level_is_followed_up():
    result = cost(Idle, task=WithNull, level=0.14, max_players=10**4, jobs=1, trials=600)
    assert (result.succeeded, result.worst_case) == (False, "null")


class SkewedError(KnownError):
    """The error of a plug-in estimator: |200/players + 2.5·Z/√players| for a standard normal Z."""

    def draw(self, coins):
        return coins.generator().normal()

    def score(self, truth, answer):
        return {"error": abs(200 / self.players + 2.5 * truth / math.sqrt(self.players))}


@pytest.mark.statistical
def test_interval_covers_answer_for_skewed_error_with_few_trials():
    # At a coverage of 95%, fewer than 9 of 12 has probability 0.002.
    least_players = brentq(lambda m: foldnorm.sf(0.1, 80 / m**0.5, 0, 2.5 / m**0.5) - 0.05, 1, 1e6)
    costs = [cost(Idle, task=SkewedError, jobs=1, trials=30, seed=seed) for seed in range(12)]
    intervals = [result.players_interval for result in costs if result.players_interval]
    assert sum(low <= least_players <= high for low, high in intervals) >= 9


def test_no_interval_is_given_without_an_upper_limit():
    # Ten verdicts cannot show a failure rate below 5%.
    result = cost(Idle, task=SharpThreshold, max_accepted=60, jobs=1, trials=10)
    assert (result.players, result.players_interval, result.bits_interval) == (37, None, None)
    assert "37 (no interval)" in repr(result)


class WithAxis(KnownError):
    """Needs 1000/(1 + (peak − 6)²) players, up to noise of 1%."""

    peak: int = 0

    def cases(self):
        return [Case("axis", {"peak": list(range(8))}, 0.05)]

    def score(self, truth, answer):
        needed = 1000 / (1 + (self.peak - 6) ** 2) * (1 - 0.01 * truth)
        return {"error": 0.1 * math.sqrt(needed / self.players)}


@pytest.mark.statistical
def test_axis_of_a_case_is_searched_for_its_hardest_value():
    result = cost(Idle, task=WithAxis, jobs=1, trials=20)
    assert result.cases[0].settings == {"peak": 6} and result.params["peak"] == 6
    assert result.players == pytest.approx(1000, rel=0.01)
    assert cost(Idle, task=WithAxis, players=700, jobs=1, trials=10).status == "below target"


def test_a_sharp_threshold_is_found_exactly():
    assert cost(Idle, task=SharpThreshold, jobs=1).players == 37


@pytest.mark.parametrize("task", [KnownError, VerdictOnly])
@pytest.mark.statistical
def test_rejected_counts_are_skipped(task):
    assert cost(Idle, task=task, min_players=5000, jobs=1, trials=20).players == 5000
    assert cost(Idle, task=task, multiple=50, jobs=1, trials=100).players % 50 == 0
    assert "players is out of range" in cost(Idle, task=task, max_accepted=40, jobs=1).finding


@pytest.mark.parametrize("bias", [0.5, 0.11, 0.1001])
@pytest.mark.statistical
def test_an_error_that_stops_falling_is_a_finding(bias):
    result = cost(Idle, bias=bias, jobs=1)
    assert result.bits is None and "fail" in result.finding and result.total_trials < 1500


def test_max_players_ends_the_search():
    result = cost(Idle, max_players=50, jobs=1)
    assert result.status == "limit reached" and "--max-players" in result.finding


@pytest.mark.statistical
def test_constant_answer_succeeds_on_one_source_only():
    uniform, worst = cost(Guess, n=16, source=["uniform", "worst"], jobs=1, trials=10)
    assert (uniform.players, uniform.bits) == (1, 1) and "no contradiction" in repr(uniform)
    assert not worst.succeeded and worst.worst_case != "uniform"


@pytest.mark.statistical
def test_send_sample_matches_multinomial_draws():
    result = cost("send-sample", n=1024, eps=0.1, source="uniform", jobs=1, trials=100)
    assert result.players == pytest.approx(72_500, rel=0.05)
    assert result.bits == 10 * result.players == run(result.experiment).bits.total


def test_workers_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr("simulator.studies.workers._SECONDS_BEFORE_POOL", 0)
    settings = {"n": 16, "source": "zipf", "trials": 20}
    one, two = (cost("send-sample", jobs=jobs, **settings).to_dict() for jobs in (1, 2))
    assert one == two


@pytest.mark.statistical
def test_given_players_are_measured_and_not_searched():
    few, many = cost("send-sample", n=16, players=[100, 5000], source="uniform", jobs=1, trials=20)
    assert (few.succeeded, few.bits) == (False, 400)
    assert (many.players, many.bits, many.success_rate) == (5000, 20_000, 1)


@pytest.mark.statistical
def test_partial_success_at_fixed_players_is_below_target():
    result = cost(Idle, players=100, jobs=1)  # The success rate is 1 − 1/e.
    assert (result.status, result.players, result.bits) == ("below target", 100, 0)
    assert result.success_rate == pytest.approx(1 - 1 / math.e, abs=0.14)  # Four standard errors.
    assert "never" not in repr(result) and not result.get_estimates()


@pytest.mark.statistical
def test_active_learning_is_compared_at_its_default_players():
    costs = cost(["active-send-all", "active-threshold"], d=1, points=300, jobs=1, trials=10)
    assert [(result.over, result.players) for result in costs] == [(None, 10), (None, 10)]
    assert "active-threshold sent the fewest bits" in repr(costs)


def test_overlapping_intervals_name_no_winner():
    assert "No clear winner" in repr(cost([Idle, Idle], jobs=1, trials=10))


@pytest.mark.statistical
def test_over_finds_least_samples_per_player():
    # Multinomial draws put the answer at 8,540 samples for n=16, eps=0.05 and delta=0.01.
    settings = {"n": 16, "eps": 0.05, "players": 20, "source": "uniform"}
    result = cost("send-sample", over="samples_per_player", jobs=1, trials=100, **settings)
    assert result.value == pytest.approx(8540 / 20, rel=0.25)
    assert (result.players, result.bits) == (20, 20 * 4 * result.value)
    assert result.bits_interval == tuple(20 * 4 * limit for limit in result.value_interval)
    assert result.to_frame()["samples_per_player"][0] == result.params["samples_per_player"]


@pytest.mark.statistical
def test_over_bisects_message_bits_and_measures_protocols_without_it():
    # One group needs 335 players. 2 and 3 bits give 5 and 3 groups, so 1,675 and 1,005 players.
    settings = {"n": 15, "eps": 0.25, "players": 1200, "source": "uniform", "project": False}
    baseline, grouping = cost(
        ["send-sample", "grouping"], over="message_bits", jobs=1, trials=150, **settings
    )
    assert (baseline.over, baseline.bits) == (None, 4 * 1200)
    assert (grouping.value, grouping.bits) == (3, 3 * 1200)


@pytest.mark.statistical
def test_over_reports_failure_at_the_largest_accepted_value():
    result = cost("grouping", over="message_bits", n=16, players=50, source="uniform", jobs=1)
    assert (result.status, result.value, result.players) == ("never succeeds", None, 50)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"over": "mesage_bits", "players": 99}, "message_bits"),
        ({"over": "eps", "players": 99}, "integer setting"),
        ({"over": "project", "players": 99}, "integer setting"),
        ({"over": "message_bits"}, "give players="),
        ({"over": "message_bits", "message_bits": 2, "players": 99}, "omit message_bits="),
    ],
)
def test_invalid_over_is_rejected(settings, cause):
    with pytest.raises(InputError, match=cause):
        cost("grouping", n=16, jobs=1, **settings)


def test_numpy_array_is_an_axis():
    costs = cost(Idle, players=np.array([1000, 2000]), bias=np.zeros(1), jobs=1, trials=10)
    assert [result["players"] for result in json.loads(json.dumps(costs.to_dict()))] == [1000, 2000]


def test_optimisation_reports_the_bits_to_its_target():
    settings = {"data": "heart_scale", "loss": "logistic", "until": 1e-2}
    runs = [run("gd", trial=trial, **settings).bits.total for trial in range(1, 11)]
    assert cost("gd", jobs=1, **settings).bits == round(np.mean(runs))
    assert "rounds=" in cost("gd", jobs=1, rounds=1, **settings).finding
    with pytest.raises(InputError, match="until="):
        cost("gd", jobs=1)


def test_a_crash_names_the_trial_that_repeats_it():
    class Broken(Idle):
        def referee(self, task, players):
            return 1 / 0

    with pytest.raises(RunError, match=r"players=1000 --seed 3 --trial 0"):
        cost(Broken, seed=3, jobs=1)


def test_progress_ends_with_a_time():
    forecasts = []
    cost(Idle, jobs=1, trials=50, progress=lambda description, seconds: forecasts.append(seconds))
    assert forecasts[0] is None and 0 <= forecasts[-1] < math.inf


def test_a_grid_as_table_frame_and_figure():
    costs = cost(["send-sample", "multiset"], n=[8, 16], source="uniform", jobs=1, trials=10)
    assert costs.to_frame()["n"].tolist() == [8, 16, 8, 16]
    assert f"{costs[3].bits:,}" in repr(costs) and f"{costs[3].bits:,}" in costs._repr_html_()
    assert costs.plot().axes[0].lines[0].get_ydata().tolist() == [costs[0].bits, costs[1].bits]
    with pytest.raises(AttributeError, match="4 costs"):
        _ = costs.players


def test_a_setting_is_an_axis_only_for_protocols_that_declare_it():
    grid = expand_grid(
        ["send-sample", "grouping"], {"message_bits": range(1, 3), "source": (1, 2, 1)}
    )
    assert [(e.name, e.params.get("message_bits")) for e in grid] == [
        ("send-sample", None),
        ("grouping", 1),
        ("grouping", 2),
    ]
    with pytest.raises(InputError, match="empty"):
        expand_grid("send-sample", {"n": []})
