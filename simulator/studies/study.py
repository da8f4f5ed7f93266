"""`Study`: the stored trials of one or more sweeps."""

import html
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from simulator.formatting import format_html_table
from simulator.runs.result import to_json_value
from simulator.studies.store import ExperimentRecord, Store, Trial, open_store
from simulator.studies.summary import MEASURED_COLUMNS, Summary, summarize_trials
from simulator.studies.summary_table import build_table, format_terminal_table
from simulator.studies.tuning_record import Tuning

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simulator.reporting.layout import PlotOptions

FilePath = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """Experiments, their trials, and the commands that produced them.

    Attributes:
        tunings: The values that `sweep(tune=...)` chose for these experiments.
        outdated_count: The stored experiments that this sweep marked as outdated.

    >>> from simulator import sweep
    >>> study = sweep("send-sample", n=[4, 8], players=5, trials=2, jobs=1)
    >>> [summary.label() for summary in study.summaries]
    ['send-sample n=4', 'send-sample n=8']
    """

    experiments: list[ExperimentRecord]
    trials: list[Trial]
    commands: list[str]
    tunings: list[Tuning]
    outdated_count: int = 0

    @classmethod
    def open(cls, path: FilePath, outdated: bool = False) -> "Study":
        """Read a study file, without modifying it.

        Args:
            path: The file that `sweep(out=...)` wrote.
            outdated: Include the trials whose code, data or revision has changed since.

        Returns:
            The study, with the trials of all sweeps into that file.

        Example:
            `Study.open("study.db").plot("study.png")`
        """
        with open_store(Path(path), create=False) as store:
            ids = {e.id for e in store.read_experiments() if outdated or not e.outdated}
            return cls.from_trials(store, list(store.read_trials(ids)), store.read_commands())

    @classmethod
    def from_trials(cls, store: Store, trials: list[Trial], commands: list[str]) -> "Study":
        ids = {trial.experiment for trial in trials}
        tunings = [Tuning(**record) for record in store.get_tunings()]
        records = [record for record in store.read_experiments() if record.id in ids]
        return cls(records, trials, commands, [t for t in tunings if t.experiment in ids])

    @cached_property
    def summaries(self) -> list[Summary]:
        """Means and confidence intervals, one entry per experiment."""
        return summarize_trials(self.experiments, self.trials)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `bittally sweep --json` prints."""
        experiments = [
            {
                "protocol": summary.experiment.protocol,
                "params": summary.experiment.params,
                "trials": len(summary.trials),
                "failed": summary.failure_count,
                "means": {
                    name: summary.estimate(name)
                    for name in (
                        *MEASURED_COLUMNS,
                        *next((t.metrics or () for t in summary.trials), ()),
                    )
                },
            }
            for summary in self.summaries
        ]
        document = {"commands": self.commands, "experiments": experiments, "tunings": self.tunings}
        return dict(to_json_value(document))

    def to_frame(self, curves: bool = False) -> Any:
        """Return a pandas data frame with a row per trial, or with `curves` a row per round.

        >>> from simulator import sweep
        >>> sweep("send-sample", n=4, players=5, trials=2, jobs=1).to_frame()["bits_up"].tolist()
        [10, 10]
        """
        from simulator.studies.export import build_frame

        return build_frame(self.experiments, self.trials, curves)

    def export(self, path: FilePath, curves: bool = False) -> None:
        """Write `to_frame(curves)` to `path`, which ends in .csv or .parquet."""
        from simulator.studies.export import write_frame

        write_frame(self.to_frame(curves), Path(path))

    def plot(self, path: FilePath | None = None, **options: "Unpack[PlotOptions]") -> "Figure":
        """Draw the means over trials, with their 95% intervals.

        Args:
            path: A .png, .svg or .pdf file to write.
            **options: `x`, `y`, `by`, `facet` and `ax`; see docs/figures.md.

        Returns:
            The Matplotlib figure.

        Example:
            `study.plot("gap.png", x="bits_up", y="gap")`
        """
        from simulator.studies.plots import plot_study

        return plot_study(self.summaries, self.trials, self.tunings, path, **options)

    def report(
        self, path: FilePath, figures: FilePath | None = None, **options: "Unpack[PlotOptions]"
    ) -> None:
        """Write one self-contained HTML page.

        Args:
            path: The .html file to write.
            figures: A directory for the page's figures as PNG, SVG and PDF.
            **options: `x` and `y` add a figure; `by` and `facet` apply to all figures.

        Example:
            `study.report("study.html", figures="figures")`
        """
        from simulator.studies.report import write_report

        write_report(
            self.summaries, self.trials, self.commands, Path(path), figures, self.tunings, **options
        )

    def _list_remarks(self) -> list[str]:
        remarks = [tuning.text for tuning in self.tunings]
        if self.outdated_count:
            remarks.append(
                f"Stored experiments now outdated by a change of code, data or revision: "
                f"{self.outdated_count:,}. They stay in the file; `export --outdated` has them."
            )
        return remarks

    def __repr__(self) -> str:
        return "\n".join([format_terminal_table(self.summaries), *self._list_remarks()])

    def _repr_html_(self) -> str:
        remarks = (f"<p>{html.escape(remark)}</p>" for remark in self._list_remarks())
        return format_html_table(*build_table(self.summaries)) + "".join(remarks)
