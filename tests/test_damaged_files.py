"""Short versions of the experiments in scripts/reproduce, and damage of other kinds."""

import os
import sqlite3
from pathlib import Path

import pytest

from scripts.reproduce import bit_flips, output_failures
from simulator import InputError, Study, run, sweep
from simulator.engines.checkpoint import Checkpoint
from simulator.studies.recovery import recover_study
from simulator.studies.store import Trial, open_store


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("file_format", bit_flips.FORMATS)
def test_bit_flip_gives_the_same_result_or_a_clear_error(file_format, tmp_path):
    outcomes, _ = bit_flips.flip_bits(file_format, tmp_path, flip_count=20, seed=1)
    assert set(outcomes) - {"same result"} == {"error that names the file"}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("inputs"))
        output_failures.create_input_studies((0, 1))
        return Path.cwd()


# The other flags write through the same functions, and take seconds each.
QUICK_FLAGS = [
    "run --out",
    "run --plot",
    "run --transcript",
    "run --checkpoint",
    "sweep --out",
    "export --out CSV",
    "export --out Parquet",
]


@pytest.mark.parametrize("flag", QUICK_FLAGS)
def test_full_disk_keeps_the_earlier_file(flag, tmp_path, input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)
    output = output_failures.OUTPUTS[flag]
    assert output_failures.write_to_full_disk(output, tmp_path / "out", [100]) == {2: 1}


@pytest.mark.parametrize("flag", ["run --out", "run --transcript", "export --out Parquet"])
def test_overlapping_writers_both_succeed(flag, tmp_path, input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)
    output, directory, replace = output_failures.OUTPUTS[flag], tmp_path / "out", os.replace
    expected = output_failures.write_output(output, directory, 0)

    def run_second_writer_first(source, target):
        monkeypatch.setattr(os, "replace", replace)
        assert output_failures.run_command(output.command, directory=directory, variant=1)[0] == 0
        assert output_failures.read_output(output, directory) != expected
        replace(source, target)

    monkeypatch.setattr(os, "replace", run_second_writer_first)
    assert output_failures.write_output(output, directory, 0) == expected
    assert os.replace is replace


def test_second_run_on_a_checkpoint_is_rejected():
    def start_second_run(*progress):
        with pytest.raises(InputError, match="checkpoint c is locked"):
            run("send-sample", players=9, checkpoint="c")

    assert run("send-sample", players=9, checkpoint="c", progress=start_second_run).rounds == 1


def execute_sql(path, statement):
    db = sqlite3.connect(path, isolation_level=None)
    db.execute(statement)
    db.close()


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM log WHERE position > 10",
        "DELETE FROM snapshot_chunks",
        "UPDATE snapshot_chunks SET block = block + 1",
        "UPDATE run SET identity = replace(identity, '0.1', '0.2')",
    ],
)
def test_checkpoint_with_missing_or_altered_rows_is_rejected(statement, monkeypatch):
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (0.0,))
    run("ef21", step=0.1, rounds=8, checkpoint="c")
    execute_sql("c", statement)
    with pytest.raises(InputError, match="checkpoint c is damaged"):
        run("ef21", step=0.1, rounds=8, checkpoint="c")


def overwrite_bytes(path, offset, contents):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(contents)


@pytest.mark.parametrize(
    ("damage", "lost_counts"),
    [
        (lambda: execute_sql("s", "UPDATE trials SET bits_up = 1 WHERE trial = 3"), [1]),
        (lambda: execute_sql("s", "UPDATE experiments SET params = '{}'"), [0]),
        (lambda: overwrite_bytes("s", 0, bytes(30)), [0]),
        (lambda: overwrite_bytes("s", 100, bytes(3996)), [0]),
        (lambda: overwrite_bytes("s", os.path.getsize("s") - 2 * 4096, bytes(4096)), range(1, 20)),
        (lambda: os.truncate("s", os.path.getsize("s") - 4096), range(1, 20)),
    ],
    ids=["trial", "experiment", "header", "schema", "page", "truncation"],
)
def test_recovery_keeps_undamaged_trials_and_a_sweep_reruns_the_rest(cli, damage, lost_counts):
    options = {"n": 4, "players": 9, "trials": 40, "jobs": 1}
    expected = sweep("send-sample", out="s", **options).trials
    damage()
    contents = Path("s").read_bytes()
    for command in ("export s --out s.csv", "sweep send-sample --out s --jobs 1"):
        failure = cli(command)
        assert failure.status == 2
        assert "bittally recover s --out" in failure.err
    assert 40 - recover_study("s", "recovered").trial_count in lost_counts
    assert Path("s").read_bytes() == contents
    assert sweep("send-sample", out="recovered", **options).trials == expected


def test_recovery_reads_a_study_of_0_1_0_and_overwrites_nothing():
    path = Path(__file__).with_name("stored") / "1" / "surveys.db"
    recovery = recover_study(path, "recovered")
    assert (recovery.trial_count, recovery.is_verified) == (6, False)
    assert Study.open("recovered").trials == Study.open(path).trials
    with pytest.raises(InputError, match="never overwritten"):
        recover_study(path, "recovered")
    Path("notes.txt").write_text("text")
    with pytest.raises(InputError, match="no recoverable trial"):
        recover_study("notes.txt", "other")
    assert sorted(os.listdir()) == ["notes.txt", "recovered"]


def test_store_selects_trials_and_keeps_tuning_records():
    sweep("send-sample", n=[2, 4], players=9, trials=3, jobs=1, out="s")
    with open_store(Path("s"), create=True) as store:
        store.add_trials(
            [Trial(1, 0, 1, error="failed"), Trial(1, 2**70, 7, modelled_seconds=float("nan"))]
        )
        store.add_tuning({"step": 0.5})
        store.add_tuning({"step": 0.5})
    with open_store(Path("s"), create=False) as store:
        finished = store.read_finished_trials(0)
        assert [(1, trial) in finished for trial in range(4)] == [True, False, True, False]
        assert finished.count_trials([1, 2, 3], 2) == 3
        assert [(t.experiment, t.trial) for t in store.read_trials([2], 0, 2)] == [(2, 0), (2, 1)]
        assert [t.trial for t in store.read_trials(seed=2**70)] == [7]
        assert store.get_tunings() == [{"step": 0.5}]
        assert ["blas" in record for record in store.get_environments()] == [True]
