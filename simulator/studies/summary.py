"""The mean and confidence interval of each quantity over the trials of an experiment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.experiment import find_varied_names
from simulator.reporting.records import format_assignment
from simulator.studies.store import ExperimentRecord, Trial

RESOURCE_COLUMNS = (
    *("rounds", "bits_up", "bits_down", "bits_down_broadcast", "bits_total"),
    *("modelled_seconds", "gradient_evaluations"),
)
MEASURED_COLUMNS = ("succeeded", *RESOURCE_COLUMNS)


def get_trial_value(trial: Trial, name: str) -> Any:
    """Return a column such as `bits_total`, or a metric; None if `trial` has no such value."""
    return getattr(trial, name) if name in MEASURED_COLUMNS else (trial.metrics or {}).get(name)


def compute_margin(samples: Array) -> Any:
    """Return the half-width of Student's 95% interval for the mean over axis 0; 0 for one row."""
    from scipy.special import stdtrit

    sample_count = len(samples)
    if sample_count < 2:
        return np.zeros(samples.shape[1:])
    deviation = (samples - samples[0]).std(axis=0, ddof=1)  # Exactly 0 if all rows are equal.
    return stdtrit(sample_count - 1, 0.975) * deviation / math.sqrt(sample_count)


@dataclass(frozen=True)
class Estimate:
    """A mean over trials, and the half-width of its 95% confidence interval."""

    mean: float
    margin: float

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> "Estimate | None":
        numbers = np.array([value for value in values if isinstance(value, int | float)], float)
        return cls(float(numbers.mean()), float(compute_margin(numbers))) if len(numbers) else None

    def __str__(self) -> str:
        mean = f"{self.mean:,.0f}" if 1000 <= abs(self.mean) < 1e15 else f"{self.mean:.4g}"
        margin = f"{self.margin:,.0f}" if self.margin >= 100 else f"{self.margin:.2g}"
        return f"{mean} ± {margin}" if self.margin else mean


@dataclass(frozen=True)
class Summary:
    """The trials of one experiment.

    Attributes:
        varied_settings: Its values of the settings that differ within the study.
        trials: The trials that finished, which are those that estimates average.
        failure_count: The number of trials that raised an error.
    """

    experiment: ExperimentRecord
    varied_settings: dict[str, Any]
    trials: list[Trial]
    failure_count: int
    headline: str

    def estimate(self, name: str) -> Estimate | None:
        """Average one quantity over the trials.

        Args:
            name: A metric, or a column such as `bits_total` or `rounds`.

        Returns:
            The mean and its 95% margin, or None if no trial has the quantity.

        >>> from simulator import sweep
        >>> sweep("send-sample", n=4, players=5, jobs=1).summaries[0].estimate("bits_up")
        Estimate(mean=10.0, margin=0.0)
        """
        return Estimate.from_values([get_trial_value(trial, name) for trial in self.trials])

    @property
    def standing(self) -> dict[str, Any]:
        """The fields of the experiment's `BoundComparison`; empty if it has none."""
        return next((trial.standing for trial in self.trials if trial.standing), {})

    def label(self) -> str:
        """Return the protocol's name, followed by name=value for each varied setting."""
        assignments = (format_assignment(*item) for item in self.varied_settings.items())
        return " ".join([self.experiment.protocol, *assignments])


def summarize_trials(
    experiments: Sequence[ExperimentRecord], trials: Sequence[Trial]
) -> list[Summary]:
    trials_by_id: dict[int, list[Trial]] = {experiment.id: [] for experiment in experiments}
    for trial in trials:
        trials_by_id[trial.experiment].append(trial)
    varied_names = find_varied_names(
        (name for experiment in experiments for name in experiment.given),
        [experiment.params for experiment in experiments],
    )
    summaries = []
    for experiment in experiments:
        finished = [trial for trial in trials_by_id[experiment.id] if trial.error is None]
        first_metric = next((name for trial in finished for name in trial.metrics or ()), "")
        varied_settings = {n: experiment.params[n] for n in varied_names if n in experiment.params}
        failure_count = len(trials_by_id[experiment.id]) - len(finished)
        headline = experiment.headline or first_metric
        summaries.append(Summary(experiment, varied_settings, finished, failure_count, headline))
    return summaries
