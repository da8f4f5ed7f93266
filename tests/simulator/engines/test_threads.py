"""Runs may overlap in different threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sklearn.cluster  # noqa: F401 - loads an OpenMP runtime, whose limit is thread-local
from threadpoolctl import threadpool_info

from simulator import run


def get_pool_sizes():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}


def test_overlapping_runs_use_one_blas_thread_and_restore_limits():
    """The run that starts first also ends first, so the limits cannot be restored as a stack."""
    run("send-sample", n=4, players=4)
    original_sizes, sizes_during_second_run = get_pool_sizes(), []
    if set(original_sizes.values()) == {1}:
        pytest.skip("needs BLAS with more than one thread")
    second_started, first_finished = threading.Event(), threading.Event()

    def wait_for_first_run(*progress):
        second_started.set()
        assert first_finished.wait(60)
        sizes_during_second_run.extend(get_pool_sizes().values())

    with ThreadPoolExecutor(1) as executor:
        futures = []

        def start_second_run(*progress):
            if not futures:
                settings = {"n": 4, "players": 4, "progress": wait_for_first_run}
                futures.append(executor.submit(run, "send-sample", **settings))
            assert second_started.wait(60)

        run("send-sample", n=4, players=4, progress=start_second_run)
        first_finished.set()
        assert futures[0].result().bits.up == 8
        assert set(sizes_during_second_run) == {1}
        assert get_pool_sizes() == original_sizes


def test_results_in_threads_equal_sequential_results():
    def run_trial(index):
        name = ("send-sample", "hashing", "sgd", "ef21")[index % 4]
        return run(name, trial=index, rounds=5).to_dict()

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(run_trial, range(16))) == list(map(run_trial, range(16)))
