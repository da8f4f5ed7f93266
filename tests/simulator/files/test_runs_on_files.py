"""Test data, data for each player, the read summary, and `bittally inspect`."""

import numpy as np
import pytest

from simulator import InputError, configure, run
from simulator.files import load_dataset

TRAIN = "size,kind,y\n1,red,yes\n-2,blue,no\n3,red,yes\n-1,green,no\n"


def test_test_columns_and_categories_are_matched_by_name(write_file):
    training = load_dataset(write_file(TRAIN))
    test_path = write_file("Y;extra;KIND;size\nYes;0;Red;5\nno;0;pink;6\n", "test.csv")
    test = load_dataset(test_path, training=training)
    assert test.feature_names == ("size", "kind=blue", "kind=green", "kind=red")
    assert (test.features.tolist(), test.target.tolist()) == (
        [[5, 0, 0, 1], [6, 0, 0, 0]],
        ["yes", "no"],
    )
    assert test.summary["left_out"] == ["1 value of 'kind' (not in the training data)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 1:5\n0 2:6\n", [[0, 5, 0, 0], [0, 0, 6, 0]]),
        ("1 0:5 9:1\n0 3:6\n", [[5, 0, 0, 0], [0, 0, 0, 6]]),
    ],
)
def test_libsvm_test_features_keep_their_indices(write_file, text, expected):
    training = load_dataset(write_file("1 0:1 3:2\n0 1:1\n"))
    features = load_dataset(write_file(text, "test"), training=training).features
    assert (features @ np.eye(4)).tolist() == expected


def test_a_run_is_scored_on_the_test_file(write_file):
    test_path = write_file("size,kind,y\n2,red,yes\n-2,blue,no\n2,red,no\n-3,blue,no\n", "test.csv")
    result = run("gd", data=write_file(TRAIN), test_data=test_path, players=2, rounds=20)
    assert (result.metrics["accuracy"], result.metrics["test_accuracy"]) == (1, 0.75)
    assert [summary["rows"] for summary in result.to_dict()["inputs"]] == [4, 4]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("size,kind,y\n1,red,maybe\n", {}, "target 'maybe'"),
        ("size,y\n1,yes\n", {}, "no column 'kind'"),
        ("size,kind,y\nbig,red,yes\n", {}, "line 2, column 'size'"),
        ("1 1:2\n", {}, "features or the format"),
        (TRAIN, {"holdout": 0.5}, "only one"),
    ],
)
def test_mismatched_test_data_are_rejected(write_file, text, settings, message):
    with pytest.raises(InputError, match=message):
        configure("gd", data=write_file(TRAIN), test_data=write_file(text, "test.csv"), **settings)


def test_each_file_of_a_directory_is_a_player(write_file, tmp_path):
    write_file("size,kind,y\n1,red,1\n2,red,0\n", "a.csv")
    write_file("kind\tsize\ty\nblue\t3\t1\n", "b.tsv")
    write_file("ignored", ".hidden")
    dataset = load_dataset(tmp_path)
    assert dataset.features.tolist() == [[1, 0, 1], [2, 0, 1], [3, 1, 0]]
    assert configure("gd", data=tmp_path).create_job().truth.sizes.tolist() == [2, 1]
    write_file("size,kind,y\n1,red,1\ninf,red,1\n", "c.csv")
    with pytest.raises(InputError, match=r"c\.csv, line 3"):
        load_dataset(tmp_path)
    write_file("size,y\n1,1\n", "c.csv")
    with pytest.raises(InputError, match=r"c\.csv does not have the columns"):
        load_dataset(tmp_path)


def test_libsvm_files_of_a_directory_may_differ_in_width(write_file, tmp_path):
    write_file("1 1:2\n", "a")
    write_file("0 2:3\n", "b")
    assert load_dataset(tmp_path).features.tolist() == [[2, 0], [0, 3]]


def test_pairs_for_each_player_equal_an_array_of_player_ids():
    images, labels = np.arange(24.0).reshape(6, 2, 2) % 5, np.array([0, 1, 0, 1, 1, 0])
    pairs = [(images[:2], labels[:2]), (images[2:], labels[2:])]
    listed = run("gd", data=pairs, rounds=3)
    split = run("gd", data=(images, labels), split_by=np.array([*"aabbbb"]), rounds=3)
    assert listed.truth.sizes.tolist() == split.truth.sizes.tolist() == [2, 4]
    assert listed.truth.pool.features.tolist() == images.reshape(6, 4).tolist()
    assert listed.metrics == split.metrics
    with pytest.raises(InputError, match="6 player ids"):
        configure("gd", data=(images, labels), split_by=[0, 1])


def test_a_run_prints_what_it_read(write_file, cli):
    path = write_file("Survey\n" + TRAIN + "NA,red,no\n")
    printed = cli(["run", "gd", f"data={path}", "players=2", "rounds=1"]).out
    assert "(CSV, utf-8, separator ',', header): 4 rows, 4 features, target 'y', log" in printed
    assert "left out: 1 title line, 1 row with missing values" in printed


@pytest.mark.parametrize(
    ("protocol", "text", "expected"),
    [
        ("send-sample", "a 3\nb 5\n", "counts in column 'x2' of 'x1', 2 symbols"),
        ("send-sample", "To be or not to be\n", "1 line, 6 words, 4 distinct"),
        ("junta-learn", "a,b,c\n" + "yes,no,no\nno,yes,no\n" * 9, "18 rows, 3 columns"),
    ],
)
def test_a_source_is_summarized(write_file, protocol, text, expected):
    task = configure(protocol, source=write_file(text, "source.txt")).task
    assert expected in task.get_input_summaries()[0]["text"]


def test_synthetic_data_beyond_the_memory_limit_are_rejected_with_the_estimate(monkeypatch):
    monkeypatch.setattr("simulator.limits._get_memory_limits", lambda: [("the cap", 6 * 10**9, 0)])
    with pytest.raises(InputError, match=r"rows=100,000,000 .* needs about .* GB.*6\.0 GB"):
        configure("gd", data="synthetic", rows=10**8, features=10)
