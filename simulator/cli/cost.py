"""`bittally cost`."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from simulator.cli import options, output, plot_options
from simulator.errors import InputError, RunError

if TYPE_CHECKING:
    from simulator.reporting.layout import PlotOptions


@click.command()
@options.positional_arguments()
@click.option("--over", metavar="SETTING", help="Search this integer setting, at fixed players.")
@options.seed
@click.option("--trials", type=int, help="Trials near the answer. [default: enough for ±5%]")
@click.option("--max-players", type=float, help="Search up to this count, even on a plateau.")
@options.jobs
@options.ray
@options.address
@plot_options.add_plot_flags
@options.out
@options.json
def cost(
    positional_arguments: tuple[str, ...],
    over: str | None,
    seed: int,
    trials: int | None,
    max_players: float | None,
    jobs: int | None,
    ray: bool,
    address: str | None,
    plot: Path | None,
    layout: "PlotOptions",
    output_path: Path | None,
    as_json: bool,
) -> None:
    """Find the minimum players and bits that succeed.

    Lists such as n=64,256 form a grid.
    """
    from simulator.studies import cost as study

    protocols, settings = options.parse_arguments(positional_arguments)
    options.require_protocols(protocols)
    if max_players is not None and not math.isfinite(max_players):
        raise InputError(f"--max-players must be a finite number; got {max_players}.")
    output.validate_output_path(output_path)
    output.validate_distinct_paths(positional_arguments, plot, output_path)
    with (
        output.display_progress() as report_progress,
        options.open_ray_engine(ray, address) as cluster,
    ):
        costs = study.cost(
            protocols,
            over=over and over.replace("-", "_"),
            seed=seed,
            trials=trials,
            max_players=None if max_players is None else int(max_players),
            jobs=jobs,
            cluster=cluster,
            progress=functools.partial(_report_forecast, report_progress),
            **options.split_value_lists(settings),
        )
    output.print_result(repr(costs), costs.to_dict, as_json, output_path)
    failures = [f"{cost.label}: {cost.status}" for cost in costs if not cost.succeeded]
    if plot is not None and len(failures) < len(costs):
        costs.plot(plot, **layout)
    if failures:
        raise RunError(f"{'; '.join(failures)}.")


def _report_forecast(
    report_progress: output.ProgressReporter, description: str, seconds: float | None
) -> None:
    forecast = "pilot trials" if seconds is None else output.format_remaining_time(seconds)
    report_progress(lambda: f"{description}, {forecast}")
