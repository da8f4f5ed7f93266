"""Comparison of mean estimation with the rate-distortion bounds, where they apply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simulator.core.protocol import Protocol
from simulator.core.task import Metrics, View
from simulator.tasks.means import MeanEstimation
from simulator.tasks.means.sources import Clustered, Identical, Normal
from simulator.theory.distortion_bounds import compute_min_uplink_bits, compute_min_vnmse

DISTORTION_NAMES = ("nmse", "vnmse")
RATE_NAME = "bits_per_coordinate"
# A generated coordinate has 52 random bits, so near that rate it is not a continuous variable.
MAX_BOUNDED_RATE = 48
_TASK_HOOKS = ("draw", "deal", "public", "oracle", "score", "succeeded", "score_replies")


@dataclass(frozen=True)
class DistortionComparison:
    """The lower bounds of a run or a cost. A bound is None if its proof does not apply.

    Attributes:
        is_unbiased: Whether the protocol declares that it is unbiased, which raises the bounds.
        min_nmse, min_vnmse: For a run, bounds on the expected errors at its bits per coordinate.
        min_bits: For a cost, the bound on the uplink bits for an expected nmse of at most eps.
        note: Why a bound is None, or how the result can be below one; otherwise empty.
    """

    is_unbiased: bool
    min_nmse: float | None = None
    min_vnmse: float | None = None
    min_bits: int | None = None
    note: str = ""

    def format_rows(self) -> list[tuple[str, str]]:
        scope = f"proven for {'unbiased protocols' if self.is_unbiased else 'any protocol'}"
        rows = [
            (f"{name} lower bound", f"{value:.4g} ({scope} at this bit rate)")
            for name, value in (("nmse", self.min_nmse), ("vnmse", self.min_vnmse))
            if value is not None
        ]
        if self.min_bits is not None:
            condition = "with these players and a mean nmse of eps on source=normal"
            rows.append(("bit lower bound", f"{self.min_bits:,} ({scope} {condition})"))
        return [*rows, ("note", self.note)] if self.note else rows


def compare_distortion(
    protocol: Protocol[Any], task: MeanEstimation, exchange_count: int, metrics: Metrics
) -> DistortionComparison:
    """Compare the errors of one run with the bounds at its bits per coordinate."""
    rate = metrics[RATE_NAME]
    is_unbiased = _is_declared_unbiased(protocol, task) and rate > 0
    if rate > MAX_BOUNDED_RATE:
        note = "No lower bound is shown: at this bit rate, float64 vectors can be sent exactly."
        return DistortionComparison(is_unbiased, note=note)
    names, note = _find_bounded_metrics(task, is_survey=exchange_count == 1)
    bounds = {
        name: _compute_min_error(name, rate, task.players or 1, is_unbiased)
        for name in names
        if name in metrics
    }
    for name, min_error in bounds.items():
        if metrics[name] < min_error:
            note += f" {name} is below its bound, which is on the mean over trials: "
            note += f"{_explain_low_error(is_unbiased)}."
    return DistortionComparison(
        is_unbiased, bounds.get("nmse"), bounds.get("vnmse"), note=note.lstrip()
    )


def compare_uplink_bits(
    protocol: Protocol[Any], task: MeanEstimation, bits: float | None
) -> DistortionComparison:
    """Compare the `bits` of a cost with the bound for its players and `eps`."""
    is_unbiased, player_count = _is_declared_unbiased(protocol, task), task.players or 1
    names, note = _find_bounded_metrics(task, is_survey=False)
    if "nmse" not in names:
        return DistortionComparison(is_unbiased, note=note)
    min_bits = compute_min_uplink_bits(task.dimension, player_count, task.eps, is_unbiased)
    if min_bits > MAX_BOUNDED_RATE * player_count * task.dimension:
        note = "No lower bound is shown: eps is below the precision of float64 vectors."
        return DistortionComparison(is_unbiased, note=note)
    if bits is not None and bits < min_bits:
        note = (
            "Fewer bits than the lower bound are no contradiction: the bound is for a mean nmse of "
            "eps, and a cost allows any error with probability delta."
        )
    return DistortionComparison(is_unbiased, min_bits=min_bits, note=note)


def compute_stored_bound(
    standing: Mapping[str, Any], name: str, rate: float, player_count: int
) -> float | None:
    """Return the bound on the metric `name` at the mean `rate` of trials with this `standing`."""
    if standing.get(f"min_{name}") is None:
        return None
    return _compute_min_error(name, rate, player_count, standing["is_unbiased"])


def explain_mean_below_bound(standing: Mapping[str, Any], is_significant: bool) -> str:
    """Return why the mean over trials can be below a bound that applies to it."""
    return _explain_low_error(standing["is_unbiased"]) if is_significant else "sampling error"


def _explain_low_error(is_unbiased: bool) -> str:
    return "sampling error" + ", or the protocol is biased but declared unbiased" * is_unbiased


def _compute_min_error(name: str, rate: float, player_count: int, is_unbiased: bool) -> float:
    return compute_min_vnmse(rate, is_unbiased) / (player_count if name == "nmse" else 1)


def _is_declared_unbiased(protocol: Protocol[Any], task: MeanEstimation) -> bool:
    is_unbiased = getattr(protocol, "is_unbiased", None)
    return bool(is_unbiased(View(task.public())) if callable(is_unbiased) else is_unbiased)


def _find_bounded_metrics(task: MeanEstimation, is_survey: bool) -> tuple[tuple[str, ...], str]:
    """Return the metrics that the proof covers, and a note that says why it covers no others."""
    source = task.source
    if any(getattr(type(task), name) is not getattr(MeanEstimation, name) for name in _TASK_HOOKS):
        return (), "No lower bound is shown: the task overrides its data or its score."
    if task.max_norm is not None:
        return (), "No lower bound is shown: its proof needs normal vectors without max_norm."
    if type(source) is Normal:
        return DISTORTION_NAMES, ""
    note = "lower bound is shown: it is proven for source=normal, and this source may be easier."
    is_normal = isinstance(source, Identical) and source.distribution == "normal"
    # With a second exchange, a player's vector could be decoded from the other players' messages.
    if is_normal and type(source) in (Identical, Clustered) and is_survey:
        return ("vnmse",), f"No nmse {note}"
    return (), f"No {note}"
