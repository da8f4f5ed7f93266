"""Files written in each format version must open for ever. Add to `stored`; never rewrite it."""

import json
import shutil
from pathlib import Path

import pytest

from simulator import InputError, Protocol, Study, replay, run, sweep

STORED_DIRECTORY = Path(__file__).with_name("stored")
RELEASES = {"1": "0.1.0", "2": "0.2.0"}  # By format version.
MANIFESTS = {
    version: json.loads((STORED_DIRECTORY / version / "manifest.json").read_text())
    for version in RELEASES
}


@pytest.fixture
def version():
    return "1"


@pytest.fixture(autouse=True)
def copy_stored_files(version, tmp_path, monkeypatch):
    shutil.copytree(STORED_DIRECTORY / version, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if version == "1":
        Path("counter.py.txt").rename("counter.py")


def parametrize_files(kind):
    cases = [
        pytest.param(version, stem, entry, id=f"{version}-{stem}")
        for version, manifest in MANIFESTS.items()
        for stem, entry in manifest[kind].items()
    ]
    return pytest.mark.parametrize(("version", "stem", "entry"), cases)


def test_a_transcript_replays():
    replayed = replay("counter.transcript", "counter.py:Counter")
    assert (replayed.rounds, replayed.bits.total) == (5, 5 * 4 * 8)
    assert list(replayed.output) == [5, 10, 15, 20]


def test_transcripts_with_posts_and_queries_replay():
    assert replay("blackboard.transcript").bits.total == 174
    assert replay("oracle.transcript").ledger.queries.total() == 18


def test_a_checkpoint_continues():
    result = run("counter.py:Counter", rounds=8, checkpoint="checkpoint.db")
    assert list(result.output) == [8, 16, 24, 32]
    assert result.bits.total == 8 * 4 * 8
    assert Path("steps").stat().st_size == 4 * 4  # The last save came before round 5.


def test_studies_open_with_their_trials_and_curves():
    surveys, descent = Study.open("surveys.db"), Study.open("gd.db")
    assert [cell.params["n"] for cell in surveys.experiments] == [4, 16]
    assert [trial.bits_total for trial in surveys.trials] == [50 * 2] * 3 + [50 * 4] * 3
    assert descent.trials[0].bits_down == 3 * 32 * 14 * 10
    assert len(descent.to_frame(curves=True)) == 3
    surveys.report("report.html")
    assert "send-sample" in Path("report.html").read_text(encoding="utf-8")


def is_reproducible(stem, entry):
    """Whether the present release must reproduce a recorded run."""
    is_unchanged = stem in ("optimization", "gd-explicit-step", "one-shot")
    return is_unchanged or Protocol.find(entry["protocol"]).revision == entry.get("revision", 1)


@pytest.mark.parametrize(("version", "protocol_count"), [("1", 42), ("2", 63)])
def test_transcripts_of_all_protocols_replay_with_their_recorded_totals(
    version, protocol_count, cli
):
    transcripts = MANIFESTS[version]["transcripts"]
    assert len({entry["protocol"] for entry in transcripts.values()}) == protocol_count
    for stem, entry in transcripts.items():
        replayed = cli(f"replay transcripts/{stem}.transcript --json").json
        assert (replayed["bits"], replayed["rounds"]) == (entry["bits"], entry["rounds"]), stem
        if not is_reproducible(stem, entry):
            assert f"revision {entry.get('revision', 1)} of" in replayed["reason"], stem
        elif replayed["referee"] == "unverified":  # Rounding can change a request on other CPUs.
            assert "differs from the recorded one" in replayed["reason"], stem


@parametrize_files("checkpoints")
def test_checkpoint_continues_or_names_the_release_that_does(version, stem, entry):
    path = Path(f"checkpoints/{stem}.db")
    contents = path.read_bytes()
    if is_reproducible(stem, entry):
        for _ in range(2):  # The first run migrates the file.
            result = run(entry["protocol"], **entry["settings"], checkpoint=path)
            assert vars(result.bits) == entry["bits"]
            metrics = {name: result.metrics[name] for name in entry["metrics"]}
            assert metrics == pytest.approx(entry["metrics"], rel=1e-6)
    else:
        with pytest.raises(InputError, match=f"continue it with bittally {RELEASES[version]}"):
            run(entry["protocol"], **entry["settings"], checkpoint=path)
        assert path.read_bytes() == contents


@parametrize_files("studies")
def test_study_opens_unmodified_and_is_extended_without_loss(version, stem, entry):
    path = Path(f"studies/{stem}.db")
    contents, trials = path.read_bytes(), Study.open(path).trials
    assert [trial.bits_total for trial in trials] == entry["bits_total"]
    assert [trial.metrics for trial in trials] == entry["metrics"]
    assert path.read_bytes() == contents

    sweep(entry["protocol"], **entry["settings"], trials=3, jobs=1, out=path)
    current, complete = Study.open(path), Study.open(path, outdated=True)
    assert [cell.revision for cell in current.experiments] == [
        Protocol.find(entry["protocol"]).revision
    ]
    assert [trial.trial for trial in current.trials] == [0, 1, 2]
    assert len(complete.trials) == (3 if is_reproducible(stem, entry) else 5)
    assert [trial.metrics for trial in complete.trials[:2]] == entry["metrics"]
    # Only trials of 0.1.0 have no `resolved`, so these two were not run again.
    assert [trial.resolved is None for trial in complete.trials[:2]] == [version == "1"] * 2
    assert len(complete.to_frame()) == len(complete.trials)


@pytest.mark.parametrize("is_edited", [False, True])
def test_users_subclass_and_data_file_keep_their_trials_unless_edited(is_edited):
    Path("subclass.py").write_bytes(Path("subclass.py.txt").read_bytes() + b"\n" * is_edited)
    sweep("subclass.py:Subclass", source="counts.txt", players=9, trials=3, jobs=1, out="user.db")
    trials = Study.open("user.db", outdated=True).trials
    expected_rerun_count = 3 if is_edited else 1
    assert [t.resolved is None for t in trials] == [True] * 2 + [False] * expected_rerun_count
    assert len(Study.open("user.db").trials) == 3


def test_trials_on_a_replaced_bundled_set_become_outdated():
    for _ in range(2):
        sweep("send-sample", source="alice", players=9, trials=1, jobs=1, out="alice.db")
        assert [cell.outdated for cell in Study.open("alice.db", outdated=True).experiments] == [
            True,
            False,
        ]
