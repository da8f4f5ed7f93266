"""Every installed protocol goes through the same checks, so a new one is covered at once."""

import inspect
import json

import pytest

from simulator import CheckError, Protocol, check, replay, run
from simulator.config import registry
from simulator.engines.checkpoint import Checkpoint

NAMES = registry.get_names("protocol")


def is_iterative(name):
    return inspect.isgeneratorfunction(Protocol.find(name).referee)


@pytest.mark.parametrize(("iterative", "rounds"), [(True, 3), (False, 8)])
def test_protocols_keep_the_accounting_rules(iterative, rounds):
    try:
        check([name for name in NAMES if is_iterative(name) == iterative], rounds=rounds)
    except CheckError as error:
        pytest.fail(f"{error.report.failures}")


def is_accurate(result):
    """The task's verdict; for optimisation, whether at most half of the initial gap is left."""
    if "gap" not in result.metrics:
        return result.succeeded
    return result.metrics["gap"] < (result.truth.initial_objective - result.truth.optimum) / 2


@pytest.mark.statistical
@pytest.mark.parametrize("name", NAMES)
def test_default_run_is_accurate(name):
    # A default fails with probability about 0.05, so three failures have probability 10⁻⁴.
    assert any(is_accurate(run(name, trial=trial)) for trial in range(3))


@pytest.mark.parametrize("name", NAMES)
def test_result_prints_replays_and_repeats_from_its_params(name, tmp_path):
    result = run(name, rounds=8, transcript=tmp_path / "transcript")
    assert f"{result.bits.total:,}" in repr(result)
    replayed = replay(tmp_path / "transcript")
    assert (replayed.bits, replayed.referee) == (result.bits, "exact")
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert run(name, **document["params"]).to_dict() == document


@pytest.mark.parametrize("name", NAMES)
def test_run_continues_from_a_checkpoint(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (0.0,))  # Save before every exchange.
    path, entries, record = tmp_path / "checkpoint", [], Checkpoint.record
    monkeypatch.setattr(Checkpoint, "record", lambda *a: entries.append(1) or record(*a))
    expected = run(name, rounds=8, checkpoint=tmp_path / "uninterrupted")
    total_entry_count = len(entries)

    run(name, rounds=4 if is_iterative(name) else 8, checkpoint=path)
    entries.clear()
    assert run(name, rounds=8, checkpoint=path).to_dict() == expected.to_dict()
    assert len(entries) < total_entry_count or len(expected.ledger.exchanges) == 1
