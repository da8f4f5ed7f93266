"""The table of federated methods on mushrooms: `python scripts/reproduce/federated_methods.py`.

It takes about four minutes; arguments such as `fednl` select protocols. Bits include set-up, and
`locodl` shows the median of three trials.
"""

import math
import sys

import numpy as np

from simulator import configure, run

PROBLEM = {"data": "mushrooms", "players": 20, "split": "sorted", "precondition": "center"}
RAND_6 = {"compressor": "rand-k", "compressor.k": 6}
RAND_11 = {"compressor": "rand-k", "compressor.k": 11}
NO_LINE_SEARCH = {"line_search": False, "initial_hessian": "exact"}


def compute_proven_steps():
    """Return the steps that the papers prove for MARINA with rand-11, and for LoCoDL."""
    truth = configure("gd", **PROBLEM).create_job().truth
    features = truth.pool.features
    features = features if isinstance(features, np.ndarray) else features.toarray()
    rows = np.column_stack([features - features.mean(axis=0), np.ones(len(features))])
    shards = np.split(rows, np.cumsum(truth.sizes)[:-1])
    smoothness = np.array([np.linalg.norm(a, 2) ** 2 / len(a) / 4 + 0.001 for a in shards])
    weighted = truth.sizes / truth.sizes.sum() * smoothness
    variance = rows.shape[1] / 11 - 1  # With θ = 1/(1 + ω), ω(1 − θ)/θ is ω².
    return 1 / (weighted.sum() + variance * math.hypot(*weighted)), 1 / smoothness.max()


def print_row(label, protocol, trial_count, settings):
    results = [
        run(protocol, until=1e-6, trial=trial, **PROBLEM, **settings)
        for trial in range(trial_count)
    ]
    assert all(result.succeeded for result in results), label
    median = sorted(results, key=lambda result: result.bits.total)[trial_count // 2]
    bits = (f"{count:.2e}".replace("e+0", "e") for count in (median.bits.up, median.bits.total))
    print("|", " | ".join([label, f"{median.rounds:,}", *bits]), "|", flush=True)


def main(protocols):
    marina_step, locodl_step = compute_proven_steps()
    print("| Method | Rounds | Bits up | Bits in total |\n| --- | --: | --: | --: |")
    for row in [
        ("`gd`", "gd", 1, {}),
        ("`marina`, rand-11, proven step", "marina", 1, RAND_11 | {"step": marina_step}),
        ("`marina`, rand-11", "marina", 1, RAND_11),
        ("`locodl`, rand-6, proven step", "locodl", 3, RAND_6 | {"step": locodl_step}),
        ("`locodl`, rand-6", "locodl", 3, RAND_6),
        ("`locodl`, proven step", "locodl", 3, {"step": locodl_step}),
        ("`locodl`", "locodl", 3, {}),
        ("`fednl line_search=false option=2`", "fednl", 1, NO_LINE_SEARCH | {"option": 2}),
        ("`fednl line_search=false`", "fednl", 1, NO_LINE_SEARCH),
        ("`fednl`", "fednl", 1, {}),
    ]:
        if not protocols or row[1] in protocols:
            print_row(*row)


if __name__ == "__main__":
    main(sys.argv[1:])
