import json
import os
import signal
import time

import pytest

from simulator import InputError, replay, run
from simulator.engines.checkpoint import Checkpoint

STRATEGY = """
import os, time
import numpy as np
from simulator import Protocol, codes, exchange

class Walk(Protocol):
    task, defaults = "learning", {"n": 4, "players": 4, "rounds": 40}

    def state(self, task):
        return {"path": []}

    @exchange(up=codes.Float32())
    def walk(self, task, player):
        with open("steps", "a") as file:
            file.write(".")
        time.sleep(float(os.environ.get("PAUSE", 0)))
        player.state.path.append(player.private.normal("move"))
        return sum(player.state.path)

    def referee(self, task, players):
        total = 0
        while True:
            total = total + players.ask(self.walk).values()
            yield total
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_resumes_to_same_result(cli, spawn, tmp_path, signal_number):
    (tmp_path / "walk.py").write_text(STRATEGY)
    steps = tmp_path / "steps"
    process = spawn("run walk.py:Walk --checkpoint c.db", PAUSE="0.05")
    while not steps.exists() or steps.stat().st_size < 32:  # Past the first save, at 1 s.
        assert process.poll() is None
        time.sleep(0.02)
    os.kill(process.pid, signal_number)
    assert "Traceback" not in process.communicate(timeout=120)[1]
    steps.unlink()
    resumed = cli("run walk.py:Walk --checkpoint c.db --transcript t.bin --json").json
    assert 0 < steps.stat().st_size < 160
    assert resumed == cli("run walk.py:Walk --json").json
    assert vars(replay("t.bin", "walk.py:Walk").bits) == resumed["bits"]


@pytest.fixture
def save_every_request(monkeypatch):
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (0.0,))


def test_survey_resumes_inside_exchange(tmp_path, save_every_request, monkeypatch):
    monkeypatch.setattr("simulator.core.transport.BLOCKS_PER_REQUEST", 1)

    def raise_interrupt(round_, reply_count, request_count):
        if reply_count > 500:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("send-sample", players=1000, checkpoint=tmp_path / "c", progress=raise_interrupt)
    expected, first_indices = run("send-sample", players=1000), []
    task = type(expected.experiment.task)
    deal = task.deal
    monkeypatch.setattr(task, "deal", lambda *args: first_indices.append(args[2][0]) or deal(*args))
    assert (
        run("send-sample", players=1000, checkpoint=tmp_path / "c").to_dict() == expected.to_dict()
    )
    assert first_indices == [500, 750]


def test_checkpoint_accepts_only_changes_of_scoring_settings(tmp_path, save_every_request):
    path = tmp_path / "c"
    run("local-sgd", rounds=5, checkpoint=path)
    extended = run("local-sgd", rounds=9, checkpoint=path)
    assert json.dumps(extended.to_dict()) == json.dumps(run("local-sgd", rounds=9).to_dict())
    scoring_settings = {"rounds": 9, "until": 1e-300, "player_metrics": True}
    assert run("local-sgd", checkpoint=path, **scoring_settings).bits == extended.bits
    with pytest.raises(InputError, match="differs in seed, players"):
        run("local-sgd", players=3, seed=1, checkpoint=path)


def test_file_that_is_not_a_checkpoint_is_unchanged(tmp_path):
    (tmp_path / "data.csv").write_text("precious " * 100)
    with pytest.raises(InputError, match="checkpoint"):
        run("send-sample", checkpoint=tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "precious " * 100
