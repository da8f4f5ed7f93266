from fractions import Fraction

import numpy as np
import pytest

from protocols.active import CompressionScheme
from protocols.active.cones import ActiveCones
from simulator import InputError, RunError, configure, run
from simulator.core.session import run_session
from simulator.engines.in_process import DirectTransport
from simulator.engines.monitor import Monitor
from simulator.tasks.active import Point, Region, apply_rules

PROTOCOLS = [
    ("active-threshold", 1),
    ("active-cones", 2),
    ("active-halfspace", 1),
    ("active-halfspace", 3),
    ("active-labels", 2),
    ("active-send-all", 2),
]


def compute_rational_labels(pool):
    weights = np.array([Fraction(w) for w in pool.weights])
    return list(np.vectorize(Fraction)(pool.points) @ weights + Fraction(pool.offset) >= 0)


def compute_mean_queries(protocol, trials, **settings):
    results = [run(protocol, trial=trial, players=1, **settings) for trial in range(trials)]
    assert all(result.succeeded for result in results)
    return np.mean([result.metrics["queries"] for result in results])


@pytest.mark.parametrize("source", ["grid", "line", "identical", "boundary"])
@pytest.mark.parametrize(("protocol", "d"), PROTOCOLS)
def test_degenerate_pools_get_the_rational_labels(protocol, d, source):
    for trial, scale in enumerate([1, 0.1, 2.0**300, 2.0**-300]):
        settings = {"d": d, "points": 80, "players": 2, "source": source, "source.scale": scale}
        result = run(protocol, trial=trial, **settings)
        assert result.output.tolist() == compute_rational_labels(result.truth)


@pytest.mark.parametrize(("points", "players"), [(1, 1), (2, 5), (41, 7), (5003, 9), (300, 200)])
@pytest.mark.parametrize(("protocol", "d"), PROTOCOLS)
def test_scored_labels_match_player_state(protocol, d, points, players):
    job = configure(protocol, d=d, points=points, players=players).create_job()
    transport = DirectTransport(job)
    answer = run_session(job.run_context, transport, Monitor(None, None, None)).answer
    stored_labels = []
    for block, state in sorted(transport.runtime.get_state("labels").items()):
        counts = transport.runtime.load_block_data(block)[1]["points"].counts
        stored_labels += [x for row, n in zip(state, counts, strict=True) for x in row[:n]]
    assert stored_labels == job.task.output(job.truth, answer).tolist() == job.truth.labels.tolist()


@pytest.mark.parametrize(("protocol", "d"), PROTOCOLS)
def test_constant_function_gives_all_points_one_label(protocol, d):
    for offset, label in [(0, 1), (-1, 0)]:
        result = run(protocol, d=d, points=100, players=1, weights=(0,) * d, offset=offset)
        assert set(result.output) == {label}


def test_the_baseline_costs_64d_plus_one_bits_a_point():
    result = run("active-send-all", points=101, d=3, players=7)
    assert (result.bits.up, result.bits.down) == (101 * 192, 101)
    assert result.metrics["queries"] == 101


def test_cone_round_bits_match_a_manual_count():
    result = run("active-cones", source="identical", points=100, players=1)
    # Up: 40 points, and a count below 101. Down: two step numbers, γ(40), and one point and
    # four bits with their lengths γ(2) and γ(5).
    assert result.bits.up == 40 * 128 + 7
    assert result.bits.down == 2 * 2 + 11 + (3 + 128) + (5 + 4)
    assert (result.rounds, result.metrics["queries"]) == (1, 1)


def test_a_cone_is_closed_and_a_ray_points_one_way():
    corners = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [-1.0, -1.0], [-2.0, -3.0]])
    rules, _ = ActiveCones().reconstruct(None, corners, np.array([1, 1, 1, 0]), None)
    points = np.array([[9, 0], [9, 9], [9, 4], [4, 9], [-3, -5], [0, 1], [-3, -4]], float)
    assert apply_rules(rules, points).tolist() == [0, 0, 0, -1, 1, -1, -1]


@pytest.mark.parametrize("direction", [1, -1])
def test_bisection_takes_two_plus_log_n_queries(direction):
    points = np.repeat(np.arange(64.0), 2)[:, None]
    for threshold in range(0, 66, 5):
        half_space = {"weights": direction, "offset": -direction * threshold}
        result = run("active-threshold", points=points, sample=128, **half_space)
        assert result.output.tolist() == list(direction * (points[:, 0] - threshold) >= 0)
        assert result.metrics["queries"] <= 2 + 6


# Each limit is at least three standard errors above the mean in docs/active.md.
@pytest.mark.statistical
@pytest.mark.parametrize(
    ("protocol", "d", "points", "max_queries"),
    [
        ("active-cones", 2, 10**3, 220),
        ("active-cones", 2, 10**4, 320),
        ("active-cones", 2, 10**5, 430),
        ("active-halfspace", 3, 10**5, 200),
        ("active-halfspace", 5, 10**5, 320),
    ],
)
def test_mean_query_count_is_below_its_limit(protocol, d, points, max_queries):
    assert compute_mean_queries(protocol, 8 if d == 2 else 3, d=d, points=points) <= max_queries


@pytest.mark.statistical
def test_on_the_circle_labels_alone_need_half_the_pool_and_comparisons_do_not():
    # The positive point's rank is uniform, so the mean is 25, plus about 3 for the rest of its
    # sample. The standard error is 14.4/√20 = 3.2, and the limits are four of those away.
    assert 15 <= compute_mean_queries("active-labels", 20, source="circle", points=50) <= 41
    assert compute_mean_queries("active-halfspace", 5, source="circle", points=1000) <= 100


@pytest.mark.statistical
def test_round_limit_leaves_points_undecided_and_none_wrong():
    result = run("active-cones", rounds=1)
    assert result.metrics["wrong_labels"] == 0
    assert result.metrics["unlabelled"] == (result.output == -1).sum() > 0
    assert result.succeeded is False
    assert "undecided" in result.notes[0]


@pytest.mark.parametrize(("protocol", "d"), PROTOCOLS[:5])
def test_a_run_continues_from_its_checkpoint(protocol, d, tmp_path):
    settings = {"d": d, "points": 2000, "players": 3}
    run(protocol, rounds=1, checkpoint=tmp_path / "saved", **settings)
    resumed, uninterrupted = (
        run(protocol, checkpoint=tmp_path / "saved", **settings),
        run(protocol, **settings),
    )
    assert (resumed.bits, resumed.metrics) == (uninterrupted.bits, uninterrupted.metrics)


def test_exceeding_max_rays_stops_inference_with_a_note():
    # All labels are negative, so no point of the circle can be inferred from the others.
    result = run(
        "active-labels", source="circle", points=1000, weights=(0, 0), offset=-1, max_rays=10
    )
    assert result.succeeded
    assert result.metrics["queries"] == 1000
    assert "Inference stopped" in result.notes[0]


@pytest.mark.parametrize(
    ("protocol", "d"), [("active-threshold", 2), ("active-cones", 3), ("active-halfspace", 9)]
)
def test_unsupported_dimensions_are_rejected(protocol, d):
    with pytest.raises(InputError, match=f"got {d}"):
        run(protocol, d=d)


class SendLabels(CompressionScheme):
    def compress(self, task, sample, oracle, memory):
        return sample, [oracle.label(x) for x in sample]

    def reconstruct(self, task, points, bits, memory):
        return [Point(label, x) for x, label in zip(points, bits, strict=True)], None


def test_a_users_scheme_runs():
    result = run(SendLabels, points=100)
    assert (result.succeeded, result.rounds, result.metrics["queries"]) == (True, 3, 100)


def test_unsound_scheme_is_scored_as_a_failure():
    class AllPositive(SendLabels):
        def reconstruct(self, task, points, bits, memory):
            return [Region(1)], None

    result = run(AllPositive, source="circle", points=100)
    assert (result.succeeded, result.metrics["wrong_labels"]) == (False, 99)


def test_scheme_that_leaves_its_sample_undecided_raises():
    class SkipsFirstPoint(SendLabels):
        def reconstruct(self, task, points, bits, memory):
            return super().reconstruct(task, points[1:], bits[1:], memory)

    with pytest.raises(RunError, match="leave 1 of the 40"):
        run(SkipsFirstPoint, points=100)
