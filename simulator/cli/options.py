"""The positional arguments and flags that several commands have, and their parsing."""

import contextlib
import difflib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simulator.errors import InputError
from simulator.limits import FLAG_NAMES, RESERVED_NAMES

if TYPE_CHECKING:
    from simulator.engines.ray.engine import RayEngine

PATH = click.Path(path_type=Path)
POSITIVE_INTEGER = click.IntRange(min=1)
# The second argument of `n 100`, `n = 100` or `n =100`.
_VALUE_WITHOUT_NAME = re.compile(r"=.*|\.?\d[\d.,e+-]*")


def positional_arguments(metavar: str = "PROTOCOL... [name=value]...") -> Callable[[Any], Any]:
    return click.argument("positional_arguments", nargs=-1, metavar=metavar)


seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Seeds the data and coins."
)
json = click.option("--json", "as_json", is_flag=True, help="Print only one JSON document.")
out = click.option("--out", "output_path", type=PATH, help="Write the JSON document to this file.")
ray = click.option("--ray", is_flag=True, help="Run on a private local Ray cluster.")
address = click.option("--address", help="Join the Ray cluster at HOST:PORT.")
jobs = click.option(
    "--jobs", type=POSITIVE_INTEGER, help="Parallel trials. [default: one per core]"
)


def parse_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separate the arguments into protocol names and name=value settings."""
    protocols: list[str] = []
    settings: dict[str, str] = {}
    for index, argument in enumerate(arguments):
        name, separator, value = argument.partition("=")
        if index and _VALUE_WITHOUT_NAME.fullmatch(argument) and not os.path.exists(argument):
            _reject_separated_value(arguments[index - 1], arguments[index:])
        if not separator or not name.replace("-", "_").replace(".", "_").isidentifier():
            protocols.append(argument)
        elif name in FLAG_NAMES:
            raise InputError(
                f"{name} controls execution, so it is a flag: --{name.replace('_', '-')} {value}"
            )
        elif name in RESERVED_NAMES:
            raise InputError(f"Unknown setting {name!r}. `bittally list NAME` shows the settings.")
        elif settings.setdefault(name.replace("-", "_"), value) != value:
            raise InputError(f"{name} is given twice, with different values.")
    return protocols, settings


def _reject_separated_value(previous: str, rest: Sequence[str]) -> None:
    name, value = previous.rstrip("=:"), "".join(rest[: 2 if rest[0] == "=" else 1]).lstrip("=")
    example = f"{previous}{value}" if "=" in name else f"{name}={value}"
    raise InputError(f"A setting is one argument, without spaces: write {example}.")


def format_unknown_option_error(error: click.NoSuchOption, arguments: Sequence[str] | None) -> str:
    """Return the message for an unknown flag, with a similar flag or else the name=value form."""
    tokens = sys.argv[1:] if arguments is None else list(arguments)
    index = next((i for i, token in enumerate(tokens) if token.startswith(error.option_name)), None)
    parameters = error.ctx.command.get_params(error.ctx) if error.ctx else []
    if index is None or not any(
        parameter.name == "positional_arguments" for parameter in parameters
    ):
        return error.format_message()
    flag, separator, value = tokens[index].partition("=")
    name = flag.lstrip("-").replace("-", "_")
    flags = [opt[2:] for parameter in parameters for opt in parameter.opts if opt[:2] == "--"]
    if close_matches := difflib.get_close_matches(name, flags, n=1, cutoff=0.8):
        return f"No such option {flag}: did you mean --{close_matches[0]}?"
    if name in RESERVED_NAMES or not name[:1].isalpha():
        return error.format_message()
    next_token = tokens[index + 1] if index + 1 < len(tokens) else "--"
    if not separator:
        value = "VALUE" if next_token.startswith("--") or "=" in next_token else next_token
    return f"No such option {flag}: settings take no dashes, so write {name}={value}."


def require_protocols(protocols: list[str], max_count: int | None = None) -> list[str]:
    if not protocols:
        raise InputError("Name a protocol. `bittally list` shows them.")
    if max_count is not None and len(protocols) > max_count:
        raise InputError(
            f"Expected one protocol; got {', '.join(protocols)}. Settings go as name=value."
        )
    return protocols


def split_value_lists(settings: dict[str, str]) -> dict[str, Any]:
    """Split each value of the form `a,b,c`. An existing path, or `a, b`, is one value."""
    return {
        name: re.split(",(?! )", value) if "," in value and not os.path.exists(value) else value
        for name, value in settings.items()
    }


@contextlib.contextmanager
def open_ray_engine(
    is_private: bool, address: str | None, **options: Any
) -> Iterator["RayEngine | None"]:
    """Yield the `RayEngine` that --ray or --address selects, or None."""
    explicit_options = {name: value for name, value in options.items() if value is not None}
    if not is_private and address is None:
        if explicit_options:
            raise InputError(f"--{next(iter(explicit_options))} needs --ray or --address.")
        yield None
        return
    from simulator.engines.ray.engine import RayEngine

    with RayEngine(address=address, **explicit_options) as engine:
        yield engine
