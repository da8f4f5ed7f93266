"""The coverage of the intervals of `cost`: the table in docs/accuracy.md.

Name rows to run only those: entropy, send-sample, verdicts. The reference values of the first two
come from multinomial draws in NumPy, which share no code with the simulator.
"""

import math
import sys
import time

import numpy as np
from scipy.special import entr

from protocols.learning.send_sample import SendSample
from simulator import Protocol, Task, cost
from simulator.tasks.estimation import Estimation

SEED_COUNT = 100
PILOT_DRAW_COUNT, REFERENCE_DRAW_COUNT, DRAWS_PER_BATCH = 2000, 100_000, 2000


def compute_entropy(probabilities):
    return entr(probabilities).sum(axis=-1) / math.log(2)


class Entropy(Estimation):
    """The error, in bits, of the entropy of the answer."""

    def score(self, truth, answer):
        return {"error": abs(compute_entropy(answer) - compute_entropy(truth.probabilities))}


class ExponentialFailure(Task):
    """Fails with probability exp(−players/100), and reports only the verdict."""

    def draw(self, coins):
        return coins.generator().exponential()

    def score(self, truth, answer):
        return {"correct": truth <= self.players / 100}

    def succeeded(self, metrics):
        return metrics["correct"]


class Idle(Protocol):
    task = ExponentialFailure

    def referee(self, task, players):
        return 0


def simulate_least_samples(probabilities, compute_errors, eps, delta):
    """The sample count at which the 1 − delta quantile of the frequencies' error is eps."""
    generator = np.random.default_rng(0)

    def simulate_log_quantile(sample_count, draw_count):
        errors = [
            compute_errors(counts / sample_count)
            for _ in range(draw_count // DRAWS_PER_BATCH)
            for counts in [generator.multinomial(sample_count, probabilities, DRAWS_PER_BATCH)]
        ]
        return math.log(np.quantile(errors, 1 - delta) / eps)

    estimate = 1000.0
    for _ in range(6):
        estimate *= math.exp(1.5 * simulate_log_quantile(round(estimate), PILOT_DRAW_COUNT))
    sample_counts = [round(0.9 * estimate), round(1.1 * estimate)]
    log_quantiles = [simulate_log_quantile(m, REFERENCE_DRAW_COUNT) for m in sample_counts]
    assert log_quantiles[0] > 0 > log_quantiles[1]
    return math.exp(np.interp(0, log_quantiles[::-1], np.log(sample_counts[::-1])))


def report_coverage(name, reference, protocol, trials, **settings):
    start_time = time.process_time()
    costs = [
        cost(protocol, seed=seed, trials=trials, jobs=1, **settings) for seed in range(SEED_COUNT)
    ]
    # A seed without an interval counts as a miss.
    intervals = np.array([c.players_interval for c in costs if c.players_interval])
    covered_count = ((intervals[:, 0] <= round(reference)) & (reference <= intervals[:, 1])).sum()
    low, high = np.median(intervals, axis=0) / reference
    ratios = np.array([c.players for c in costs if c.succeeded]) / reference
    print(
        f"| {name} | {reference:,.0f} | {trials or 'default'} | {covered_count} | "
        f"{SEED_COUNT - len(intervals)} | {low:.2f} to {high:.2f} | "
        f"{ratios.mean():.2f} ± {ratios.std():.2f} | {time.process_time() - start_time:.0f} |",
        flush=True,
    )


def report_entropy():
    zipf = 1 / np.arange(1, 257)
    zipf /= zipf.sum()
    reference = simulate_least_samples(
        zipf, lambda q: np.abs(compute_entropy(q) - compute_entropy(zipf)), eps=0.1, delta=0.05
    )
    for trials in (30, None):
        settings = {"task": Entropy, "n": 256, "eps": 0.1, "source": "zipf"}
        report_coverage("entropy", reference, SendSample, trials, **settings)


def report_send_sample():
    uniform = np.full(64, 1 / 64)
    reference = simulate_least_samples(
        uniform, lambda q: np.abs(q - uniform).sum(axis=1), eps=0.1, delta=0.01
    )
    for trials in (30, None):
        report_coverage("send-sample", reference, SendSample, trials, n=64, source="uniform")


def report_verdicts():
    report_coverage("verdicts", 100 * math.log(20), Idle, 400)


if __name__ == "__main__":
    rows = {
        "entropy": report_entropy,
        "send-sample": report_send_sample,
        "verdicts": report_verdicts,
    }
    print("task, reference, trials, covered, no interval, median interval, estimate, CPU seconds")
    for row_name in sys.argv[1:] or rows:
        rows[row_name]()
