import numpy as np
import pandas as pd
import pytest

from simulator.errors import InputError
from simulator.files import load_documents, load_symbols

COUNTS = "the 9\nnull 3\nnan 2\nNA 1\n"


@pytest.mark.parametrize(
    "text",
    [
        COUNTS,
        COUNTS.replace(" ", "\t"),
        COUNTS.replace(" ", ","),
        "word count\n" + COUNTS,
        "Words\n\nword;count\n" + COUNTS.replace(" ", ";"),
        COUNTS.replace(" ", ",").replace("\n", ",\r\n"),
        "   9 the\n   3 null\n   2 nan\n   1 NA\n",
    ],
)
def test_lists_of_counts_are_sorted_by_symbol(write_file, text):
    loaded = load_symbols(write_file(text, "counts.txt"))
    assert loaded.symbols.tolist() == ["NA", "nan", "null", "the"]
    assert (loaded.counts.tolist(), loaded.counts.dtype) == ([1, 2, 3, 9], np.int64)
    assert (loaded.sequence, loaded.dropped_rows) == (None, 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10 0.25\n9 0.75\n", {9: 0.75, 10: 0.25}),
        (
            "new york 3\nrome 2\nsan luis obispo 1\n",
            {"new york": 3, "rome": 2, "san luis obispo": 1},
        ),
        ("# 4\na 2\nb 1\n", {"#": 4, "a": 2, "b": 1}),
        ("10\n9\n10\n", {9: 1, 10: 2}),
        ("code count\n01 2\n1 3\n", {"01": 2, "1": 3}),
        ('Well, "no\nwell, yes\n', {"no": 1, "well": 2, "yes": 1}),
    ],
)
def test_the_format_is_detected_from_the_content(write_file, text, expected):
    loaded = load_symbols(write_file(text, "source.txt"))
    assert list(zip(loaded.symbols, loaded.counts, strict=True)) == list(expected.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1\nb -2\n", "line 2.*negative"),
        ("a 1\nb two\nc 3\n", "line 2.*'two'"),
        ("a 0\nb 0\n", "add up to 0"),
        ("a 1\nb 2\nTotal 3\n", "line 3.*sum of the others"),
        ("a,1\nb,2\na,3\n", "more than once"),
        ("k,a,b\nu,1,2\nv,3,4\n", "source.column="),
        ("... !\n", "no words"),
    ],
)
def test_an_invalid_or_ambiguous_source_is_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        load_symbols(write_file(text, "source.txt"))


def test_an_explicit_format_resolves_ambiguity(write_file):
    path = write_file("a,1\nb,2\na,3\n")
    assert load_symbols(path, format="counts").counts.tolist() == [4, 2]
    assert load_symbols(path, format="text").sequence.tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="Did you mean 'counts'"):
        load_symbols(path, format="count")


def test_alice_has_the_words_that_grep_finds():
    alice = load_symbols("alice")
    assert (len(alice.sequence), len(alice.symbols)) == (27335, 2569)
    assert alice.counts[alice.symbols == "the"].tolist() == [1642]
    assert alice.symbols[alice.sequence[:3]].tolist() == ["alice", "s", "adventures"]


def test_a_column_drops_its_missing_values():
    assert load_symbols("penguins", column="Island").counts.tolist() == [168, 124, 52]
    assert load_symbols("penguins", column="sex").dropped_rows == 11


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_observations_from_python(kind):
    loaded = load_symbols(kind([10, 9, np.nan, 10]))
    assert (loaded.symbols.tolist(), loaded.sequence.tolist()) == ([9, 10], [1, 0, 1])
    assert load_symbols(kind(["null", "NA", "null"])).counts.tolist() == [1, 2]


def test_documents_are_lines_and_letters_of_any_script_make_words(write_file):
    lines = ["Caf\u00e9 cafe\u0301", "  ", "हिन्दी x²_Я1", "* * *"]
    for data in (lines, write_file("\r\n".join(lines))):
        documents = load_documents(data)
        assert documents.vocabulary.tolist() == ["café", "x", "я", "हिन्दी"]
        assert (documents.words.tolist(), documents.lengths.tolist()) == ([0, 0, 3, 1, 2], [2, 3])
    with pytest.raises(InputError, match="Document 2"):
        load_documents(["a", None])
