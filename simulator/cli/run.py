"""`bittally run`."""

import functools
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simulator.cli import options, output, plot_options
from simulator.errors import DivergenceError, InputError

if TYPE_CHECKING:
    from simulator.reporting.layout import PlotOptions


@click.command()
@options.positional_arguments()
@options.seed
@click.option("--trial", type=click.IntRange(min=0), default=0, help="Repeat a study's trial.")
@options.ray
@options.address
@click.option(
    "--actors", type=options.POSITIVE_INTEGER, help="Player actors. [default: one per core]"
)
@click.option("--timeout", type=float, help="Timeout of a step, in seconds. [default: 600]")
@click.option("--transcript", type=options.PATH, help="Write every message here.")
@click.option("--checkpoint", type=options.PATH, help="Save the run here, and continue from it.")
@plot_options.add_plot_flags
@options.out
@options.json
def run(
    positional_arguments: tuple[str, ...],
    seed: int,
    trial: int,
    ray: bool,
    address: str | None,
    actors: int | None,
    timeout: float | None,
    transcript: Path | None,
    checkpoint: Path | None,
    plot: Path | None,
    layout: "PlotOptions",
    output_path: Path | None,
    as_json: bool,
) -> None:
    """Run a protocol once; or several, on the same data."""
    from simulator.reporting.runs import DivergedRun, plot_runs
    from simulator.runs import runner
    from simulator.runs.result import Result
    from simulator.studies.grid import expand_grid

    protocols, settings = options.parse_arguments(positional_arguments)
    if len(options.require_protocols(protocols)) > 1 and (transcript or checkpoint):
        raise InputError("A transcript or a checkpoint holds one run, so name one protocol.")
    output.validate_output_path(output_path)
    output.validate_distinct_paths(positional_arguments, transcript, checkpoint, plot, output_path)
    results: list[Result] = []
    plotted_runs: list[Result | DivergedRun] = []
    errors: list[DivergenceError] = []
    with output.display_progress() as report_progress:
        experiments = expand_grid(protocols, settings)
        with options.open_ray_engine(ray, address, actors=actors, timeout=timeout) as engine:
            for experiment in experiments:
                progress = functools.partial(
                    _report_round, report_progress, experiment.name, time.monotonic()
                )
                try:
                    result = runner.run(
                        experiment,
                        seed=seed,
                        trial=trial,
                        engine=engine,
                        curve=plot is not None and experiment.task.has_curve,
                        transcript=transcript,
                        checkpoint=checkpoint,
                        progress=progress,
                    )
                except DivergenceError as error:
                    if plot is None:
                        raise
                    errors.append(error)
                    plotted_runs.append(DivergedRun(experiment, error.curves or {}))
                else:
                    results.append(result)
                    plotted_runs.append(result)

    def build_document() -> Any:
        return results[0].to_dict() if len(experiments) == 1 else [r.to_dict() for r in results]

    if results:
        output.print_result("\n\n".join(map(repr, results)), build_document, as_json, output_path)
    if plot is not None and (results or any(error.curves for error in errors)):
        plot_runs(plotted_runs, plot, **layout)
    if errors:
        raise errors[0]


def _report_round(
    report_progress: output.ProgressReporter,
    name: str,
    start_time: float,
    round_number: int,
    reply_count: int,
    request_count: int,
) -> None:
    report_progress(
        lambda: (
            f"{name}: round {round_number:,}, {reply_count:,} of {request_count:,} players, "
            f"{time.monotonic() - start_time:.0f} s"
        )
    )
