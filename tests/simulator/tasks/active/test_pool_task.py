from fractions import Fraction

import numpy as np
import pytest
from matplotlib.figure import Figure

from protocols.active.send_all import ActiveSendAll
from simulator import InputError, RunError, configure, run
from simulator.tasks.active import Labelling, Point, PoolSource, Region, apply_rules
from simulator.tasks.active.exact_arithmetic import check_inequalities
from simulator.tasks.active.oracle import HalfSpace

SQUARE = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])


def compute_rational_values(points, weights, offset):
    weights = np.array([Fraction(w) for w in weights])
    return np.vectorize(Fraction)(points) @ weights + Fraction(offset)


def draw_instance(**settings):
    job = configure("active-send-all", **settings).create_job()
    return job.task, job.truth


@pytest.mark.parametrize("scale", [1, 0.1, 1e300, 1e-300, 1e-320])
@pytest.mark.parametrize("source", ["grid", "line", "identical", "boundary"])
def test_truth_and_oracle_agree_with_fractions(source, scale):
    task, pool = draw_instance(points=60, d=3, source=source, **{"source.scale": scale})
    values, oracle = (
        compute_rational_values(pool.points, pool.weights, pool.offset),
        task.oracle(pool),
    )
    assert pool.labels.tolist() == [oracle.label(x) for x in pool.points] == list(values >= 0)
    compared = [oracle.compare(x, pool.points[0]) for x in pool.points]
    assert compared == list(values >= values[0])


@pytest.mark.statistical
def test_floating_point_signs_are_wrong_on_the_boundary_pool():
    _, pool = draw_instance(points=500, source="boundary")
    assert ((pool.points @ pool.weights + pool.offset >= 0) != pool.labels).sum() > 25


def test_signs_are_exact_under_overflow_and_underflow():
    huge = np.array([[1.7e308, 1.7e308, -1.7e308, -1.7e308, -1.0]])
    assert not check_inequalities(huge, [(1, 1, 1, 1, 1, 0)])[0]
    # The first coefficient rounds to zero beside the last, and still decides.
    assert check_inequalities(np.array([[2.0**1000, -(2.0**-201)]]), [], [(1, 2**1200, 0)])[0]


def test_weak_and_strict_conditions_differ_on_the_boundary():
    assert Region(1, weak=[(1, 1, -1)]).contains(SQUARE).tolist() == [0, 1, 1, 1]
    assert Region(1, strict=[(1, 1, -1)]).contains(SQUARE).tolist() == [0, 0, 0, 1]


def test_first_matching_rule_takes_precedence():
    rules = [Point(0, [1.0, -0.0]), Region(1, [(1, 0, -1)])]
    assert apply_rules(rules, SQUARE).tolist() == [-1, 0, -1, 1]


def test_wrong_and_missing_labels_are_counted_and_fail():
    task, pool = draw_instance(points=SQUARE, weights=(1, 1), offset=-1)  # Labels 0 1 1 1.
    for answer, wrong, unlabelled in [
        (Labelling([Region(0, [(1, 0, -1)])]), 2, 2),
        (Labelling([Region(1, [(1, 0, -1)])]), 0, 2),
        (Labelling([Region(1, [(1, 0, -1)])], np.array([1, 1])), 1, 0),
        (Labelling([Region(1, [(1, 0, -1)])], np.array([0, 1])), 0, 0),
    ]:
        metrics = task.score(pool, answer)
        assert metrics == {"wrong_labels": wrong, "unlabelled": unlabelled}
        assert task.succeeded(metrics) == (wrong == unlabelled == 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Region(1, [(0.5, 1, 0)]), "integers"),
        (lambda: Region(1, [(1, 0)]).contains(SQUARE), "3 entries"),
        (lambda: apply_rules([Region(-1)], SQUARE), "label 0 or 1"),
        (lambda: Labelling(rest=np.zeros(3)).labels(SQUARE), "leave 4 points"),
        (lambda: HalfSpace.from_weights([1, 1], 0).label([1]), "2 coordinates"),
    ],
)
def test_malformed_hypotheses_and_queries_are_rejected(call, message):
    with pytest.raises(RunError, match=message):
        call()


@pytest.mark.parametrize(("source", "d"), [("circle", 2), ("sphere", 2), ("sphere", 4)])
def test_one_point_of_the_circle_or_sphere_is_positive(source, d):
    assert draw_instance(points=1000, source=source, d=d)[1].labels.sum() == 1


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("name,x,$y$\na,3,1\nb,0,2\nc,,5\nd,2,1.5\ne,-1,-4\n")
    return {"points": path, "columns": "x+$y$"}


@pytest.mark.parametrize("name", ["points", "source"])
def test_a_file_is_labelled_row_for_row_by_the_given_half_space(table, name):
    result = run("active-cones", **{name: table.pop("points")}, **table, weights="1+-2", offset=1)
    assert result.output.tolist() == [1, 0, -1, 1, 1]  # x − 2y + 1 is 2, −3, missing, 0, 8.
    assert result.succeeded
    assert "missing value" in result.notes[0]
    assert "on the boundary" in result.notes[1]
    assert run("active-cones", **result.params).output.tolist() == result.output.tolist()


def test_file_without_weights_gets_a_random_even_split_and_a_note():
    result = run("active-halfspace", points=np.random.default_rng(0).normal(1e6, 1, (100, 3)))
    assert result.output.sum() == 50
    assert "random" in result.notes[0]


def test_protocols_see_only_the_shape_of_the_pool(table):
    public = configure("active-cones", **table, weights="1+-2").public
    assert public == {"players": 4, "points": 4, "d": 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"points": "1.5"}, "an integer"),
        ({"points": 0}, "at least 1"),
        ({"points": 10**9}, "at most 50,000,000"),
        ({"points": "absent.csv"}, "absent.csv"),
        ({"source": "gausian"}, "gaussian"),
        ({"points": SQUARE, "source": "grid"}, "leave out source"),
        ({"points": 5, "source": SQUARE}, "has 4 points"),
        ({"points": SQUARE, "d": 3}, "2 columns"),
        ({"columns": "x"}, "needs points=FILE"),
        ({"weights": "1+2+3"}, "each of the 2"),
        ({"offset": 1}, "each of the 2"),
        ({"source": "circle", "d": 1}, "at least 2"),
    ],
)
def test_bad_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        draw_instance(**settings)


def test_a_users_source_is_checked():
    class Steps(PoolSource):
        last: float = 3.0

        def draw(self, count, d, generator):
            return [[0], [1], [self.last]], [1], -1

    assert run("active-threshold", source=Steps, points=3).output.tolist() == [0, 1, 1]
    with pytest.raises(InputError, match="shape"):
        run("active-threshold", source=Steps, points=4)


def test_plot_includes_a_single_positive_point():
    result, figure = run("active-cones", source="circle"), Figure()
    assert result.experiment.task.plot(figure, result.truth, result.output)
    negatives, positives = (collection.get_offsets() for collection in figure.axes[0].collections)
    assert len(negatives) == 2000
    assert positives.tolist() == [result.truth.weights.tolist()]


def test_batched_labels_are_exact_and_equal_those_of_a_logged_run(tmp_path):
    """In doubles 0.1 + 0.2 exceeds 0.3, and 0.15 + 0.15 equals it. A log has single queries."""
    points = np.array([[0.1, 0.2], [0.15, 0.15], [0.3, -1e-300], [-1.0, 0.0]])
    settings = {"points": points, "weights": (1, 1), "offset": -0.3, "players": 2}
    for options in ({}, {"transcript": tmp_path / "transcript"}):
        result = run("active-send-all", **settings, **options)
        assert (result.output.tolist(), result.metrics["label_queries"]) == ([1, 1, 0, 0], 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "equal row counts"),
        ((1.0,), "equal row counts"),
        (([[0, 0]], [[0, 0], [1, 1]]), "equal row counts"),
        (([[0, 0, 0]],), "d = 2 finite"),
        (([[0, np.nan]],), "d = 2 finite"),
    ],
)
def test_malformed_query_batch_is_rejected(arguments, message):
    class Malformed(ActiveSendAll):
        def referee(self, task, players):
            yield players.query_each("label", *arguments)

    with pytest.raises(RunError, match=message):
        run(Malformed, points=10)
