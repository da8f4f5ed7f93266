"""Default steps against tuned ones: `python scripts/reproduce/default_steps.py [DIRECTORY]`.

For each first-order preset and problem it prints the rounds that the default step needs, over the
rounds of the best `step_multiplier` among the powers of two. A target is a fraction of the initial
gap. DIRECTORY holds the public files of FILE_PROBLEMS; without it only bundled sets are used.
"""

import argparse
import math
import statistics
from pathlib import Path

import numpy as np

from simulator import RunError, configure, run

BILL_COLUMNS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]
BUNDLED_PROBLEMS = {
    "heart": {"data": "heart_scale"},
    "mushrooms": {"data": "mushrooms"},
    "longley": {"data": "longley"},
    "mass": {"data": "penguins", "target": "body_mass_g", "columns": BILL_COLUMNS},
    "sex": {"data": "penguins", "target": "sex", "columns": [*BILL_COLUMNS, "body_mass_g"]},
}
FILE_PROBLEMS = {
    "a1a": ("a1a", "logistic"),
    "w1a": ("w1a", "logistic"),
    "abalone": ("abalone_scale", "squared"),
    "wine": ("winequality-red.csv", "squared"),
}
NOISY_PRESETS = ["sgd", "minibatch-sgd", "local-sgd", "fedprox"]
EXACT_PRESETS = ["gd", "accelerated-gd", "scaffold", "scaffnew", "ef21", "diana"]
NOISY_TARGETS, EXACT_TARGETS = (1e-2, 1e-3), (1e-2, 1e-3, 1e-5)
MAX_ROUNDS = 5000
MAX_EXPONENT = 8


def count_rounds(preset, settings, gaps, max_rounds):
    """Return the rounds to reach each gap, infinite if missed; None if the run diverged."""
    try:
        curve = run(preset, until=gaps[-1], rounds=max_rounds, **settings).curve
    except RunError:
        return None
    return np.array([np.argmax(curve <= g) + 1 if curve.min() <= g else math.inf for g in gaps])


def compare_steps(preset, settings, targets):
    """Return the default's rounds and the fewest rounds of any multiplier, for each target."""
    problem = configure(preset, **settings).create_job().truth
    gaps = [target * (problem.initial_objective - problem.optimum) for target in targets]
    best = default = count_rounds(preset, settings, gaps, MAX_ROUNDS)
    if default is None:
        raise SystemExit(f"{preset} diverged with its default step on {settings}")
    for factor in (2.0, 0.5):
        miss_count = 0
        for exponent in range(1, MAX_EXPONENT + 1):
            tuned = settings | {"step_multiplier": factor**exponent}
            rounds = count_rounds(preset, tuned, gaps, int(min(best[-1], MAX_ROUNDS)))
            if rounds is not None and (rounds < best).any():
                best, miss_count = np.minimum(best, rounds), 0
            elif rounds is None or (miss_count := miss_count + 1) == 2:
                break
    return default, best


def print_table(presets, problems, overrides):
    print("| Preset | Target |", " | ".join(problems), "| Median ratio |")
    print("|---" * (len(problems) + 3) + "|")
    for preset in presets:
        targets = NOISY_TARGETS if preset in NOISY_PRESETS else EXACT_TARGETS
        results = [compare_steps(preset, p | overrides, targets) for p in problems.values()]
        for index, target in enumerate(targets):
            pairs = [(default[index], best[index]) for default, best in results]
            ratios = [default / best for default, best in pairs if best < math.inf]
            texts = [f"{default:.0f}/{best:.0f}".replace("inf", "–") for default, best in pairs]
            median = statistics.median(ratios)
            print(
                f"| `{preset}` | {target:g} |", " | ".join(texts), f"| {median:.2f} |", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--presets", nargs="+", default=[*EXACT_PRESETS, *NOISY_PRESETS])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    problems = dict(BUNDLED_PROBLEMS)
    for name, (file_name, loss) in FILE_PROBLEMS.items() if arguments.directory else ():
        problems[name] = {"data": str(arguments.directory / file_name), "loss": loss}
    print_table(arguments.presets, problems, dict(text.split("=") for text in arguments.set))


if __name__ == "__main__":
    main()
