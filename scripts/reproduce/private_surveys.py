"""The figures of private surveys and shrinkage in docs/accuracy.md.

Name sections to run only those: errors, recall, shrinkage. The formulas here share no code with
the protocols.
"""

import math

import numpy as np
from markdown_tables import print_row, print_selected_tables, run_trials

from simulator import cost

N, PLAYER_COUNT, TRIAL_COUNT = 1024, 4096, 100
ZIPF = 1 / np.arange(1, N + 1) / np.sum(1 / np.arange(1, N + 1))
SQUARED_NORM = ZIPF @ ZIPF


def compute_support_error(a, b):
    return (a * (1 - a) + (N - 1) * b * (1 - b)) / (a - b) ** 2 + 1 - SQUARED_NORM


def compute_entropy(probability):
    return -sum(p * math.log2(p) for p in (probability, 1 - probability))


def predict_error_and_bits(name, ratio, resolved):
    """Return m·E‖q − p‖² and the bits per player, where `ratio` is e^privacy."""
    if name == "randomized-response":
        return compute_support_error(ratio / (ratio + N - 1), 1 / (ratio + N - 1)), 10
    if name == "local-hashing":
        g = 2 ** resolved["message_bits"]
        return compute_support_error(ratio / (ratio + g - 1), 1 / g), resolved["message_bits"]
    if name == "hadamard":
        bits = resolved["message_bits"]
        signal = (ratio - 1) / (ratio + 2**bits - 1)
        return 2 * N / 2**bits * (signal**-2 - SQUARED_NORM), bits
    if name == "unary-encoding":
        odds = math.sqrt((ratio + N - 1) / (ratio + (N - 1) * ratio**2))
        a, b = ratio * odds / (1 + ratio * odds), odds / (1 + odds)
        bits = N * compute_entropy((a + (N - 1) * b) / N) - math.log2(b)
        return compute_support_error(a, b), bits
    if name == "hadamard-response":
        count = resolved["groups"]
        size, total = -(-N // count), 2 * count + ratio - 1
        groups = np.arange(N) // size
        moments = (2 + (ratio - 1) * np.bincount(groups, ZIPF)[groups]) * total / (ratio - 1) ** 2
        return moments.sum() - SQUARED_NORM, math.ceil(math.log2(count)) + size.bit_length()
    if name == "subset-selection":
        k = resolved["subset_size"]
        a = k * ratio / (k * ratio + N - k)
        return compute_support_error(a, (k - a) / (N - 1)), math.log2(math.comb(N, k))
    if name == "projective-response":
        r, sizes = resolved["prime"], [0, 1]
        while sizes[-1] < N:
            sizes.append(sizes[-1] * r + 1)
        shared, s, point_count = sizes[-3:]
        total = point_count + (ratio - 1) * s
        error = compute_support_error(ratio * s / total, ((ratio - 1) * shared + s) / total)
        return error, math.ceil(math.log2(point_count))
    a = 1 / (1 + ratio**-0.5)  # The count-mean sketch.
    return compute_support_error(a, a / 256 + (1 - a) * (1 - 1 / 256)), 256


def report_errors():
    """Raw estimates on Zipf against their formulas. A ratio's standard error is about 0.005."""
    print("protocol, then for privacy = 1, 3, 5: formula, measured ÷ formula, bits (stated)")
    for name in (
        "randomized-response",
        "local-hashing",
        "hadamard",
        "hadamard-response",
        "projective-response",
        "subset-selection",
        "unary-encoding",
        "count-mean-sketch",
    ):
        cells = []
        for privacy in (1, 3, 5):
            settings = {"n": N, "players": PLAYER_COUNT, "source": "zipf", "project": False}
            settings |= {"message_bits": 10} if name == "hadamard" else {}
            results = list(run_trials(name, TRIAL_COUNT, privacy=privacy, **settings))
            error, stated_bits = predict_error_and_bits(
                name, math.exp(privacy), results[0].resolved
            )
            measured = np.mean([result.metrics["l2_squared_error"] for result in results])
            bits = np.mean([result.bits.total for result in results]) / PLAYER_COUNT
            cells += [f"{error:,.1f}", f"{measured * PLAYER_COUNT / error:.3f}"]
            cells.append(f"{bits:.4g} ({stated_bits:.4g})")
        print_row(f"`{name}`", *cells)


def report_recall():
    """Heavy hitters at privacy=3: the top 8 of Zipf on 1,000 random keys, and of a text's words."""
    print("settings, players, recall, precision, success rate")
    unfiltered = {"candidates": 32, "significant_only": False}
    for settings in (unfiltered, {}, {"source": "alice"}):
        for players in (10_000, 30_000, 100_000, None):
            results = list(run_trials("heavy-hitters", 60, privacy=3, players=players, **settings))
            scores = [[r.metrics["recall"], r.metrics["precision"], r.succeeded] for r in results]
            means = (f"{mean:.2f}" for mean in np.mean(scores, axis=0))
            print_row(settings, f"{results[0].players:,}", *means)


def report_shrinkage():
    """The players that send-sample needs in the worst case of `cost`."""
    for estimator in ("unbiased", "shrinkage"):
        result = cost("send-sample", n=1024, eps=0.1, estimator=estimator, jobs=1)[0]
        worst_case = next(case for case in result.cases if case.name == result.worst_case)
        print_row(estimator, result.players, result.players_interval, worst_case)


if __name__ == "__main__":
    print_selected_tables(errors=report_errors, recall=report_recall, shrinkage=report_shrinkage)
