"""No output replaces an input, another output or a file of another kind."""

from pathlib import Path

import pytest

TABLE = "a,y\n1,2\n2,4.5\n3,5\n"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("run send-sample source=w.json --out ./w.json", "w.json"),
        ("cost send-sample source=w.json,zipf --out w.json", "w.json"),
        ("run gd --transcript w.json --out w.json", "w.json"),
        ("sweep gd --out w.png --plot w.png", "w.png"),
    ],
)
def test_file_used_twice_is_rejected(cli, line, name):
    Path(name).write_text("some words")
    finished = cli(line)
    assert (finished.status, Path(name).read_text()) == (2, "some words")
    assert "twice" in finished.err


@pytest.mark.parametrize("name", ["data.csv", "data.parquet", "data.html"])
def test_exports_and_reports_replace_only_their_own_kind(cli, name):
    Path(name).write_text(TABLE)
    assert cli("sweep collision-test n=4 --trials 1 --jobs 1").status == 0
    line = f"{'report' if name.endswith('html') else 'export'} study.db --out {name}"
    assert "exists and is not" in cli(line).err
    assert Path(name).read_text() == TABLE
    Path(name).unlink()
    assert [cli(line).status, cli(line).status] == [0, 0]
