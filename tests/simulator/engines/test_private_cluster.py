"""`--ray` uses loopback only, and removes its processes and files."""

import contextlib
import json
import ntpath
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

from simulator.engines.ray.cluster import configure_private_cluster

pytestmark = pytest.mark.ray

# Loopback also gets a documentation address and the default route. Ray would take that address
# for the machine's outward one, and still no packet can leave.
NAMESPACE = [
    *("unshare", "--map-root-user", "--net", "sh", "-c"),
    "ip link set lo up && ip addr add 192.0.2.1/32 dev lo"
    ' && ip route add default dev lo src 192.0.2.1 && exec "$@"',
    "sh",
]


def test_cluster_listens_on_loopback_and_makes_no_requests(tmp_path):
    has_namespace = shutil.which("unshare") and subprocess.run([*NAMESPACE, "true"]).returncode == 0
    probe = [sys.executable, str(Path(__file__).with_name("privacy_probe.py"))]
    stdout = subprocess.check_output(
        [*NAMESPACE, *probe] if has_namespace else probe, env=os.environ | {"HOME": str(tmp_path)}
    )
    report = json.loads(stdout.splitlines()[-1])
    assert report["bits"] == 20
    assert report["requests"] == ["GET http://control.invalid/ HTTP/1.1"]
    assert len(report["listening"]) > 5
    assert {*report["listening"], *report["peers"]} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert (report["home"], report["token_required"]) == (str(tmp_path), True)
    assert report["changed_variables"] == []
    assert [path.name for path in tmp_path.iterdir() if path.name != ".cache"] == []


def record_descendants(process, directory_by_process):
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            directory_by_process[child] = child.environ().get("TMPDIR") or directory_by_process.get(
                child
            )


def test_success_and_interrupt_remove_processes_and_files(spawn, tmp_path):
    long_directory = tmp_path / ("x" * 120)
    long_directory.mkdir()
    runs = [
        spawn("run send-sample n=4 players=9 --ray --actors 1 --json", TMPDIR=str(long_directory)),
        spawn("run gd rounds=1e9 --ray --actors 1"),
    ]
    directory_by_process = {}
    while runs[0].poll() is None:
        for process in runs:
            record_descendants(process, directory_by_process)
        time.sleep(0.3)
    os.killpg(runs[1].pid, signal.SIGINT)  # As a terminal does.
    outputs = [process.communicate(timeout=120) for process in runs]
    assert [process.returncode for process in runs] == [0, 130], outputs
    assert json.loads(outputs[0][0])["bits"]["up"] == 18
    assert not any("Traceback" in err for _, err in outputs)
    directories = {path for path in directory_by_process.values() if path and "bittally-" in path}
    assert len(directories) == 2
    assert [path for path in directories if os.path.exists(path)] == []
    assert list(long_directory.iterdir()) == []
    survivors = psutil.wait_procs(list(directory_by_process), timeout=2)[1]
    assert [p.cmdline() for p in survivors if p.status() != psutil.STATUS_ZOMBIE] == []


def test_bootstrap_file_is_found_by_posix_and_windows_home_rules(monkeypatch):
    monkeypatch.setenv("USERPROFILE", "C:/Users/name")
    with configure_private_cluster() as (_, variables), mock.patch.dict(os.environ, variables):
        for expand_user in (os.path.expanduser, ntpath.expanduser):
            assert Path(expand_user("~/ray_bootstrap_config.yaml")).is_file()
