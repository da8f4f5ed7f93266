"""Run every output flag on a full disk and with simultaneous writers.

Usage: python -m scripts.reproduce.output_failures [SMALL_DISK]

A full disk is simulated with RLIMIT_FSIZE. For a real one, give an empty directory on a file
system of at most 16 MiB, which the script fills. On Linux:

    mkdir disk && unshare -rm sh -c 'mount -t tmpfs -o size=4m none disk &&
        python -m scripts.reproduce.output_failures disk'
"""

import contextlib
import io
import multiprocessing
import re
import resource
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from simulator import Study, run
from simulator.cli.main import execute
from simulator.core import frames
from simulator.engines.checkpoint import Checkpoint

SURVEY = "send-sample n=8 players=50 --seed {variant}"
COST = "cost send-sample n=4 eps=0.4 source=uniform --trials 20 --jobs 1 --seed {variant}"
SWEEP = "sweep gd step=0.1 rounds=3 players=2,3 --trials 2 --jobs 1 --seed {variant}"
WRITER_VARIANTS = (1, 2, 3)
FREE_BYTE_COUNTS = (0, 4096, 20480, 40960, 2**21)
MAX_DISK_BYTES = 2**24


@dataclass(frozen=True)
class Output:
    """A command that writes `path`, with other contents for each `{variant}`."""

    command: str
    path: str


OUTPUTS = {
    "run --out": Output(f"run {SURVEY} --out {{directory}}/o.json", "o.json"),
    "run --plot": Output(f"run {SURVEY} --plot {{directory}}/o.png", "o.png"),
    "run --transcript": Output(f"run {SURVEY} --transcript {{directory}}/o.bin", "o.bin"),
    "run --checkpoint": Output(
        "run ef21 step=0.1 rounds={variant}5 --checkpoint {directory}/o.checkpoint", "o.checkpoint"
    ),
    "bound --out": Output("bound n=1{variant}0 --out {directory}/o.json", "o.json"),
    "meter --out": Output(f"meter {SURVEY} --out {{directory}}/o.json", "o.json"),
    "cost --out": Output(f"{COST} --out {{directory}}/o.json", "o.json"),
    "cost --plot": Output(f"{COST} --plot {{directory}}/o.png", "o.png"),
    "sweep --out": Output(f"{SWEEP} --out {{directory}}/o.study", "o.study"),
    "sweep --plot": Output(f"{SWEEP} --out {{variant}}.db --plot {{directory}}/o.png", "o.png"),
    "report --out": Output("report {variant}.db --out {directory}/o.html", "o.html"),
    "report --figures": Output("report {variant}.db --figures {directory}", "1-*.png"),
    "export --out CSV": Output("export {variant}.db --out {directory}/o.csv", "o.csv"),
    "export --out Parquet": Output("export {variant}.db --out {directory}/o.parquet", "o.parquet"),
}


def run_command(command, **fields):
    """The exit status and standard error of a command. A traceback propagates."""
    stderr = io.StringIO()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(stderr),
        mock.patch.object(Checkpoint.__init__, "__defaults__", (0.0,)),
    ):
        try:
            execute([word.format(**fields) for word in command.split()])
        except SystemExit as stop:
            return stop.code or 0, stderr.getvalue()


def create_input_studies(variants):
    for variant in variants:
        assert run_command(f"{SWEEP} --out {{variant}}.db", variant=variant)[0] == 0


def read_output(output, directory):
    """The contents of an output, as a set of parts that must all be valid."""
    path = min(directory.glob(output.path))
    if path.suffix == ".study":
        return {frames.pack(trial) for trial in Study.open(path).trials}
    if path.suffix == ".checkpoint":
        return {repr(run("ef21", step=0.1, rounds=40, checkpoint=path).to_dict())}
    if path.suffix == ".html":  # The embedded SVG images hold a timestamp.
        return {re.sub(rb"base64,[\w+/=]+", b"", path.read_bytes())}
    return {path.read_bytes()}


def write_output(output, directory, variant):
    """Run the command in an emptied directory, and return the contents of its output."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    status, stderr = run_command(output.command, directory=directory, variant=variant)
    assert status == 0, stderr
    with tempfile.TemporaryDirectory() as copy:  # Reading a checkpoint extends it.
        return read_output(output, Path(shutil.copytree(directory, Path(copy) / "copy")))


def verify_output(output, directory, names, earlier, replacements):
    """Require the earlier contents or one replacement; a study may hold their union."""
    contents = read_output(output, directory)
    if output.path.endswith(".study"):
        assert earlier <= contents <= earlier.union(*replacements)
    else:
        assert contents in (earlier, *replacements)
    assert sorted(path.name for path in directory.iterdir()) == names


@contextlib.contextmanager
def limit_file_size(directory, byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def fill_disk(directory, byte_count):
    padding_path = directory.with_name("padding")
    padding_path.write_bytes(bytes(max(0, shutil.disk_usage(directory).free - byte_count)))
    try:
        yield
    finally:
        padding_path.unlink()


def write_to_full_disk(output, directory, byte_counts, limit_space=limit_file_size):
    """Overwrite an output with each number of bytes available, and count the exit statuses."""
    replacement, statuses = write_output(output, directory, 1), Counter()
    for byte_count in byte_counts:
        earlier = write_output(output, directory, 0)
        names = sorted(path.name for path in directory.iterdir())
        with limit_space(directory, byte_count):
            status, stderr = run_command(output.command, directory=directory, variant=1)
        assert status == 0 or re.search(r"error: Cannot write \S+: ", stderr), stderr
        verify_output(output, directory, names, earlier, [replacement])
        statuses[status] += 1
    return statuses


def run_writer(output, directory, variant, barrier, results):
    barrier.wait()
    results.put(run_command(output.command, directory=directory, variant=variant))


def write_simultaneously(output, directory, repeat_count):
    """Overwrite an output from three processes at once, and count the exit statuses."""
    replacements = [write_output(output, directory, variant) for variant in WRITER_VARIANTS]
    context, statuses = multiprocessing.get_context("fork"), Counter()
    for _ in range(repeat_count):
        earlier = write_output(output, directory, 0)
        names = sorted(path.name for path in directory.iterdir())
        barrier, results = context.Barrier(len(WRITER_VARIANTS)), context.Queue()
        writers = [
            context.Process(target=run_writer, args=(output, directory, variant, barrier, results))
            for variant in WRITER_VARIANTS
        ]
        for writer in writers:
            writer.start()
        for status, stderr in [results.get(timeout=300) for _ in writers]:
            assert status == 0 or "locked by another process" in stderr, stderr
            statuses[status] += 1
        for writer in writers:
            writer.join()
        verify_output(output, directory, names, earlier, replacements)
    return statuses


def main(small_disk=None):
    if small_disk is not None and shutil.disk_usage(small_disk).total > MAX_DISK_BYTES:
        sys.exit(f"{small_disk} is on a file system of more than {MAX_DISK_BYTES:,} bytes.")
    with (
        tempfile.TemporaryDirectory(dir=small_disk and Path(small_disk).resolve()) as disk,
        tempfile.TemporaryDirectory() as working_directory,
        contextlib.chdir(working_directory),
    ):
        create_input_studies((0, *WRITER_VARIANTS))
        directory = Path(disk) / "outputs"
        limit_space = limit_file_size if small_disk is None else fill_disk
        for flag, output in OUTPUTS.items():
            full = write_to_full_disk(output, directory, FREE_BYTE_COUNTS, limit_space)
            shared = write_simultaneously(output, directory, repeat_count=3)
            print(f"{flag:22} exit statuses: full disk {dict(full)}, simultaneous {dict(shared)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
