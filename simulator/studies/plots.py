"""Figures of a study: its trials averaged into records, and the figures of its report."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.figures.chart import Values
from simulator.figures.export import FilePath
from simulator.reporting.charts import plot_records
from simulator.reporting.layout import PlotOptions, get_outcome_names, parse_names
from simulator.reporting.records import (
    FINAL_PREFIX,
    RESOURCE_LABELS,
    Columns,
    Record,
    compute_resource_totals,
    convert_columns,
    find_headline_column,
    get_quantity_label,
    get_varied_names,
    is_numeric_setting,
    rename_headline_column,
)
from simulator.studies.store import Trial
from simulator.studies.summary import Summary, compute_margin
from simulator.studies.tuning_record import Tuning

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A mean curve has this many evenly spaced rounds, and as many geometrically spaced ones.
_ROUND_SAMPLE_COUNT = 250


@dataclass(frozen=True)
class ReportFigure:
    name: str
    caption: str
    figure: "Figure"


def plot_study(
    summaries: Sequence[Summary],
    trials: Sequence[Trial],
    tunings: Sequence[Tuning],
    path: FilePath | None = None,
    **options: Unpack[PlotOptions],
) -> "Figure":
    """Draw one figure of a study. `trials` includes the failed ones, which `summaries` omit."""
    records = _convert_summaries(summaries, trials, tunings)
    if not any(record.final or record.diverged_curves for record in records):
        raise InputError("The study has no finished trial to plot.")
    return plot_records(records, path, options)


def draw_report_figures(
    summaries: Sequence[Summary],
    trials: Sequence[Trial],
    tunings: Sequence[Tuning],
    options: PlotOptions,
) -> Iterator[ReportFigure]:
    """Draw the figure of `x` and `y` if either is given, and then the standard figures.

    For each headline metric these are its curves, each varied number, and the trade-off with bits.
    """
    if options.get("x") or options.get("y"):
        figure = plot_study(summaries, trials, tunings, None, **options)
        yield ReportFigure("custom", "The figure for the given x and y.", figure)
    records = _convert_summaries(summaries, trials, tunings)
    by, facet = parse_names(options.get("by")), parse_names(options.get("facet"))
    for headline in dict.fromkeys(r.headline for r in records if r.final or r.diverged_curves):
        group = [record for record in records if record.headline in (headline, "")]
        # A setting of another task does not apply; a setting of no task is an error.
        foreign = {n for r in records for n in r.settings} - {n for r in group for n in r.settings}
        grouping = PlotOptions(
            by=[name for name in by if name not in foreign],
            facet=[name for name in facet if name not in foreign],
        )
        for name, caption, axes in _list_standard_figures(group, headline, facet):
            yield ReportFigure(name, caption, plot_records(group, None, grouping | axes))


def _list_standard_figures(
    records: Sequence[Record], headline: str, facet: Sequence[str]
) -> Iterator[tuple[str, str, PlotOptions]]:
    if any(headline in record.get_tracked_names() for record in records):
        yield "curves", f"The {get_quantity_label(headline)} after each round.", {}
    if not any(record.final for record in records):
        return
    outcome = get_outcome_names(records)[0]
    outcome = outcome if outcome in RESOURCE_LABELS else FINAL_PREFIX + outcome
    label = get_quantity_label(outcome)
    for name in get_varied_names(records):
        if name not in facet and is_numeric_setting(records, name):
            caption = f"The {label} and the total bits against {name}."
            yield re.sub(r"\W", "-", name), caption, {"x": name}
    yield "tradeoff", f"The {label} against the total bits.", {"x": "bits", "y": outcome}


def _convert_summaries(
    summaries: Sequence[Summary], trials: Sequence[Trial], tunings: Sequence[Tuning]
) -> list[Record]:
    failures: dict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.error is not None:
            failures[trial.experiment].append(trial)
    return [
        _convert_summary(summary, failures[summary.experiment.id], tuned_names)
        for summary, tuned_names in zip(
            summaries, _find_tuned_names(summaries, tunings), strict=True
        )
    ]


def _find_tuned_names(
    summaries: Sequence[Summary], tunings: Sequence[Tuning]
) -> Iterator[list[str]]:
    """For each experiment, return its tuned settings, unless the study also sweeps them."""
    names_by_id: dict[int, list[str]] = defaultdict(list)
    for name in dict.fromkeys(tuning.setting for tuning in tunings):
        keys = {
            s.experiment.id: repr(
                [s.experiment.protocol, *(i for i in s.experiment.params.items() if i[0] != name)]
            )
            for s in summaries
        }
        counts = Counter(keys.values())
        for id_ in {tuning.experiment for tuning in tunings if tuning.setting == name}:
            if counts[keys.get(id_, "")] == 1:
                names_by_id[id_].append(name)
    return (names_by_id[summary.experiment.id] for summary in summaries)


def _convert_summary(summary: Summary, failures: list[Trial], tuned_names: list[str]) -> Record:
    experiment, diverged_curves = (
        summary.experiment,
        [trial.curves for trial in failures if trial.curves],
    )
    headline = summary.headline or find_headline_column(next(iter(diverged_curves), {}))
    finals = [_get_final_values(trial, experiment.params["players"]) for trial in summary.trials]
    curves = [rename_headline_column(t.curves, headline) for t in summary.trials if t.curves]
    curve, geometric_names = _average_curves(
        curves or [{name: np.array([value]) for name, value in final.items()} for final in finals]
    )
    remarks, has_target = [], experiment.target_metric is not None
    if has_target and not all(trial.succeeded for trial in summary.trials):
        is_unanimous = not any(trial.succeeded for trial in summary.trials)
        remarks.append("missed the target" if is_unanimous else "some trials missed the target")
    diverged_count = sum("diverge" in (trial.error or "") for trial in failures)
    for verb, count in (("diverged", diverged_count), ("failed", len(failures) - diverged_count)):
        if count:
            trial_count = len(finals) + len(failures)
            remarks.append(verb if count == trial_count else f"{count} of {trial_count} {verb}")
    return Record(
        settings={**experiment.params, "protocol": experiment.protocol},
        explicit_names=experiment.given,
        headline=headline,
        final={
            name: _average_final_values(np.array([final[name] for final in finals], float))
            for name in _get_common_names(finals)
        },
        curve=curve,
        trial_count=len(finals),
        geometric_names=geometric_names,
        diverged_curves=[
            convert_columns(rename_headline_column(columns, headline))
            for columns in diverged_curves
        ],
        tuned_names=tuned_names,
        remarks=remarks,
        standing=summary.standing,
        has_target=has_target,
    )


def _get_final_values(trial: Trial, player_count: int) -> dict[str, float]:
    assert trial.bits_total is not None and trial.bits_up is not None
    totals = compute_resource_totals(
        round_count=trial.rounds,
        bits_total=trial.bits_total,
        bits_up=trial.bits_up,
        gradient_evaluations=trial.gradient_evaluations,
        seconds=trial.modelled_seconds,
        player_count=player_count,
    )
    values = {"succeeded": trial.succeeded, **(trial.metrics or {}), **totals}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _get_common_names(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [name for name in (rows[0] if rows else ()) if all(name in row for row in rows)]


def _average_curves(curves: Sequence[Mapping[str, Array]]) -> tuple[Columns, list[str]]:
    """Return the means by round, and the names of the geometric ones.

    A trial that has stopped keeps its last values.
    """
    if not curves:
        return {}, []
    round_count = max(len(curve["round"]) for curve in curves)
    samples = [space(1, round_count, _ROUND_SAMPLE_COUNT) for space in (np.linspace, np.geomspace)]
    indices = np.unique(np.round(samples).astype(int)) - 1
    columns, geometric_names = {}, []
    for name in _get_common_names(curves):
        values = np.array([curve[name].take(indices, mode="clip") for curve in curves], float)
        # Errors span orders of magnitude, so an arithmetic mean would follow the slowest trial.
        is_error = name not in RESOURCE_LABELS and not name.endswith(("accuracy", "succeeded"))
        if is_error and values.min() >= 0 and values.any() and len(curves) > 1:
            geometric_names.append(name)
            logarithms = _average_values(np.log(np.maximum(values, values[values > 0].min())))
            with np.errstate(over="ignore"):
                columns[name] = Values(*map(np.exp, vars(logarithms).values()))
        else:
            columns[name] = _average_values(values)
    return columns, geometric_names


def _average_values(values: Array) -> Values:
    """Return the mean over trials, which are the rows, with its 95% interval."""
    with np.errstate(over="ignore", invalid="ignore"):
        mean, margin = values.mean(axis=0), compute_margin(values)
        return Values(mean, mean - margin, mean + margin)


def _average_final_values(values: Array) -> Values:
    """As `_average_values`, but a nonnegative or a 0/1 quantity's interval stays in its range."""
    average = _average_values(values[:, None])
    limits = 0 if values.min() >= 0 else -np.inf, 1 if np.isin(values, (0, 1)).all() else np.inf
    return Values(average.center, average.low.clip(*limits), average.high.clip(*limits))
