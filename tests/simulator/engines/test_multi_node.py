"""A real cluster of three nodes on loopback, joined by its address."""

import contextlib
import importlib.util
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import psutil
import pytest

from simulator import InputError, RayEngine, configure, cost, run, sweep
from simulator.engines.monitor import Monitor
from simulator.engines.ray.cluster import configure_private_cluster
from simulator.engines.ray.versions import get_package_versions
from simulator.runs.result import to_json_value

pytestmark = pytest.mark.ray
STRATEGIES = Path(__file__).with_name("strategies.py")
FAST_FAILURE_DETECTION = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}


@pytest.fixture(scope="module")
def node_directory(tmp_path_factory):
    """The working directory of the nodes, which is not the driver's."""
    return tmp_path_factory.mktemp("node")


@pytest.fixture(scope="module")
def cluster(node_directory):
    with configure_private_cluster() as (directory, start_variables):
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        (directory / "ray").mkdir()  # Where Cluster writes its address.

        def start_node(**options):
            with mock.patch.dict(os.environ, start_variables), contextlib.chdir(node_directory):
                return nodes.add_node(object_store_memory=80 * 2**20, **options)

        nodes.start_node = start_node
        try:
            start_node(
                num_cpus=0,
                include_dashboard=False,
                temp_dir=str(directory),
                _system_config=FAST_FAILURE_DETECTION,
            )
            for _ in range(2):
                start_node(num_cpus=1)
            yield nodes
        finally:
            ray_processes = find_processes(directory)
            nodes.shutdown()
            for process in psutil.wait_procs(ray_processes, timeout=0)[1]:
                process.kill()


def find_processes(directory):
    """The descendants of this process whose command line names `directory`."""
    children = psutil.Process().children(recursive=True)
    return [process for process in children if str(directory) in get_command_line(process)]


def get_command_line(process):
    try:
        return str(process.cmdline())
    except psutil.Error:
        return ""


def test_actors_use_all_nodes_without_shared_files_and_exit(cluster, tmp_path):
    (tmp_path / "helper.py").write_text("WIDTH = 9")
    (tmp_path / "counts.txt").write_text("a 1\nb 3\n")
    (tmp_path / "mine.py").write_text(
        "from protocols.learning.send_sample import SendSample, codes\n"
        "class Mine(SendSample):\n"
        "    def code(self, task):\n"
        "        import helper\n"
        "        return codes.UInt(helper.WIDTH)\n"
        "    def message(self, task, player):\n"
        "        return player.sample\n"
    )
    experiment = configure(f"{tmp_path}/mine.py:Mine", source=tmp_path / "counts.txt", players=40)
    expected, job = run(experiment), experiment.create_job()
    for file in tmp_path.iterdir():
        file.unlink()
    with RayEngine(address=cluster.address) as engine:
        outcome = engine.run(job, Monitor()).outcome
        ids = run(f"{STRATEGIES}:ReportProcessIds", n=9, players=4, engine=engine).output
    assert (outcome.ledger.bits.up, outcome.answer.tolist()) == (360, expected.output.tolist())
    assert len(set(ids[5:])) == 2
    actors = [psutil.Process(int(pid)) for pid in set(ids[:5]) if psutil.pid_exists(int(pid))]
    survivors = psutil.wait_procs(actors, timeout=20)[1]
    assert [actor for actor in survivors if actor.status() != psutil.STATUS_ZOMBIE] == []
    assert cluster.remaining_processes_alive()


def write_input_files(directory, seed):
    directory.mkdir(exist_ok=True)
    generator = np.random.default_rng(seed)
    np.savetxt(directory / "table.csv", generator.normal(size=(40, 3)), delimiter=",")
    np.savetxt(directory / "bits.csv", generator.integers(2, size=(60, 4)), "%d", delimiter=",")
    words = generator.choice(list("abcd"), (30, 6), p=generator.dirichlet([3] * 4))
    np.savetxt(directory / "words.txt", words, "%s")
    np.savetxt(directory / "sites.csv", words[:, :2], "%s", ",", header="word,site", comments="")
    (directory / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self):\n"
        "        super().__init__(2, 1)\n"
        "    def forward(self, rows):\n"
        f"        return super().forward(rows) / {seed}\n"
    )


def list_file_experiments(directory):
    """A protocol of every family that reads a file, by relative, parent and absolute paths."""
    regression = {"players": 2, "rounds": 3, "until": 1e-9}
    sites = {"source": "sites.csv", "source.column": "word", "split_by": "site"}
    reference = {"source": "words.txt", "reference": directory / "words.txt", "players": 50}
    network = {"data": "table.csv", "model": "net.py:Net", "until_metric": "objective"}
    return [
        *[("gd", network | regression)] * bool(importlib.util.find_spec("torch")),
        ("pooled-histogram", sites),
        ("heavy-hitters", {"source": "words.txt", "top": 2, "players": 200}),
        ("identity-test", reference),
        ("closeness-test", reference),
        ("compressed-mean", {"source": directory / "table.csv", "compressor": "float16"}),
        ("gd", {"data": "../table.csv", "test_data": directory / "table.csv", **regression}),
        ("gd", {"data": "longley", **regression}),
        ("send-sample", {"source": directory / "words.txt", "players": 50}),
        ("tv-test", {"source": "words.txt", "players": 50}),
        ("mixture", {"source": "words.txt", "players": 30}),
        ("coins", {"source": "bits.csv", "players": 60}),
        ("junta-learn", {"source": "bits.csv", "k": 1, "players": 50}),
        ("junta-test", {"source": "bits.csv", "k": 1, "players": 50}),
        ("active-send-all", {"points": "table.csv", "players": 2}),
    ]


def test_commands_read_driver_files_in_every_family(cluster, node_directory, tmp_path, monkeypatch):
    """The nodes have other files of the same names. The driver's are hidden while nodes work."""
    driver_directory = tmp_path / "driver"
    write_input_files(node_directory, seed=1)
    (node_directory / "longley").write_bytes((node_directory / "table.csv").read_bytes())
    write_input_files(driver_directory, seed=2)
    write_input_files(driver_directory / "work", seed=3)
    monkeypatch.chdir(driver_directory / "work")
    experiments = list_file_experiments(driver_directory)

    def run_commands(name, settings, engine=None):
        result = run(name, engine=engine, **settings)
        executor = {"jobs": 1, "cluster": engine}
        [trial] = sweep(name, trials=1, **settings, **executor).trials
        assert trial.error is None
        values = [result.output, result.metrics, result.bits, trial]
        if result.succeeded is not None:
            return to_json_value([*values, cost(name, trials=10, **settings, **executor).to_dict()])
        with pytest.raises(InputError, match="A file has no ground truth"):
            cost(name, trials=10, **settings, **executor)
        return to_json_value(values)

    expected = [run_commands(*experiment) for experiment in experiments]
    with RayEngine(address=cluster.address) as engine:
        submit, run_job = engine.submit, engine.run

        def submit_without_shared_files(*arguments):
            with hide_path(driver_directory):
                wait([future := submit(*arguments)], 120)
            return future

        monkeypatch.setattr(engine, "submit", submit_without_shared_files)
        monkeypatch.setattr(engine, "run", hide_path(driver_directory)(run_job))
        assert [run_commands(*experiment, engine) for experiment in experiments] == expected
        directory = submit(tempfile.gettempdir).result()
        assert len(list(Path(directory).glob("bittally-inputs-*"))) == 1
    assert list(Path(directory).glob("bittally-inputs-*")) == []


@contextlib.contextmanager
def hide_path(path):
    hidden_path = path.rename(path.with_suffix(".hidden"))
    try:
        yield
    finally:
        hidden_path.rename(path)


def test_node_with_different_versions_is_rejected(cluster, monkeypatch):
    monkeypatch.setitem(get_package_versions(), "numpy", "0.1")
    with RayEngine(1, address=cluster.address) as engine:
        for function, executor in ((run, "engine"), (sweep, "cluster"), (cost, "cluster")):
            with pytest.raises(InputError, match="Install the same versions"):
                function("send-sample", n=4, **{executor: engine})


def test_ray_version_mismatch_is_rejected_with_hint(cluster, monkeypatch):
    monkeypatch.setattr("ray.__version__", "2.0.0")
    with pytest.raises(InputError, match="Install the cluster's versions"):
        RayEngine(address=cluster.address).__enter__()


def test_private_cluster_inside_job_on_token_cluster_leaves_process_unchanged(cluster, monkeypatch):
    """One cluster serves all these checks, since each start takes seconds."""
    job_config = {"runtime_env": {"working_dir": "gcs://_ray_pkg_0.zip"}, "metadata": {}}

    def get_process_state():
        return dict(os.environ), signal.getsignal(signal.SIGTERM), sys.excepthook, [*sys.path]

    with RayEngine(address=cluster.address) as engine:
        assert engine.cores == 2
    with monkeypatch.context() as patch, restrict_to_one_cpu() as cpu_count:
        patch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(job_config))
        patch.setenv("RAY_ADDRESS", cluster.address)
        patch.delenv("PYTHONBREAKPOINT", raising=False)
        original_state = get_process_state()
        with pytest.raises(ZeroDivisionError), RayEngine() as engine:
            assert engine.cores == cpu_count
            assert "PYTHONBREAKPOINT" not in os.environ
            directory = engine.submit(os.getenv, "TMPDIR").result(120)
            assert os.path.isdir(directory)
            private_processes = find_processes(directory)
            raise ZeroDivisionError
        assert get_process_state() == original_state
        assert not os.path.exists(directory)
        assert len(private_processes) > 2
        survivors = psutil.wait_procs(private_processes, timeout=2)[1]
        assert [p.cmdline() for p in survivors if p.status() != psutil.STATUS_ZOMBIE] == []
    with RayEngine(address=cluster.address) as engine:
        assert engine.cores == 2


@contextlib.contextmanager
def restrict_to_one_cpu():
    """Yields the number of usable CPUs, which is 1 where the platform has affinity masks."""
    if not hasattr(os, "sched_setaffinity"):
        yield joblib.cpu_count()
        return
    original_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(original_cpus)})
    try:
        yield 1
    finally:
        os.sched_setaffinity(0, original_cpus)


def test_connection_outlives_its_engine_while_other_thread_uses_it(cluster):
    has_entered, is_owner_leaving = threading.Event(), threading.Event()

    def run_on_second_engine():
        with RayEngine(1) as engine:
            has_entered.set()
            assert is_owner_leaving.wait(120)
            return engine.submit(abs, -18).result(120)

    with ThreadPoolExecutor(1) as executor, RayEngine(address=cluster.address):
        future = executor.submit(run_on_second_engine)
        assert has_entered.wait(120)
        is_owner_leaving.set()
    assert future.result() == 18
    assert not sys.modules["ray"].is_initialized()


def kill_node(cluster, node):
    """Returns the node's worker processes, which would outlive its raylet by a second."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    processes = raylet.children(recursive=True)
    cluster.remove_node(node, allow_graceful=False)
    for process in psutil.wait_procs(processes, timeout=0)[1]:
        process.kill()
    return processes


def wait_until_equal(get_value, expected):
    deadline = time.monotonic() + 60
    while (value := get_value()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert value == expected


def count_demanded_cpus(cluster):
    """The CPUs of the queued tasks, from the cluster state that Ray's autoscaler reads."""
    from ray._raylet import GcsClient
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    requests = get_cluster_resource_state(GcsClient(cluster.address)).pending_resource_requests
    return sum(item.count * item.request.resources_bundle["CPU"] for item in requests)


def test_studies_create_demand_and_follow_added_and_removed_node(cluster, tmp_path):
    """Trials block until a file exists, and each process that starts one creates its own file."""
    (tmp_path / "started").mkdir()
    (tmp_path / "mine.py").write_text(
        "import os, pathlib, time\n"
        "from protocols.learning.send_sample import SendSample\n"
        "class Mine(SendSample):\n"
        "    def decide(self, task, inbox):\n"
        f"        directory = pathlib.Path({str(tmp_path)!r})\n"
        "        (directory / 'started' / str(os.getpid())).touch()\n"
        "        while (directory / 'blocked').exists():\n"
        "            time.sleep(0.05)\n"
        "        return super().decide(task, inbox)\n"
    )
    protocol, settings = f"{tmp_path}/mine.py:Mine", {"n": 4, "source": "uniform", "trials": 12}

    def run_sweep(**executor):
        return to_json_value(sweep(protocol, **settings, **executor).trials)

    def run_cost(**executor):
        players = list(range(50, 56))  # Each grid point starts with a single trial.
        return cost(protocol, players=players, **settings, **executor).to_dict()

    def count_submitted_running_and_queued_calls():
        """Ray's count of the demand is approximate, so it is capped at that of a doubling."""
        running_count = len(list((tmp_path / "started").iterdir()))
        demand = min(count_demanded_cpus(cluster), engine.cores)
        return engine.submit.call_count, running_count, demand

    expected = [run_sweep(jobs=1), run_cost(jobs=1)]
    (tmp_path / "started" / str(os.getpid())).unlink()
    (tmp_path / "blocked").touch()
    with ThreadPoolExecutor(2) as executor, RayEngine(address=cluster.address) as engine:
        engine.submit = mock.Mock(wraps=engine.submit)
        futures = [executor.submit(function, cluster=engine) for function in (run_sweep, run_cost)]
        try:
            # Each study submits two calls per core, and one call per core runs.
            wait_until_equal(count_submitted_running_and_queued_calls, (8, 2, 2))
            node = cluster.start_node(num_cpus=1)
            wait_until_equal(count_submitted_running_and_queued_calls, (12, 3, 3))
            kill_node(cluster, node)
            wait_until_equal(lambda: engine.cores, 2)
        finally:
            (tmp_path / "blocked").unlink()
        assert [future.result(120) for future in futures] == expected


def test_node_failure_preserves_result(cluster):
    killed_processes = []

    def remove_node_in_round_10(round_, reply_count, request_count):
        if round_ == 10 and not killed_processes:
            killed_processes.extend(kill_node(cluster, next(iter(cluster.worker_nodes))))

    settings = {"rounds": 20, "until": 1e-300}
    with RayEngine(address=cluster.address, save_every=0) as engine:
        recovered_result = run(
            "scaffold", engine=engine, progress=remove_node_in_round_10, **settings
        )
    baseline_result = run("scaffold", **settings)
    assert recovered_result.recoveries >= 1
    assert (recovered_result.to_dict()["output"], recovered_result.bits) == (
        baseline_result.to_dict()["output"],
        baseline_result.bits,
    )


def test_unreachable_address_is_rejected_with_hint(cli):
    with socket.socket() as reserved:  # Bound and not listening, so connections are refused.
        reserved.bind(("127.0.0.1", 0))
        finished = cli(f"run send-sample --address 127.0.0.1:{reserved.getsockname()[1]}")
    assert finished.status == 2
    assert "ray status" in finished.err
