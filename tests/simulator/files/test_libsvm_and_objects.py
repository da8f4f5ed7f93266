import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from simulator.errors import InputError
from simulator.files import load_dataset


@pytest.mark.parametrize(("name", "is_sparse"), [("heart_scale", False), ("mushrooms", True)])
def test_libsvm_agrees_with_scikit_learn(tmp_path, name, is_sparse):
    bundled, path = load_dataset(name), str(tmp_path / "data")
    dump_svmlight_file(bundled.features[:300], bundled.target[:300], path, zero_based=False)
    features, target = load_svmlight_file(path)
    data = load_dataset(path)
    assert isinstance(data.features, sparse.csr_array) == is_sparse
    assert (sparse.csr_array(data.features) != features).nnz == 0
    assert data.target.tolist() == target.tolist()


def test_libsvm_with_comments_queries_empty_rows_and_unordered_indices(write_file):
    text = "# note\n+1 qid:3 2:5 0:1 # why\r\n\n-1\n2\t1:nan\n3 1:-2e1\n"
    data = load_dataset(write_file(text, "data.txt"))
    assert sparse.csr_array(data.features).toarray().tolist() == [[1, 0, 5], [0, 0, 0], [0, -20, 0]]
    assert (data.target.tolist(), data.dropped_rows) == ([1, -1, 3], 1)
    assert data.feature_names == ("x0", "x1", "x2")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2:abc", "'2:abc'"),
        ("1 2:inf", "column 'x2'"),
        ("1 2:0,5", "'2:0,5'"),
        ("1 2:3:4 5", "'2:3:4'"),
        ("1 -2:3", "'-2:3'"),
        ("1 99999999999:3", "'99999999999:3'"),
        ("cat 2:3", "the label 'cat'"),
        ("1 2:3 2:4", "index 2 appears twice"),
    ],
)
def test_a_malformed_libsvm_line_is_named(write_file, row, message):
    with pytest.raises(InputError, match=f"line 20001[:,] {message}"):
        load_dataset(write_file("1 1:0.5 3:1.25\n" * 20000 + row))


@pytest.mark.parametrize("kind", [np.array, list, sparse.coo_matrix, pd.DataFrame])
def test_pairs_drop_incomplete_rows_and_reject_infinity(kind):
    rows = [[1.0, 2.0], [np.nan, 3.0], [4.0, 0.0], [5.0, 6.0]]
    data = load_dataset((kind(rows), ["no", "no", "yes", None]))
    assert (data.features.tolist(), data.dropped_rows) == ([[1, 2], [4, 0]], 2)
    assert data.target.tolist() == ["no", "yes"]
    with pytest.raises(InputError, match=r"row 2, column .* infinite"):
        load_dataset((kind([[1.0, 2.0], [3.0, np.inf]]), [0, 1]))
    with pytest.raises(InputError, match="shape"):
        load_dataset((kind(rows), [0, 1]))


def test_the_callers_arrays_stay_writeable():
    dense, sparse_matrix = np.asfortranarray(np.eye(5)), sparse.eye_array(5, format="csr")
    assert load_dataset((dense, np.arange(5))).features.flags.c_contiguous
    assert not load_dataset((sparse_matrix, np.arange(5))).features.data.flags.writeable
    assert dense.flags.writeable
    assert sparse_matrix.data.flags.writeable


def test_columns_of_a_matrix_are_chosen_by_number():
    data = load_dataset((np.arange(6).reshape(2, 3), [7, 8]), columns=["x3", "x1"], split_by="x2")
    assert (data.features.tolist(), data.groups.tolist()) == ([[2, 0], [5, 3]], [1, 4])


def test_a_dataframe_keeps_its_declared_types():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3, 4], dtype="Int64"),
            "code": pd.Categorical([7, 7, 9, None]),
            "flag": [True, True, False, True],
            "y": ["a", "b", "b", "a"],
        }
    )
    data = load_dataset(frame)
    assert data.feature_names == ("count", "code=7", "code=9", "flag")
    assert (data.features.tolist(), data.dropped_rows) == ([[1, 1, 0, 1], [3, 0, 1, 0]], 2)
    with pytest.raises(InputError, match="different orders"):
        load_dataset((frame[["count"]], frame["y"][::-1]))


def test_times_of_day_are_not_libsvm_pairs(write_file):
    path = write_file("when\ta\ty\n2020-01-01 12:30\t1\t2\n2020-01-01 12:45\t3\t4\n")
    assert load_dataset(path, columns=["a"]).features.tolist() == [[1], [3]]
