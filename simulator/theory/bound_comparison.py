"""The `standing` of a run or a cost: the lower bounds or the known rates of its task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from simulator.core.ledger import Ledger
from simulator.core.protocol import Protocol
from simulator.core.task import Metrics, Task
from simulator.tasks.means import MeanEstimation
from simulator.tasks.testing import HypothesisTesting
from simulator.theory.distortion_comparison import (
    DistortionComparison,
    compare_distortion,
    compare_uplink_bits,
)
from simulator.theory.learning_comparison import BoundComparison as BoundComparison
from simulator.theory.learning_comparison import compare_learning
from simulator.theory.rate_comparison import RateComparison
from simulator.theory.testing_rates import compute_testing_rates

Standing = BoundComparison | DistortionComparison | RateComparison
"""Each kind has `min_bits`, `note` and `format_rows`. Studies store its fields as a dictionary."""


def compare_run_with_bounds(
    task: Task, ledger: Ledger, protocol: Protocol[Any], metrics: Metrics
) -> Standing | None:
    """Return the standing of one run, or None if its task has no bounds or rates."""
    if isinstance(task, MeanEstimation):
        return compare_distortion(protocol, task, len(ledger.exchanges), metrics)
    return compare_with_bounds(task, len(ledger.exchanges), ledger.bits.total, protocol)


def compare_with_bounds(
    task: Task, exchange_count: int, bits: float | None, protocol: Protocol[Any]
) -> Standing | None:
    """Return the standing of runs with at most `exchange_count` exchanges and mean total `bits`."""
    if isinstance(task, MeanEstimation):
        return compare_uplink_bits(protocol, task, bits)
    if isinstance(task, HypothesisTesting):
        message_bits = _get_numeric_setting(protocol, "message_bits")
        rates = compute_testing_rates(task.hypothesis, task.size, task.eps, message_bits)
        return RateComparison(tuple(rates))
    return compare_learning(task, _get_numeric_setting(protocol, "privacy"), exchange_count, bits)


def _get_numeric_setting(protocol: Protocol[Any], name: str) -> Any:
    value = getattr(protocol, name, None)
    return value if type(value) in (int, float) else None


def convert_standing(standing: Standing | None) -> dict[str, Any]:
    """Return the fields of `standing` as a study stores them; empty for None."""
    return {} if standing is None else dataclasses.asdict(standing)


def format_rate_columns(standing: Mapping[str, Any]) -> dict[str, str]:
    """Return a table cell for each reference value without a constant, by column name."""
    values = {
        "(n/ε²)·log₂ n": standing.get("n_logn_over_eps2"),
        "n/(ε²·log₂ n)": standing.get("n_over_eps2_logn"),
        **{f"sample rate {rate['formula']}": rate["samples"] for rate in standing.get("rates", ())},
    }
    return {name: f"{value:,.0f}" for name, value in values.items() if value is not None}
