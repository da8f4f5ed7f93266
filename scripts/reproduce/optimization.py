"""The table of docs/accuracy.md: `python scripts/reproduce/optimization.py [--slow]`.

It takes a few minutes. Four methods need 40,000 rounds on raw features, and run only with `--slow`.
"""

import sys

from simulator import run

PROBLEM = {"data": "mushrooms", "players": 20, "split": "sorted", "until": 1e-6}
TOP_11 = {"compressor.k": 11}
# Label, protocol, settings, and whether it is very slow on raw features.
METHODS = [
    ("`gd`", "gd", {}, True),
    ("`ef21`, top-11", "ef21", TOP_11, True),
    ("`diana`, 11 levels", "diana", {"compressor.levels": 11}, True),
    ("`scaffold`", "scaffold", {}, False),
    ("`ef21`, top-11 both ways", "ef21", TOP_11 | {"downlink": "top-k", "downlink.k": 11}, True),
    ("`accelerated-gd momentum=fixed`", "accelerated-gd", {"momentum": "fixed"}, False),
    ("`scaffnew`", "scaffnew", {}, False),
    ("`accelerated-gd`", "accelerated-gd", {}, False),
    ("`newton`", "newton", {}, False),
    ("`lbfgs`", "lbfgs", {}, False),
    ("`quantized-lbfgs`", "quantized-lbfgs", {}, False),
]


def measure_cost(protocol, **settings):
    result = run(protocol, **PROBLEM, **settings)
    assert result.succeeded, result
    return [f"{result.rounds:,}", f"{result.bits.up:.2e}", f"{result.bits.total:.2e}"]


def print_row(*texts):
    print("|", " | ".join(texts).replace("e+0", "e").replace("e+", "e"), "|", flush=True)


def main(slow):
    for label, protocol, settings, slow_when_raw in METHODS:
        found = []
        for precondition in ("none", "center"):
            skipped = precondition == "none" and slow_when_raw and not slow
            given = {"precondition": precondition, **settings}
            found += ["–"] * 3 if skipped else measure_cost(protocol, **given)
        print_row(label, *found)
    print()
    for protocol in ("lbfgs", "quantized-lbfgs", "send-data"):
        print_row(f"`{protocol}`", *measure_cost(protocol))


if __name__ == "__main__":
    main("--slow" in sys.argv[1:])
