"""Figures of least costs."""

import typing
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from simulator.errors import InputError
from simulator.experiment import Experiment
from simulator.figures.chart import Values
from simulator.figures.export import FilePath
from simulator.reporting.charts import plot_records
from simulator.reporting.layout import PlotOptions
from simulator.reporting.records import Record
from simulator.theory.bound_comparison import Standing, convert_standing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These define success, so the title shows them even if they have their default values.
_CRITERION_NAMES = ("n", "eps", "delta", "alpha", "beta")


class MeasuredCost(typing.Protocol):
    """The members of `Cost` that figures read. `Cost` imports this module, not the reverse."""

    @property
    def experiment(self) -> Experiment: ...
    @property
    def settings(self) -> Mapping[str, Any]: ...
    @property
    def standing(self) -> Standing | None: ...
    @property
    def cases(self) -> Sequence[object]: ...
    def get_estimates(self) -> Mapping[str, tuple[float, tuple[float, float] | None]]:
        """Return each measured quantity with its interval; empty if the search failed."""


def plot_costs(
    costs: Sequence[MeasuredCost], path: FilePath | None = None, **options: Unpack[PlotOptions]
) -> "Figure":
    """Draw bits against n, or else the first varied number, or else by protocol."""
    records = [_convert_cost(cost) for cost in costs]
    if not any(record.final for record in records):
        raise InputError("No protocol succeeded, so there is no cost to plot.")
    is_worst_case = all(len(cost.cases) > 1 for cost in costs if cost.get_estimates())
    note = "least cost of success" + " in the worst case" * is_worst_case
    if any((v.low < v.high).any() for record in records for v in record.final.values()):
        note += ", with 95% intervals"
    return plot_records(records, path, options, note)


def _convert_cost(cost: MeasuredCost) -> Record:
    experiment, estimates = cost.experiment, cost.get_estimates()
    criterion_names = [
        name for name in _CRITERION_NAMES if name in experiment.task.get_setting_names()
    ]
    return Record(
        settings={**experiment.params, **cost.settings, "protocol": experiment.name},
        explicit_names=list(dict.fromkeys([*criterion_names, *cost.settings])),
        headline="bits",
        final={
            name: Values.from_arrays(value, *interval or ())
            for name, (value, interval) in estimates.items()
        },
        remarks=[] if estimates else ["no success found"],
        standing=convert_standing(cost.standing),
    )
