"""The output of commands: results on standard output, and progress on standard error."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.storage.atomic_write import write_atomically

# Takes a function that formats the current progress.
ProgressReporter = Callable[[Callable[[], str]], None]
_PROGRESS_DELAY_SECONDS = 2.0
_TERMINAL_INTERVAL_SECONDS, _LOG_INTERVAL_SECONDS = 0.2, 5.0
_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def display_progress() -> Iterator[ProgressReporter]:
    """Redirect standard output to standard error, and yield a `ProgressReporter`.

    The reporter formats nothing during the first `_PROGRESS_DELAY_SECONDS`. It then overwrites one
    line on a terminal, and otherwise appends lines at a longer interval.
    """
    is_terminal = sys.stderr.isatty()
    interval = _TERMINAL_INTERVAL_SECONDS if is_terminal else _LOG_INTERVAL_SECONDS
    next_print_time, has_printed = time.monotonic() + _PROGRESS_DELAY_SECONDS, False

    def report_progress(format_line: Callable[[], str]) -> None:
        nonlocal next_print_time, has_printed
        if time.monotonic() >= next_print_time:
            next_print_time, has_printed = time.monotonic() + interval, True
            line = _CLEAR_LINE + format_line() if is_terminal else f"{format_line()}\n"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield report_progress
    finally:
        if has_printed and is_terminal:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def format_remaining_time(seconds: float) -> str:
    if seconds < 100:
        return f"about {max(1, round(seconds))} s left"
    if seconds < 6000:
        return f"about {seconds / 60:.0f} min left"
    return f"about {seconds / 3600:.1f} h left"


def validate_output_path(output_path: Path | None) -> None:
    """Reject an --out path that cannot be written, or that is an existing file of another type."""
    if output_path is None:
        return
    if not output_path.parent.is_dir() or output_path.is_dir():
        raise InputError(
            f"Cannot write {output_path}: it is a directory, or its directory does not exist."
        )
    is_nonempty = output_path.is_file() and output_path.stat().st_size > 0
    if is_nonempty and output_path.suffix.lower() != ".json":
        raise InputError(f"{output_path} exists and is not a .json file, so it is not overwritten.")


def validate_distinct_paths(positional_arguments: Sequence[str], *outputs: Path | None) -> None:
    """Reject an output path that is also an input of the command, or another of its outputs."""
    values = [argument.partition("=")[2] for argument in positional_arguments]
    input_paths = [part for value in values for part in (value, *value.split(",")) if part]
    used_paths = set(
        map(os.path.realpath, filter(os.path.isfile, map(os.path.expanduser, input_paths)))
    )
    for path in filter(None, outputs):
        if os.path.realpath(path) in used_paths:
            raise InputError(f"The command uses {path} twice. Each output requires its own file.")
        used_paths.add(os.path.realpath(path))


def print_result(
    text: str, build_document: Callable[[], Any], as_json: bool, output_path: Path | None = None
) -> None:
    """Print the text or the JSON document, and write the document to `output_path`."""
    encoded = (
        json.dumps(build_document(), allow_nan=False) if as_json or output_path is not None else ""
    )
    print(encoded if as_json else text)
    if output_path is not None:
        write_atomically(output_path, f"{encoded}\n".encode())
