"""Every family passes the read settings to its loader."""

import pytest

from simulator import configure


@pytest.mark.parametrize(
    ("protocol", "setting", "prefix", "text", "expected"),
    [
        ("coins", "source", "source.", "да,b,c\n" + "yes,no,no\nno,yes,no\n" * 9, "18 rows"),
        ("mixture", "source", "source.", "да нет да нет\n" * 12, "12 lines, 48 words"),
        ("active-send-all", "points", "", "да,b\n1,2\n3,4\n", "2 rows, 2 columns"),
    ],
)
def test_the_summary_names_the_given_encoding(
    write_file, protocol, setting, prefix, text, expected
):
    settings = {setting: write_file(text.encode("cp1251")), f"{prefix}encoding": "cp1251"}
    (summary,) = configure(protocol, **settings).task.get_input_summaries()
    assert (summary["encoding"], expected in summary["text"]) == ("cp1251", True)
