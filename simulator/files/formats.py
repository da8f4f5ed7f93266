"""Format detection by content, and the readers of formats other than delimited text and LIBSVM."""

import csv
import glob
import io
import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.files.columns import Table, TextColumn
from simulator.files.delimited import read_delimited
from simulator.files.layout import Layout, find_layout
from simulator.files.libsvm import is_libsvm, read_libsvm
from simulator.files.objects import concatenate_tables, convert_column, convert_pair, convert_table
from simulator.files.paths import InputFile, ReadOptions, list_input_files

_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_ARFF_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(.*)""", re.I)


def read_table(path: Path, options: ReadOptions) -> Table:
    """Read a file of any tabular format, or a directory with one such file for each player."""
    if path.is_dir():
        if not (paths := list_input_files(path)):
            raise InputError(f"The directory {path} has no files.")
        tables = [read_table(child, options) for child in paths]
        return concatenate_tables(tables, [child.name for child in paths], str(path))
    file = InputFile(path, options)
    if (detected := detect_format(file)) is None:
        return read_libsvm(file) if is_libsvm(file) else read_delimited(find_layout(file))
    format_name, read = detected
    try:
        table = read(file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library raises its own types for a corrupt file.
        reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise InputError(f"{file} is not a readable {format_name} file ({reason}).") from None
    table.details["format"] = format_name
    return table


def detect_format(file: InputFile) -> tuple[str, Callable[[InputFile], Table]] | None:
    """Return the name and reader of a format that has a signature."""
    for signature, format_name, read in (
        (rb"PAR1\x15", "Parquet", _read_parquet),
        (rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy", "NumPy", _read_numpy),
        (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "spreadsheet", _read_spreadsheet),
        (rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]", "IDX", _read_idx),
        (rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"[^"]*"\s*:', "LEAF JSON", _read_leaf),
        (rb"(?i)(\xef\xbb\xbf)?(\s++|%[^\n]*+)*+@relation", "ARFF", _read_arff),
    ):
        if re.match(signature, file.head, re.DOTALL):
            return format_name, read
    return None


def _read_parquet(file: InputFile) -> Table:
    import duckdb

    config: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    pattern = glob.escape(str(file.path.resolve()))  # Neither a URL nor a glob.
    with duckdb.connect(config=config) as connection:
        frame = connection.read_parquet(pattern, hive_partitioning=False).df()
        query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
        metadata = json.loads((connection.execute(query, [pattern]).fetchone() or ["{}"])[0])
    for column in metadata.get("columns", []):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    index = [n for n in frame if n in metadata.get("index_columns", []) or "__index_level_" in n]
    table = convert_table(frame.drop(columns=index), str(file))
    table.omitted += [f"{name!r} (pandas index)" for name in index]
    return table


def _read_spreadsheet(file: InputFile) -> Table:
    from python_calamine import CalamineWorkbook

    with file.open_binary() as binary:
        workbook = CalamineWorkbook.from_filelike(binary)
    sheets = [workbook.get_sheet_by_name(name) for name in workbook.sheet_names]
    sheet, *others = [sheet for sheet in sheets if sheet.height] or sheets
    text = io.StringIO()
    csv.writer(text).writerows(
        [str(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    )
    options = replace(file.options, separator=",", encoding="utf-8")
    table = read_delimited(find_layout(InputFile(file.path, options, text.getvalue())))
    table.details = {"sheet": sheet.name, "header": table.details["header"]}
    table.omitted += [f"the sheet {other.name!r}" for other in others]
    return table


def _read_numpy(file: InputFile) -> Table:
    """Read one array; X and y, where X may be SciPy's sparse arrays; or one array per column."""
    with file.open_binary() as binary:
        loaded = np.load(binary, allow_pickle=False)
        arrays: dict[str, Any] = {"X": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    if "indptr" in arrays:
        from scipy.sparse import load_npz

        sparse_names = ("data", "indices", "indptr", "format", "shape", "_is_array")
        arrays = {k: v for k, v in arrays.items() if k not in sparse_names}
        arrays["X"] = load_npz(file.path)
        arrays["X"].check_format()
    split = "test" if file.options.is_test else "train"
    names = [name for name in arrays if split in name.lower()] or list(arrays)
    labels = [n for n in names if arrays[n].shape[1:] in ((), (1,)) and arrays[n].ndim]
    labels = [n for n in labels if re.match(r"(?i)y(_|$)|.*(label|target)", n)] or labels
    features = [name for name in names if arrays[name].ndim > 1 and name not in labels]
    if len(features) == len(labels) == 1:
        table = convert_pair(arrays[features[0]], arrays[labels[0]], str(file))
        names = features + labels
    elif len(names) == 1:
        table = convert_table(arrays[names[0]], str(file), file.options.keep_matrix)
    else:
        if features or len({arrays[name].shape for name in names}) > 1:
            raise ValueError(f"it has the arrays {', '.join(names)}; save X and y, or only columns")
        table = Table(str(file), names, [convert_column(arrays[name]) for name in names])
    table.omitted += [f"the array {name!r}" for name in arrays if name not in names]
    return table


def _read_idx(file: InputFile) -> Table:
    arrays = []
    for path in list_input_files(file.path):
        with InputFile(path, file.options).open_binary() as binary:
            *_, type_code, dimension_count = binary.read(4)
            shape = np.frombuffer(binary.read(4 * dimension_count), ">u4")
            arrays.append(np.frombuffer(binary.read(), _IDX_DTYPES[type_code]).reshape(shape))
    if len(arrays) == 1 and arrays[0].ndim > 1:
        raise ValueError("NAME-images-idx3-ubyte needs NAME-labels-idx1-ubyte in its directory")
    first, source = arrays[0], str(file)
    return convert_pair(first, arrays[1], source) if arrays[1:] else convert_table(first, source)


def _read_leaf(file: InputFile) -> Table:
    with file.open_text() as text:
        users = json.load(text)["user_data"]
    pairs = {name: (user["x"], user["y"]) for name, user in users.items() if user["y"]}
    tables = [convert_pair(*pair, f"{file}, user {name!r}") for name, pair in pairs.items()]
    table = concatenate_tables(tables, list(pairs), str(file))
    table.details["encoding"] = file.encoding
    table.omitted += [f"the user {name!r} (no rows)" for name in users if name not in pairs]
    return table


def _read_arff(file: InputFile) -> Table:
    """Parse the declarations, then the rest as CSV. SciPy's reader rejects string attributes."""
    names, types, first_line = [], [], 1
    with file.open_text() as text:
        while not (line := next(text, "@data")).lstrip().lower().startswith("@data"):
            first_line += 1
            if match := _ARFF_ATTRIBUTE.match(line):
                names.append(match[1] or match[2] or match[3])
                types.append(match[4])
        data = re.sub(r"(?m)^%.*", "", text.read()).replace("\\'", "''")
    if re.match(r"\s*\{", data):
        raise ValueError("sparse rows are an unsupported layout; save the data as LIBSVM")
    content = InputFile(
        file.path, replace(file.options, encoding="utf-8"), "\n" * first_line + data
    )
    quote = '"' if re.search(r'(?m)(^|,) *"', data) else "'"
    table = read_delimited(Layout(content, ",", quote, len(names)), (names, first_line + 1))
    for index, column in enumerate(table.columns):
        if types[index].startswith("{") and isinstance(column, TextColumn):
            table.columns[index] = replace(column, is_categorical=True)
    table.details = {"encoding": file.encoding}
    return table
