"""`bittally sweep`, `report` and `export`."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from simulator.cli import options, output, plot_options
from simulator.errors import RunError

if TYPE_CHECKING:
    from simulator.reporting.layout import PlotOptions


@click.command()
@options.positional_arguments()
@click.option(
    "--trials", type=options.POSITIVE_INTEGER, default=10, help="Trials of each. [default: 10]"
)
@click.option(
    "--out",
    "output_path",
    type=options.PATH,
    default="study.db",
    help="The study. [default: study.db]",
)
@click.option("--tune", multiple=True, help="Report only this setting's best value. Repeatable.")
@click.option("--tune-by", help="The criterion. [default: bits_total with until=, else the error]")
@options.seed
@options.jobs
@options.ray
@options.address
@plot_options.add_plot_flags
@options.json
def sweep(
    positional_arguments: tuple[str, ...],
    trials: int,
    output_path: Path,
    tune: tuple[str, ...],
    tune_by: str | None,
    seed: int,
    jobs: int | None,
    ray: bool,
    address: str | None,
    plot: Path | None,
    layout: "PlotOptions",
    as_json: bool,
) -> None:
    """Run protocols × settings × trials into a study file.

    A setting may list values, as in players=5,20. Repeat the command to resume it.
    """
    from simulator.studies.sweep import sweep as run_sweep

    protocols, settings = options.parse_arguments(positional_arguments)
    options.require_protocols(protocols)
    output.validate_distinct_paths(positional_arguments, plot, output_path)
    with (
        output.display_progress() as report_progress,
        options.open_ray_engine(ray, address) as cluster,
    ):
        study = run_sweep(
            protocols,
            trials=trials,
            out=output_path,
            seed=seed,
            jobs=jobs,
            cluster=cluster,
            progress=_track_trials(report_progress),
            tune=tune,
            tune_by=tune_by,
            **options.split_value_lists(settings),
        )
    text = f"{study!r}\n\nSaved in {output_path}. Next: bittally report {output_path}"
    output.print_result(text, study.to_dict, as_json)
    if plot is not None:
        study.plot(plot, **layout)
    if failed := [trial for trial in study.trials if trial.error is not None]:
        raise RunError(f"{len(failed):,} of {len(study.trials):,} trials failed. {failed[0].error}")


def _track_trials(report_progress: output.ProgressReporter) -> Callable[[int, int], None]:
    """Return a `progress` callback for `sweep` that also reports the remaining time."""
    start_time, start_count, previous_count = 0.0, 0, math.inf

    def report_trials(done_count: int, total_count: int) -> None:
        nonlocal start_time, start_count, previous_count
        # Timing starts at the first result, to exclude worker start-up, and again after tuning.
        if done_count <= previous_count:
            start_time, start_count = time.monotonic(), done_count
        else:
            seconds_per_trial = (time.monotonic() - start_time) / (done_count - start_count)
            forecast = output.format_remaining_time(seconds_per_trial * (total_count - done_count))
            report_progress(lambda: f"{done_count:,} of {total_count:,} trials, {forecast}")
        previous_count = done_count

    return report_trials


@click.command()
@click.argument("study", type=options.PATH)
@click.option("--out", "output_path", type=options.PATH, help="The page. [default: STUDY.html]")
@click.option(
    "--figures", type=options.PATH, help="A directory for the figures as PNG, SVG and PDF."
)
@plot_options.add_layout_flags
def report(
    study: Path, output_path: Path | None, figures: Path | None, layout: "PlotOptions"
) -> None:
    """Turn a study into one self-contained HTML page."""
    from simulator.studies.study import Study

    page = output_path or study.with_suffix(".html")
    Study.open(study).report(page, figures, **layout)
    print(f"Wrote {page}")


@click.command()
@click.argument("study", type=options.PATH)
@click.option(
    "--out", "output_path", type=options.PATH, required=True, help="A .csv or .parquet file."
)
@click.option("--curves", is_flag=True, help="A row per round.")
@click.option("--outdated", is_flag=True, help="Also trials of code or data edited since.")
def export(study: Path, output_path: Path, curves: bool, outdated: bool) -> None:
    """Write a study's trials as CSV or Parquet."""
    from simulator.studies.study import Study

    Study.open(study, outdated=outdated).export(output_path, curves=curves)
    print(f"Wrote {output_path}")
