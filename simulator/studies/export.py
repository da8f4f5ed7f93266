"""A study as a data frame, a CSV file or a Parquet file."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from simulator.errors import InputError
from simulator.storage.atomic_write import make_write_error, open_atomically, replace_atomically
from simulator.studies.store import ExperimentRecord, Trial

_NESTED_FIELDS = ("metrics", "notes", "standing", "curves", "resolved")
# The other per-round columns get the prefix `curve.`, since trial columns have the same names.
_UNPREFIXED_CURVES = ("round", "bits", "seconds", "value")
_RESERVED_COLUMNS = {
    "protocol",
    "revision",
    "outdated",
    *Trial.__dataclass_fields__,
    *_UNPREFIXED_CURVES,
}
# An existing file is replaced only if it has these columns.
_IDENTIFYING_COLUMNS = ("protocol", "experiment", "seed", "trial")
# A spreadsheet evaluates a field that starts with one of these.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def _join_list(value: Any) -> Any:
    return "+".join(map(str, value)) if isinstance(value, list) else value


def _build_row(
    experiment: ExperimentRecord, trial: Trial, setting_names: set[str]
) -> dict[str, Any]:
    row: dict[str, Any] = {"protocol": experiment.protocol}
    row |= {name: value for name, value in vars(trial).items() if name not in _NESTED_FIELDS}
    for name, value in (trial.metrics or {}).items():
        is_reserved = name in _RESERVED_COLUMNS or name in setting_names
        row[f"metric.{name}" if is_reserved else name] = _join_list(value)
    for name, value in experiment.params.items():
        row[f"setting.{name}" if name in _RESERVED_COLUMNS else name] = _join_list(value)
    row |= {f"resolved.{name}": _join_list(value) for name, value in (trial.resolved or {}).items()}
    notes = " ".join(trial.notes or ())
    return row | {"notes": notes, "outdated": experiment.outdated, "revision": experiment.revision}


def build_frame(
    experiments: Sequence[ExperimentRecord], trials: Sequence[Trial], curves: bool
) -> Any:
    """Return a data frame with a row per trial, or with `curves` a row per round.

    A setting or metric whose name is reserved gets the prefix `setting.` or `metric.`.
    """
    experiments_by_id = {experiment.id: experiment for experiment in experiments}
    setting_names = {name for experiment in experiments for name in experiment.params}
    frame = pd.DataFrame(
        [_build_row(experiments_by_id[t.experiment], t, setting_names) for t in trials]
    )
    if not curves:
        return frame
    round_frames = [
        pd.DataFrame(trial.curves, index=[row_index] * len(trial.curves["round"]))
        for row_index, trial in enumerate(trials)
        if trial.curves
    ]
    if not round_frames:
        raise InputError("This study has no per-round curves: none of its protocols is iterative.")
    rounds = pd.concat(round_frames)
    rounds.columns = [n if n in _UNPREFIXED_CURVES else f"curve.{n}" for n in rounds.columns]
    return rounds.join(frame).reset_index(drop=True)


def _escape_spreadsheet_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def _is_export(path: Path, db: duckdb.DuckDBPyConnection) -> bool:
    if path.suffix.lower() == ".csv":
        with path.open("rb") as file:
            return ",".join(_IDENTIFYING_COLUMNS).encode() in file.readline(2000)
    try:
        columns = db.read_parquet(glob.escape(str(path.absolute()))).columns
    except duckdb.Error:
        return False
    return set(_IDENTIFYING_COLUMNS) <= set(columns)


def _write_csv(frame: Any, path: Path) -> None:
    # As objects, so that integers in a column with missing values are not written as 1.0.
    columns = {
        _escape_spreadsheet_formula(name): pd.Series(
            map(_escape_spreadsheet_formula, values), dtype=object
        )
        for name, values in frame.convert_dtypes().astype(object).items()
    }
    with open_atomically(path) as file:
        pd.DataFrame(columns).to_csv(file, index=False)


def _write_parquet(frame: Any, path: Path, db: duckdb.DuckDBPyConnection) -> None:
    try:
        with replace_atomically(path) as temporary_path:
            db.register("trials", frame.convert_dtypes())
            literal = str(temporary_path).replace("'", "''")
            db.execute(f"COPY trials TO '{literal}' (FORMAT PARQUET, USE_TMP_FILE false)")
    except duckdb.IOException as error:
        raise make_write_error(path, error) from error


def write_frame(frame: Any, path: Path) -> None:
    """Write a frame of `build_frame` as CSV or Parquet, depending on the suffix of `path`."""
    if frame.empty:
        raise InputError("The study has no trials to export.")
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"An export's name must end in .csv or .parquet; got {path}.")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        if path.is_file() and path.stat().st_size and not _is_export(path, db):
            raise InputError(f"{path} exists and is not an export, so it is not overwritten.")
        if path.suffix.lower() == ".csv":
            _write_csv(frame, path)
        else:
            _write_parquet(frame, path, db)
