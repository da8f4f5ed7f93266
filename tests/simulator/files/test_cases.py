"""Files that a reader can misread: each gives the expected result, or an error with its cause."""

import tracemalloc
from pathlib import Path

import duckdb
import numpy as np
import pytest

from simulator import InputError, run
from simulator.files import load_dataset, load_symbols

INPUTS = Path(__file__).parent / "inputs"


def load_counts(name, **settings):
    symbols = load_symbols(INPUTS / name, **settings)
    return dict(zip(symbols.symbols.tolist(), symbols.counts.tolist(), strict=True))


@pytest.mark.parametrize(
    ("setting", "name", "message"),
    [
        ("source", "mixed-separators.txt", "line 1: .*one separator"),
        ("source", "rank-word.txt", "line 1, .*a rank.*source.count_column="),
        ("source", "rank-word-count.csv", "source.count_column="),
        ("source", "id-and-roll.csv", "line 2, .*source.column="),
        ("source", "preamble.dat", "unsupported layout"),
        ("source", "docword.txt", "unsupported layout"),
        ("source", "fields.ffm", "line 1: .*unsupported"),
        ("source", "labels-with-spaces.svm", "line 1: .*unsupported"),
        ("source", "size-header.svm", "line 1: .*unsupported"),
        ("data", "spaces-then-tab.data", "line 1: .*separator=space"),
        ("data", "numbered-header.csv", "line 1: .*header=true"),
        ("data", "year-header.csv", "line 1: .*header=true"),
        ("data", "repeated-header.csv", "line 1: .*header=true"),
        ("data", "duplicate-header.csv", "2 columns called 'y'"),
        ("data", "three-classes.svm", "loss=softmax.*loss=squared"),
        ("data", "preamble.dat", "unsupported layout"),
        ("data", "docword.txt", "unsupported layout"),
        ("data", "fields.ffm", "line 1: .*unsupported"),
        ("data", "labels-with-spaces.svm", "line 1: .*unsupported"),
        ("data", "size-header.svm", "line 1: .*unsupported"),
        ("data", "largest-double.svm", "line 1, column 'x1'"),
    ],
)
def test_an_ambiguous_file_is_rejected_with_its_cause(setting, name, message):
    with pytest.raises(InputError, match=message):
        run("gd" if setting == "data" else "send-sample", **{setting: INPUTS / name})


@pytest.mark.parametrize(
    ("name", "settings", "shape"),
    [
        ("spaces-then-tab.data", {"separator": "space", "columns": ["x1", "x2", "x3"]}, (4, 3)),
        ("text-no-header.csv", {}, (4, 4)),
        ("quoted-no-header.csv", {}, (4, 5)),
        ("numbered-header.csv", {"header": True}, (4, 4)),
        ("year-header.csv", {"header": True}, (60, 2)),
        ("small.arff", {}, (4, 2)),
    ],
)
def test_every_row_is_read(name, settings, shape):
    assert load_dataset(INPUTS / name, **settings).features.shape == shape


def test_the_count_column_gives_the_frequencies():
    expected = {"the": 70, "of": 20, "and": 9, "zebra": 1}
    assert load_counts("rank-word-count.csv", count_column="count") == expected
    with pytest.raises(InputError, match=r"'count' may hold its counts.*source\.count_column="):
        load_counts("rank-word-count.csv", column="word")


def test_a_fair_die_has_equal_counts():
    assert load_counts("id-and-roll.csv", column="roll") == dict.fromkeys(range(1, 7), 10)


def test_codes_are_one_observation_a_line():
    assert list(load_counts("product-codes.txt")) == [f"A{digit}" for digit in range(7)]
    assert load_counts("grades.txt") == {"A": 2, "A+": 1, "A-": 1, "B": 1, "B+": 1, "C": 1}


def test_unpaired_quotes_in_tsv_are_characters():
    expected = {"the": 50, '"': 30, "of": 20, "and": 10, '12"': 2, "zebra": 1}
    assert load_counts("quote-tokens.tsv") == expected
    assert load_counts("quote-in-cell.tsv", column="x2") == dict.fromkeys("abc", 1)


def test_a_repeated_header_or_a_dash_is_no_class():
    repeated = load_dataset(INPUTS / "repeated-header.csv", header=True)
    dashed = load_dataset(INPUTS / "dash-label.csv")
    assert set(repeated.target) == set(dashed.target) == {"no", "yes"}
    assert repeated.summary["left_out"] == ["1 repeated header"]
    assert dashed.dropped_rows == (INPUTS / "dash-label.csv").read_text().count(",-\n") > 0


def test_a_row_number_is_no_feature():
    result = run("gd", data=INPUTS / "id-leak.csv", players=2, rounds=20)
    assert result.metrics["accuracy"] == 0.5
    assert "'Id' (identifier" in repr(result)


def test_dates_are_features_only_on_request():
    dataset = load_dataset(INPUTS / "dates.csv")
    assert dataset.feature_names == ("a",)
    assert "'date' (dates" in dataset.summary["text"]
    assert load_dataset(INPUTS / "dates.csv", columns=["date"]).features.shape[1] == 28


def test_softmax_fits_numbered_classes():
    result = run("gd", data=INPUTS / "three-classes.svm", loss="softmax", players=2, rounds=1)
    assert result.metrics["optimum"] == pytest.approx(0.0161872, abs=1e-7)


def test_parquet_keeps_the_index_and_categories_of_pandas():
    indexed = load_dataset(INPUTS / "named-index.parquet")
    *feature_names, target_name, index_name = duckdb.read_parquet(
        str(INPUTS / "named-index.parquet")
    ).columns
    assert (list(indexed.feature_names), indexed.target_name) == (feature_names, target_name)
    assert indexed.summary["left_out"] == [f"{index_name!r} (pandas index)"]
    assert any(load_dataset(INPUTS / "categorical.parquet").categories.values())


@pytest.mark.parametrize(
    ("name", "codec"), [("windows-1252.csv", "cp1252"), ("utf-16.csv", "utf-16")]
)
def test_other_encodings_give_the_result_of_utf8(write_file, name, codec):
    expected = load_dataset(write_file((INPUTS / name).read_bytes().decode(codec)))
    dataset = load_dataset(INPUTS / name)
    assert dataset.feature_names == ("a", "city=Köln", "city=Paris", "city=Zürich")
    assert np.array_equal(dataset.features, expected.features)
    assert dataset.summary["encoding"] == codec


def test_leaf_users_are_players():
    dataset = load_dataset(INPUTS / "leaf.json")
    assert dataset.features.tolist() == [[0.5], [1.5], [2.5]]
    assert (dataset.target.tolist(), dataset.groups.tolist()) == ([0, 1, 1], ["u1", "u1", "u2"])


def test_hashed_indices_take_memory_in_proportion_to_the_entries():
    load_dataset("mushrooms")  # Imports SciPy outside the measurement.
    tracemalloc.start()
    dataset = load_dataset(INPUTS / "hashed-indices.svm")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (dataset.features.shape, dataset.feature_names[-1]) == ((50, 2**24), "x16777216")
    assert peak_bytes < 2**22  # Under one byte for every four features.
