"""The scheduling of calls on a cluster, with a stand-in whose calls the test completes."""

import queue
import threading
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import pytest

from simulator import cost
from simulator.studies.workers import WorkerDiedError, Workers

TIMEOUT_SECONDS = 60


class ManualCluster:
    def __init__(self, cores):
        self.cores, self.futures = cores, queue.Queue()

    def share_files(self, files):
        raise AssertionError("These calls name no files.")

    def submit(self, function, *arguments):
        self.futures.put(future := Future())
        return future

    def take_futures(self, count):
        """The next `count` submitted calls, after checking that no further call follows."""
        futures = [self.futures.get(timeout=TIMEOUT_SECONDS) for _ in range(count)]
        with pytest.raises(queue.Empty):
            self.futures.get(timeout=0.05)
        return futures


@pytest.fixture(autouse=True)
def shorten_poll_interval(monkeypatch):
    monkeypatch.setattr("simulator.studies.workers._POLL_SECONDS", 0.005)


def start_thread(function):
    """A future of `function()`, in a daemon thread so that a failed test cannot block the exit."""
    future = Future()

    def run_function():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


def complete_futures(futures):
    for future in futures:
        future.set_result(None)


def count_results(workers, call_count):
    return len(list(workers.map(abs, [(index,) for index in range(call_count)], [])))


def test_pending_calls_are_twice_the_current_cores():
    cluster = ManualCluster(cores=1)
    result = start_thread(lambda: count_results(Workers(None, cluster), 10))
    futures = cluster.take_futures(2)
    cluster.cores = 4
    futures += cluster.take_futures(6)
    cluster.cores = 1
    cluster.take_futures(0)
    complete_futures(futures[:7])
    complete_futures([futures[7], *cluster.take_futures(1)])
    complete_futures(cluster.take_futures(1))
    assert result.result(TIMEOUT_SECONDS) == 10


@pytest.mark.parametrize("cores", [1, 100])
def test_jobs_is_the_number_of_pending_calls_of_all_interleaved_functions(cores):
    cluster = ManualCluster(cores)
    workers = Workers(3, cluster)
    result = start_thread(lambda: workers.run_interleaved([lambda: count_results(workers, 1)] * 5))
    complete_futures(cluster.take_futures(3))
    complete_futures(cluster.take_futures(2))
    assert result.result(TIMEOUT_SECONDS) == [1] * 5


def test_lost_call_is_reported_after_the_other_calls():
    cluster, values = ManualCluster(cores=1), []
    results = Workers(None, cluster).map(abs, [(0,), (1,), (2,)], [])
    result = start_thread(lambda: values.extend(arguments[0] for arguments, _ in results))
    lost_future, future = cluster.take_futures(2)
    lost_future.set_exception(BrokenExecutor())
    complete_futures([future, *cluster.take_futures(1)])
    assert isinstance(result.exception(TIMEOUT_SECONDS), WorkerDiedError)
    assert sorted(values) == [1, 2]


def test_error_cancels_interleaved_functions_that_still_wait():
    cluster = ManualCluster(cores=1)
    workers = Workers(None, cluster)

    def fail_after_call():
        count_results(workers, 1)
        raise ZeroDivisionError

    functions = [fail_after_call, lambda: count_results(workers, 1)]
    result = start_thread(lambda: workers.run_interleaved(functions))
    cluster.take_futures(2)[0].set_result(None)
    assert isinstance(result.exception(TIMEOUT_SECONDS), ZeroDivisionError)


def test_interleaved_cost_grid_equals_the_sequential_one():
    settings = {"n": [4, 8, 16], "eps": 0.5, "delta": 0.2, "source": "uniform", "trials": 10}
    descriptions = []
    with ThreadPoolExecutor(1) as cluster:
        cluster.cores, cluster.share_files = 8, None
        costs = cost(
            "send-sample",
            cluster=cluster,
            progress=lambda description, seconds: descriptions.append(description[0]),
            **settings,
        )
    assert costs.to_dict() == cost("send-sample", jobs=1, **settings).to_dict()
    last_index = len(descriptions) - descriptions[::-1].index("1")
    assert {"2", "3"} <= set(descriptions[:last_index])
