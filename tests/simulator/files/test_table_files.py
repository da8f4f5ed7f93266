import duckdb
import numpy as np
import pandas as pd
import pytest

from simulator.errors import InputError
from simulator.files import load_dataset, load_matrix

PLAIN_CSV = "size,kind,y\n1.5,red,1\n-2.25,blue,0\n3,red,1\n"
FEATURES = [[1.5, 0, 1], [-2.25, 1, 0], [3, 0, 1]]
DIALECTS = {
    "clean": PLAIN_CSV,
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "spaces": PLAIN_CSV.replace(",", "  "),
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "decimal commas": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": PLAIN_CSV.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "blank rows": "\n" + PLAIN_CSV.replace("\n", "\n\n   \n,,\n"),
    "title": "Survey\n" + PLAIN_CSV,
    "padded title": "Survey,,\n,,\n" + PLAIN_CSV,
    "title with a comma": "Survey, 2020\n\n" + PLAIN_CSV,
    "comments": "# Exported today\n# a,b,c\n" + PLAIN_CSV,
    "separator hint": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "padded cells": PLAIN_CSV.replace(",", " , "),
    "trailing separators": PLAIN_CSV.replace("\n", ",\n"),
    "row labels": ",size,kind,y\n0,1.5,red,1\n1,-2.25,blue,0\n2,3,red,1\n",
    "typeset minus": PLAIN_CSV.replace("-", "−"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_dataset(write_file, dialect):
    data = load_dataset(write_file(DIALECTS[dialect], "data"))
    assert data.features.tolist() == FEATURES
    assert data.feature_names == ("size", "kind=blue", "kind=red")
    assert (data.target.tolist(), data.target_name, data.dropped_rows) == ([1, 0, 1], "y", 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,y\n1,2\n\noops,3\n4,5\n", "line 4, column 'a': 'oops' is not a plain number"),
        ("a,y\n1,2\n2,x\n4,5\n", "line 3, column 'y': 'x'"),
        ("a,y\n1,0\n2,0\n" + "unknown,1\n" * 5, "line 4, column 'a': 'unknown'"),
        ("a,y\n1,2\ninf,3\n", "line 3, column 'a': 'inf' is infinite"),
        ("a,y\n1,2\n1e999,3\n", "line 3, column 'a'.* is infinite"),
        ("a,y\n$1,2\n$3,3\n", "line 2, column 'a'"),
        ("a,y\n1 kg,2\n3 kg,3\n", "line 2, column 'a': '1 kg'"),
        ('a,y\n"1,234",2\n5,3\n', "'1,234' is ambiguous"),
        ("a;y\n1.234;2,5\n5;3\n", "'1.234' is ambiguous"),
        ("a,b,y\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 cells"),
        ("a,y\n1,2\n3,4,5\n6,7\n", "line 3: 3 cells"),
        ("a,y\n1,1,2\n2,3,4\n", "line 2: 3 cells"),
        ('a,y\n1,2\n"x,3\n4,5\n', "line 3: a quotation mark"),
        ("1,oops,3\n4,5,6\n7,8,9\n", "line 1: .*oops.*header=false"),
        ("k,a,y\nu,1,2\nv,3,4\nTotal,4,6\n", "line 4.*totals"),
        ("a,y\n", "no rows"),
        ("a,y\nNA,1\n,2\n", "no row left.*'a'"),
        (" \n\n", "is empty"),
        (b"\x1f\x8b\x08\x00", "Compressed file ended"),
        (b"a\0b", "binary"),
        ("город,цена\nМосква,1\nКазань,2\n".encode("cp1251"), "encoding="),
        (b"PAR1\x15broken", "not a readable Parquet"),
    ],
)
def test_a_malformed_or_ambiguous_file_is_rejected_with_its_cause(write_file, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_file(text))


def test_columns_are_matched_ignoring_case_and_spaces(write_file):
    path = write_file("A, B ,site,note,Y\n1,2,n,,5\n3,4,s,,6\n7,NA,n,,8\n9,9,,,9\n")
    data = load_dataset(path, target="y", columns=["b", " a"], split_by="SITE")
    assert data.features.tolist() == [[2, 1], [4, 3]]
    assert (data.groups.tolist(), data.dropped_rows) == (["n", "s"], 2)
    with pytest.raises(InputError, match="Did you mean 'site'"):
        load_dataset(path, target="sight")
    with pytest.raises(InputError, match="cannot also be a feature"):
        load_dataset(path, columns=["a", "y"])


def test_spellings_of_one_category_are_merged_but_codes_are_not(write_file):
    path = write_file("g,c,y\nAA,caf\u00e9,No\nAa,cafe\u0301,no\naa,tea,No\nAA,tea,Yes\n")
    data = load_dataset(path, header=True)
    assert data.feature_names == ("g=AA", "g=Aa", "g=aa", "c=café", "c=tea")
    assert data.target.tolist() == ["No", "No", "No", "Yes"]


def test_long_identifiers_remain_separate_groups(write_file):
    data = load_dataset(write_file(f"id,a,y\n{2**60},1,2\n{2**60 + 1},3,4\n"), split_by="id")
    assert data.groups.tolist() == [2**60, 2**60 + 1]


def test_many_categories_are_stored_sparsely(write_file):
    path = write_file("id,a,y\n" + "".join(f"u{i:04},{i},1\n" for i in range(2000)))
    data = load_dataset(path, columns=["id", "a"])
    assert (data.features.shape, data.features.nnz) == ((2000, 2001), 4000)
    assert (data.features[7, 7], data.features[7, 2000]) == (1, 7)


def test_parquet_paths_are_taken_literally(tmp_path):
    directory = tmp_path / "year=2020"
    directory.mkdir()
    rows = "(1.5, 'red', 1), (-2.25, 'blue', 0), (3, 'red', 1), (4, NULL, 1), (5, 'red', NULL)"
    duckdb.sql(f"SELECT * FROM (VALUES {rows}) t(size, kind, y)").write_parquet(
        str(directory / "a")
    )
    duckdb.sql("SELECT 1 AS other, 2 AS y").write_parquet(str(directory / "t1"))
    data = load_dataset((directory / "a").rename(directory / "t[1]"))
    assert (data.features.tolist(), data.target_name, data.dropped_rows) == (FEATURES, "y", 2)


@pytest.mark.parametrize("separator", [",", " ", "\t", ";"])
@pytest.mark.parametrize("ending", ["", "NA{0}1{0}1\n"])
def test_a_matrix_is_parsed_exactly(write_file, separator, ending):
    values = np.random.default_rng(0).standard_normal((50, 3)) * [1e-300, 1, 1e9]
    text = "".join(separator.join(map(repr, row)) + "\n" for row in values.tolist())
    matrix = load_matrix(write_file(text + ending.format(separator)))
    assert matrix.values.tolist() == values.tolist()
    assert (matrix.names, matrix.dropped_rows) == (("x1", "x2", "x3"), bool(ending))


@pytest.mark.parametrize("index", [False, True])
def test_the_numbered_header_of_pandas_is_no_row(write_file, index):
    values = np.arange(8).reshape(4, 2) + 0.5
    path = write_file(pd.DataFrame(values).to_csv(index=index))
    assert load_matrix(path).values.tolist() == values.tolist()


def test_matrices_of_bits_and_of_text(write_file):
    assert load_matrix(write_file("0,1\n1,0\n1,1\n0,0\n")).values.shape == (4, 2)
    assert load_matrix(write_file("a,b\nTRUE,0\nfalse,1\n", "b")).values.tolist() == [
        [1, 0],
        [0, 1],
    ]
    with pytest.raises(InputError, match="row 1, column 'species'"):
        load_matrix("penguins")
    with pytest.raises(InputError, match="decimal commas"):
        load_matrix(write_file("x\n1,5\n2,5\n", "c"))


def test_bundled_sets_and_a_file_of_the_same_name(write_file, tmp_path, monkeypatch):
    assert load_dataset("longley").target[0] == 60323
    penguins = load_dataset("penguins", columns=["bill_length_mm"], split_by="island")
    assert (penguins.target_name, penguins.dropped_rows) == ("body_mass_g", 2)
    assert load_dataset("iris").features.shape == (150, 4)
    monkeypatch.chdir(tmp_path)
    write_file(PLAIN_CSV, "iris")
    assert load_dataset("iris").features.tolist() == FEATURES
    with pytest.raises(InputError, match="Did you mean 'penguins'"):
        load_dataset("penguin")


def test_a_file_is_read_again_only_after_it_changes(write_file):
    path = write_file(PLAIN_CSV)
    first = load_dataset(path)
    assert load_dataset(str(path)) is first
    assert not first.features.flags.writeable
    assert not first.target.flags.writeable
    write_file(PLAIN_CSV + "4,red,0\n")
    assert len(load_dataset(path).target) == 4


def test_missing_empty_and_oversized_inputs_are_rejected(write_file, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Did you mean 'mushrooms'"):
        load_dataset("mushroom")
    with pytest.raises(InputError, match="has no files"):
        load_dataset(tmp_path)
    monkeypatch.setattr("simulator.files.paths.MAX_BYTES", 10)
    with pytest.raises(InputError, match=f"{len(PLAIN_CSV)} bytes, over the limit"):
        load_dataset(write_file(PLAIN_CSV))
