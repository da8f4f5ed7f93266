"""The command's entry point. Commands import the heavy modules only when they run."""

import gc
import io
import os
import sys
from collections.abc import Sequence

import click

from simulator import __version__
from simulator.cli import (
    bound,
    cost,
    inspect,
    list_command,
    meter,
    options,
    recover,
    run,
    strategies,
    studies,
)
from simulator.errors import BittallyError, InputError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Simulate distributed protocols and count every bit that they send.

    name=value arguments define the experiment, and flags control its execution. Start with:

        bittally run send-sample n=1024 eps=0.1
    """


for _command in (
    *(run.run, list_command.list_names, cost.cost, bound.bound, meter.meter),
    inspect.inspect_file,
    *(strategies.new, strategies.check, strategies.replay),
    *(studies.sweep, studies.report, studies.export, recover.recover),
):
    app.add_command(_command)


def execute(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 on success, 1 if a run or a check failed, 2 on invalid input, 130 on Ctrl-C."""
    try:
        exit_status = app(arguments, prog_name="bittally", standalone_mode=False)
    except SystemExit as error:
        sys.exit(error.code or "error: A strategy called sys.exit() before the command finished.")
    except click.NoSuchOption as error:
        print(f"error: {options.format_unknown_option_error(error, arguments)}", file=sys.stderr)
        sys.exit(2)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (BittallyError, OSError, MemoryError) as error:
        reason = "Out of memory. " if isinstance(error, MemoryError) else ""
        print(f"error: {reason}{error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)
    sys.exit(exit_status)


def main() -> None:
    """Configure the process for a fast start-up and exit, and execute the command line."""
    # Runs use one BLAS thread, and idle threads busy-wait at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # Importing Numba allocates many objects but no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack ε.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        execute()
    finally:
        gc.freeze()  # Skips the garbage collector's traversal at interpreter exit.
