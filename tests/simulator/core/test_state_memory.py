"""Player state that cannot fit in a process is rejected before any step runs."""

import numpy as np
import pytest

from simulator import InputError, Protocol, codes, configure, exchange, limits, run
from simulator.core.frames import BlockRequest, Request
from simulator.core.player_runtime import PlayerRuntime


class LargeState(Protocol):
    """Declares 8,000 bytes per player, which its only step does not use."""

    task = "learning"
    vectorized = True

    def state(self, task):
        return {"residual": np.zeros(750), "model": np.ones(250)}

    @exchange(up=codes.Bit())
    def report(self, task, player):
        return player.sample % 2

    def referee(self, task, players):
        players.ask(self.report).sum()
        return np.full(task.n, 1 / task.n)


@pytest.fixture(autouse=True)
def limit_memory_to_three_gigabytes(monkeypatch):
    monkeypatch.setattr(limits, "_get_memory_limits", lambda: [("the limit", 3 * 10**9, 0)])


def test_declared_state_is_rejected_only_above_limit():
    assert run(LargeState, players=375_000).bits.up == 375_000
    with pytest.raises(InputError, match=r"state \(residual, model\) for 375,001 players"):
        run(LargeState, players=375_001)


def test_estimate_covers_only_the_blocks_of_one_process():
    job = configure(LargeState, players=10**6, blocks=100).create_job()
    request = Request(1, 1, "report", None, [], [BlockRequest(1, None, None)])

    def request_block(player_count):
        runtime = PlayerRuntime(
            job.run_context, job.task, job.truth, local_player_count=player_count
        )
        return next(runtime.handle_request(request))

    assert request_block(250_000).bits == 10_000
    with pytest.raises(InputError, match=r"500,000 players in one process needs about 4\.0 GB"):
        request_block(500_000)


def test_ef21_is_rejected_before_setup(cli):
    finished = cli("run ef21 data=synthetic rows=200 features=1000 players=1e6")
    assert finished.status == 2
    assert "1,000,000 players in one process needs about 8.0 GB" in finished.err
