"""A run that `until=` stops is a success only if the players' data led to its answer."""

from pathlib import Path

import pytest

from simulator import cost, run

DIRECTORY = Path(__file__).with_name("audit")
SILENT_GUESSER = f"{DIRECTORY / 'invalid_protocols.py'}:GuessesUntilStopped"
OPTIMIZERS = DIRECTORY / "invalid_optimizers.py"
# A guess from the standard normal distribution is within 0.02 of the optimum about once in 30.
EASY_TARGET = {"columns": "x13", "until": 0.02, "rounds": 10**5, "players": 2}


@pytest.mark.statistical
def test_guess_without_messages_is_not_success():
    result = run(SILENT_GUESSER, columns="x13", until=1e-3, rounds=10**5)
    assert result.metrics["gap"] <= 1e-3
    assert result.succeeded is False
    assert "No bit of the players' data had arrived" in result.notes[-1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["GuessesWithConstantBits", "GuessesWithIgnoredBits"])
@pytest.mark.statistical
def test_guess_with_irrelevant_messages_is_not_success(name, seed):
    result = run(f"{OPTIMIZERS}:{name}", seed=seed, **EASY_TARGET)
    assert result.bits.up > 0
    assert result.metrics["gap"] <= 0.02
    assert result.succeeded is False
    assert "same answer on other data" in result.notes[-1]


@pytest.mark.statistical
def test_guess_selected_by_target_after_one_exchange_is_not_success():
    result = run(f"{OPTIMIZERS}:GuessesAfterOneExchange", columns="x13", until=1e-4)
    assert result.metrics["gap"] <= 1e-4
    assert result.succeeded is False
    assert "received nothing after round 1" in result.notes[-1]


@pytest.mark.parametrize("name", ["ValidDescent", "ValidSampling", "SolvesLocally"])
@pytest.mark.statistical
def test_method_that_uses_data_succeeds(name):
    assert run(f"{OPTIMIZERS}:{name}", **EASY_TARGET | {"players": 10}).succeeded is True


@pytest.mark.statistical
def test_cost_search_fails_for_guessing_protocol():
    [search_result] = cost(SILENT_GUESSER, jobs=1, **EASY_TARGET)
    assert not search_result.succeeded
