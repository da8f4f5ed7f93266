"""`bittally bound`."""

from pathlib import Path

import click

from simulator.cli import options, output
from simulator.errors import InputError


@click.command()
@options.positional_arguments("[name=value]...")
@options.out
@options.json
def bound(positional_arguments: tuple[str, ...], output_path: Path | None, as_json: bool) -> None:
    """Print the proven lower bounds of a task, or the known rates of testing.

    Learning takes n (256), eps (0.1), delta (0.01), message_bits and privacy.

    task=mean-estimation takes d (1024), players (100), bits_per_coordinate (1) and eps (0.001).

    task=testing, identity-testing or closeness-testing takes n, eps and message_bits.

    Each number may be a list: n=64,256.
    """
    from simulator.theory import bounds

    protocols, settings = options.parse_arguments(positional_arguments)
    if protocols:
        raise InputError(
            "Lower bounds hold for every protocol, so bound takes only name=value; "
            f"got {protocols[0]!r}."
        )
    output.validate_output_path(output_path)
    result = bounds.bound(**options.split_value_lists(settings))
    output.print_result(repr(result), result.to_dict, as_json, output_path)
