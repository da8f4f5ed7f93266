"""Kills actors with SIGKILL at random moments, and compares each run with a baseline run.

Usage: crashes.py [RUNS]
"""

import os
import random
import signal
import sys
import threading
import time

from simulator import RayEngine, run

# With 2,000 blocks a survey takes several requests, so that it can resume inside its exchange.
EXPERIMENTS = [
    ("scaffold", {"rounds": 150, "participation": 0.5}),
    ("ef21", {"rounds": 200}),
    ("local-sgd", {"rounds": 100, "dropout": 0.1, "blocks": 10}),
    ("diana", {"rounds": 150}),
    ("gd", {"rounds": 150, "aggregator": "median"}),
    ("send-sample", {"players": 10**7, "blocks": 2000}),
    ("grouping", {"n": 16, "players": 10**6, "blocks": 2000, "dropout": 0.1}),
]


def get_comparable_result(result):
    document = result.to_dict()
    del document["transport_bytes"], document["recoveries"]
    player_bits = result.ledger.up_by_player
    return document, result.ledger.exchanges.tolist(), player_bits is None or player_bits.tobytes()


def get_process_ids(engine):
    import ray

    actors = [engine.actor_pool.referee_actor, *engine.actor_pool.player_actors]
    return ray.get([actor.__ray_call__.remote(lambda _: os.getpid()) for actor in actors])


def main(run_count):
    generator, identical_count, recovered_count, kill_counts = random.Random(0), 0, 0, [0, 0, 0]
    with RayEngine(actors=2, save_every=0.03) as engine:
        seconds = {}
        for name, settings in EXPERIMENTS * 2:
            start_time = time.monotonic()
            run(name, engine=engine, **settings)
            seconds[name] = time.monotonic() - start_time
        seed = 0
        while recovered_count < run_count:
            seed += 1
            name, settings = EXPERIMENTS[seed % len(EXPERIMENTS)]
            actor_index = generator.randrange(3)
            arguments = get_process_ids(engine)[actor_index], signal.SIGKILL
            kill_timer = threading.Timer(generator.uniform(0, seconds[name]), os.kill, arguments)
            kill_timer.start()
            result = run(name, seed=seed, engine=engine, **settings)
            kill_timer.cancel()
            kill_timer.join()
            if not result.recoveries:  # The run ended first, so it does not count.
                run(name, engine=engine, **settings)  # Replaces an actor killed just too late.
                continue
            recovered_count += 1
            kill_counts[actor_index] += 1
            identical_count += get_comparable_result(result) == get_comparable_result(
                run(name, seed=seed, **settings)
            )
            print(f"{identical_count} of {recovered_count} identical", file=sys.stderr)
    print(
        f"{identical_count} of {run_count} recovered runs are identical to their baselines "
        f"({kill_counts[0]} lost the referee, {sum(kill_counts[1:])} a player actor)."
    )
    return identical_count == run_count


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 100))
