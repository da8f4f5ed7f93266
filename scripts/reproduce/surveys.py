"""The figures of docs/accuracy.md.

Name sections to run only those: errors, multiset, testers, sparse, sites.
"""

import math

import numpy as np
from markdown_tables import print_row, print_selected_tables, run_trials

from simulator import configure, run

TRIAL_COUNT, SPARSE_TRIAL_COUNT, SITE_TRIAL_COUNT = 1000, 100, 30
TESTER_SETTINGS = [
    ("collision-test", {"n": 256, "eps": 0.25}),
    ("tv-test", {"n": 256, "eps": 0.25}),
    ("unique-test", {"n": 4096, "eps": 0.75}),
    *(
        (name, {"n": 256, "eps": 0.25, "message_bits": bits})
        for name in ("public-coin-test", "private-coin-test")
        for bits in (1, 2, 4, 6)
    ),
]


def collect_trials(protocol, trial_count=TRIAL_COUNT, **settings):
    return list(run_trials(protocol, trial_count, **settings))


def report_errors():
    """Raw estimates against their formulas, then success at the default number of players."""
    n, m, cells = 16, 960, 4
    p = 1 / np.arange(1, n + 1)
    p /= p.sum()
    variance_sum, signal_fraction = 1 - p @ p, math.expm1(2) / (math.expm1(2) + n)
    reports = signal_fraction * p + (1 - signal_fraction) / n
    acceptance_probability = np.prod(1 - np.add.reduceat(p, range(0, n, 3)) / 2) / 2
    bit_limit, teams = {"message_bits": 2}, m // 12
    formulas = {
        "send-sample": ({}, variance_sum / m),
        "grouping": (bit_limit, 6 * variance_sum / m),
        "hashing": (bit_limit, ((n - 1) / (cells - 1) + variance_sum) / m),
        "hadamard": (bit_limit, 8 * variance_sum / m),
        # The mean of 1/(samples), to second order.
        "simulate-infer": (
            bit_limit,
            variance_sum / (teams * acceptance_probability - 1 + acceptance_probability),
        ),
        "multiset": ({"samples_per_player": 16}, variance_sum / (16 * m)),
        # Counts are odd half the time, and rounding then adds 1 to the variance.
        "quantized-histogram": ({"samples_per_player": 64}, (variance_sum + n / 2 / 64) / (64 * m)),
        "two-round": ({}, variance_sum / m),
        "sequential-huffman": ({}, variance_sum / m),
        "randomized-response": ({"privacy": 2}, (1 - reports @ reports) / (signal_fraction**2 * m)),
    }
    print("protocol, squared L2 error / formula, players, bits, success rate")
    for name, (settings, formula) in formulas.items():
        raw = collect_trials(name, n=n, players=m, source="zipf", project=False, **settings)
        ratio = np.mean([result.metrics["l2_squared_error"] for result in raw]) / formula
        planned = collect_trials(name, n=64, eps=0.25, delta=0.05)
        bits = np.mean([result.bits.total for result in planned])
        success = np.mean([result.succeeded for result in planned])
        print(f"| `{name}` | {ratio:.2f} | {planned[0].players:,} | {bits:,.0f} | {success:.3f} |")


def report_multiset():
    """Bits per player over log₂ C(n + s − 1, s)."""
    n, sizes = 4096, [round(4096 * ratio) for ratio in (0.01, 0.1, 0.3, 1, 3, 10, 100)]
    for source in ("uniform", "zipf"):
        ratios = [
            run("multiset", n=n, samples_per_player=s, players=50, source=source).bits.up
            / (50 * math.log2(math.comb(n + s - 1, s)))
            for s in sizes
        ]
        print(f"| `{source}` | " + " | ".join(f"{ratio:.3f}" for ratio in ratios) + " |")


def report_testers():
    """False alarms and power at the default number of players."""
    print("protocol, settings, players, false alarms, power")
    for name, settings in TESTER_SETTINGS:
        null, far = (
            collect_trials(name, source=source, **settings) for source in ("uniform", "hard")
        )
        alarms, power = (np.mean([r.output == "far" for r in runs]) for runs in (null, far))
        setting_text = " ".join(f"{key}={value}" for key, value in settings.items())
        print(f"| `{name}` | `{setting_text}` | {null[0].players:,} | {alarms:.3f} | {power:.3f} |")


def report_sparse():
    """The power at the default number of players, in each of the testing task's sparse cases."""
    for name, settings in TESTER_SETTINGS:
        powers = {}
        for case in configure(name, **settings).task.cases():
            if case.settings["source"] == "sparse":
                results = collect_trials(name, SPARSE_TRIAL_COUNT, **settings, **case.settings)
                powers[case.name] = float(np.mean([result.succeeded for result in results]))
        print(name, settings, powers, flush=True)


def report_sites():
    """Mean bits at eps=0.1 for 10⁶ rows on 256 symbols. Each site has its own Zipf ranking."""
    print("sites, send-sample, multiset, pooled-histogram, its success rate, its mean error")
    for site_count in (10, 100, 1000, 10_000):
        generator = np.random.default_rng(0)
        weights = generator.lognormal(size=site_count)
        sites = generator.choice(site_count, 10**6, p=weights / weights.sum())
        zipf = 1 / np.arange(1, 257)
        ranks = generator.choice(256, 10**6, p=zipf / zipf.sum())
        settings = {"source": (ranks + 7 * sites) % 256, "split_by": sites}
        exact = [run(name, **settings).bits.total for name in ("send-sample", "multiset")]
        results = [
            (result.bits.total, result.succeeded, result.metrics["l1_error"])
            for result in run_trials("pooled-histogram", SITE_TRIAL_COUNT, **settings)
        ]
        bits, success, error = np.mean(results, axis=0)
        counts = (f"{count:,.0f}" for count in (site_count, *exact, bits))
        print_row(*counts, f"{success:.2f}", f"{error:.3f}")


if __name__ == "__main__":
    print_selected_tables(
        errors=report_errors,
        multiset=report_multiset,
        testers=report_testers,
        sparse=report_sparse,
        sites=report_sites,
    )
