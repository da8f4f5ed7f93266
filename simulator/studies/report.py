"""A study as one HTML page that needs no other file."""

import base64
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Unpack

import jinja2

from simulator import __version__
from simulator.errors import InputError
from simulator.figures.export import FORMATS, FilePath, render_figure, save_figure
from simulator.reporting.layout import PlotOptions
from simulator.reporting.records import format_assignment
from simulator.storage.atomic_write import write_atomically
from simulator.studies.distortion_columns import format_distortion_columns
from simulator.studies.plots import draw_report_figures
from simulator.studies.store import Trial
from simulator.studies.summary import Summary
from simulator.studies.summary_table import build_table
from simulator.studies.tuning_record import Tuning
from simulator.theory.bound_comparison import format_rate_columns

_GENERATOR_TAG = b'<meta name="generator" content="bittally'
_LEARNING_BOUND_FIELDS = {"sample lower bound": "min_samples", "bit lower bound": "min_bits"}


def write_report(
    summaries: Sequence[Summary],
    trials: Sequence[Trial],
    commands: Sequence[str],
    path: Path,
    figure_directory: FilePath | None,
    tunings: Sequence[Tuning],
    **options: Unpack[PlotOptions],
) -> None:
    """Write the page to `path`, and each figure in every format to `figure_directory`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report's name must end in .html; got {path}.")
    if path.is_file() and path.stat().st_size and _GENERATOR_TAG not in path.read_bytes()[:500]:
        raise InputError(f"{path} exists and is not a report, so it is not overwritten.")
    if not summaries:
        raise InputError("The study has no trials yet. Run its sweep again.")
    if unsupported := options.keys() - {"x", "y", "by", "facet"}:
        raise InputError(f"A report takes x, y, by and facet; got {', '.join(unsupported)}.")
    images = []
    for number, item in enumerate(draw_report_figures(summaries, trials, tunings, options), 1):
        # An SVG in an <img> element cannot run scripts, whatever text it contains.
        images.append((base64.b64encode(render_figure(item.figure, "svg")).decode(), item.caption))
        if figure_directory is not None:
            Path(figure_directory).mkdir(parents=True, exist_ok=True)
            for suffix in FORMATS:
                save_figure(item.figure, Path(figure_directory, f"{number}-{item.name}.{suffix}"))
    labels = {summary.experiment.id: summary.label() for summary in summaries}
    header, rows = build_table(summaries)
    bound_header, bound_rows = _build_bound_table(summaries)
    template = resources.files("simulator").joinpath("templates", "report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        title=", ".join(dict.fromkeys(summary.experiment.protocol for summary in summaries)),
        trial_count=len(trials),
        version=__version__,
        commands=commands,
        images=images,
        header=header,
        rows=rows,
        tunings=[tuning.text for tuning in tunings],
        bound_header=bound_header,
        bound_rows=bound_rows,
        common_settings=_format_common_settings(summaries),
        notes=_count_messages((labels[t.experiment], n) for t in trials for n in t.notes or ()),
        failures=_count_messages(
            (labels[t.experiment], t.error) for t in trials if t.error is not None
        ),
    )
    write_atomically(path, page.encode())


def _count_messages(messages: Iterable[tuple[str, str]]) -> list[tuple[str, Counter[str]]]:
    """Group (experiment label, text) pairs by text, most frequent first."""
    counts: dict[str, Counter[str]] = {}
    for label, text in messages:
        counts.setdefault(text, Counter())[label] += 1
    return sorted(counts.items(), key=lambda item: -item[1].total())


def _format_common_settings(summaries: Sequence[Summary]) -> list[str]:
    """Return name=value for each setting that has one value in all experiments that have it."""
    assignments: dict[str, set[str]] = {}
    for summary in summaries:
        for name, value in summary.experiment.params.items():
            assignments.setdefault(name, set()).add(format_assignment(name, value))
    return [texts.pop() for texts in assignments.values() if len(texts) == 1]


def _build_bound_table(summaries: Sequence[Summary]) -> tuple[list[str], list[list[str]]]:
    """Return the header and a row for each experiment with bounds or rates."""
    rows = []
    for summary in summaries:
        if not (standing := summary.standing):
            continue
        row = {"experiment": summary.label()}
        if "min_samples" in standing:
            for name, field in _LEARNING_BOUND_FIELDS.items():
                row[name] = "not proven" if standing[field] is None else f"{standing[field]:,}"
        row |= format_distortion_columns(summary) | format_rate_columns(standing)
        rows.append(row | {"": standing.get("note", "")})
    header = sorted({name: None for row in rows for name in row}, key=lambda name: not name)
    return header, [[row.get(name, "") for name in header] for row in rows]
