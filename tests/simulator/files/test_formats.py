import bz2
import gzip
import io
import lzma
import struct
import zipfile

import numpy as np
import pytest

from simulator.errors import InputError
from simulator.files import load_dataset, load_documents, load_matrix, load_symbols

CSV = "size,kind,y\n1.5,red,1\n-2.25,light blue,0\n3,red,1\n"
FEATURES = [[1.5, 0, 1], [-2.25, 1, 0], [3, 0, 1]]
ARFF = """% A comment
@RELATION 'a test'
@ATTRIBUTE size REAL
@attribute 'kind' {red, 'light blue'}
@attribute y integer
@DATA
1.5,red,1
% Another comment
-2.25, 'light blue', 0
?,red,1
3,red,1
"""
R_TABLE = '"size" "kind" "y"\n"1" 1.5 "red" 1\n"2" -2.25 "light blue" 0\n"3" 3 "red" 1\n'


def create_xlsx(rows):
    def format_cell(cell):
        is_text = isinstance(cell, str)
        return (
            f'<c t="inlineStr"><is><t>{cell}</t></is></c>' if is_text else f"<c><v>{cell}</v></c>"
        )

    def format_relationship(kind, target):
        return (
            '<Relationships><Relationship Id="r1" Type="http://schemas.openxmlformats.org/'
            f'officeDocument/2006/relationships/{kind}" Target="{target}"/></Relationships>'
        )

    cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("_rels/.rels", format_relationship("officeDocument", "xl/workbook.xml"))
        archive.writestr(
            "xl/_rels/workbook.xml.rels", format_relationship("worksheet", "worksheets/s")
        )
        archive.writestr(
            "xl/workbook.xml",
            '<workbook xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/'
            'relationships"><sheets><sheet name="Data" r:id="r1"/></sheets></workbook>',
        )
        archive.writestr(
            "xl/worksheets/s", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
        )
    return content.getvalue()


ROWS = [["Survey"], ["size", "kind", "y"], [1.5, "red", 1], [-2.25, "light blue", 0], [3, "red", 1]]
CONTENTS = {
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode("utf-16")),
    "xz": lzma.compress(ARFF.encode()),
    "arff": ARFF,
    "write.table": R_TABLE,
    "write.table with tabs": R_TABLE.replace(" ", "\t").replace("t\tb", "t b"),
    "write.table with commas": R_TABLE.replace(" ", ",").replace("t,b", "t b"),
    "xlsx": create_xlsx(ROWS),
}


@pytest.mark.parametrize("name", CONTENTS)
def test_every_format_gives_the_result_of_csv(write_file, name):
    dataset = load_dataset(write_file(CONTENTS[name], "data"))
    assert (dataset.features.tolist(), dataset.target.tolist()) == (FEATURES, [1, 0, 1])
    assert dataset.feature_names == ("size", "kind=light blue", "kind=red")


def test_libsvm_counts_and_documents_may_be_compressed(write_file):
    assert load_dataset(write_file(bz2.compress(b"1 1:2\n0 2:3\n"), "a.bz2")).features.tolist() == [
        [2, 0],
        [0, 3],
    ]
    assert load_symbols(write_file(gzip.compress(b"b 4\na 7\n"), "b.gz")).counts.tolist() == [7, 4]
    assert load_documents(write_file(lzma.compress(b"to be\nor\n"), "c.xz")).lengths.tolist() == [
        2,
        1,
    ]


def test_write_table_of_one_column_has_row_names(write_file):
    assert load_matrix(write_file('"x"\n"1" 0.5\n"2" 0.7\n')).values.tolist() == [[0.5], [0.7]]


def test_numpy_files(tmp_path):
    images, labels = np.arange(12).reshape(3, 2, 2), np.array([0, 1, 1])
    rows = images.reshape(3, 4).tolist()
    np.save(tmp_path / "a.npy", np.column_stack([rows, labels]))
    np.savez(tmp_path / "b.npz", labels=labels, images=images)
    np.savez(tmp_path / "c.npz", x_test=-images, y_test=labels, x_train=images, y_train=labels)
    for name in ("a.npy", "b.npz", "c.npz"):
        dataset = load_dataset(tmp_path / name)
        assert (dataset.features.tolist(), dataset.target.tolist()) == (rows, [0, 1, 1])
    assert load_dataset(tmp_path / "c.npz", training=dataset).features[2, 3] == -11
    assert load_matrix(tmp_path / "b.npz").values.tolist() == rows
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    with pytest.raises(InputError, match="not a readable NumPy file"):
        load_dataset(tmp_path / "pickle.npy")


def test_idx_images_take_their_labels_from_the_sibling_file(write_file):
    images = struct.pack(">4I", 0x803, 2, 2, 2) + bytes([0, 1, 2, 3, 4, 5, 6, 255])
    path = write_file(gzip.compress(images), "train-images-idx3-ubyte.gz")
    with pytest.raises(InputError, match="labels-idx1"):
        load_dataset(path)
    write_file(gzip.compress(struct.pack(">2I2B", 0x801, 2, 7, 3)), "train-labels-idx1-ubyte.gz")
    dataset = load_dataset(path)
    assert dataset.features.tolist() == [[0, 1, 2, 3], [4, 5, 6, 255]]
    assert dataset.target.tolist() == [7, 3]


@pytest.mark.parametrize("header", ["", "q1,q2\n"])
def test_yes_and_no_are_bits(write_file, header):
    matrix = load_matrix(write_file(header + "yes,no\nno,no\nYes,yes\nno,yes\n" * 3))
    assert matrix.values.tolist() == [[1, 0], [0, 0], [1, 1], [0, 1]] * 3


def test_settings_replace_detection(write_file):
    path = write_file("город:цена:y\nМосква:1:2\nКазань:2:3\n".encode("cp1251"))
    dataset = load_dataset(path, encoding="cp1251", separator=":")
    assert dataset.feature_names == ("город=Казань", "город=Москва", "цена")
    for settings in ({"encoding": "nonsense"}, {"encoding": "hex"}, {"encoding": "utf-8"}):
        with pytest.raises(InputError, match="encoding="):
            load_dataset(path, **settings)
    with pytest.raises(InputError, match="one character"):
        load_dataset(path, encoding="cp1251", separator="::")


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "last_line",
    [
        *("7,z,1", "NA,a,", '7,"b",1', "7,a", "7,a,1,5", "oops,a,1", ",,", "x,c,y", "inf,a,1"),
        *('7,"a,1', '7,"b,1\n8,"a,1', "7,NA,1", "1.000,a,1", "7,,1", "Total,a,1"),
        *("7,a,", '7,"b"c,1x', '7,"b\nc",1', "7,NA,NA", "7,a,NA\n8,b", '7, "b",1'),
    ],
)
def test_pandas_agrees_with_the_csv_module(write_file, monkeypatch, separator, last_line):
    def load_outcome(path):
        try:
            dataset = load_dataset(path)
        except InputError as error:
            return str(error).replace(str(path), "")
        return dataset.features.tolist(), dataset.target.tolist(), dataset.summary["left_out"]

    rows = [f"{index / 7!r},{'ab'[index % 2]},{index % 3}" for index in range(220)]
    text = "\n".join(["x,c,y", *rows, last_line, ""]).replace(",", separator)
    expected = load_outcome(write_file(text, "rows"))
    monkeypatch.setattr("simulator.files.delimited.HEAD_BYTES", 0)
    assert load_outcome(write_file(text, "blocks")) == expected


def test_pandas_keeps_the_spelling_of_symbols(write_file, monkeypatch):
    monkeypatch.setattr("simulator.files.delimited.HEAD_BYTES", 0)
    path = write_file("code,flag\n" + "01,true\n1,False\n" * 3)
    assert load_symbols(path, column="code").symbols.tolist() == ["01", "1"]
    assert load_symbols(path, column="flag").symbols.tolist() == ["False", "true"]
