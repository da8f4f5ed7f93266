"""The table columns that compare a study of mean estimation with its lower bounds."""

from simulator.studies.summary import Summary
from simulator.theory.distortion_comparison import (
    DISTORTION_NAMES,
    RATE_NAME,
    compute_stored_bound,
    explain_mean_below_bound,
)


def format_distortion_columns(summary: Summary) -> dict[str, str]:
    """Return the bounds at the mean rate, and the reason if a mean error is below its bound."""
    standing, rate, columns = summary.standing, summary.estimate(RATE_NAME), {}
    for name in DISTORTION_NAMES:
        if rate is None or (error := summary.estimate(name)) is None:
            continue
        player_count = summary.experiment.params["players"]
        min_error = compute_stored_bound(standing, name, rate.mean, player_count)
        if min_error is None:
            continue
        text = f"{min_error:.4g}" + " (unbiased)" * standing["is_unbiased"]
        if error.mean < min_error:
            is_significant = len(summary.trials) > 1 and error.mean + error.margin < min_error
            text += f"; {name} is below it: {explain_mean_below_bound(standing, is_significant)}"
        columns[f"{name} lower bound"] = text
    return columns
