"""Time each private survey beside pure-ldp's counterpart, by CPU time on one core.

Usage: python scripts/benchmarks/private_surveys.py [PRIVACY ...]; by default at levels 1 and 5.
bittally's time covers the whole run, including sampling, encoding and decoding. pure-ldp sends no
bits, and its time excludes sampling and its fixed costs. The exit status is 1 if a ratio is
below 20.
"""

import sys
import time

import workloads
from peers.environments import run_peer

from simulator import configure, run

MIN_RATIO = 20
PLAYER_COUNT = 400_000
# Protocol, its settings, and pure-ldp's mechanism with a number of players that takes about 1 s.
COMPARISONS = [
    ("local-hashing", {}, "hashing", 1000),
    ("local-hashing", {}, "fast-hashing", 150_000),
    ("unary-encoding", {"variant": "oue"}, "unary", 30_000),
    ("hadamard-response", {}, "hadamard", 150_000),
    ("hadamard", {"message_bits": 10}, "hadamard-mechanism", 50_000),
    ("count-mean-sketch", {"width": 256, "hashes": 1024}, "sketch", 100_000),
    ("heavy-hitters", {"candidates": 32, "significant_only": False}, "prefix-extension", 60_000),
    ("subset-selection", {}, None, None),
    ("projective-response", {}, None, None),
]


def measure_rate(experiment) -> float:
    """Return the players per CPU second, in the faster of two runs after compilation."""
    run(experiment.changed(players=2048))
    durations = []
    for trial in range(2):
        start = time.process_time()
        run(experiment, trial=trial)
        durations.append(time.process_time() - start)
    return experiment.task.players / min(durations)


def measure_quality(experiment, player_count: int) -> float:
    """Return what the peer's script does: the recall, or the L1 error of the raw estimate."""
    if experiment.name == "heavy-hitters":
        return run(experiment.changed(players=player_count)).metrics["recall"]
    return run(experiment.changed(players=player_count, project=False)).metrics["l1_error"]


def main(levels: list[float]) -> bool:
    print("protocol, privacy, players/s, mechanism, players/s, ratio, both errors or recalls")
    ratios = []
    for name, settings, mechanism, peer_player_count in COMPARISONS:
        for privacy in levels:
            task = {"n": workloads.SYMBOLS, "source": "zipf", "players": PLAYER_COUNT}
            experiment = configure(name, privacy=privacy, **task, **settings)
            rate = measure_rate(experiment)
            cells = [f"`{name}`", f"{privacy:g}", f"{rate:,.0f}"]
            if mechanism is not None:
                peer = run_peer("pure-ldp", peer_player_count, privacy, mechanism)
                ratios.append(rate / peer["cpu_rate"])
                quality = measure_quality(experiment, peer_player_count)
                cells += [mechanism, f"{peer['cpu_rate']:,.0f}", f"{ratios[-1]:,.0f}"]
                cells.append(f"{quality:.2f}, {peer['quality']:.2f}")
            print("|", " | ".join(cells), "|", flush=True)
    return min(ratios) >= MIN_RATIO


if __name__ == "__main__":
    sys.exit(not main([float(argument) for argument in sys.argv[1:]] or [1, 5]))
