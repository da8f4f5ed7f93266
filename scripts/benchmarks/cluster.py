"""The Ray engine: speed beside independent runs, the referee's capacity, and equal results.

Usage: cluster.py [SECTION ...] [--workloads NAME ...] [--repeats N] [--actors N ...]

`speed` and `latency` use the wall clock, and need two idle cores. `capacity` uses processor time.
"""

import argparse
import gc
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from side_by_side import LOCAL_SGD, SURVEY

from simulator import Protocol, RayEngine, exchange, run
from simulator.formatting import format_text_table

SYNTHETIC = {"data": "synthetic", "step": 0.1, "precondition": "none", "solve_optimum": False}
QSGD = SYNTHETIC | {"compressor": "qsgd", "players": 500, "rows": 5000, "features": 1999}
LARGE_LOCAL_SGD = SYNTHETIC | {"players": 1000, "rows": 100_000, "features": 500}
# The protocol and its settings. A workload with `rounds` is measured per round, after a warm-up.
WORKLOADS = {
    "send-sample": ("send-sample", SURVEY | {"players": 3 * 10**8}),
    "grouping": ("grouping", SURVEY | {"players": 3 * 10**8}),
    "gd-qsgd": ("gd", QSGD | {"rounds": 40}),
    "large-local-sgd": ("local-sgd", LARGE_LOCAL_SGD | {"rounds": 40}),
    "small-local-sgd": ("local-sgd", LOCAL_SGD | {"rounds": 800}),
}
WARM_UP_ROUNDS = 10
IDLE_SECONDS = 4
# If less remains after subtracting the idle share, the remainder is within its error.
MIN_BUSY_FRACTION = 0.2
# Surveys are longer in `capacity`, so that starting a run on each actor is a small part.
CAPACITY_PLAYERS = 2 * 10**9
# Small versions of the workloads, with more blocks than actors and with dropout.
IDENTITY_RUNS = [
    ("send-sample", SURVEY | {"players": 6 * 10**6}),
    ("grouping", SURVEY | {"players": 10**6, "blocks": 37, "dropout": 0.1}),
    ("gd", QSGD | {"features": 199, "rounds": 12, "blocks": 37}),
    ("local-sgd", LOCAL_SGD | {"rounds": 12, "blocks": 100, "participation": 0.5, "dropout": 0.1}),
]


class EmptyRounds(Protocol):
    task, vectorized = "learning", True

    @exchange()
    def do_nothing(self, task, player):
        pass

    def referee(self, task, players):
        answer = np.ones(task.n)
        while True:
            players.ask(self.do_nothing)
            yield answer


class SleepsInRoundTwo(EmptyRounds):
    @exchange()
    def do_nothing(self, task, player):
        time.sleep(IDLE_SECONDS * (player.round == 2))


def measure_idle_times(read_clock, engine):
    """Return the advance of `read_clock` while the referee waits and the driver polls it."""
    readings = []

    def record_reading(round_, reply_count, request_count):
        if round_ == 1:
            readings.append(read_clock())

    run(SleepsInRoundTwo, n=1, players=1, rounds=2, engine=engine, progress=record_reading)
    return readings[-1] - readings[0]


def measure_cost(protocol, settings, read_clock, engine=None):
    """Return the advance of `read_clock` per player of a survey, or per player and round."""
    if "rounds" not in settings:
        start = read_clock()
        run(protocol, engine=engine, progress=lambda *_: None, **settings)
        return (read_clock() - start) / settings["players"]
    readings = {}

    def record_reading(round_, reply_count, request_count):
        # In process, each round is read at its first block. On Ray, progress is periodic.
        if round_ > WARM_UP_ROUNDS and round_ not in readings:
            readings[round_] = read_clock()

    run(protocol, engine=engine, progress=record_reading, **settings)
    first, last = min(readings), max(readings)
    return (readings[last] - readings[first]) / ((last - first) * settings["players"])


def warm_up(name, engine=None):
    """Import and compile what a workload needs, on every actor."""
    protocol, settings = WORKLOADS[name]
    small = {"players": 10**6} if "rounds" not in settings else {"rounds": 2}
    small |= {"rows": 2000} if "rows" in settings else {}
    run(protocol, engine=engine, **settings | small, blocks=16)


def measure_rate(name, engine=None):
    return 1 / measure_cost(*WORKLOADS[name], time.perf_counter, engine)


def measure_rate_together(name, barrier):
    warm_up(name)
    barrier.wait()
    return measure_rate(name)


def measure_speed(names, repeat_count):
    """Two actors, in turn with one process and with two independent processes at once."""
    context, rows = multiprocessing.get_context("spawn"), []
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(2, context) as pool,
        RayEngine(2) as engine,
    ):
        for name in names:
            warm_up(name)
            warm_up(name, engine)
            rates = [
                (
                    measure_rate(name),
                    sum(pool.map(measure_rate_together, [name] * 2, [manager.Barrier(2)] * 2)),
                    measure_rate(name, engine),
                )
                for _ in range(repeat_count)
            ]
            one, pair, actors = np.array(rates).T
            figures = [f"{np.median(rate):,.0f}" for rate in (one, pair, actors)]
            ratios = f"{np.median(actors / pair):.0%}", f"{np.median(actors / one):.2f}×"
            rows.append([name, *figures, *ratios])
    header = ["players/s", "1 process", "2 processes", "2 actors", "of 2 processes", "of 1 process"]
    print(format_text_table(header, rows))


def get_processes(engine):
    """Return the driver, the referee and each player actor."""
    import ray

    pool = engine.actor_pool
    pool.start_missing_actors()
    actors = [pool.referee_actor, *pool.player_actors]
    ids = ray.get([actor.__ray_call__.remote(lambda _: psutil.Process().pid) for actor in actors])
    return [psutil.Process(), *map(psutil.Process, ids)]


def read_processor_seconds(processes):
    """Linux's CPU clock of a process has nanoseconds, whereas `cpu_times` counts 10 ms ticks."""
    if not psutil.LINUX:
        return np.array([sum(process.cpu_times()[:2]) for process in processes])
    return np.array([time.clock_gettime(~process.pid << 3 | 2) for process in processes])


def measure_capacity(names, actor_counts):
    """How many actors the referee and the driver could serve: the ratio of processor times.

    While they only wait, Ray's own threads and the progress display take a fixed share of a core.
    Few cores stretch a run and so inflate that part, which the last column leaves out.
    """
    header = ["ns per player", "actors", "driver", "referee", "all actors", "served", "less idle"]
    for actor_count in actor_counts:
        rows = []
        with RayEngine(actor_count) as engine:
            processes = get_processes(engine)

            def read_clocks(processes=processes):
                return np.array([time.perf_counter(), *read_processor_seconds(processes)])

            for name in names:
                warm_up(name, engine)
            idle_times = measure_idle_times(read_clocks, engine)
            for name in names:
                protocol, settings = WORKLOADS[name]
                size = {} if "rounds" in settings else {"players": CAPACITY_PLAYERS}
                times = 1e9 * measure_cost(protocol, settings | size, read_clocks, engine)
                busy_times = times - idle_times * times[0] / idle_times[0]
                figures = [f"{value:,.3f}" for value in (*times[1:3], times[3:].sum())]
                ratios = [f"{t[3:].sum() / t[1:3].sum():.0f}" for t in (times, busy_times)]
                if busy_times[1:3].sum() < MIN_BUSY_FRACTION * times[1:3].sum():
                    ratios[1] = "unresolved"
                rows.append([name, str(actor_count), *figures, *ratios])
        print(format_text_table(header, rows))
        print(f"Idle, the driver and the referee use {idle_times[1:3].sum() / idle_times[0]:.1%}.")


def compute_fingerprint(protocol, settings, engine, transcript):
    result = run(protocol, engine=engine, transcript=transcript, **settings)
    document, ledger = result.to_dict(), result.ledger
    del document["transport_bytes"]
    return document, ledger.exchanges.tolist(), np.asarray(ledger.up_by_player).tolist()


def compare_results():
    """Output and tallies in process and on Ray, with and without a transcript."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "run.transcript")
        expected = [
            (compute_fingerprint(*case, None, path), path.read_bytes()) for case in IDENTITY_RUNS
        ]
        for actor_count in (1, 2, 3, 16):
            with RayEngine(actor_count) as engine:
                counts = np.zeros(3, int)
                for case, (fingerprint, transcript) in zip(IDENTITY_RUNS, expected, strict=True):
                    counts += [
                        compute_fingerprint(*case, engine, None) == fingerprint,
                        compute_fingerprint(*case, engine, path) == fingerprint,
                        path.read_bytes() == transcript,
                    ]
            rows.append([str(actor_count), *(f"{n} of {len(IDENTITY_RUNS)}" for n in counts)])
    header = ["actors", "identical results", "with a transcript", "identical transcripts"]
    print(format_text_table(header, rows))


def measure_latency():
    settings = {"n": 1, "players": 2, "rounds": 10_000}
    with RayEngine(actors=2) as engine:
        seconds = [measure_cost(EmptyRounds, settings, time.perf_counter, engine) for _ in range(3)]
    milliseconds = 1000 * statistics.median(seconds) * settings["players"]
    print(f"An empty round with two actors and recovery: {milliseconds:.2f} ms")


def measure_memory():
    with RayEngine(actors=2) as engine:
        processes, megabytes_by_point = get_processes(engine), {}

        def record_memory(point):
            if point not in megabytes_by_point:
                megabytes_by_point[point] = [p.memory_full_info().uss / 1e6 for p in processes]

        def record_round(round_, reply_count, request_count):
            for point in (2_000, 19_000):
                if round_ >= point:
                    record_memory(f"round {point:,}")

        run("scaffold", rounds=20_000, engine=engine, progress=record_round)
        for number in range(1, 201):
            run("scaffold", rounds=10, seed=number, engine=engine)
            if number in (20, 200):
                gc.collect()
                record_memory(f"run {number}")
    rows = [[point, *(f"{x:.1f}" for x in sizes)] for point, sizes in megabytes_by_point.items()]
    print(format_text_table(["MB at", "driver", "referee", "actor 1", "actor 2"], rows))


def main():
    sections = {
        "speed": lambda: measure_speed(arguments.workloads, arguments.repeats),
        "capacity": lambda: measure_capacity(arguments.workloads, arguments.actors),
        "identity": compare_results,
        "latency": measure_latency,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(sections)}; by default all")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3, help="timings of each kind in `speed`")
    parser.add_argument("--actors", type=int, nargs="+", default=[2, 8, 16], help="in `capacity`")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"unknown section {unknown.pop()!r}")
    for name in arguments.sections or sections:
        sections[name]()
        print(flush=True)


if __name__ == "__main__":
    main()
