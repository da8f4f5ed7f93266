"""`bittally new`, `check` and `replay`."""

import os
import shlex
import sys
from importlib import resources
from pathlib import Path

import click

from simulator.cli import options, output
from simulator.errors import InputError, RunError
from simulator.storage.atomic_write import write_atomically

# Python searches a script's directory first, so a file with such a name would shadow the module.
_IMPORTED_MODULES = {"simulator", "protocols", "numpy", "scipy", "numba", *sys.stdlib_module_names}


@click.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--kind",
    type=click.Choice(["survey", "interactive", "compressor", "task"]),
    default="survey",
    show_default=True,
)
def new(file: Path, kind: str) -> None:
    """Write a short working strategy from a template."""
    if file.suffix != ".py":
        raise InputError(f"A strategy's file must end in .py; got {file}.")
    if file.stem in _IMPORTED_MODULES:
        raise InputError(
            f"{file} would shadow the Python module {file.stem!r}, so choose another name."
        )
    if os.path.lexists(file):
        raise InputError(f"{file} exists, and is never overwritten. Choose another name.")
    template = resources.files("simulator").joinpath("templates", f"{kind}.py.txt").read_bytes()
    write_atomically(file, template)
    name = shlex.quote(str(file))
    arguments = (
        f"gd compressor={name}:MyCompressor" if kind == "compressor" else f"{name}:MyStrategy"
    )
    commands = ["run", "check", *(["cost"] if kind in ("survey", "task") else [])]
    print(
        f"Wrote {file}. Try:",
        *(f"  bittally {command} {arguments}" for command in commands),
        sep="\n",
    )


@click.command()
@options.positional_arguments()
@options.seed
@options.json
def check(positional_arguments: tuple[str, ...], seed: int, as_json: bool) -> None:
    """Detect information that is transferred without being counted.

    It guards against mistakes, and is not a sandbox.
    """
    from simulator.audit.check import check as check_protocols
    from simulator.audit.report import CheckError

    protocols, settings = options.parse_arguments(positional_arguments)
    try:
        with output.display_progress():
            report = check_protocols(options.require_protocols(protocols), seed=seed, **settings)
    except CheckError as error:
        report = error.report
    output.print_result(repr(report), report.to_dict, as_json)
    if report.failures:
        rules = dict.fromkeys(finding.rule for finding in report.failures)
        raise RunError(f"The check failed: {', '.join(rules)}.")


@click.command()
@click.argument("file", type=options.PATH)
@options.positional_arguments("[PROTOCOL] [name=FILE.py:Class]...")
@options.json
def replay(file: Path, positional_arguments: tuple[str, ...], as_json: bool) -> None:
    """Recount a transcript and rerun its referee, with no data."""
    from simulator.audit.replay import replay as replay_file

    protocols, parts = options.parse_arguments(positional_arguments)
    protocol = options.require_protocols(protocols, max_count=1)[0] if protocols else None
    with output.display_progress():
        replayed = replay_file(file, protocol, **parts)
    output.print_result(repr(replayed), replayed.to_dict, as_json)
