import json
from pathlib import Path

import pytest


def test_bound_prints_reference_values(cli):
    assert "40,968" in cli("bound n=1024 eps=0.1 delta=0.01").out
    assert [result["min_samples"] for result in cli("bound n=16,256 --json").json] == [855, 10470]


def test_cost_writes_a_list_and_a_figure(cli):
    (result,) = cli("cost send-sample n=16 eps=0.25 --trials 10 --jobs 1 --json --plot c.svg").json
    assert result["bits"] == 4 * result["players"] == 4 * result["params"]["players"]
    assert [case["name"] for case in result["cases"]] == ["uniform", "zipf", "hard", "dirichlet"]
    assert "<svg" in Path("c.svg").read_text()


def test_cost_exits_with_1_and_keeps_its_finding(cli):
    finished = cli("cost unique-test eps=0.25 --jobs 1 --json")
    assert finished.status == 1
    assert "fewer than n=256" in json.loads(finished.out)[0]["finding"]


def test_meter_prints_information_by_sign(cli):
    result = cli("meter send-sample n=8 source.gamma=1 players=2 --json").json
    assert result["by_sign"] == pytest.approx([0.5] * 4)  # A pair's sample determines its sign.


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("bound send-sample", "only name=value"),
        ("bound n=many", "finite number"),
        ("cost", "Name a protocol"),
        ("cost send-sample --trials 3", "trials must be"),
        ("cost send-sample max_players=5", "--max-players 5"),
        ("cost send-sample --plot figure.doc", ".png"),
        ("cost send-sample esp=0.1", "'eps'"),
        ("meter send-sample grouping", "one protocol"),
    ],
)
def test_invalid_input_exits_with_2(cli, line, reason):
    finished = cli(line)
    assert finished.status == 2 and reason in finished.err


def test_cost_over_searches_a_setting_at_fixed_players(cli):
    command = "cost send-sample n=16 source=uniform players=10 --over samples-per-player"
    (result,) = cli(f"{command} --trials 10 --jobs 1 --json").json
    assert (result["over"], result["bits"]) == ("samples_per_player", 40 * result["value"])
