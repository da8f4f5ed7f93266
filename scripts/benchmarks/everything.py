"""Times every protocol and command at a small size, a usual one and ten times that.

Each is compared with its bare arithmetic in NumPy (see arithmetic/), which must reach the same
error or objective. Times are processor times on one thread: the minimum of alternating repeats in
this process, and one run of the command line, which includes start-up.
"""

import argparse
import contextlib
import gc
import io
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arithmetic import CASES, commands
from threadpoolctl import threadpool_limits

from simulator import run
from simulator.cli.main import app, execute
from simulator.config import registry
from simulator.experiment import format_setting

COMMAND = str(Path(sys.executable).with_name("bittally"))
SCALES = {"small": 0.01, "usual": 1, "tenfold": 10}
# The first repeat at the small size also imports and compiles.
REPEAT_COUNTS = {"small": 3, "usual": 3, "tenfold": 1}
MAX_RATIO = 3
# Allows for noise. The job grows tenfold, or as its reference does when the data leave the cache.
GROWTH_TOLERANCE = 1.25
HEADER = (
    *("Name", "Small, ms", "Usual, ms", "Tenfold, ms", "Small / NumPy", "Usual / NumPy"),
    *("Tenfold / NumPy", "Growth", "NumPy's growth", "Command line, s"),
)


@dataclass(frozen=True)
class Timing:
    """Processor seconds at one size. A time that was not measured is NaN."""

    in_process: float
    reference: float
    command_line: float

    @property
    def ratio(self):
        return self.in_process / self.reference


def measure_seconds(function):
    """The processor time of `function()`, and of the child processes that it waits for."""

    def get_seconds():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + usage.ru_utime + usage.ru_stime

    for path in Path().glob("output.*"):
        path.unlink()
    for path in Path().glob("*.csv"):
        path.touch()  # bittally would otherwise take the table from its cache.
    start_seconds = get_seconds()
    function()
    return get_seconds() - start_seconds


def run_subprocess(arguments, **variables):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} | variables
    process = subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"bittally {' '.join(arguments)} failed:\n{process.stderr}")


def run_command(line):
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        try:
            execute(line.split())
        except SystemExit as error:
            if error.code:
                sys.exit(f"bittally {line} failed:\n{errors.getvalue()}")


def measure_timing(run_in_process, run_reference, arguments, repeat_count):
    """`run_reference` or the command line's `arguments` may be None."""
    gc.collect()
    pairs = [
        (
            measure_seconds(run_in_process),
            measure_seconds(run_reference) if run_reference else math.nan,
        )
        for _ in range(repeat_count)
    ]
    seconds = measure_seconds(lambda: run_subprocess(arguments)) if arguments else math.nan
    return Timing(*np.min(pairs, axis=0), seconds)


def format_arguments(name, settings):
    """The command line of a run. Arrays are saved to files in the working directory."""
    arguments = ["run", name]
    for key, value in settings.items():
        if isinstance(value, np.ndarray):
            np.save(value := f"{key}.npy", settings[key])
        elif isinstance(value, tuple) and isinstance(value[0], np.ndarray):
            np.savez(value := f"{key}.npz", X=settings[key][0], y=settings[key][1])
        arguments.append(format_setting(key, value))
    return arguments


def require_equal_quality(name, result, value):
    case = CASES[name]
    expected = result.output if case.metric == "output" else result.metrics[case.metric]
    expected = expected["verdict"] if isinstance(expected, dict) else expected
    tolerances = {"rel_tol": case.relative_tolerance, "abs_tol": case.absolute_tolerance}
    if value != expected and (
        isinstance(value, str) or not math.isclose(value, expected, **tolerances)
    ):
        sys.exit(f"{name} has {case.metric}={expected}, but its reference has {value}.")


def time_protocol(name, size_name, uses_command_line):
    case, latest = CASES[name], {}
    settings = case.create_settings(SCALES[size_name])
    timing = measure_timing(
        lambda: latest.update(result=run(name, **settings)),
        lambda: latest.update(value=case.run_reference(latest["result"])),
        format_arguments(name, settings) if uses_command_line else None,
        REPEAT_COUNTS[size_name],
    )
    if size_name != "small":  # With few samples, two runs' errors differ too much to compare.
        require_equal_quality(name, **latest)
    return timing


def time_command(name, size_name, uses_command_line):
    case = commands.CASES[name]
    size = max(2, round(case.size * SCALES[size_name]))
    line = case.arguments.format(size=size)
    if case.create_input:
        case.create_input(size, run_command)
    return measure_timing(
        lambda: run_command(line),
        case.run_reference and (lambda: case.run_reference(size)),
        line.split() if uses_command_line else None,
        1 if size_name == "tenfold" else 2,
    )


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_number(value):
    return "" if math.isnan(value) else f"{value:,.{0 if value >= 20 else 1}f}"


def report_timings(name, small, usual, tenfold):
    """Print the table row of `name`, and return the targets that it misses."""
    timings = small, usual, tenfold
    growth = tenfold.in_process / usual.in_process
    reference_growth = tenfold.reference / usual.reference
    numbers = [1000 * timing.in_process for timing in timings] + [t.ratio for t in timings]
    cells = list(map(format_number, [*numbers, growth, reference_growth]))
    command_seconds = ", ".join(filter(None, (format_number(t.command_line) for t in timings)))
    print(format_row([f"`{name}`", *cells, command_seconds]), flush=True)
    misses = [
        f"{timing.ratio:.1f} times its arithmetic at the {size_name} size"
        for size_name, timing in (("usual", usual), ("tenfold", tenfold))
        if timing.ratio > MAX_RATIO
    ]
    if growth > GROWTH_TOLERANCE * np.fmax(10, reference_growth):
        misses.append(f"{growth:.1f} times the time for 10 times the job")
    return misses


def time_first_runs():
    for name in ("send-sample", "gd"):
        with tempfile.TemporaryDirectory() as directory:
            seconds = measure_seconds(
                lambda n=name, d=directory: run_subprocess(["run", n], NUMBA_CACHE_DIR=d)
            )
        print(f"First run of {name}, with nothing compiled: {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="protocols and commands; by default all")
    parser.add_argument("--no-command-line", action="store_true", help="time only in this process")
    parser.add_argument("--first-runs", action="store_true", help="time only Numba's compilation")
    options = parser.parse_args()
    if options.first_runs:
        return time_first_runs()
    names = options.names or [*registry.get_names("protocol"), *app.commands]
    if missing_names := [name for name in names if name not in CASES | commands.CASES]:
        parser.error(f"no case in scripts/benchmarks/arithmetic for: {', '.join(missing_names)}")
    print(format_row(HEADER), format_row(["---", *["--:"] * (len(HEADER) - 1)]), sep="\n")
    misses = {}
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        for name in names:
            time_case, timings = time_protocol if name in CASES else time_command, []
            for size_name in SCALES:
                Path(directory, size_name).mkdir(exist_ok=True)
                with contextlib.chdir(Path(directory, size_name)):
                    timings.append(time_case(name, size_name, not options.no_command_line))
            misses[name] = report_timings(name, *timings)
    print()
    for name in filter(misses.get, names):
        print(f"- `{name}`: {'; '.join(misses[name])}")
    return None


if __name__ == "__main__":
    main()
