"""Errors in user code are reported with their cause."""

from pathlib import Path

import numpy as np
import pytest

from simulator import Protocol, RunError, Survey, Task, codes, exchange, run


class CoinTask(Task):
    def draw(self, coins):
        return 0.5

    def deal(self, truth, index, coins):
        return {"sample": index % 2}

    def score(self, truth, answer):
        return {"error": abs(answer - truth)}


class SendBit(Survey):
    def code(self, task):
        return codes.Bit()

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return inbox.mean()


@pytest.mark.parametrize(
    ("method", "returned"),
    [
        ("deal", np.zeros(1)),
        ("deal", {"sample": np.zeros(3)}),
        ("deal", {"sample": 0}),
        ("score", 0.1),
        ("score", {1: 0.1}),
    ],
)
def test_invalid_hook_result_error_names_the_hook(method, returned):
    broken = type("Broken", (CoinTask,), {method: lambda *_: returned})
    with pytest.raises(RunError, match=rf"Broken\.{method} must return"):
        run(SendBit, task=broken, players=4)


def test_referee_without_yield_fails_at_round_limit():
    class Endless(Protocol):
        @exchange()
        def do_nothing(self, task, player):
            pass

        def referee(self, task, players):
            while True:
                players.ask(self.do_nothing)

    with pytest.raises(RunError, match="exceeded rounds=5 without an answer"):
        run(Endless, rounds=5)
    assert run("two-round", n=8, players=400, rounds=2).rounds == 2


def test_check_fails_if_strategy_raises_system_exit(spawn, tmp_path):
    Path(tmp_path / "q.py").write_text(
        "from protocols.learning.send_sample import SendSample\n"
        "class Q(SendSample):\n"
        "    def message(self, task, player):\n"
        "        raise SystemExit\n"
    )
    process = spawn("check q.py:Q")
    assert "sys.exit()" in process.communicate(timeout=120)[1]
    assert process.returncode == 1
