"""The results table of a study, with one row for each experiment."""

import shutil
from collections.abc import Sequence

from simulator.formatting import format_text_table
from simulator.reporting.records import format_value
from simulator.studies.distortion_columns import format_distortion_columns
from simulator.studies.summary import Estimate, Summary

_RESOURCE_COLUMNS = ("rounds", "bits_up", "bits_down", "bits_total", "modelled_seconds")
# Metrics that qualify the headline, and are therefore shown wherever a trial has them.
_QUALIFIER_COLUMNS = ("vnmse", "bits_per_coordinate", "epsilon", "epsilon_unamplified", "delta")
# A margin below this fraction of its mean is beyond four significant digits, and is omitted.
_MIN_RELATIVE_MARGIN = 1e-4
# The (columns, lines) that are assumed if standard output is not a terminal.
_DEFAULT_TERMINAL_SIZE = (160, 24)


def build_table(summaries: Sequence[Summary]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows, as text. Empty columns are omitted."""
    setting_names = dict.fromkeys([*_get_varied_names(summaries), "players"])
    metric_names = dict.fromkeys(
        name for s in summaries for name in (s.headline, s.experiment.target_metric) if name
    )
    qualifier_names = [name for name in _QUALIFIER_COLUMNS if name not in metric_names]
    rows = []
    for summary in summaries:
        params, success = summary.experiment.params, summary.estimate("succeeded")
        row = {"protocol": summary.experiment.protocol}
        row |= {n: format_value(params[n]) if n in params else "" for n in setting_names}
        row |= {"trials": f"{len(summary.trials):,}", "failed": str(summary.failure_count or "")}
        row["success"] = f"{success.mean:.1%}" if success else ""
        for name in [*metric_names, *qualifier_names, *_RESOURCE_COLUMNS]:
            row[f"{name} used" if name in row else name] = _format_estimate(summary.estimate(name))
        min_bits = summary.standing.get("min_bits")
        row["bit lower bound"] = "" if min_bits is None else f"{min_bits:,.0f}"
        rows.append(row | format_distortion_columns(summary))
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if any(row.get(name) for row in rows)]
    return header, [[row.get(name, "") for name in header] for row in rows]


def format_terminal_table(summaries: Sequence[Summary]) -> str:
    """Format the table, split by columns into blocks that fit the width of the terminal.

    Every block starts with the protocol and the varied settings.
    """
    header, rows = build_table(summaries)
    max_width = shutil.get_terminal_size(_DEFAULT_TERMINAL_SIZE).columns
    key_names = {"protocol", *_get_varied_names(summaries)}
    key_indices = [index for index, name in enumerate(header) if name in key_names]

    def format_columns(indices: list[int]) -> str:
        names, *values = ([row[i] for i in key_indices + indices] for row in (header, *rows))
        return format_text_table(names, values)

    blocks: list[list[int]] = [[]]
    for index in range(len(key_indices), len(header)):
        lines = format_columns([*blocks[-1], index]).splitlines()
        if blocks[-1] and max(map(len, lines)) > max_width:
            blocks.append([])
        blocks[-1].append(index)
    return "\n\n".join(map(format_columns, blocks))


def _get_varied_names(summaries: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(name for summary in summaries for name in summary.varied_settings))


def _format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    is_negligible = estimate.margin < _MIN_RELATIVE_MARGIN * abs(estimate.mean)
    return str(Estimate(estimate.mean, 0.0) if is_negligible else estimate)
