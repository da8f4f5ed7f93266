"""bittally beside plain NumPy and, with --peers, beside other libraries, in one run.

Each ratio is the median of several pairs of timings taken in turn, because a machine's speed
drifts. Rates include drawing the data, encoding, counting and decoding.
"""

import argparse
import math
import statistics
import subprocess
import sys
import time

import numpy as np
import workloads
from peers.environments import run_peer
from threadpoolctl import threadpool_limits

from simulator import RayEngine, Survey, codes, run
from simulator.files import load_dataset
from simulator.formatting import format_text_table

SURVEY = {"n": workloads.SYMBOLS, "source": "zipf"}
LOCAL_SGD = {
    "data": workloads.create_pooled_data(),
    "players": workloads.PLAYERS,
    "split": "order",
    "precondition": "none",
    "l2": workloads.L2,
    "local_steps": workloads.LOCAL_STEPS,
    "batch": workloads.BATCH,
    "step": workloads.STEP,
}
PRIVACY = 5.0
CHECKED_ROUNDS = 10
# The others pass once over a shuffled shard, and bittally draws each batch afresh. That moves the
# objective by 0.003, while a missing round moves it by 0.008.
LOSS_TOLERANCE = 0.005


class PerPlayer(Survey):
    """Send-the-sample as a user would first write it."""

    def code(self, task):
        return codes.Below(task.n)

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return inbox.counts(task.n) / inbox.count


class Vectorised(PerPlayer):
    vectorized = True


def time_survey(protocol, players, **settings):
    started = time.perf_counter()
    result = run(protocol, players=players, **SURVEY, **settings)
    rate = players / (time.perf_counter() - started)
    return {"rate": rate, "quality": result.metrics.get("l1_error")}


def measure_round_seconds(protocol, rounds, **settings):
    """From the end of the first round seen to the last, as for the peers."""
    round_ends = {}
    run(
        protocol,
        rounds=rounds,
        progress=lambda r, *_: round_ends.update({r: time.perf_counter()}),
        **settings,
    )
    first, last = min(r for r in round_ends if r), max(round_ends)
    return (round_ends[last] - round_ends[first]) / (last - first)


def time_local_sgd(rounds, engine=None):
    rate = workloads.PLAYERS / measure_round_seconds(
        "local-sgd", rounds, engine=engine, **LOCAL_SGD
    )
    model = run("local-sgd", rounds=CHECKED_ROUNDS, engine=engine, **LOCAL_SGD).output
    return {
        "rate": rate,
        "quality": workloads.compute_objective(model["weights"], model["intercept"]),
    }


def time_numpy_loop():
    quality = workloads.time_numpy_local_sgd(CHECKED_ROUNDS)["quality"]
    return workloads.time_numpy_local_sgd(40) | {"quality": quality}


def time_numpy_gradient():
    data = load_dataset("mushrooms")
    rows, labels = data.features.toarray(), 2 * data.target - 3
    weights, started = np.zeros(rows.shape[1]), time.perf_counter()
    for _ in range(500):
        slopes = -labels / (1 + np.exp(labels * (rows @ weights))) / len(rows)
        weights -= 0.1 * (slopes @ rows + 0.001 * weights)
    return {"rate": 500 / (time.perf_counter() - started)}


def time_gd_rounds():
    return {"rate": 1 / measure_round_seconds("gd", 500, data="mushrooms", players=20)}


def compare_rates(label, ours, theirs, target, repeats, **tolerance):
    """A row of the table. With a tolerance, both must reach the same error or loss."""
    ours()  # Compiles, and starts actors.
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    ratio = statistics.median(a["rate"] / b["rate"] for a, b in pairs)
    rates = [
        f"{statistics.median(side['rate'] for side in sides):,.0f}"
        for sides in zip(*pairs, strict=True)
    ]
    qualities = [side["quality"] for side in pairs[0]] if tolerance else []
    if tolerance and not math.isclose(*qualities, **tolerance):
        sys.exit(f"{label}: the two sides reach different results, {qualities}")
    reached = " / ".join(f"{quality:.4g}" for quality in qualities)
    print(f"measured: {label}", file=sys.stderr)
    return [
        label,
        *rates,
        f"{ratio:.3g}",
        f"{target:.3g}",
        "met" if ratio >= target else "MISSED",
        reached,
    ]


def compare_in_process(repeats):
    def ours(protocol="send-sample", players=2 * 10**7, **settings):
        return lambda: time_survey(protocol, players, **settings)

    plain = lambda: workloads.time_numpy_survey(2 * 10**7)  # noqa: E731
    yield compare_rates("send-sample / NumPy", ours(), plain, 10, repeats, rel_tol=0.15)
    yield compare_rates(
        "user's vectorised / send-sample", ours(Vectorised), ours(), 1 / 1.5, repeats
    )
    for name in ("grouping", "hadamard", "simulate-infer", "randomized-response", "two-round"):
        yield compare_rates(f"{name} / send-sample", ours(name), ours(), 1 / 3, repeats)
    for name in ("sequential-huffman", "collision-test", "public-coin-test", "private-coin-test"):
        yield compare_rates(f"{name} / send-sample", ours(name), ours(), 1 / 3, repeats)
    sgd = lambda: time_local_sgd(300)  # noqa: E731
    yield compare_rates(
        "local-sgd / NumPy loop", sgd, time_numpy_loop, 6, repeats, abs_tol=LOSS_TOLERANCE
    )
    yield compare_rates(
        "gd round / NumPy gradient", time_gd_rounds, time_numpy_gradient, 1 / 2, repeats
    )


def compare_with_peers():
    players = 2 * 10**6
    ldp = lambda: run_peer("pure-ldp", players, PRIVACY)  # noqa: E731
    private = lambda: time_survey("randomized-response", players, privacy=PRIVACY, project=False)  # noqa: E731
    yield compare_rates("randomized-response / pure-ldp", private, ldp, 20, 3, rel_tol=0.15)
    yield compare_rates(
        "user's per-player / pure-ldp", lambda: time_survey(PerPlayer, players), ldp, 2, 3
    )
    for name, target in (("fedjax", 50), ("pfl", 100)):
        theirs = lambda name=name: run_peer(name, CHECKED_ROUNDS)  # noqa: E731
        yield compare_rates(
            f"local-sgd / {name}",
            lambda: time_local_sgd(300),
            theirs,
            target,
            3,
            abs_tol=LOSS_TOLERANCE,
        )


def compare_on_ray(repeats, peers):
    flower = [run_peer("flower", CHECKED_ROUNDS)] if peers else []  # While our cluster is down.
    with RayEngine(actors=2) as engine:
        sgd = lambda: time_local_sgd(1000, engine)  # noqa: E731
        yield compare_rates(
            "local-sgd on Ray / NumPy loop",
            sgd,
            time_numpy_loop,
            2,
            repeats,
            abs_tol=LOSS_TOLERANCE,
        )
        if flower:
            yield compare_rates(
                "local-sgd on Ray / Flower",
                sgd,
                lambda: flower[0],
                150,
                repeats,
                abs_tol=LOSS_TOLERANCE,
            )


def time_billion_players():
    code = (
        "import resource, time, simulator; t = time.time()\n"
        "simulator.run('send-sample', n=1024, players=10**9)\n"
        "peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024\n"
        "print(f'10^9 players: {time.time() - t:.1f} s, {peak:.0f} MB at most')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="installs 3 GB on first use")
    parser.add_argument("--no-ray", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    time_billion_players()
    with threadpool_limits(1):
        rows = [
            *compare_in_process(options.repeats),
            *(compare_with_peers() if options.peers else ()),
        ]
        rows += [] if options.no_ray else compare_on_ray(options.repeats, options.peers)
    print(
        format_text_table(["", "ours/s", "theirs/s", "ratio", "target", "", "error or loss"], rows)
    )


if __name__ == "__main__":
    main()
