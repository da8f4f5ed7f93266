"""Worker processes end with their parent, and with their `with` block after an interrupt."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from simulator.studies.workers import Workers

SCRIPT = """
import os, sys
from simulator.studies.workers import Workers
workers = Workers(1)
print(workers.submit(os.getpid).result(), flush=True)
sys.stdin.read()
"""


def test_worker_exits_after_parent_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        try:
            parent.communicate(timeout=60)  # Returns when the worker has closed the shared pipes.
        except subprocess.TimeoutExpired:
            worker.kill()
            raise
    assert not is_alive(worker)


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_interrupt_with_undispatched_calls_kills_workers():
    """The pool dispatches only `2 * size + 1` calls, so some of these are still queued at exit."""
    previous_children = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.start()
        worker = psutil.Process(workers.submit(os.getpid).result())
        for _ in range(9):
            workers.submit(time.sleep, 30)

        def generate_calls():
            yield (30,)
            raise KeyboardInterrupt

        list(workers.map(time.sleep, generate_calls(), []))
    was_alive = is_alive(worker)
    for process in set(multiprocessing.active_children()) - previous_children:
        os.kill(process.pid, signal.SIGKILL)
    assert not was_alive


def test_interrupt_during_worker_start_is_delivered_after_it(monkeypatch):
    from joblib.externals.loky.backend.process import LokyProcess

    start_process, processes = LokyProcess.start, []

    def start_and_interrupt(process):
        start_process(process)
        processes.append(psutil.Process(process.pid))
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(LokyProcess, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.submit(time.sleep, 30)
    assert [is_alive(process) for process in processes] == [False, False]


def test_starting_worker_ignores_interrupt():
    with Workers(1) as workers:
        previous_children = multiprocessing.active_children()
        future = workers.submit(os.getpid)
        [worker] = set(multiprocessing.active_children()) - set(previous_children)
        os.kill(worker.pid, signal.SIGINT)
        assert future.result(60) == worker.pid
