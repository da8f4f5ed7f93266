"""The survey by pure-ldp. Arguments: players, epsilon (the privacy budget) and a mechanism.

The default mechanism is direct encoding. The samples are drawn before the clock starts. At a large
epsilon, such as 20, nearly every player then tells the truth, so the error is that of the plain
histogram. `rate` is by the wall clock. `cpu_rate` is by CPU time, less that of a survey of a few
players, so that it does not depend on the server's fixed costs.
"""

import json
import random
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import workloads
from pure_ldp import frequency_oracles as oracles

# scripts/benchmarks/private_surveys.py has the same values.
SKETCH_WIDTH, HASH_COUNT = 256, 1024
KEY_BITS, CANDIDATE_COUNT = 32, 32
BASELINE_PLAYERS = 20


def create_oracle(mechanism: str, epsilon: float) -> tuple:
    """Return the client and the server of a frequency oracle."""
    settings = {"epsilon": epsilon, "d": workloads.SYMBOLS}
    if mechanism == "hadamard":
        server = oracles.HadamardResponseServer(**settings)
        hashes = server.get_hash_funcs()
        return oracles.HadamardResponseClient(**settings, hash_funcs=hashes), server
    if mechanism == "sketch":
        server = oracles.CMSServer(epsilon, HASH_COUNT, SKETCH_WIDTH)
        return oracles.CMSClient(epsilon, server.get_hash_funcs(), SKETCH_WIDTH), server
    prefix, options = {
        "direct": ("DE", {}),
        "hadamard-mechanism": ("HadamardMech", {"t": 1, "use_optimal_t": True}),
        "unary": ("UE", {"use_oue": True}),
        "hashing": ("LH", {"use_olh": True}),
        "fast-hashing": ("FastLH", {"use_olh": True, "k": HASH_COUNT}),
    }[mechanism]
    return tuple(
        getattr(oracles, prefix + end)(**settings, **options) for end in ("Client", "Server")
    )


def prepare_oracle(players: int, epsilon: float, mechanism: str) -> Callable[[], float]:
    """Return a function that runs the survey and returns its L1 error."""
    # pure-ldp numbers symbols from 1.
    samples = (workloads.draw_survey_samples(players) + 1).tolist()
    client, server = create_oracle(mechanism, epsilon)

    def run_survey() -> float:
        for sample in samples:
            server.aggregate(client.privatise(sample))
        counts = server.estimate_all(range(1, workloads.SYMBOLS + 1), suppress_warnings=True)
        return workloads.compute_l1_error(counts / players)

    return run_survey


def prepare_prefix_extension(players: int, epsilon: float) -> Callable[[], float]:
    """Return a function that searches for heavy hitters and returns the recall of the top 8.

    pure-ldp's local hashing enumerates all prefixes of each length, which is infeasible for 32
    bits. So its oracle here is its count-mean sketch, which estimates only the candidates.
    """
    from pure_ldp.heavy_hitters import PEMClient, PEMServer

    numbers = np.random.default_rng(workloads.DATA_SEED).integers(2**32, size=workloads.SYMBOLS)
    keys = [f"{number:0{KEY_BITS}b}" for number in numbers]
    samples = [keys[sample] for sample in workloads.draw_survey_samples(players)]
    oracle_server = oracles.CMSServer(epsilon, 16, SKETCH_WIDTH)
    oracle_client = oracles.CMSClient(epsilon, oracle_server.get_hash_funcs(), SKETCH_WIDTH)
    client = PEMClient(epsilon, 0, KEY_BITS, 8, fo_client=oracle_client)
    server = PEMServer(epsilon, 0, KEY_BITS, 8, fo_server=oracle_server)

    def run_survey() -> float:
        for sample in samples:
            server.aggregate(client.privatise(sample))
        found, _ = server.find_heavy_hitters(k=CANDIDATE_COUNT)
        return len(set(found[:8]) & set(keys[:8])) / 8

    return run_survey


def time_survey(players: int, epsilon: float, mechanism: str) -> tuple[float, float, float]:
    """Return the seconds by the wall clock, the CPU seconds and the quality."""
    random.seed(workloads.BATCH_SEED)
    np.random.seed(workloads.BATCH_SEED)  # noqa: NPY002 - pure-ldp uses the global generator
    if mechanism == "prefix-extension":
        run_survey = prepare_prefix_extension(players, epsilon)
    else:
        run_survey = prepare_oracle(players, epsilon, mechanism)
    start, cpu_start = time.perf_counter(), time.process_time()
    quality = run_survey()
    return time.perf_counter() - start, time.process_time() - cpu_start, quality


def main(players: int, epsilon: float, mechanism: str = "direct") -> dict:
    _, baseline_cpu_seconds, _ = time_survey(BASELINE_PLAYERS, epsilon, mechanism)
    seconds, cpu_seconds, quality = time_survey(players, epsilon, mechanism)
    return {
        "rate": players / seconds,
        "cpu_rate": (players - BASELINE_PLAYERS) / (cpu_seconds - baseline_cpu_seconds),
        "quality": quality,
        "version": version("pure-ldp"),
    }


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]), float(sys.argv[2]), *sys.argv[3:])))
