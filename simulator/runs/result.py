"""`Result`, the return value of `run`."""

import dataclasses
import os
import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from simulator.arrays import Array
from simulator.core.ledger import Bits, Ledger
from simulator.core.task import Metrics
from simulator.experiment import Experiment, format_setting
from simulator.formatting import TableReprMixin
from simulator.randomness import Coins
from simulator.theory.bound_comparison import Standing, compare_run_with_bounds
from simulator.theory.time_model import Timing

if TYPE_CHECKING:
    from simulator.reporting.layout import PlotOptions

_SETTINGS_WIDTH = 78


def to_json_value(value: Any) -> Any:
    """A value with arrays, tuples and dataclasses turned into lists and dictionaries."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(name): to_json_value(item) for name, item in value.items()}
    return [to_json_value(item) for item in value] if isinstance(value, list | tuple) else value


def format_number(value: Any) -> str:
    """Format an integer with thousands separators, and a float with 6 significant digits."""
    if isinstance(value, bool | np.bool_) or not isinstance(value, int | float | np.number):
        return str(value)
    return f"{value:,}" if isinstance(value, int | np.integer) else f"{value:.6g}"


def _label_lines(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if index else label, line) for index, line in enumerate(lines)]


def _compute_timing(
    experiment: Experiment, seed: int, trial: int, ledger: Ledger, round_count: int
) -> Timing:
    return experiment.network.compute_timing(
        ledger, round_count, Coins.from_seed(seed, trial, "network")
    )


def build_curves(
    experiment: Experiment,
    seed: int,
    trial: int,
    ledger: Ledger | None,
    metric_curves: dict[str, Array],
) -> dict[str, Array]:
    """Return the columns of `Result.curves`; without a `ledger`, only rounds and metrics."""
    if not metric_curves:
        return {}
    headline = next(iter(metric_curves.values()))
    round_count = len(headline)
    resources = {"round": np.arange(1, round_count + 1)}
    if ledger is not None:
        columns = {"bits": "total", "bits_up": "up", "bits_down": ledger.charged_down}
        by_round = {name: ledger.by_round(column, round_count) for name, column in columns.items()}
        by_round["gradient_evaluations"] = ledger.by_round("work", round_count)
        timing = _compute_timing(experiment, seed, trial, ledger, round_count)
        by_round["seconds"] = timing.seconds_by_round
        resources |= {name: np.cumsum(sums)[1 : round_count + 1] for name, sums in by_round.items()}
        player_count = experiment.public["players"]
        resources |= {f"{name}_per_player": resources[name] / player_count for name in columns}
    metrics = {name: values for name, values in metric_curves.items() if name not in resources}
    return resources | metrics | {"value": headline}


@dataclass(frozen=True, repr=False, eq=False)
class Result(TableReprMixin):
    """The outcome of one run.

    >>> from simulator import run
    >>> run("send-sample", n=4, players=10).bits.up
    20

    Attributes:
        output: The answer, in the task's form.
        metrics: The task's scores of the output.
        succeeded: Whether the task's success criterion is met; None if it has none.
        ledger: The bits by exchange, round and player.
        metric_curves: Each tracked metric after each round, headline first.
        resolved: The values in use for settings whose defaults are computed, such as `step`.
        notes: Warnings for the user, such as that the round limit was reached.
        transport_bytes: Bytes moved between the referee and the actors; not part of any cost.
        recoveries: The number of actor failures that the run recovered from.
    """

    experiment: Experiment
    seed: int
    trial: int
    output: Any
    metrics: Metrics
    succeeded: bool | None
    rounds: int
    ledger: Ledger
    metric_curves: dict[str, Array]
    resolved: dict[str, Any]
    notes: tuple[str, ...]
    transport_bytes: int
    recoveries: int
    truth: Any = field(repr=False)

    @property
    def protocol(self) -> str:
        return self.experiment.name

    @property
    def params(self) -> dict[str, Any]:
        return self.experiment.params

    @property
    def players(self) -> int:
        return int(self.experiment.public["players"])

    @cached_property
    def bits(self) -> Bits:
        return self.ledger.bits

    @cached_property
    def timing(self) -> Timing:
        """The run's modelled time on the experiment's network."""
        return _compute_timing(self.experiment, self.seed, self.trial, self.ledger, self.rounds)

    @cached_property
    def standing(self) -> Standing | None:
        """Reference curves and lower bounds, for the tasks that have them."""
        experiment = self.experiment
        return compare_run_with_bounds(
            experiment.task, self.ledger, experiment.protocol, self.metrics
        )

    @property
    def curve(self) -> Array | None:
        """The headline metric after each round, if the rounds were scored."""
        return next(iter(self.metric_curves.values()), None)

    @property
    def gradient_evaluations(self) -> int:
        """Row gradients that all players evaluated, set-up included."""
        return int(self.ledger.exchanges["work"].sum())

    def curves(self) -> dict[str, Array]:
        """Return an array per column with an entry per round; empty if no round was scored.

        The columns are `round`; the cumulative `bits`, `bits_up` and `bits_down`, each also with
        the suffix `_per_player`, `gradient_evaluations` and modelled `seconds`; the headline
        metric as `value`; and each tracked metric by name.
        """
        return build_curves(self.experiment, self.seed, self.trial, self.ledger, self.metric_curves)

    def to_dict(self) -> dict[str, Any]:
        """The document that `bittally run --json` prints."""
        document = {
            "protocol": self.protocol,
            "params": self.params,
            "resolved": self.resolved,
            "inputs": self.experiment.task.get_input_summaries(),
            "seed": self.seed,
            "trial": self.trial,
            "players": self.players,
            "rounds": self.rounds,
            "bits": self.bits,
            "setup_bits": {
                direction: self.ledger.by_round(direction)[0] for direction in ("up", "down")
            },
            "metrics": self.metrics,
            "succeeded": self.succeeded,
            "output": self.output,
            "notes": self.notes,
            "standing": self.standing,
            "modelled_seconds": self.timing.seconds,
            "gradient_evaluations": self.gradient_evaluations,
            "dropped": self.ledger.dropped,
            "stragglers": self.timing.stragglers,
            "transport_bytes": self.transport_bytes,
            "recoveries": self.recoveries,
        }
        return dict(to_json_value(document))

    def to_frame(self) -> Any:
        """A pandas data frame with a row per exchange."""
        import pandas as pd

        frame = pd.DataFrame(self.ledger.exchanges)
        return frame.assign(step=np.array(self.ledger.steps, object)[frame["step"]])

    def plot(
        self, path: str | os.PathLike[str] | None = None, **options: "Unpack[PlotOptions]"
    ) -> Any:
        """Plot the run.

        Args:
            path: The file to save the figure to, if any.
            options: `x`, `y`, `by`, `facet` and `ax`.

        Returns:
            A Matplotlib figure.
        """
        from simulator.reporting.runs import plot_runs

        return plot_runs([self], path, **options)

    def _format_settings(self) -> list[str]:
        """Return lines of every protocol setting, with resolved values in place of `auto`."""
        assignments = [
            format_setting(name, format_number(value) if isinstance(value, float) else value)
            for name, value in (self.experiment.protocol_params | self.resolved).items()
        ]
        return textwrap.wrap(
            " ".join(assignments), _SETTINGS_WIDTH, break_long_words=False, break_on_hyphens=False
        )

    def format_rows(self) -> list[tuple[str, str]]:
        """The result as labelled lines."""
        bits, setup_bits = self.bits, int(self.ledger.by_round()[0])
        broadcast_note = f" ({bits.down_broadcast:,} if a broadcast counts once)"
        description_lines = self.experiment.task.describe(self.truth, self.output)
        rows = [("protocol", self.protocol), *_label_lines("settings", self._format_settings())]
        for summary in self.experiment.task.get_input_summaries():
            rows += _label_lines("read", summary["text"].splitlines())
        rows += [("players", f"{self.players:,}"), *_label_lines("result", description_lines)]
        rows += [(name, format_number(value)) for name, value in self.metrics.items()]
        rows += [("success", "no: this run did not meet its criterion")] * (self.succeeded is False)
        rows += [
            ("rounds", f"{self.rounds:,}"),
            ("bits up", f"{bits.up:,}"),
            (
                "bits down",
                f"{bits.down:,}" + (broadcast_note if bits.down != bits.down_broadcast else ""),
            ),
            (
                "bits total",
                f"{bits.total:,}" + (f" ({setup_bits:,} in set-up)" if setup_bits else ""),
            ),
        ]
        rows += self.standing.format_rows() if self.standing else []
        if self.experiment.given.keys() & self.experiment.network.get_setting_names():
            rows.append(("modelled time", f"{self.timing.seconds:.4g} s"))
        counts = {
            "row gradients": self.gradient_evaluations,
            "dropped replies": self.ledger.dropped,
            "stragglers": self.timing.stragglers,
            "transport bytes": self.transport_bytes,
            "recoveries": self.recoveries,
        }
        rows += [(name, f"{count:,}") for name, count in counts.items() if count]
        return rows + [("note", note) for note in self.notes]
