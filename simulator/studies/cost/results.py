"""What `cost` returns."""

import html
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from simulator.experiment import Experiment, find_varied_names, format_setting
from simulator.formatting import TableReprMixin, format_html_table, format_text_table
from simulator.runs.result import to_json_value
from simulator.studies.cost.termination import Status
from simulator.theory.bound_comparison import Standing, convert_standing, format_rate_columns

if TYPE_CHECKING:
    from simulator.reporting.layout import PlotOptions

Interval = tuple[int, int]


@dataclass(frozen=True)
class CaseCheck:
    """Fresh trials of one case at the reported settings.

    Attributes:
        bits: Their mean; None if no trial reached the target of an optimisation.
        settings: The hardest values that were found on the case's axes, if it has any.
    """

    name: str
    delta: float
    trials: int
    success_rate: float
    bits: int | None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return " ".join([self.name, *(format_setting(*item) for item in self.settings.items())])


@dataclass(frozen=True, repr=False, eq=False)
class Cost(TableReprMixin):
    """The least cost of one protocol at one choice of settings.

    Intervals are at 95%. They are None if the trials establish no upper limit.

    Attributes:
        experiment: The worst case at the reported settings, ready for `run`.
        settings: What the user gave for this point of the grid, as plain values.
        over: The searched setting; None if the given settings were measured.
        value: The least value of `over` at which every case succeeds; None if none was found.
        players: The same as `value` if `over` is "players"; otherwise the fixed number.
        bits: The mean total at those settings, in the costliest case.
        worst_case: The name of the case that needs the largest value, or that fails most.
        success_rate, trials: Of fresh runs of that case at those settings.
        total_trials: All runs, including those of the search.
        method: How the value was estimated; see docs/cost.md.
        status, finding: The verdict and, unless it is "succeeds", its evidence.

    >>> from simulator import cost
    >>> (result,) = cost("send-sample", n=4, players=5000, source="uniform", trials=10, jobs=1)
    >>> result.succeeded, result.bits
    (True, 10000)
    """

    experiment: Experiment
    settings: dict[str, Any]
    seed: int
    worst_case: str
    success_rate: float
    trials: int
    total_trials: int
    standing: Standing | None
    over: str | None = None
    value: int | None = None
    value_interval: Interval | None = None
    players: int | None = None
    players_interval: Interval | None = None
    bits: int | None = None
    bits_interval: Interval | None = None
    method: str | None = None
    cases: tuple[CaseCheck, ...] = ()
    status: Status = "succeeds"
    finding: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def protocol(self) -> str:
        return self.experiment.name

    @property
    def params(self) -> dict[str, Any]:
        return self.experiment.params

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeds"

    @property
    def label(self) -> str:
        """The protocol and the given settings, as on the command line."""
        return " ".join([self.protocol, *(format_setting(*item) for item in self.settings.items())])

    @property
    def bits_over_lower_bound(self) -> float | None:
        """The bits of a successful protocol divided by the proven lower bound, where it applies."""
        min_bits = self.standing.min_bits if self.standing and self.succeeded else None
        return self.bits / min_bits if min_bits and self.bits is not None else None

    def get_quantities(self) -> dict[str, tuple[int | None, Interval | None]]:
        """The searched setting, the players and the bits, each with its interval."""
        searched = {self.over: (self.value, self.value_interval)} if self.over else {}
        return searched | {
            "players": (self.players, self.players_interval),
            "bits": (self.bits, self.bits_interval),
        }

    def get_estimates(self) -> dict[str, tuple[float, tuple[float, float] | None]]:
        """Each quantity that a figure can show, with its interval; empty after a failure."""
        if not self.succeeded:
            return {}
        quantities = {**self.get_quantities(), "success_rate": (self.success_rate, None)}
        return {name: (x, interval) for name, (x, interval) in quantities.items() if x is not None}

    def to_dict(self) -> dict[str, Any]:
        """One entry of the list that `bittally cost --json` prints."""
        fields = {name: value for name, value in vars(self).items() if name != "experiment"}
        header = {"protocol": self.protocol, "params": self.params, "succeeded": self.succeeded}
        return dict(to_json_value(header | fields))

    def to_frame(self) -> Any:
        """A pandas data frame of one row."""
        return Costs((self,)).to_frame()

    def plot(
        self, path: str | os.PathLike[str] | None = None, **options: "Unpack[PlotOptions]"
    ) -> Any:
        """A Matplotlib figure, saved if a path is given."""
        return Costs((self,)).plot(path, **options)

    def format_rows(self) -> list[tuple[str, str]]:
        rows = [("protocol", self.label)]
        if self.cases:
            rows += [
                (name, _format_estimate(value, interval))
                for name, (value, interval) in self.get_quantities().items()
                if value is not None
            ]
            rows.append(
                ("success rate", f"{self.success_rate:.1%} of {self.trials:,} fresh trials")
            )
        elif self.worst_case:
            rows.append(("case", self.worst_case))
        if len(self.cases) > 1:
            worst = next(case for case in self.cases if case.name == self.worst_case)
            others = (
                f"{case.label} {case.success_rate:.1%} of {case.trials:,}"
                for case in self.cases
                if case is not worst
            )
            rows += [("worst case", worst.label), ("other cases", ", ".join(others))]
        if self.finding is not None:
            rows.append((self.status, self.finding))
        else:
            rows.append(("method", f"{self.method}, {self.total_trials:,} trials in all"))
            if self.bits_over_lower_bound is not None:
                rows.append(("bits ÷ lower bound", f"{self.bits_over_lower_bound:.3g}"))
            rows += self.standing.format_rows() if self.standing else []
        return rows + [("note", note) for note in self.notes]


def _format_estimate(value: int, interval: Interval | None) -> str:
    if interval is None:
        return f"{value:,} (no interval)"
    low, high = interval
    return f"{value:,}" if low == high else f"{value:,} (95% interval: {low:,} to {high:,})"


@dataclass(frozen=True, repr=False, eq=False)
class Costs:
    """A `Cost` for each point of a grid. If there is only one, its attributes are here too.

    >>> from simulator import cost
    >>> costs = cost("send-sample", n=[4, 8], players=5000, source="uniform", trials=10, jobs=1)
    >>> [result.bits for result in costs]
    [10000, 15000]
    """

    costs: tuple[Cost, ...]

    def __len__(self) -> int:
        return len(self.costs)

    def __iter__(self) -> Iterator[Cost]:
        return iter(self.costs)

    def __getitem__(self, index: int) -> Cost:
        return self.costs[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "costs":
            raise AttributeError(name)
        if len(self.costs) != 1:
            raise AttributeError(f"There are {len(self)} costs; pick one, as in costs[0].{name}")
        return getattr(self.costs[0], name)

    def get_varied_names(self) -> list[str]:
        """The given settings that take more than one value."""
        given = [cost.settings for cost in self]
        return find_varied_names((name for settings in given for name in settings), given)

    def to_dict(self) -> list[dict[str, Any]]:
        """The document that `bittally cost --json` prints."""
        return [cost.to_dict() for cost in self]

    def to_frame(self) -> Any:
        """A pandas data frame with a row per cost."""
        import pandas as pd

        def make_row(cost: Cost) -> dict[str, Any]:
            row = {"protocol": cost.protocol, **cost.settings}
            for name, (value, interval) in cost.get_quantities().items():
                low, high = interval or (None, None)
                row |= {name: value, f"{name}_low": low, f"{name}_high": high}
            names = ("success_rate", "trials", "worst_case", "method", "status", "finding")
            row |= {name: getattr(cost, name) for name in names}
            return row | convert_standing(cost.standing)

        return pd.DataFrame([make_row(cost) for cost in self])

    def plot(
        self, path: str | os.PathLike[str] | None = None, **options: "Unpack[PlotOptions]"
    ) -> Any:
        """A Matplotlib figure of bits against the setting that varies, saved if there is a path."""
        from simulator.reporting.costs import plot_costs

        return plot_costs(self.costs, path, **options)

    def _build_table(self) -> tuple[list[str], list[list[str]], list[str]]:
        """The header, the rows and the notes of a summary. Empty columns are omitted."""
        varied_names = self.get_varied_names()
        searched_names = [*dict.fromkeys(c.over for c in self if c.over and c.over != "players")]
        rows = [_format_row(cost, varied_names, searched_names) for cost in self]
        names = dict.fromkeys(name for row in rows for name in row)
        header = [name for name in names if any(row.get(name, "-") != "-" for row in rows)]
        settings = {name: value for cost in self for name, value in cost.settings.items()}
        common = [
            format_setting(name, value)
            for name, value in settings.items()
            if name not in varied_names
        ]
        notes = [f"Settings: {' '.join(common)}"] if common else []
        if not varied_names and (successes := [cost for cost in self if cost.succeeded]):
            notes.append(_describe_cheapest(successes))
        notes += [f"{cost.label}: {cost.status}. {cost.finding}" for cost in self if cost.finding]
        notes += [cost.standing.note for cost in self if cost.standing and cost.standing.note]
        notes += [note for cost in self for note in cost.notes]
        cells = [[row.get(name, "-") for name in header] for row in rows]
        return header, cells, [*dict.fromkeys(notes)]

    def __repr__(self) -> str:
        if len(self) == 1:
            return repr(self[0])
        header, rows, notes = self._build_table()
        return "\n".join([format_text_table(header, rows), *(f"note: {note}" for note in notes)])

    def _repr_html_(self) -> str:
        if len(self) == 1:
            return self[0]._repr_html_()
        header, rows, notes = self._build_table()
        return format_html_table(header, rows) + "".join(f"<p>{html.escape(n)}</p>" for n in notes)


def _describe_cheapest(costs: list[Cost]) -> str:
    """Name the protocol with the fewest bits, and those whose intervals overlap its interval."""
    cheapest, *others = sorted(costs, key=lambda cost: cost.bits or 0)
    tied_names = [
        cost.protocol
        for cost in others
        if not (cheapest.bits_interval and cost.bits_interval)
        or cost.bits_interval[0] <= cheapest.bits_interval[1]
    ]
    if not tied_names:
        return f"{cheapest.protocol} sent the fewest bits."
    return (
        f"No clear winner: these trials do not separate {cheapest.protocol} from "
        f"{', '.join(tied_names)}."
    )


def _format_row(cost: Cost, varied_names: list[str], searched_names: list[str]) -> dict[str, str]:
    def format_integer(value: float | None) -> str:
        return "-" if value is None else f"{value:,.0f}"

    def format_relative_interval(value: int | None, interval: Interval | None) -> str:
        if value is not None and interval is None:
            return "none"
        if not value or interval is None or interval[0] == interval[1]:
            return "-"
        return f"-{1 - interval[0] / value:.1%} +{interval[1] / value - 1:.1%}"

    standing, ratio = cost.standing, cost.bits_over_lower_bound
    given = {name: cost.settings.get(name, "-") for name in varied_names if name != "players"}
    return {
        "protocol": cost.protocol,
        **{name: format_setting(name, value).partition("=")[2] for name, value in given.items()},
        **{n: format_integer(cost.value if cost.over == n else None) for n in searched_names},
        "players": format_integer(cost.players),
        "bits": format_integer(cost.bits),
        "95% interval": format_relative_interval(cost.bits, cost.bits_interval),
        "successes": f"{round(cost.success_rate * cost.trials)}/{cost.trials}",
        "status": "-" if cost.succeeded else cost.status,
        "worst case": cost.worst_case or "-",
        "lower bound": format_integer(standing.min_bits if standing else None),
        "÷ bound": "-" if ratio is None else f"{ratio:.2f}",
        **format_rate_columns(convert_standing(standing)),
    }
