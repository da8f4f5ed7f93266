"""`bittally inspect`."""

from typing import Any

import click

from simulator.cli import options, output
from simulator.errors import InputError, format_suggestion

_DATA_SETTINGS = (
    *("target", "columns", "without", "split_by", "loss", "test_data"),
    *("header", "separator", "encoding"),
)
_MAX_LISTED = 50


@click.command("inspect")
@click.argument("file")
@options.positional_arguments("[name=value]...")
@options.json
def inspect_file(file: str, positional_arguments: tuple[str, ...], as_json: bool) -> None:
    """Show how FILE is read as data= and as source=, without running anything.

    Settings of a run, such as target= or source.column=, select one of the two readings.
    """
    positional, settings = options.parse_arguments(positional_arguments)
    if positional:
        raise InputError(f"inspect takes one FILE, then name=value; got {positional[0]!r}.")
    readers = {"data": _inspect_data, "source": _inspect_source}
    selected = {"source" if name.startswith("source.") else "data" for name in settings}
    if "source" in selected and all(n == "split_by" or n.startswith("source.") for n in settings):
        selected = {"source"}
    if len(selected) > 1:
        raise InputError("Give either settings of data= or source.* settings, not both.")
    readings: dict[str, dict[str, Any]] = {}
    for role in selected or readers:
        try:
            readings[role] = readers[role](file, settings)
        except InputError as error:
            readings[role] = {"error": str(error)}
    errors = {reading.get("error"): role for role, reading in readings.items()}
    if None not in errors:
        labels = {error: f"As {role}=: " * (len(errors) > 1) for error, role in errors.items()}
        raise InputError("\n".join(f"{label}{error}" for error, label in labels.items()))
    text = "\n\n".join(_format_reading(role, reading) for role, reading in readings.items())
    output.print_result(text, lambda: readings, as_json, None)


def _inspect_data(file: str, settings: dict[str, str]) -> dict[str, Any]:
    from simulator.tasks.optimization import Optimization

    for name in settings.keys() - set(_DATA_SETTINGS):
        raise InputError(
            f"inspect has no setting {name!r}. {format_suggestion(name, _DATA_SETTINGS)}"
        )
    task = Optimization.build({"data": file, **settings})
    dataset, test_dataset = task.datasets
    notes = list(dataset.notes)
    try:
        summary = task.settled().get_input_summaries()[0]
    except InputError as error:  # The file is readable, but a run needs another loss=.
        summary, notes = dataset.summary, [*notes, f"A run is rejected: {error}"]
    columns = [
        {"name": name, "categories": labels, "missing": summary["missing"].get(name, 0)}
        for name, labels in dataset.categories.items()
    ]
    test = {"test_data": test_dataset.summary} if test_dataset else {}
    return summary | {"columns": columns, "notes": notes} | test


def _inspect_source(file: str, settings: dict[str, str]) -> dict[str, Any]:
    from simulator.tasks.sources import Observed

    given = {name.removeprefix("source."): value for name, value in settings.items()}
    source = Observed(data=file, split_by=given.pop("split_by", None))
    symbols = Observed.build(given, source, "source.").symbol_counts
    top = (-symbols.counts).argsort(kind="stable")[:10]
    pairs = zip(symbols.symbols[top].tolist(), symbols.counts[top].tolist(), strict=True)
    return symbols.summary | {"most_frequent": list(pairs)}


def _format_reading(role: str, reading: dict[str, Any]) -> str:
    if "error" in reading:
        return f"as {role}=\n  rejected: {reading['error']}"
    lines = [reading["text"].splitlines()[0]]
    for column in reading.get("columns", [])[:_MAX_LISTED]:
        labels, kind = column["categories"], "numeric"
        if labels is not None:
            listed = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
            kind = f"{len(labels):,} categories ({listed})"
        missing = f", {column['missing']:,} missing" * bool(column["missing"])
        lines.append(f"feature {column['name']!r}: {kind}{missing}")
    if (count := len(reading.get("columns", [])) - _MAX_LISTED) > 0:
        lines.append(f"... and {count:,} more columns, which --json lists")
    lines += [f"symbol {name!r}: {count:,}" for name, count in reading.get("most_frequent", [])]
    lines += [f"left out: {item}" for item in reading["left_out"]]
    lines += reading.get("test_data", {}).get("text", "").splitlines()
    lines += [f"note: {note}" for note in reading.get("notes", [])]
    return "\n  ".join([f"as {role}=", *lines])
