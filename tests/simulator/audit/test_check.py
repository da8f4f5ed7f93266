import os
from pathlib import Path
from unittest import mock

import pytest

from simulator import CheckError, check

DIRECTORY = Path(__file__).parent
EXPECTED_RULES = {
    "invalid_protocols.py": {
        "SelectsFromPilot": {"schedule"},
        "SelectsAfterWarmup": {"schedule"},
        "RedrawsSample": {"schedule"},
        "RefereeLoadsDataset": {"inputs"},
        "GuessesUntilStopped": {"answer"},
        "QueriesOracleOnly": {"answer"},
    },
    "invalid_surveys.py": {
        "ValidSurvey": set(),
        "CountsSchedule": set(),
        "ReadsPublicTable": set(),
        "ReadsNeighbour": {"isolation"},
        "UsesBlockMode": {"isolation"},
        "CachesOtherPlayers": {"isolation"},
        "SendsThroughGlobal": {"transcript"},
        "SendsThroughEnvironment": {"transcript"},
        "SendsThroughFile": {"inputs"},
        "SendsThroughClassAttribute": {"isolation"},
        "ReadsUndeclaredFile": {"inputs"},
        "RebuildsPrivateCoins": {"inputs"},
        "UsesLeakyView": {"inputs"},
        "ReturnsUniform": {"answer"},
        "AssumesBiases": {"answer"},
        "AssumesUniform": {"answer"},
        "LeaksThroughLength": {"codes", "inputs"},
        "Truncates": {"codes"},
        "SharesDownlink": {"codes"},
        "SignalsByStep": {"schedule"},
        "SignalsByAudience": {"schedule"},
        "SelectsOnlyOnSkewedData": {"schedule"},
        "CachesSelection": {"transcript"},
        "Unseeded": {"repeatable"},
    },
    "private_surveys.py": {"RandomizedSample": set(), "UsesPublicCoins": {"privacy"}},
    "shared_state_protocols.py": {
        "SharesClassAttribute": {"transcript"},
        "SharesGlobalInUntakenBranch": {"transcript"},
        "SharesClosure": {"transcript"},
        "LogsAtBothEnds": set(),
        "MemoizesAtBothEnds": set(),
        "ReadsRefereeGlobal": {"isolation"},
        "SmoothsOverPlayers": {"isolation"},
        "UsesBlockScale": {"isolation"},
        "ResumesFromFile": {"inputs", "repeatable", "transcript"},
    },
    "invalid_optimizers.py": {
        "ValidDescent": set(),
        "ValidSampling": set(),
        "CountsSampleSize": set(),
        "SizesSampleFromData": {"schedule"},
        "ChoosesAmongSamples": {"schedule"},
        "AveragesBlockLate": {"isolation"},
        "ReadsWholePool": {"inputs", "isolation"},
        "ReadsUnderlyingArray": {"isolation"},
        "PlayersReadDataFile": {"inputs"},
        "ReadsLibraryDataset": {"inputs"},
        "UsesImportedStatistics": {"inputs"},
        "TunesByNestedRun": {"inputs"},
        "StartsFromStoredModel": {"answer"},
    },
}
CASES = {
    name: (f"{DIRECTORY / file}:{name}", rules)
    for file, rules_by_name in EXPECTED_RULES.items()
    for name, rules in rules_by_name.items()
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    (directory / "table.txt").write_text("1")
    paths = {"scratch_file": directory / "scratch.txt", "table_file": directory / "table.txt"}
    paths["model_file"] = directory / "model.npy"
    expected_error = pytest.raises(CheckError, match="ReadsNeighbour breaks the rule 'isolation'")
    with mock.patch.dict(os.environ), expected_error as raised:
        check([reference for reference, _ in CASES.values()], **paths)
    return raised.value.report


def get_failures(report, name):
    return {f.rule: f.detail for f in report.failures if f.protocol.endswith(f":{name}")}


@pytest.mark.parametrize("name", CASES)
def test_each_protocol_fails_exactly_the_rules_that_it_breaks(report, name):
    failures = get_failures(report, name)
    if name == "SendsThroughFile":
        # Whether the referee's replay differs too depends on which run wrote the file last.
        failures.pop("transcript", None)
    assert failures.keys() == CASES[name][1], failures


@pytest.mark.parametrize(
    ("name", "rule", "expected_text"),
    [
        ("SelectsFromPilot", "schedule", "On other data (a point mass)"),
        ("UsesPublicCoins", "privacy", "above privacy=1"),
        ("SelectsAfterWarmup", "schedule", "asks other players in round 26"),
        ("RedrawsSample", "schedule", "the number of draws"),
        ("RefereeLoadsDataset", "inputs", "calls load_dataset"),
        ("SendsThroughFile", "inputs", "scratch.txt, which the run writes"),
        ("PlayersReadDataFile", "inputs", "A player reads the data file"),
        ("ReadsLibraryDataset", "inputs", "The referee reads the data file"),
        ("UsesImportedStatistics", "inputs", "invalid_optimizers.py reads in line 12"),
        ("UsesLeakyView", "inputs", "computes upper_bound from secret settings"),
        ("AveragesBlockLate", "isolation", "round 40"),
        ("AssumesBiases", "answer", "even with 16 times as many players"),
        ("SharesClassAttribute", "transcript", "the attribute SharesClassAttribute.samples"),
        ("SharesGlobalInUntakenBranch", "transcript", "RECORDS, which the referee reads in count_"),
        ("ReadsRefereeGlobal", "isolation", "KeyError: 'shift'"),
        (
            "ReadsRefereeGlobal",
            "isolation",
            "share no globals or class attributes with the referee",
        ),
        ("SmoothsOverPlayers", "isolation", "In SmoothsOverPlayers.reply, player"),
        ("UsesBlockScale", "isolation", "In BlockScaleCompressor.write"),
        ("ResumesFromFile", "inputs", "model.npy, which the run writes"),
        ("ResumesFromFile", "transcript", "a global, a class attribute"),
    ],
)
def test_a_failure_names_its_cause(report, name, rule, expected_text):
    assert expected_text in get_failures(report, name)[rule]


def test_the_privacy_rule_applies_only_to_a_declared_level(report):
    names = {f.protocol.rpartition(":")[2] for f in report.findings if f.rule == "privacy"}
    assert names == {"RandomizedSample", "UsesPublicCoins"}


def test_a_file_is_reported_before_the_failures_that_it_causes(report):
    assert next(iter(get_failures(report, "ResumesFromFile"))) == "inputs"


def test_the_report_states_that_the_run_to_the_target_was_covered(report):
    [coverage] = [c for c in report.coverage if c.protocol.endswith(":SelectsAfterWarmup")]
    assert coverage.ending == "target"
    assert coverage.round_count > 26
    assert ("random targets", coverage.round_count) in coverage.variant_rounds
    assert f"the whole run, to the target: {coverage.round_count:,} rounds" in repr(report)


def test_the_command_fails_names_the_rule_and_disclaims_a_sandbox(cli):
    finished = cli(["check", CASES["Truncates"][0]])
    assert finished.status == 1
    assert "codes" in finished.err
    assert "not a sandbox" in finished.out
