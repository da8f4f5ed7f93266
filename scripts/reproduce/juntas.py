"""The tables of docs/accuracy.md: `python scripts/reproduce/juntas.py [TABLE ...]`."""

import numpy as np
from markdown_tables import print_row, print_selected_tables, run_trials

from simulator import run


def format_percentage(flags):
    return f"{100 * np.mean(list(flags)):.3g}%"


def print_learning():
    for source, players in [
        *[("parity", players) for players in (100, 150, 200, 300)],
        *[("random-cells", players) for players in (300, 3000)],
    ]:
        runs = list(run_trials("junta-learn", 400, d=20, k=3, source=source, players=players))
        print_row(
            f"`{source}`",
            f"{players:,}",
            format_percentage(r.metrics["right_set"] for r in runs),
            f"{np.mean([r.metrics['l1_error'] for r in runs]):.3f}",
            format_percentage(r.output["conclusive"] for r in runs),
            format_percentage(r.output["conclusive"] and not r.succeeded for r in runs),
        )


def print_cover():
    shared_settings = {"d": 6, "k": 2, "source": "random-cells", "players": 500}
    for protocol, settings in [
        ("junta-cover", {"grid": 6, "rule": "min-distance"}),
        ("junta-cover", {"grid": 6, "rule": "tournament"}),
        ("junta-learn", {}),
    ]:
        errors = [
            r.metrics["l1_error"] for r in run_trials(protocol, 60, **shared_settings, **settings)
        ]
        print_row(protocol, settings, f"{np.mean(errors):.3f}")


def print_testing():
    sources = [{"source": "cells"}, {"source": "far"}, {"source": "far", "source.weights": 1}]
    for d, players in [(12, 1500), (14, 3000), (16, 6000)]:
        results_by_source = [
            run_trials("junta-test", 400, d=d, players=players, **source) for source in sources
        ]
        print_row(
            d,
            f"{players:,}",
            *(
                format_percentage(not r.metrics["correct"] for r in runs)
                for runs in results_by_source
            ),
        )


def print_bits():
    for protocol, d, players, m, message, extra_settings in [
        ("junta-learn", 20, 20_300, 1, "raw", {}),
        ("junta-learn", 20, 20_300, 1, "two-round", {"first_round": 300}),
        ("junta-learn", 20, 20_300, 1, "parity-sums", {}),
        ("junta-learn", 20, 10, 10_000, "raw", {}),
        ("junta-learn", 20, 10, 10_000, "two-round", {}),
        ("junta-learn", 20, 10, 10_000, "parity-sums", {}),
        *[("junta-cover", 8, 500, 1, message, {}) for message in ("raw", "parity-sums")],
        *[("junta-cover", 8, 5, 1000, message, {}) for message in ("raw", "parity-sums")],
        *[("junta-test", 16, 6000, 1, message, {}) for message in ("raw", "sorted")],
        *[("junta-test", 16, 6, 1000, message, {}) for message in ("raw", "sorted")],
    ]:
        result = run(
            protocol, d=d, players=players, samples_per_player=m, message=message, **extra_settings
        )
        cost, error = result.bits, result.metrics.get("l1_error")
        print_row(
            f"`{protocol} d={d}`",
            f"{players:,} × {m:,}",
            " ".join(
                [f"`{message}`", *(f"`{name}={value}`" for name, value in extra_settings.items())]
            ),
            f"{cost.up + cost.down:,}",
            f"{cost.up + cost.down_broadcast:,}",
            result.output["verdict"] if error is None else f"{error:.3f}",
        )


if __name__ == "__main__":
    print_selected_tables(
        learning=print_learning, cover=print_cover, testing=print_testing, bits=print_bits
    )
