"""bittally beside pfl and Flower on two networks, in player updates per second.

All sides train the same module from the same weights, and must reach the same loss. bittally's rate
includes encoding, counting and decoding every message. The peers are installed on first use.
"""

import argparse
import math
import statistics
import sys

import neural_workloads as workloads
import torch
from peers.environments import run_peer
from side_by_side import measure_round_seconds

from simulator import RayEngine, __version__, run
from simulator.formatting import format_text_table
from simulator.tasks.optimization import create_trained_module

NETWORKS = ("mlp", "cnn")
# The sides draw different players and batches. One round fewer moves the loss by more than this.
LOSS_TOLERANCE = 0.01
RAY_ROUNDS = 40


class Opaque(torch.nn.Module):
    """Hides the layers behind a `forward` method, so that bittally must use autograd."""

    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, rows):
        return self.layers(rows)


def create_settings(name, is_opaque=False):
    module = workloads.create_module(name)
    return {
        "data": workloads.create_pooled_data(),
        "model": Opaque(module) if is_opaque else module,
        "players": workloads.PLAYERS,
        "split": "order",
        "participation": workloads.PLAYERS_PER_ROUND / workloads.PLAYERS,
        "local_epochs": 1,
        "batch": workloads.BATCH,
        "step": workloads.STEP,
    }


def time_bittally(name, rounds, is_opaque=False, **options):
    round_ends = {}
    result = run(
        "local-sgd",
        rounds=rounds,
        progress=lambda number, *_: round_ends.update({number: workloads.read_clocks()}),
        **create_settings(name, is_opaque),
        **options,
    )
    clocks = [round_ends[number] for number in range(1, rounds + 1)]
    return workloads.summarize_run(clocks, create_trained_module(result), __version__)


def time_bittally_on_ray(name, rounds, engine):
    """Ray reports progress periodically and not in every round, so a longer run is timed."""
    settings = create_settings(name) | {"engine": engine}
    module = create_trained_module(run("local-sgd", rounds=rounds, **settings))
    seconds = measure_round_seconds("local-sgd", RAY_ROUNDS, **settings)
    return {
        "rate": workloads.PLAYERS_PER_ROUND / seconds,
        "quality": workloads.compute_loss(module),
    }


def create_row(label, our_runs, peer_runs, target, rate_key="rate"):
    """Return a row of the table, or exit if the two sides reach different losses."""
    losses = our_runs[0]["quality"], peer_runs[0]["quality"]
    if not math.isclose(*losses, rel_tol=LOSS_TOLERANCE):
        sys.exit(f"{label}: the two sides reach different losses, {losses}")
    ours, theirs = (statistics.median(r[rate_key] for r in runs) for runs in (our_runs, peer_runs))
    row = [label, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", f"{target:g}"]
    row += ["met" if ours >= target * theirs else "MISSED", "{:.3f} / {:.3f}".format(*losses)]
    print(*row, file=sys.stderr)
    return row


def compare_with_pfl(name, options):
    device, rounds = options.device, options.rounds
    variants = {name: False} | ({f"{name} with autograd": True} if device == "cpu" else {})
    our_runs, peer_runs = {label: [] for label in variants}, []
    for _ in range(options.repeats):
        for label, is_opaque in variants.items():
            our_runs[label].append(time_bittally(name, rounds, is_opaque, device=device))
        peer_runs.append(
            run_peer("pfl", name, rounds, device, script="pfl_neural.py", python=options.pfl_python)
        )
    # On one core, CPU time equals the wall clock of an idle machine.
    target, rate_key = (1.4, "cpu_rate") if device == "cpu" else (10, "rate")
    for label, runs in our_runs.items():
        yield create_row(f"{label} / pfl, {device}", runs, peer_runs, target, rate_key)


def compare_with_flower(rounds):
    # Flower runs first, while bittally's cluster is down.
    peer_runs = {n: run_peer("flower", n, rounds, script="flower_neural.py") for n in NETWORKS}
    with RayEngine(actors=2) as engine:
        for name, peer_run in peer_runs.items():
            our_run = time_bittally_on_ray(name, rounds, engine)
            yield create_row(f"{name} / Flower, two cores", [our_run], [peer_run], 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="the first is not timed")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--no-ray", action="store_true", help="omit Flower")
    parser.add_argument("--pfl-python", help="a Python that has pfl, in place of installing it")
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = [row for name in NETWORKS for row in compare_with_pfl(name, options)]
    if options.device == "cpu" and not options.no_ray:
        rows += compare_with_flower(options.rounds)
    print(format_text_table(["", "ours/s", "theirs/s", "ratio", "target", "", "loss"], rows))


if __name__ == "__main__":
    main()
