"""The tables of docs/accuracy.md: `python scripts/reproduce/mixtures.py [TABLE ...]`."""

import numpy as np
from markdown_tables import print_row, print_selected_tables, run_trials

from simulator import run


def measure_accuracy(protocol, trial_count, **settings):
    """Return the trial count, two error quantiles, and the conclusive and wrong fractions."""
    runs = run_trials(protocol, trial_count, **settings)
    errors, is_conclusive, is_success = np.array(
        [(r.metrics["transport_error"], r.output["conclusive"], r.succeeded) for r in runs]
    ).T
    median, upper_decile = np.quantile(errors, [0.5, 0.9])
    return (
        trial_count,
        f"{median:.3f}",
        f"{upper_decile:.3f}",
        f"{is_conclusive.mean():.0%}",
        f"{np.mean(is_conclusive > is_success):.0%}",
    )


def print_coins():
    for biases, players in [
        *[(".3+.7", players) for players in (10**3, 10**4, 10**6)],
        *[(".2+.5+.8", players) for players in (10**4, 10**6)],
        (".42+.58", 3000),
    ]:
        settings = {"k": biases.trial_count("+") + 1, "source.biases": biases, "players": players}
        print_row(f"`{biases}`", f"{players:,}", *measure_accuracy("coins", 100, **settings))


def print_mixtures():
    for source, n, k, players, trial_count in [
        ("random", 100, 2, 200_000, 40),
        ("random", 100, 3, 200_000, 40),
        ("collinear", 100, 3, 200_000, 60),
        ("collinear", 100, 3, 10_000, 40),
        ("random", 1000, 3, 20_000, 40),
        ("random", 10_000, 2, 2_000_000, 6),
        ("random", 10_000, 3, 2_000_000, 6),
        ("collinear", 10_000, 3, 2_000_000, 6),
    ]:
        columns = measure_accuracy("mixture", trial_count, source=source, n=n, k=k, players=players)
        print_row(f"`{source}`", f"{n:,}", k, f"{players:,}", *columns)


def print_bits():
    for protocol, settings in [("coins", {"k": 3}), ("mixture", {"k": 3, "n": 1000})]:
        for players, m in [(200_000, 1), (20, 10_000)]:
            for message in ("raw", "heads", "histogram"):
                result = run(
                    protocol, players=players, samples_per_player=m, message=message, **settings
                )
                cost = result.bits
                print_row(
                    f"`{protocol}`",
                    f"{players:,} × {m:,}",
                    f"`{message}`",
                    f"{cost.up + cost.down:,}",
                    f"{cost.up + cost.down_broadcast:,}",
                    f"{result.metrics['transport_error']:.3f}",
                )


if __name__ == "__main__":
    print_selected_tables(coins=print_coins, mixtures=print_mixtures, bits=print_bits)
