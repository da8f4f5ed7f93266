"""Strategies in users' files, scripts and packages."""

import functools
import importlib
import sys
import types

import pytest

from simulator.config import user_code

STRATEGY = """
import numpy as np
from simulator import Survey, codes

class Mine(Survey):
    def code(self, task):
        from helper import WIDTH
        return codes.UInt(WIDTH)

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return inbox.counts(task.n) / inbox.count
"""


def test_edited_helper_is_reloaded(cli, tmp_path):
    (tmp_path / "my directory").mkdir()
    (tmp_path / "my directory/random.py").write_bytes(b"\xef\xbb\xbf" + STRATEGY.encode())
    for width in (8, 9):
        (tmp_path / "my directory/helper.py").write_text(f"WIDTH = {width}")
        result = cli(["run", "my directory/random.py:Mine", "players=10", "--json"]).json
        assert result["bits"]["up"] == 10 * width
    assert result["protocol"] == "my directory/random.py:Mine"


def test_helper_may_be_in_namespace_package(cli, tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/sizes.py").write_text("WIDTH = 11")
    (tmp_path / "mine.py").write_text(STRATEGY.replace("from helper", "from kit.sizes"))
    assert cli("run mine.py:Mine players=10 --json").json["bits"]["up"] == 110


@pytest.mark.parametrize(
    ("text", "name", "expected_message"),
    [
        (STRATEGY, "mine.py:Mien", "Choose from: Mine"),
        (STRATEGY, "mine.py", "Name the class"),
        (STRATEGY, "other.py:Mine", "No such file"),
        ("class Mine: pass", "mine.py:Mine", "must subclass Protocol"),
        ("def broken(:", "mine.py:Mine", "SyntaxError"),
        ("\nimport not_installed", "mine.py:Mine", "line 2"),
    ],
)
def test_invalid_strategy_file_exits_with_status_2(cli, tmp_path, text, name, expected_message):
    (tmp_path / "mine.py").write_text(text)
    finished = cli(f"run {name}")
    assert finished.status == 2
    assert expected_message in finished.err


def test_installed_package_adds_protocol_by_entry_point(spawn, tmp_path):
    site = tmp_path / "site"
    (site / "plugin-1.dist-info").mkdir(parents=True)
    (site / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (site / "plugin-1.dist-info/entry_points.txt").write_text(
        "[bittally.protocols]\nplugged = plugin:Mine\n"
    )
    (site / "plugin.py").write_text(STRATEGY)
    (site / "helper.py").write_text("WIDTH = 12")
    out, _ = spawn("run plugged players=10 --json", PYTHONPATH=str(site)).communicate(timeout=120)
    assert '"up": 120' in out


def test_editing_class_in_script_invalidates_its_trials(tmp_path, monkeypatch, capsys):
    script = (
        STRATEGY.replace("        from helper import WIDTH\n", "")
        + "WIDTH = {}\nfrom simulator import sweep\nran = []\n"
        + "study = sweep(Mine, players=10, trials=1, jobs=1, out='s.db',"
        + " progress=lambda *_: ran.append(1))\nprint(len(ran), study.trials[0].bits_up)"
    )
    monkeypatch.chdir(tmp_path)
    outputs = []
    for width in (8, 8, 9):
        # Without a file of its own, the class is identified by its code objects.
        monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
        exec(script.format(width), vars(sys.modules["__main__"]))
        outputs.append(capsys.readouterr().out)
    assert outputs == ["1 80\n", "0 80\n", "1 90\n"]


def test_different_helpers_with_one_name_are_rejected(cli, tmp_path):
    for width in (8, 9):
        (tmp_path / f"v{width}").mkdir()
        (tmp_path / f"v{width}/mine.py").write_text(STRATEGY)
        (tmp_path / f"v{width}/helper.py").write_text(f"WIDTH = {width}")
    finished = cli("sweep v8/mine.py:Mine v9/mine.py:Mine players=10 --trials 1")
    assert finished.status == 2
    assert "are both imported as 'helper'" in finished.err


def test_library_on_python_path_is_not_sent_to_workers(tmp_path, monkeypatch):
    (tmp_path / "installed_base.py").write_text("class Base: pass")
    (tmp_path / "own_strategy.py").write_text(
        "from installed_base import Base\nclass Mine(Base): pass"
    )
    (tmp_path / "installed_base-1.dist-info").mkdir()
    (tmp_path / "installed_base-1.dist-info/RECORD").write_text("installed_base.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    strategy = importlib.import_module("own_strategy").Mine
    assert list(user_code.collect_sources([strategy])) == ["own_strategy"]


def test_recursive_cached_function_is_serialized_by_value():
    @functools.lru_cache(maxsize=7)
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    copy = user_code.SerializedPayload.from_value(factorial, {}).open()
    assert (copy(5), copy.cache_info().maxsize, factorial.cache_info().currsize) == (120, 7, 0)
