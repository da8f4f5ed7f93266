import json

import pytest

from simulator.config import registry


def test_send_sample_sends_ten_bits_a_player(cli):
    result = cli("run send-sample n=1024 players=100000 --json").json
    assert result["bits"] == {"up": 10**6, "down": 0, "down_broadcast": 0, "total": 10**6}
    assert (result["protocol"], result["seed"], result["rounds"]) == ("send-sample", 0, 1)
    assert sum(result["output"]) == pytest.approx(1)


def test_readable_output_has_the_bits_and_both_curves(cli):
    text = cli("run send-sample n=1024 eps=0.1 players=1e5").out
    for figure in ("l1_error", "1,000,000", "1,024,000", "10,240"):
        assert figure in text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run send-sample n=0", "n must be at least 1"),
        ("run send-sample eps=-1", "eps must be"),
        ("run send-sample player=5", "Did you mean 'players'"),
        ("run send-sampel", "Did you mean 'send-sample'"),
        ("run gd data=missing.csv", "missing.csv"),
        ("run send-sample source=missing.txt", "missing.txt"),
        ("run send-sample n=1e9", "at most 100,000,000"),
        ("run send-sample players=1e13", "at most 1,000,000,000,000"),
        ("run send-sample seed=3", "--seed 3"),
        ("run send-sample n=2 n=3", "twice"),
        ("run send-sample --actors 2", "needs --ray"),
        ("run send-sample --plot a.gif", ".png"),
        ("run send-sample --address nonsense", "HOST:PORT"),
        ("run", "Name a protocol"),
        ("report nothing.db", "No such file"),
        ("replay nothing.bin", "No such file"),
    ],
)
def test_bad_input_exits_2_with_the_cause(cli, line, cause):
    finished = cli(line)
    assert (finished.status, finished.out) == (2, "")
    assert cause in finished.err


@pytest.mark.parametrize("rounds", [5, 1000])
def test_a_diverging_run_says_so_and_exits_1(cli, rounds):
    finished = cli(f"run gd loss=squared step=100 rounds={rounds}")
    assert (finished.status, finished.out) == (1, "")
    assert "diverged" in finished.err
    assert "nan" not in finished.err.lower()


def test_several_protocols_share_settings_and_a_figure(cli, tmp_path):
    line = "run gd local-sgd rounds=3 local_steps=2 --plot p.png --out r.json --json"
    gd, local = cli(line).json
    assert ("local_steps" in gd["params"], local["params"]["local_steps"]) == (False, 2)
    assert json.loads((tmp_path / "r.json").read_text()) == [gd, local]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_strategys_prints_stay_out_of_the_json(cli, tmp_path):
    cli("new mine.py")
    with (tmp_path / "mine.py").open("a") as file:
        file.write("print('debug_output')\n")
    finished = cli("run mine.py:MyStrategy --json")
    assert finished.json["succeeded"]
    assert "debug_output" in finished.err


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("survey", "mine.py:MyStrategy"),
        ("interactive", "mine.py:MyStrategy until=1e-3"),
        ("task", "mine.py:MyStrategy task=mine.py:MyTask players=1e4"),
        ("compressor", "gd compressor=mine.py:MyCompressor until=1e-2"),
    ],
)
def test_new_writes_working_code_and_never_overwrites(cli, tmp_path, kind, arguments):
    assert cli(f"new mine.py --kind {kind}").status == 0
    assert cli(f"run {arguments} --json").json["succeeded"]
    (tmp_path / "mine.py").write_text("my work")
    assert cli(f"new mine.py --kind {kind}").status == 2
    assert (tmp_path / "mine.py").read_text() == "my work"


@pytest.mark.parametrize("name", ["simulator.py", "protocols.py", "numpy.py", "random.py"])
def test_new_rejects_name_that_shadows_a_module(cli, tmp_path, name):
    finished = cli(f"new {name}")
    assert (finished.status, finished.err.count("\n")) == (2, 1)
    assert "would shadow" in finished.err
    assert not (tmp_path / name).exists()


def test_list_describes_every_name_and_setting(cli):
    overview = cli("list --json").json
    for kind in registry.get_kinds():
        for name in registry.get_names(kind):
            assert overview[f"{kind}s"][name]
            assert "Could not load" not in overview[f"{kind}s"][name]
            settings = cli(f"list {name} --json").json["settings"]
            assert [key for key, row in settings.items() if not row["meaning"]] == []


def test_a_result_is_printed_on_a_terminal_that_has_only_ascii(spawn):
    process = spawn("run send-sample n=16 players=1000", PYTHONIOENCODING="ascii")
    assert "4,000" in process.communicate(timeout=120)[0]
    assert process.returncode == 0


def test_a_fit_names_the_column_that_it_took_as_its_target(cli):
    assert "a model of body_mass_g, by squared loss" in cli("run gd data=penguins rounds=1").out
