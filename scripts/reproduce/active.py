"""The tables of docs/accuracy.md: `python scripts/reproduce/active.py [TABLE ...]`."""

from fractions import Fraction
from itertools import product

import numpy as np
from markdown_tables import print_row, print_selected_tables, run_trials


def run_successful_trials(protocol, trial_count, **settings):
    for result in run_trials(f"active-{protocol}", trial_count, **settings):
        assert result.succeeded, result
        yield result


def print_queries():
    for protocol, source, d, points, trial_count in [
        ("threshold", "gaussian", 1, 10**6, 30),
        *[("cones", "gaussian", 2, 10**power, 50) for power in (3, 4, 5, 6)],
        *[(p, "gaussian", d, 10**5, 30) for p in ("halfspace", "labels") for d in (2, 3, 5)],
        *[(p, "circle", 2, 300, 100) for p in ("labels", "cones", "halfspace")],
        ("cones", "circle", 2, 10**6, 20),
    ]:
        runs = run_successful_trials(protocol, trial_count, source=source, d=d, points=points)
        query_counts, rounds = np.array([(r.metrics["queries"], r.rounds) for r in runs]).T
        columns = f"{query_counts.mean():.0f}", query_counts.max(), f"{rounds.mean():.1f}"
        print_row(f"`active-{protocol}`", source, d, f"{points:,}", trial_count, *columns)


def print_bits():
    planar_protocols = ("send-all", "cones", "halfspace", "labels")
    for source, d, points, players, protocols in [
        ("gaussian", 2, 10**5, 100, planar_protocols),
        ("gaussian", 2, 1000, 100, planar_protocols),
        ("circle", 2, 300, 10, planar_protocols),
        ("gaussian", 1, 10**5, 100, ("send-all", "threshold")),
        ("gaussian", 1, 300, 100, ("send-all", "threshold")),
    ]:
        for protocol in protocols:
            runs = run_successful_trials(
                protocol, 20, source=source, d=d, points=points, players=players
            )
            bit_counts = [(r.bits.up, r.bits.down, r.bits.down_broadcast) for r in runs]
            up, down, down_broadcast = np.mean(bit_counts, axis=0)
            pool = f"{source}, d = {d}, {points:,} points, {players} players"
            totals = (f"{total:,.0f}" for total in (up, up + down, up + down_broadcast))
            print_row(pool if protocol == "send-all" else "", f"`active-{protocol}`", *totals)


def print_degenerate():
    protocols = [("threshold", 1), ("cones", 2), *product(("halfspace", "labels"), (2, 3, 5))]
    pools = product(("grid", "line", "identical", "boundary"), (1, 0.1, 2.0**300, 2.0**-300))
    runs = wrong_count = 0
    for (protocol, d), (source, scale) in product(protocols, pools):
        for result in run_successful_trials(
            protocol, 5, d=d, points=200, source=source, **{"source.scale": scale}
        ):
            pool = result.truth
            weights = np.array([Fraction(w) for w in pool.weights])
            exact = np.vectorize(Fraction)(pool.points) @ weights + Fraction(pool.offset) >= 0
            runs, wrong_count = runs + 1, wrong_count + np.count_nonzero(exact != result.output)
    print(f"{wrong_count} wrong labels in {runs} runs on degenerate pools")


if __name__ == "__main__":
    print_selected_tables(queries=print_queries, bits=print_bits, degenerate=print_degenerate)
