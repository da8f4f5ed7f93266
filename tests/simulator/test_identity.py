"""Stored results are reused exactly when the code, data, revision and settings are the same."""

import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from simulator import InputError, Protocol, Study, codes, configure, exchange, replay, run, sweep
from simulator.engines.checkpoint import Checkpoint
from simulator.runs.identity import ExperimentIdentity
from simulator.storage import upgrades
from simulator.storage.fingerprints import compute_class_digest, compute_value_digest

SendSample = Protocol.find("send-sample")


@pytest.fixture(autouse=True)
def save_every_request(monkeypatch, tmp_path):
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (0.0,))
    monkeypatch.chdir(tmp_path)


def make_frame():
    frame = pd.DataFrame({"a": np.arange(20.0) % 7})
    frame["b"] = np.arange(20.0) % 3  # A second block, which copy() consolidates.
    frame["y"] = ["yes", "no"] * 10
    return frame


def test_checkpoint_accepts_a_copy_of_its_data_frame_and_no_other():
    frame, settings = make_frame(), {"target": "y", "players": 2, "step": 0.1, "checkpoint": "c"}
    expected = run("gd", data=frame, rounds=3, **settings)
    assert run("gd", data=frame.copy(), rounds=3, **settings).to_dict() == expected.to_dict()
    frame.loc[3, "a"] += 1e-9
    with pytest.raises(InputError, match="differs in data"):
        run("gd", data=frame.copy(), rounds=3, **settings)


def test_value_digest_ignores_memory_layout():
    matrix = np.arange(12.0).reshape(3, 4)
    assert compute_value_digest(matrix) == compute_value_digest(np.asfortranarray(matrix))
    assert compute_value_digest(matrix[:, 1]) == compute_value_digest(np.array([1.0, 5.0, 9.0]))
    assert compute_value_digest((matrix, matrix)) == compute_value_digest((matrix, matrix.copy()))
    assert compute_value_digest(scipy.sparse.csr_array(matrix)) == compute_value_digest(
        scipy.sparse.coo_array(matrix)
    )


def test_value_digest_distinguishes_contents():
    values = [
        np.arange(6),
        np.arange(6).reshape(2, 3),
        np.arange(6).view(float),
        np.ma.array(np.arange(6), mask=np.arange(6) == 0, fill_value=0),
        [[1], [2, 3]],
        [[1, 2], [3]],
        make_frame(),
        make_frame().rename(columns={"a": "c"}),
        make_frame().iloc[::-1],
        pd.Series([1, "2"]),
        pd.Series(["1", 2]),
        pd.Series([2**60, None], dtype="Int64"),
        pd.Series([2**60 + 1, None], dtype="Int64"),
        pd.Series(pd.to_datetime(["2020-01-01"])),
        pd.Series(pd.to_datetime(["2020-01-02"])),
        pd.Series(pd.Categorical(["x"], ["x", "y"])),
        pd.Series(pd.Categorical(["x"], ["y", "x"])),
    ]
    assert len(set(map(compute_value_digest, values))) == len(values)


def test_subclass_inherits_a_new_revision(monkeypatch):
    Path("mine.py").write_text(
        "from simulator import Protocol\nclass Mine(Protocol.find('send-sample')): pass\n"
    )
    run("mine.py:Mine", players=9, checkpoint="c", transcript="t")
    sweep("mine.py:Mine", players=[8, 9], trials=1, jobs=1, out="s")
    contents, revision = Path("c").read_bytes(), SendSample.revision + 1
    monkeypatch.setattr(SendSample, "revision", revision)
    with pytest.raises(InputError, match=f"has revision {revision}.*continue it with bittally"):
        run("mine.py:Mine", players=9, checkpoint="c")
    assert Path("c").read_bytes() == contents
    assert f"has revision {revision}" in replay("t", "mine.py:Mine").reason
    assert len(Study.open("s").trials) == 2
    sweep("mine.py:Mine", players=9, trials=1, jobs=1, out="s")
    experiments = Study.open("s", outdated=True).experiments
    assert [(cell.revision, cell.outdated) for cell in experiments] == [
        (revision - 1, True),
        (revision - 1, True),
        (revision, False),
    ]


class OldRelease(Protocol):
    __module__ = "protocols.example"
    task = "learning"
    increment: int = 1

    def state(self, task):
        return {"total": 0}

    @exchange(up=codes.UInt(8), keep=True)
    def add(self, task, player):
        player.state.total += self.increment
        return player.state.total

    def referee(self, task, players):
        while True:
            totals = players.ask(self.add).values()
            yield totals / totals.sum()


class NewRelease(Protocol):
    """`OldRelease` with a new setting, and new names for its setting, step and state key."""

    __module__ = "protocols.example"
    task = "learning"
    stride: int = 1
    offset: int = 0

    def state(self, task):
        return {"count": 0}

    @exchange(up=codes.UInt(8), keep=True)
    def accumulate(self, task, player):
        if player.round > 1:
            assert player.last_up(self.accumulate) == player.state.count + self.offset
        assert player.board.counts(256).sum() == task.players * (player.round - 1)
        assert {post.step for post in player.board} <= {"accumulate"}
        player.state.count += self.stride
        return player.state.count + self.offset

    def referee(self, task, players):
        while True:
            totals = players.ask(self.accumulate).values()
            yield totals / totals.sum()


NewRelease.__name__ = OldRelease.__name__ = "Example"
SETTINGS = {"n": 2, "players": 2, "channel": "blackboard"}


def declare_renames(monkeypatch):
    renames = upgrades.Renames(
        frozenset({"Example"}), {"increment": "stride"}, {"add": "accumulate"}, {"total": "count"}
    )
    monkeypatch.setattr(upgrades, "RENAMES", [renames])


def test_renamed_and_added_names_keep_checkpoints_and_transcripts(monkeypatch):
    run(OldRelease, increment=3, rounds=4, **SETTINGS, checkpoint="c", transcript="t")
    with pytest.raises(InputError, match="differs in increment"):
        run(NewRelease, stride=3, rounds=6, **SETTINGS, checkpoint="c")
    declare_renames(monkeypatch)
    assert replay("t", NewRelease).referee == "exact"
    with pytest.raises(InputError, match="differs in offset"):
        run(NewRelease, stride=3, offset=1, rounds=6, **SETTINGS, checkpoint="c")
    run(NewRelease, stride=3, rounds=6, **SETTINGS, transcript="expected")
    for _ in range(2):
        run(NewRelease, stride=3, offset=0, rounds=6, **SETTINGS, checkpoint="c", transcript="t")
        assert Path("t").read_bytes() == Path("expected").read_bytes()


def test_renamed_and_added_settings_keep_trials(monkeypatch):
    options = {"rounds": 2, "trials": 2, "jobs": 1, "out": "s", **SETTINGS}
    sweep(OldRelease, increment=[2, 3], **options)
    declare_renames(monkeypatch)
    trial_counts = set()
    sweep(NewRelease, stride=3, offset=[1, 0], progress=lambda _, n: trial_counts.add(n), **options)
    assert trial_counts == {2}
    experiments = Study.open("s").experiments
    assert [(c.params["stride"], c.params.get("offset")) for c in experiments] == [
        (2, None),
        (3, 0),
        (3, 1),
    ]


def test_values_longer_than_the_sqlite_limit_are_split(monkeypatch):
    connect = sqlite3.connect

    def connect_with_limit(*arguments, **options):
        db = connect(*arguments, **options)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4000)  # 10^9 by default.
        return db

    monkeypatch.setattr(sqlite3, "connect", connect_with_limit)
    monkeypatch.setattr("simulator.engines.checkpoint._CHUNK_BYTES", 3000)
    settings = {"data": "synthetic", "rows": 40, "features": 1200, "players": 2, "step": 0.01}
    run("ef21", rounds=3, checkpoint="c", **settings)
    resumed = run("ef21", rounds=5, checkpoint="c", **settings)
    assert resumed.to_dict() == run("ef21", rounds=5, **settings).to_dict()


def test_strategy_of_0_1_0_that_calls_subset_is_not_continued():
    Path("mine.py").write_text(
        "from simulator import Protocol\n"
        "class Mine(Protocol):\n"
        "    def draw(self, player): return player.public.subset('k', 8, 2)\n"
    )
    cls = Protocol.find("mine.py:Mine")
    assert "subset" in upgrades.find_version_1_incompatibility([SendSample, cls])
    assert upgrades.find_version_1_incompatibility([SendSample]) is None


def test_digest_of_a_script_class_covers_its_closures():
    def make_class(constant):
        def referee(self, task, players):
            return constant

        referee.__module__ = "__main__"
        return type("Script", (Protocol,), {"__module__": "__main__", "referee": referee})

    digests = [compute_class_digest(make_class(constant)) for constant in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


def test_directory_is_hashed_unless_its_name_selects_a_built_in():
    for name in ("clients", "zipf"):
        Path(name).mkdir()
        Path(name, "a.csv").write_text("x,y\n1,2\n2,3.5\n4,1\n")
    experiments = configure("gd", data="clients"), configure("send-sample", source="zipf")
    before = [ExperimentIdentity(experiment).fingerprint for experiment in experiments]
    for name in ("clients", "zipf"):
        Path(name, "a.csv").write_text("x,y\n1,2\n2,3.5\n4,10\n")
    after = [ExperimentIdentity(experiment).fingerprint for experiment in experiments]
    assert (before[0] == after[0], before[1] == after[1]) == (False, True)
