import csv
import os
import signal
import sqlite3
import time

import duckdb
import numpy as np
import pytest

from simulator import InputError, Study, run, sweep
from simulator.core.task import Target
from simulator.studies.store_schema import ExperimentRow
from simulator.tasks.optimization.task import Optimization

STRATEGY = """
import os, time
from protocols.learning.send_sample import SendSample
from simulator import codes

class Mine(SendSample):
    mode: str = "normal"

    def code(self, task):
        return codes.UInt({width})

    def decide(self, task, inbox):
        if self.mode == "crash":
            os._exit(1)
        time.sleep(0.02 * (self.mode == "slow"))
        assert self.mode != "fail"
        inbox.note(self.mode)
        return super().decide(task, inbox)

    def message(self, task, player):
        return player.sample
"""


@pytest.fixture
def user_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(STRATEGY.format(width=8))
    return "mine.py:Mine"


def test_trials_are_real_runs_and_protocols_share_their_data(user_protocol):
    study = sweep(
        ["send-sample", user_protocol], n=[4, 8], players=50, trials=3, seed=2**70, jobs=1
    )
    errors = study.to_frame().pivot(index=["n", "trial"], columns="protocol", values="l1_error")
    assert errors.shape == (6, 2)
    assert errors[user_protocol].tolist() == errors["send-sample"].tolist()
    single_result = run("send-sample", n=8, players=50, seed=2**70, trial=2)
    assert errors["send-sample"][8, 2] == single_result.metrics["l1_error"]


def test_summaries_give_students_interval():
    study = sweep("send-sample", players=50, trials=5, jobs=1)
    errors = [trial.metrics["l1_error"] for trial in study.trials]
    estimate = study.summaries[0].estimate("l1_error")
    assert estimate.mean == pytest.approx(np.mean(errors))
    assert estimate.margin == pytest.approx(2.776 * np.std(errors, ddof=1) / 5**0.5, rel=1e-3)


def test_failed_and_crashed_trials_do_not_stop_sweep(user_protocol):
    study = sweep(user_protocol, mode=["fail", "crash", "normal"], players=9, trials=1, jobs=2)
    failed, crashed, normal = study.trials
    assert "AssertionError" in failed.error
    assert "died" in crashed.error
    assert (normal.error, normal.bits_up) == (None, 72)


def test_editing_a_strategy_or_a_data_file_outdates_its_trials(user_protocol, tmp_path):
    def count_executed_trials():
        counts = [0]
        sweep(
            [user_protocol, "send-sample"],
            source="counts.txt",
            players=9,
            trials=2,
            jobs=1,
            out="s.db",
            progress=lambda done, total: counts.append(total),
        )
        return counts[-1]

    (tmp_path / "counts.txt").write_text("a 1\nb 2\n")
    assert [count_executed_trials(), count_executed_trials()] == [4, 0]
    (tmp_path / "mine.py").write_text(STRATEGY.format(width=9))
    assert count_executed_trials() == 2
    assert sorted(trial.bits_up for trial in Study.open("s.db").trials) == [9, 9, 81, 81]
    (tmp_path / "counts.txt").write_text("a 2\nb 10\n")
    assert count_executed_trials() == 4
    assert (len(Study.open("s.db").trials), len(Study.open("s.db", outdated=True).trials)) == (
        4,
        10,
    )


def count_stored_trials(path):
    try:
        with sqlite3.connect(f"file:{path}?mode=ro", uri=True) as db:
            return db.execute("SELECT count(*) FROM trials").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_resumes_to_the_same_results(user_protocol, spawn, tmp_path, signal_number):
    process = spawn(f"sweep {user_protocol} mode=slow players=9 --trials 40 --jobs 2 --out s.db")
    while (observed_count := count_stored_trials(tmp_path / "s.db")) < 3:
        assert process.poll() is None
        time.sleep(0.01)
    os.kill(process.pid, signal_number)
    _, err = process.communicate(
        timeout=120
    )  # Returns only once the workers have closed the pipes.
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert "Traceback" not in err
    stored_count, totals = len(Study.open("s.db").trials), set()
    assert observed_count <= stored_count < 40
    settings = {"players": 9, "trials": 40, "jobs": 1}
    resumed = sweep(
        user_protocol, mode="slow", out="s.db", progress=lambda _, n: totals.add(n), **settings
    )
    assert totals == {40 - stored_count}
    assert [t.metrics for t in resumed.trials] == [
        t.metrics for t in sweep(user_protocol, **settings).trials
    ]


def test_exports_keep_values_and_keep_text_as_text(user_protocol, tmp_path):
    study = sweep(user_protocol, mode=["=1+1", "@x", "fail"], players=9, trials=1, jobs=1)
    study.export("t.csv")
    study.export("t.parquet")
    with open("t.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["mode"], row["bits_up"]) for row in rows] == [
        ("'=1+1", "72"),
        ("'@x", "72"),
        ("fail", ""),
    ]
    assert float(rows[0]["l1_error"]) == study.trials[0].metrics["l1_error"]
    parquet_rows = (
        duckdb.read_parquet(str(tmp_path / "t.parquet")).select("mode, bits_up").fetchall()
    )
    assert parquet_rows == [("=1+1", 72), ("@x", 72), ("fail", None)]


def test_curves_are_stored_per_round(cli):
    assert cli("sweep gd players=2,5 rounds=4 --trials 1 --jobs 1").status == 0
    frame = Study.open("study.db").to_frame(curves=True).query("players == 5")
    assert frame["value"].tolist() == run("gd", players=5, rounds=4, curve=True).curve.tolist()
    assert np.diff(frame["bits"]).tolist() == [2 * 32 * 14 * 5] * 3


def test_the_report_is_self_contained_escaped_and_reproducible(user_protocol, cli, tmp_path):
    arguments = [user_protocol, "n=4,16", "mode=<script>$\\x$,b", "--trials", "2", "--jobs", "1"]
    assert cli(["sweep", *arguments]).status == 0
    assert cli("report study.db --figures figs").status == 0
    page = (tmp_path / "study.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "http:" not in page
    assert "bittally sweep mine.py:Mine n=4,16" in page
    assert "bit lower bound" in page
    assert page.count("<img") == 2
    assert {path.name for path in tmp_path.glob("figs/1-*")} == {"1-n.png", "1-n.svg", "1-n.pdf"}


def test_other_files_are_not_opened_as_studies(tmp_path):
    (tmp_path / "notes.txt").write_text("text " * 100)
    with sqlite3.connect(tmp_path / "other.db") as db:
        db.execute("CREATE TABLE mine (x)")
    for name in ("notes.txt", "other.db"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match="study"):
            sweep("send-sample", out=tmp_path / name, jobs=1)
        assert (tmp_path / name).read_bytes() == before


def test_table_has_compact_settings_and_fits_the_terminal(monkeypatch):
    study = sweep(["gd", "ef21"], bandwidth=[1e9, 1e10], rounds=3, trials=2, jobs=1)
    monkeypatch.setenv("COLUMNS", "200")
    header, *rows = repr(study).splitlines()
    assert [row.split()[1] for row in rows] == ["1e9", "1e10"] * 2
    monkeypatch.setenv("COLUMNS", "60")
    assert max(map(len, repr(study).splitlines())) <= 60
    block_headers = [block.splitlines()[0].split() for block in repr(study).split("\n\n")]
    assert {tuple(names[:2]) for names in block_headers} == {("protocol", "bandwidth")}
    assert [name for names in block_headers for name in names[2:]] == header.split()[2:]


def test_study_stores_the_target_that_the_task_states(tmp_path):
    class FixedTarget(Optimization):
        def get_target(self):
            return Target("gap", 0.1)

    sweep("gd", task=FixedTarget, trials=1, jobs=1, out=tmp_path / "s.db")
    sweep("gd", rounds=1, trials=1, jobs=1, out=tmp_path / "s.db")
    summaries = Study.open(tmp_path / "s.db").summaries
    assert [summary.experiment.target_metric for summary in summaries] == ["gap", None]


@pytest.mark.parametrize(("params", "expected"), [('{"until": 0.1}', "gap"), ("{}", None)])
def test_target_of_format_1_is_inferred_from_until(params, expected):
    row = ExperimentRow(1, "", "gd", params, "[]", "gap", "{}", "0.1.0", 0)
    assert row.to_experiment_record().target_metric == expected
