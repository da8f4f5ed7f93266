"""Figures of single runs."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.experiment import Experiment
from simulator.figures.embedding import AxesFigureAdapter
from simulator.figures.export import FilePath, save_figure
from simulator.figures.style import create_figure, use_axes
from simulator.reporting.charts import plot_records
from simulator.reporting.layout import PlotOptions, parse_axes, parse_names
from simulator.reporting.records import (
    Record,
    compute_resource_totals,
    convert_columns,
    find_headline_column,
    rename_headline_column,
)
from simulator.theory.bound_comparison import Standing, convert_standing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simulator.core.ledger import Bits
    from simulator.theory.time_model import Timing


class CompletedRun(typing.Protocol):
    """The members of `Result` that figures read. `Result` imports this module, not the reverse."""

    @property
    def experiment(self) -> Experiment: ...
    @property
    def seed(self) -> int: ...
    @property
    def trial(self) -> int: ...
    @property
    def output(self) -> Any: ...
    @property
    def truth(self) -> Any: ...
    @property
    def metrics(self) -> Mapping[str, Any]: ...
    @property
    def succeeded(self) -> bool | None: ...
    @property
    def rounds(self) -> int: ...
    @property
    def gradient_evaluations(self) -> int: ...
    @property
    def bits(self) -> "Bits": ...
    @property
    def timing(self) -> "Timing": ...
    @property
    def standing(self) -> Standing | None: ...
    def curves(self) -> Mapping[str, Array]: ...


@dataclass(frozen=True)
class DivergedRun:
    """An experiment whose run diverged, with the `curves` of its `DivergenceError`."""

    experiment: Experiment
    curves: Mapping[str, Array]


def plot_runs(
    results: Sequence[CompletedRun | DivergedRun],
    path: FilePath | None = None,
    **options: Unpack[PlotOptions],
) -> "Figure":
    """Draw several runs in one figure.

    By default, runs with curves are drawn against bits, rounds and modelled time, and others as
    points. A single run without a curve gets its task's plot of the output.

    Args:
        results: Results of `run`.
        path: A .png, .svg or .pdf file to write.
        **options: `x`, `y`, `by`, `facet` and `ax`; see docs/figures.md.

    Returns:
        The Matplotlib figure.

    >>> from simulator import run
    >>> results = [run(name, rounds=3, curve=True) for name in ("gd", "lbfgs")]
    >>> plot_runs(results, x="bits_up", y="gap").axes[0].get_xlabel()
    'uplink bits'
    """
    if not results:
        raise InputError("There are no runs to plot.")
    axes_list, first = parse_axes(options), results[0]
    has_layout = any(value is not None for name, value in options.items() if name != "ax")
    is_single_output = len(results) == 1 and not has_layout and len(axes_list or ()) <= 1
    if is_single_output and not isinstance(first, DivergedRun) and not first.curves():
        with use_axes(axes_list[0]) if axes_list else create_figure() as figure:
            target = AxesFigureAdapter(axes_list[0]) if axes_list else figure
            is_drawn = first.experiment.task.plot(target, first.truth, first.output)
        if is_drawn:
            if path is not None:
                save_figure(figure, path)
            return figure
    completed = [result for result in results if not isinstance(result, DivergedRun)]
    seed_names = [n for n in ("seed", "trial") if len({getattr(r, n) for r in completed}) > 1]
    records = [
        _convert_diverged_run(result)
        if isinstance(result, DivergedRun)
        else _convert_completed_run(result, seed_names, parse_names(options.get("y")))
        for result in results
    ]
    return plot_records(records, path, options)


def _convert_completed_run(
    result: CompletedRun, seed_names: Sequence[str], y_names: Sequence[str]
) -> Record:
    experiment = result.experiment
    headline = experiment.task.headline or next(iter(result.metrics))
    totals = compute_resource_totals(
        round_count=result.rounds,
        bits_total=result.bits.total,
        bits_up=result.bits.up,
        gradient_evaluations=result.gradient_evaluations,
        seconds=result.timing.seconds,
        player_count=experiment.public["players"],
    )
    seeds = {"seed": result.seed, "trial": result.trial}
    final = {"succeeded": result.succeeded, **result.metrics, **totals}
    curve, remarks = rename_headline_column(result.curves(), headline), []
    has_target = experiment.task.get_target() is not None
    if result.succeeded is False and has_target:
        remarks.append("missed the target")
    is_iterative = inspect.isgeneratorfunction(experiment.protocol.referee) and result.rounds > 1
    untracked_names = set(y_names or [headline]) & (result.metrics.keys() - curve.keys())
    if is_iterative and experiment.task.has_curve and untracked_names:
        remarks.append("final value only" if curve else "final value only: pass curve=True")
    return Record(
        settings={**seeds, **experiment.params, "protocol": experiment.name},
        explicit_names=[*experiment.get_explicit_settings(), *seed_names],
        headline=headline,
        final=convert_columns({k: v for k, v in final.items() if isinstance(v, int | float)}),
        curve=convert_columns(curve),
        remarks=remarks,
        standing=convert_standing(result.standing),
        has_target=has_target,
    )


def _convert_diverged_run(result: DivergedRun) -> Record:
    experiment = result.experiment
    headline = experiment.task.headline or find_headline_column(result.curves)
    curve = convert_columns(rename_headline_column(result.curves, headline))
    return Record(
        settings={**experiment.params, "protocol": experiment.name},
        explicit_names=list(experiment.get_explicit_settings()),
        headline=headline,
        final={},
        diverged_curves=[curve] if curve else [],
        remarks=["diverged"],
        has_target=experiment.task.get_target() is not None,
    )
