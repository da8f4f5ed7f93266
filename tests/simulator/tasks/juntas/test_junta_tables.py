import numpy as np
import pandas as pd
import pytest

from simulator import InputError, run

NAMES = ["age", "smoker", "urban", "male", "$cough$", "pets"]


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    rows = generator.integers(2, size=(2000, 6))
    rows[:, 4] = rows[:, 1] ^ (generator.random(2000) < 0.25)
    return pd.DataFrame(rows, columns=NAMES)


@pytest.fixture
def path(frame, tmp_path):
    frame.to_csv(tmp_path / "survey.csv", index=False)
    return tmp_path / "survey.csv"


@pytest.mark.statistical
@pytest.mark.parametrize(("protocol", "k"), [("junta-learn", 3), ("junta-cover", 2)])
def test_learners_report_only_relevant_columns(path, protocol, k):
    result = run(protocol, source=path, k=k)
    assert result.output["relevant"] == ["smoker", "$cough$"]
    assert result.output["conclusive"]
    assert (result.players, result.bits.total, result.succeeded) == (2000, 12_000, None)
    assert "smoker" not in repr(result.experiment.public)
    assert "survey" not in repr(result.experiment.public)


@pytest.mark.statistical
def test_the_tester_names_the_columns_and_rejects_too_small_a_k(frame):
    assert run("junta-test", source=frame, alpha=0.001).output["columns"] == ["smoker", "$cough$"]
    assert run("junta-test", source=frame, k=1).output["verdict"] == "far"


def test_non_junta_table_sets_caveat(frame):
    result = run("junta-learn", source=frame.assign(age=0, male=1, pets=1), k=2)
    assert result.output["caveat"] == "not a junta on 2 columns"
    assert result.metrics["l1_at_least"] == 1  # A constant column was left out.


@pytest.mark.statistical
def test_columns_can_be_picked_and_missing_rows_are_counted(frame):
    frame = frame.astype(float).assign(height=1.7)
    frame.loc[:2, "smoker"] = np.nan
    result = run("junta-learn", source=frame, k=2, **{"source.columns": "$cough$+age+smoker"})
    assert result.output["relevant"] == ["$cough$", "smoker"]
    assert result.players == 1997
    assert "missing value: 3." in result.notes[0]
    with pytest.raises(InputError, match=r"'height' holds 1\.7"):
        run("junta-learn", source=frame)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"players": 2001}, "2,000 rows"),
        ({"d": 5}, "has 6 columns"),
        ({"k": 7}, "at most d=6"),
        ({"source": "partiy"}, "Did you mean 'parity'"),
        ({"source": "absent.csv"}, "neither a source nor a file"),
        ({"source": "cells", "source.weights": "1+2+3"}, "1 or 2 or 4 or 8 numbers"),
    ],
)
def test_bad_settings_are_explained(path, settings, message):
    with pytest.raises(InputError, match=message):
        run("junta-learn", **{"source": path, **settings})


@pytest.mark.statistical
def test_a_source_in_the_users_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from simulator.tasks.juntas import Junta, JuntaSource\n"
        "class Equal(JuntaSource):\n"
        "    def draw(self, task, coins):\n"
        "        return Junta([1, 6], [0.5, 0, 0, 0.5])\n"
    )
    assert run("junta-learn", source=f"{tmp_path}/mine.py:Equal").output["relevant"] == [1, 6]


@pytest.mark.statistical
def test_plots_show_names_as_text(path):
    title = run("junta-learn", source=path).plot().axes[0].get_title()
    assert title.endswith(r"smoker, \$cough\$")
    labels = run("junta-test", source=path).plot().axes[0].get_yticklabels()
    assert labels[0].get_text() == r"smoker, \$cough\$"
