"""How often the goodness-of-fit tests reject: `python scripts/reproduce/goodness_of_fit.py`."""

from unittest import mock

import numpy as np
from markdown_tables import run_trials

from protocols.mixtures.likelihood import HeadCounts
from simulator import run

TRUE_MODELS = [
    ("coins", 300, {"players": 300}),
    ("coins", 300, {"aperture": 10, "players": 1000}),
    ("coins", 300, {"aperture": 10, "players": 100_000}),
    ("coins", 100, {"k": 3, "aperture": 64, "players": 300}),
    ("coins", 100, {"aperture": 10, "source.biases": "0+1", "players": 100_000}),
    ("mixture", 100, {"n": 30, "aperture": 8}),
    ("mixture", 100, {"n": 30, "k": 3}),
    ("mixture", 100, {"n": 30, "k": 3, "source": "collinear", "aperture": 8}),
    ("mixture", 100, {"n": 30, "k": 3, "players": 60_000, "first_round": 3000}),
    ("junta-learn", 1000, {}),
    ("junta-learn", 1000, {"d": 20, "players": 100}),
    ("junta-learn", 1000, {"d": 12, "source": "random-cells", "players": 3000}),
    ("junta-cover", 200, {"d": 4, "source": "random-cells"}),
]


def is_rejected(result):
    return result.output["caveat"].startswith(("not a", "more than"))


def print_rate(protocol, description, results):
    rejections = [is_rejected(result) for result in results]
    print(f"{protocol} {description}: {sum(rejections)} of {len(rejections)}", flush=True)


def run_on_toss_table(biases, row_count, seed):
    generator = np.random.default_rng(seed)
    tosses = generator.random((row_count, 10)) < generator.choice(biases, (row_count, 1))
    return run("coins", source=tosses.astype(int), k=2, seed=seed)


def main():
    print("False rejections")
    for protocol, trial_count, settings in TRUE_MODELS:
        print_rate(protocol, settings, run_trials(protocol, trial_count, **settings))
    tables = (run_on_toss_table([0.2, 0.7], 1000, seed) for seed in range(200))
    print_rate("coins", "1,000 rows of 2 coins", tables)
    print("Detections")
    tables = (run_on_toss_table([0.1, 0.5, 0.9], 1000, seed) for seed in range(100))
    print_rate("coins", "k=2 on 1,000 rows of 3 coins", tables)
    for settings in ({"source": "far"}, {"source": "far", "players": 2000}):
        print_rate("junta-learn", settings, run_trials("junta-learn", 100, **settings))


if __name__ == "__main__":
    # The error estimate takes most of a run's time, and comes after the test.
    with mock.patch.object(HeadCounts, "estimate_error", return_value=0.0):
        main()
