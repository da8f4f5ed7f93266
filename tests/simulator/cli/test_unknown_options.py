"""A setting written as a flag gets one line that names the fix."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("--n 100", "write n=100."),
        ("--n=100", "write n=100."),
        ("-n 100", "write n=100."),
        ("--samples-per-player 4", "write samples_per_player=4."),
        ("--sed 3", "did you mean --seed?"),
    ],
)
def test_an_unknown_option_names_the_fix(cli, arguments, fix):
    finished = cli(f"run send-sample {arguments}")
    assert (finished.status, finished.err.count("\n")) == (2, 1)
    assert finished.err.endswith(f"{fix}\n")
