"""Active learning on a table with a real label column."""

import numpy as np
import pytest

from simulator import InputError, run

LABEL_ONLY = ["active-labels", "active-send-all"]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "patients.csv"
    path.write_text("x,sick,y\n3,yes,1\n0,no,2\n,yes,5\n2,yes,1.5\n1,,1\n-1,no,4\n")
    return path


@pytest.mark.parametrize("protocol", LABEL_ONLY)
def test_each_row_gets_its_columns_label(protocol, table):
    result = run(protocol, points=table, target="sick")
    assert (result.output.tolist(), result.succeeded) == ([1, 0, -1, 1, -1, 0], True)
    assert "1 where sick is yes" in repr(result)
    assert run(protocol, **result.params).output.tolist() == result.output.tolist()
    inverted = run(protocol, points=table, target="sick", positive="no")
    assert inverted.output.tolist() == [0, 1, -1, 0, -1, 1]
    assert result.plot().axes[0].get_xlabel() == "x"


@pytest.mark.statistical
def test_a_separable_class_takes_few_queries():
    # Setosa is the first 50 of the 150 irises, and has shorter petals than every other.
    settings = {"points": "iris", "target": "target", "positive": 0}
    threshold = run("active-threshold", columns="petal length (cm)", **settings)
    for result in (threshold, run("active-labels", **settings)):
        assert result.output.tolist() == [1] * 50 + [0] * 100
    assert threshold.metrics["queries"] < 30


@pytest.mark.parametrize(("protocol", "d"), [("active-labels", 2), ("active-threshold", 1)])
def test_labels_that_no_half_space_gives_are_counted(protocol, d):
    generator = np.random.default_rng(0)
    points, labels = generator.normal(size=(300, d)), generator.integers(2, size=300)
    result = run(protocol, points=(points, labels))
    assert result.metrics["wrong_labels"] == np.count_nonzero(result.output != labels)
    assert result.succeeded == (result.output == labels).all()


@pytest.mark.statistical
def test_a_contradiction_ends_inference_and_queries_the_rest():
    points = np.arange(200.0)[:, None]
    result = run("active-labels", points=(points, np.arange(200) % 2), sample=50)
    assert (result.succeeded, result.metrics["queries"]) == (True, 200)


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("active-cones", {"columns": "petal length (cm)+petal width (cm)"}, "comparisons"),
        ("active-labels", {"positive": ""}, r"3 distinct values \(0, 1, 2\)"),
        ("active-labels", {"positive": 7}, "positive=2"),
        ("active-labels", {"weights": "1+1+1+1"}, "leave out weights"),
        ("active-labels", {"target": ""}, "needs target="),
        ("active-labels", {"points": 100}, "needs points=FILE"),
    ],
)
def test_invalid_settings_raise_with_a_hint(protocol, settings, message):
    with pytest.raises(InputError, match=message):
        run(protocol, **{"points": "iris", "target": "target", "positive": 0} | settings)
