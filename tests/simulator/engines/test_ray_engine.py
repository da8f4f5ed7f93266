"""One seed gives one result on every engine, also after actor failures."""

import functools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from simulator import InputError, RayEngine, RunError, Survey, Task, codes, replay, run
from simulator.config import registry
from simulator.engines.checkpoint import Checkpoint

pytestmark = pytest.mark.ray
STRATEGIES = Path(__file__).with_name("strategies.py")


@pytest.fixture(scope="module")
def engines():
    """Saving at every exchange makes recovery start from the middle of a run."""
    with RayEngine(1) as one, RayEngine(2, save_every=0) as two, RayEngine(3) as three:
        yield one, two, three


def get_comparable_result(result):
    document = result.to_dict()
    del document["transport_bytes"], document["recoveries"]
    return document, result.ledger.exchanges.tolist(), result.curves().get("value", []).__repr__()


@pytest.mark.parametrize("name", registry.get_names("protocol"))
def test_every_protocol_is_identical_in_process_and_on_1_2_and_3_actors(engines, name):
    settings = {"rounds": 15, "seed": 5, "blocks": 4}  # So that all three actors have work.
    expected = get_comparable_result(run(name, **settings))
    for engine in engines:
        ray_result = run(name, engine=engine, **settings)
        assert get_comparable_result(ray_result) == expected
        assert ray_result.transport_bytes > 0


def test_players_and_referee_are_separate_processes(engines):
    output = run(f"{STRATEGIES}:ReportProcessIds", n=9, players=4, engine=engines[2]).output
    assert len({os.getpid(), *output[:5]}) == 5  # This one, the referee and three player actors.


def test_target_stops_run_in_same_round(engines):
    assert get_comparable_result(run("gd", until=1e-3, engine=engines[1])) == get_comparable_result(
        run("gd", until=1e-3)
    )


def test_local_class_runs_on_actors(engines):
    @functools.cache  # Pickled by name unless bittally intervenes.
    def get_code(n):
        return codes.Below(n)

    class Local(Survey):
        def code(self, task):
            return get_code(task.n)

        def message(self, task, player):
            return (player.sample + player.private.integers("shift", 2)) % task.n

        def decide(self, task, inbox):
            return inbox.counts(task.n) / inbox.count

    assert get_comparable_result(
        run(Local, players=99, engine=engines[1])
    ) == get_comparable_result(run(Local, players=99))


@pytest.mark.parametrize("failure_mode", ["kill player", "kill referee"])
def test_actor_failure_preserves_result_and_transcript(engines, tmp_path, failure_mode):
    settings = {
        "failure_mode": failure_mode,
        "marker_file": tmp_path / "failed",
        "dropout": 0.1,
        "curve": True,
    }
    walk = f"{STRATEGIES}:RandomWalk"
    recovered_result = run(walk, engine=engines[1], transcript=tmp_path / "a", **settings)
    baseline_result = run(walk, transcript=tmp_path / "b", **settings)
    assert recovered_result.recoveries == 1
    assert get_comparable_result(recovered_result) == get_comparable_result(baseline_result)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert replay(tmp_path / "a", walk).bits == baseline_result.bits


@pytest.mark.parametrize(
    ("name", "actor_index", "failure_round"), [("scaffold", 0, 9), ("ef21", 2, 14)]
)
def test_stateful_method_recovers_from_killed_actor(engines, name, actor_index, failure_round):
    import ray

    engine, killed = engines[1], []

    def kill_actor(round_, reply_count, request_count):
        if round_ == failure_round and not killed:
            pool = engine.actor_pool
            killed.append(ray.kill([pool.referee_actor, *pool.player_actors][actor_index]))

    # A target synchronises the driver with the referee, so the kill occurs in `failure_round`.
    settings = {"rounds": 25, "until": 1e-300}
    recovered_result = run(name, engine=engine, progress=kill_actor, **settings)
    assert recovered_result.recoveries == 1
    assert get_comparable_result(recovered_result) == get_comparable_result(run(name, **settings))


def test_reduced_replies_do_not_reach_the_referee(engines):
    result = run("grouping", n=16, players=10**6, engine=engines[2])
    assert 8 * result.transport_bytes < result.bits.up / 100


def test_large_broadcast_is_stored_once(engines):
    settings = {"data": "synthetic", "rows": 6, "features": 39_999, "players": 6, "blocks": 6}
    settings |= {"step": 1e-5, "precondition": "none", "solve_optimum": False, "rounds": 1}
    result = run("gd", engine=engines[2], **settings)
    assert get_comparable_result(result) == get_comparable_result(run("gd", **settings))
    # One float32 model goes down, and each of the three actors returns one float64 sum.
    assert result.transport_bytes == pytest.approx(40_000 * (4 + 3 * 8), rel=0.05)


@pytest.mark.parametrize("key", ["random", "unpicklable"])
def test_key_that_cannot_run_on_actors_runs_on_the_referee(engines, key):
    result = run(f"{STRATEGIES}:CountWithKey", key=key, engine=engines[1])
    expected = run(f"{STRATEGIES}:CountWithKey", key=key)
    assert get_comparable_result(result) == get_comparable_result(expected)
    assert result.recoveries == 0


def test_checkpoint_moves_between_engines(engines, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (0.0,))
    settings = {"blocks": 5, "dropout": 0.2, "compressor": "qsgd"}
    for rounds, engine in [(3, None), (6, engines[1]), (9, None), (12, engines[2])]:
        result = run("diana", rounds=rounds, engine=engine, checkpoint=tmp_path / "c", **settings)
    expected = run("diana", rounds=12, **settings)
    assert get_comparable_result(result) == get_comparable_result(expected)
    assert result.ledger.up_by_player.tolist() == expected.ledger.up_by_player.tolist()
    contents = (tmp_path / "c").read_bytes()
    with pytest.raises(InputError, match="holds aggregates of the messages"):
        run("diana", checkpoint=tmp_path / "c", transcript=tmp_path / "t", **settings)
    assert (tmp_path / "c").read_bytes() == contents


def test_run_continues_with_ray_calls_if_actors_cannot_connect(engines):
    import ray

    def set_connection_support(actor, can_connect):
        channels = sys.modules["simulator.engines.ray.channels"]
        client = sys.modules["simulator.engines.ray.actor_client"].ActorClient
        previous_value, client.can_connect = client.can_connect, True
        channels._CONNECT_TIMEOUT_SECONDS = 3.0 if can_connect else 0.0
        return previous_value

    expected = get_comparable_result(run("gd", rounds=20, engine=engines[0]))
    call_referee = engines[0].actor_pool.referee_actor.__ray_call__.remote
    ray.get(call_referee(set_connection_support, False))
    assert get_comparable_result(run("gd", rounds=20, engine=engines[0])) == expected
    assert not ray.get(call_referee(set_connection_support, True))


def test_task_that_needs_a_gpu_is_rejected_without_one(engines, monkeypatch):
    import ray

    if ray.cluster_resources().get("GPU"):
        pytest.skip("This machine has a GPU")
    monkeypatch.setattr(Task, "needs_gpu", lambda self: True)
    with pytest.raises(InputError, match="needs a GPU, but the Ray cluster has none"):
        run("send-sample", engine=engines[0])


def test_runs_from_several_threads_share_one_engine(engines):
    def run_trial(trial, engine=None):
        return get_comparable_result(run("sgd", trial=trial, rounds=10, engine=engine))

    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(run_trial, range(6), [engines[1]] * 6, timeout=120))
    assert results == list(map(run_trial, range(6)))


def test_nested_run_and_nested_entry_are_rejected(engines):
    errors = []

    def start_nested_run(*progress):
        with pytest.raises(InputError, match="inside another run") as raised:
            run("gd", rounds=1, engine=engines[0])
        errors.append(raised.value)

    run("gd", rounds=2, until=1e-300, engine=engines[0], progress=start_nested_run)
    assert errors
    with pytest.raises(InputError, match="already in a `with` block"):
        engines[0].__enter__()


def test_player_actor_runs_without_sigalrm(engines):
    """Windows has neither SIGALRM nor setitimer. No timeout test uses the changed actor."""
    import ray

    def remove_timer_support(actor):
        for name in ("SIGALRM", "ITIMER_REAL", "setitimer"):
            vars(signal).pop(name, None)

    pool = engines[2].actor_pool
    pool.start_missing_actors()
    ray.get(pool.player_actors[0].__ray_call__.remote(remove_timer_support))
    assert run("send-sample", n=4, players=9, engine=engines[2]).bits.up == 18


@pytest.mark.parametrize(
    ("name", "expected"), [("ValidDescent", True), ("GuessesWithIgnoredBits", False)]
)
def test_success_is_validated_on_actors(engines, name, expected):
    optimizers = STRATEGIES.parents[1] / "audit" / "invalid_optimizers.py"
    settings = {"columns": "x13", "until": 0.02, "rounds": 10**5, "players": 2}
    assert run(f"{optimizers}:{name}", engine=engines[1], **settings).succeeded is expected


# A failed run discards its engine's actors, so the tests of failures come last.


def test_leaving_block_ends_run_in_other_thread(engines):
    """This is the last test that uses `engines[2]`."""
    has_started = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        settings = {"rounds": 10**9, "progress": lambda *_: has_started.set()}
        future = executor.submit(run, f"{STRATEGIES}:RandomWalk", engine=engines[2], **settings)
        assert has_started.wait(120)
        engines[2].__exit__(None, None, None)
        with pytest.raises(RunError, match="ended before this run finished"):
            future.result(120)


def set_short_timeout(engine, monkeypatch, protocol):
    """The first run imports and compiles, which may take longer than the short timeout."""
    run(protocol, players=8, rounds=1, engine=engine)
    monkeypatch.setattr(engine, "_timeout", 2)


def test_step_timeout_reports_player_round_and_line(engines, monkeypatch):
    set_short_timeout(engines[0], monkeypatch, f"{STRATEGIES}:InfiniteLoop")
    with pytest.raises(RunError) as raised:
        run(f"{STRATEGIES}:InfiniteLoop", players=8, engine=engines[0])
    assert "player 5, round 2: TimeoutError: the step exceeded timeout=2 s" in str(raised.value)
    assert "time.sleep(1)" in str(raised.value)


def test_step_that_always_kills_its_process_reports_round_and_players(engines):
    """The second of the two actors has a block for each of players 4 to 7."""
    with pytest.raises(RunError, match=r"died repeatedly in round 7, player 5\. "):
        run(f"{STRATEGIES}:RandomWalk", failure_mode="kill player", engine=engines[1])


def test_repeated_referee_failure_raises_run_error(engines, monkeypatch):
    monkeypatch.setattr("simulator.engines.ray.driver.MAX_CONSECUTIVE_FAILURES", 1)
    with pytest.raises(RunError, match="failed 1 consecutive times"):
        run(f"{STRATEGIES}:RandomWalk", failure_mode="kill referee", engine=engines[0])


def test_unresponsive_actor_error_lists_its_players(engines, monkeypatch):
    import ray

    def shorten_grace_period(actor):
        vars(sys.modules["simulator.engines.ray.transport"])["_GRACE_SECONDS"] = 1.0

    set_short_timeout(engines[0], monkeypatch, f"{STRATEGIES}:RandomWalk")
    ray.get(engines[0].actor_pool.referee_actor.__ray_call__.remote(shorten_grace_period))
    with pytest.raises(RunError) as raised:
        run(f"{STRATEGIES}:RandomWalk", failure_mode="suspend actor", engine=engines[0])
    assert "In round 7, the actor of" in str(raised.value)
    assert "player 5" in str(raised.value)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("send-sample", {"max_bits": 3}), (f"{STRATEGIES}:CountWithKey", {"key": "invalid"})],
)
def test_error_messages_are_equal_on_both_engines(engines, name, settings):
    messages = []
    for engine in (None, engines[0]):
        with pytest.raises(RunError) as raised:
            run(name, engine=engine, **settings)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
