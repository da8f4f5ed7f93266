"""`bittally meter`."""

from pathlib import Path

import click

from simulator.cli import options, output


@click.command()
@options.positional_arguments("PROTOCOL [name=value]...")
@options.seed
@options.out
@options.json
def meter(
    positional_arguments: tuple[str, ...], seed: int, output_path: Path | None, as_json: bool
) -> None:
    """Measure the mutual information between a survey's messages and the instance.

    It takes a one-sample survey and its settings. The meter's settings are gamma, the hard
    instance's distance from uniform, and long_bits and small_class, which divide the three cases.
    """
    from simulator.studies import mutual_information as study

    protocols, settings = options.parse_arguments(positional_arguments)
    (protocol,) = options.require_protocols(protocols, max_count=1)
    output.validate_output_path(output_path)
    output.validate_distinct_paths(positional_arguments, output_path)
    with output.display_progress():
        result = study.meter(protocol, seed=seed, **settings)
    output.print_result(repr(result), result.to_dict, as_json, output_path)
