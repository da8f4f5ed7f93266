"""`Record`: what a chart needs to know about one experiment, whatever produced it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simulator.experiment import find_varied_names, format_setting_value
from simulator.figures.chart import Values

Columns = Mapping[str, Values]
FINAL_PREFIX = "final_"
_MAX_VALUE_LENGTH = 60
# The cumulative columns of `Result.curves()`, with their axis labels.
RESOURCE_LABELS = {
    "round": "rounds",
    "bits": "total bits",
    "bits_up": "uplink bits",
    "bits_down": "downlink bits",
    "bits_per_player": "total bits per player",
    "bits_up_per_player": "uplink bits per player",
    "bits_down_per_player": "downlink bits per player",
    "gradient_evaluations": "gradient evaluations",
    "seconds": "modelled time (s)",
}
# The names that tables and exports have for the totals of those columns.
TOTAL_NAMES = {"rounds": "round", "bits_total": "bits", "modelled_seconds": "seconds"}
_LABELS = RESOURCE_LABELS | {
    "gap": "optimality gap",
    "gradient_norm_squared": "squared gradient norm",
    "test_loss": "test loss",
    "test_accuracy": "test accuracy",
    "l1_error": "L₁ error",
    "l2_squared_error": "squared L₂ error",
    "nmse": "NMSE of the mean",
    "vnmse": "vNMSE of one vector",
    "bits_per_coordinate": "uplink bits per coordinate, b",
    "succeeded": "success rate",
}


@dataclass(frozen=True, eq=False)
class Record:
    """One run, the trials of one experiment of a study, or one cost.

    Attributes:
        settings: All settings, and "protocol".
        explicit_names: The settings that the user specified.
        headline: The name of the default y quantity.
        final: The value of each metric and resource at the end of the run.
        curve: The same by round. At most one point if the protocol answered once.
        trial_count: The number of trials that `final` and `curve` average.
        geometric_names: The columns of `curve` that are geometric means.
        diverged_curves: The curve of each trial that diverged.
        tuned_names: The settings whose values were selected by tuning.
        remarks: Phrases for the legend, such as "missed the target".
        standing: The fields of the experiment's `Standing`, if it has one.
        has_target: The runs stop at a target value, so they are compared by their rounds.
    """

    settings: Mapping[str, Any]
    explicit_names: Sequence[str]
    headline: str
    final: Columns
    curve: Columns = field(default_factory=dict)
    trial_count: int = 1
    geometric_names: Sequence[str] = ()
    diverged_curves: Sequence[Columns] = ()
    tuned_names: Sequence[str] = ()
    remarks: Sequence[str] = ()
    standing: Mapping[str, Any] = field(default_factory=dict)
    has_target: bool = False

    def get_tracked_names(self) -> set[str]:
        """Return the quantities that have values by round."""
        names = {name for name, values in self.curve.items() if len(values.center) > 1}
        return names.union(*self.diverged_curves)

    def get_key(self, names: Sequence[str]) -> tuple[tuple[str, str], ...]:
        """Return a hashable form of those of the settings `names` that this record has."""
        return tuple((name, repr(self.settings[name])) for name in names if name in self.settings)


def get_varied_names(records: Sequence[Record]) -> list[str]:
    """Return the explicit settings that take several values. Tuned values do not count."""
    untuned = [
        {name: value for name, value in record.settings.items() if name not in record.tuned_names}
        for record in records
    ]
    return find_varied_names(
        (name for record in records for name in record.explicit_names), untuned
    )


def get_setting_values(records: Sequence[Record], name: str) -> list[Any]:
    """Return the distinct values of the setting `name`, in order of first occurrence."""
    values = (record.settings[name] for record in records if name in record.settings)
    return list({repr(value): value for value in values}.values())


def is_numeric_setting(records: Sequence[Record], name: str) -> bool:
    return all(type(value) in (int, float) for value in get_setting_values(records, name))


def format_value(value: Any) -> str:
    """Format a setting's value compactly: 1e9 for 1000000000.0, 1 for 1.0."""
    if not isinstance(value, float):
        text = format_setting_value(value)
        return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:15]}…{text[-40:]}"
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value:g}"
    mantissa, _, exponent = f"{value:.5e}".partition("e")
    return f"{float(mantissa):g}e{int(exponent)}" if exponent else mantissa


def format_assignment(name: str, *values: Any) -> str:
    text = ",".join(map(format_value, values))
    return text if name == "protocol" else f"{name}={text}"


def get_quantity_label(name: str) -> str:
    if name.startswith(FINAL_PREFIX):
        return "final " + get_quantity_label(name.removeprefix(FINAL_PREFIX))
    return _LABELS.get(name, name)


def compute_resource_totals(
    *,
    round_count: int | None,
    bits_total: int,
    bits_up: int,
    gradient_evaluations: int | None,
    seconds: float | None,
    player_count: int,
) -> dict[str, float | None]:
    """Return a run's total of each resource, under the name of its column in `Result.curves()`."""
    bits = {"bits": bits_total, "bits_up": bits_up, "bits_down": bits_total - bits_up}
    return {
        "round": round_count,
        **bits,
        **{f"{name}_per_player": count / player_count for name, count in bits.items()},
        "gradient_evaluations": gradient_evaluations,
        "seconds": seconds,
    }


def rename_headline_column(curves: Mapping[str, Any], headline: str) -> dict[str, Any]:
    """Give the `value` column of `Result.curves()` the name of its metric."""
    return {headline if name == "value" else name: values for name, values in curves.items()}


def find_headline_column(curves: Mapping[str, Any]) -> str:
    """Return the first metric in `Result.curves()`, for a run that has no final metrics."""
    return next((name for name in curves if name not in RESOURCE_LABELS), "")


def convert_columns(columns: Mapping[str, Any]) -> Columns:
    """Convert numbers or arrays to `Values` without intervals."""
    return {name: Values.from_arrays(values) for name, values in columns.items()}
