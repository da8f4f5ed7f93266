"""Runs `run`, `check`, `cost` and `sweep` on read-only installs, as a user without a home.

    python scripts/reproduce/environments.py [--ray]

Needs Linux. Started as root, the commands run under a user ID that has no passwd entry, and one
more scenario mounts a full disk for Numba's cache. Every output must equal that of the same
install while it is writable.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
USER_ID = 54321
IS_ROOT = os.geteuid() == 0
DROP_PRIVILEGES = (
    ["setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups"] if IS_ROOT else []
)
# In a private mount namespace: mounts 64 kB on $1, fills it, and runs the other arguments.
MOUNT_FULL_DISK = [
    *("unshare", "--mount", "sh", "-c"),
    'mount -t tmpfs -o size=64k,mode=777 tmpfs "$1" && head -c 64k /dev/zero >"$1/fill"'
    ' && shift && exec "$@"',
    "sh",
]
STRATEGY = """
import numpy as np
from numba import njit
from simulator import Survey, codes, jit_compile
import helper

@njit(cache=True)
def get_width(n):
    return int(np.ceil(np.log2(n))) + helper.EXTRA_BITS

@jit_compile
def normalize(counts):
    return counts / counts.sum()

class Mine(Survey):
    def code(self, task):
        return codes.UInt(get_width(task.n))

    def message(self, task, player):
        return player.sample

    def decide(self, task, inbox):
        return normalize(inbox.counts(task.n))
"""
# A class in `__main__` makes bittally examine every module that the script imports.
SCRIPT = (
    STRATEGY
    + """
from simulator import check, sweep
from simulator.config import user_code
assert list(user_code.collect_sources([Mine])) == ["helper"]
check(Mine, n=8, players=40)
print([trial.bits_up for trial in sweep(Mine, n=8, players=40, trials=2, jobs=2).trials])
"""
)


def get_commands(strategy_directory, include_ray):
    main = ["-c", "from simulator.cli.main import main; main()"]
    strategy = f"{strategy_directory}/mine.py:Mine"
    commands = {
        "run": [*main, "run", strategy, "n=8", "players=40", "--json"],
        "check": [*main, "check", strategy, "n=8", "players=40"],
        "cost": [*main, "cost", strategy, "n=8", "eps=0.5", "delta=0.2", "source=zipf", "--json"],
        "sweep": [*main, "sweep", strategy, "n=8,16", "players=40", "--trials", "4"],
        "script": [f"{strategy_directory}/script.py"],
    }
    return commands | ({"run --ray": [*commands["run"], "--ray"]} if include_ray else {})


def find_interpreter():
    """A Python of this version that the unprivileged user may execute."""
    for path in (os.path.realpath(sys.executable), f"/usr/bin/python3.{sys.version_info.minor}"):
        if subprocess.run([*DROP_PRIVILEGES, "test", "-x", path]).returncode == 0:
            return path
    sys.exit(f"User {USER_ID} cannot execute {sys.executable}. Use a system-wide Python.")


def remove_engine_fields(document):
    return {key: value for key, value in document.items() if key != "transport_bytes"}


def run_commands(name, launcher, environment, commands, directory, expected_outputs=None):
    """Run each command in an empty directory, and return the outputs by command name."""
    directory = Path(tempfile.mkdtemp(dir=directory))
    directory.chmod(0o777)
    outputs = {}
    for command_name, arguments in commands.items():
        start_time = time.monotonic()
        process = subprocess.run(
            [*launcher, *arguments], env=environment, cwd=directory, capture_output=True, text=True
        )
        output = process.stdout
        if process.returncode == 0 and "--json" in arguments:
            output = json.loads(output, object_hook=remove_engine_fields)
        outputs[command_name] = output
        is_equal = expected_outputs is None or output == expected_outputs[command_name]
        if process.returncode or not is_equal:
            sys.exit(
                f"{name}, {command_name}: exit {process.returncode}\n{output}\n{process.stderr}"
            )
        print(f"{name:<12}{command_name:<11}ok {time.monotonic() - start_time:6.1f} s", flush=True)
    return outputs


def run_scenarios(directory, include_ray):
    python, install = find_interpreter(), directory / "install"
    subprocess.run([python, "-m", "venv", "--without-pip", install / "env"], check=True)
    [site_directory] = install.glob("env/lib/python*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--target", site_directory, ROOT], check=True)
    files = {"mine.py": STRATEGY, "script.py": SCRIPT, "helper.py": "EXTRA_BITS = 1"}
    for name, text in files.items():
        (install / name).write_text(text, "utf-8")
    commands = get_commands(install, include_ray)
    variables = {"PATH": os.defpath, "NUMBA_CACHE_DIR": str(directory / "cache")}
    expected = run_commands(
        "writable", [install / "env/bin/python"], variables, commands, directory
    )
    subprocess.run(["chmod", "-R", "a+rX,a-w", install], check=True)

    def run_scenario(name, launcher, **extra_variables):
        temporary_directory = Path(tempfile.mkdtemp(dir=directory))  # So the cache starts empty.
        temporary_directory.chmod(0o1777)
        variables = {"PATH": os.defpath + ":/usr/sbin", "TMPDIR": str(temporary_directory)}
        variables |= {} if IS_ROOT else {"HOME": str(install)}
        run_commands(name, launcher, variables | extra_variables, commands, directory, expected)

    launcher = [*DROP_PRIVILEGES, install / "env/bin/python"]
    run_scenario("read-only", launcher)
    if IS_ROOT:
        cache = directory / "full-disk"
        cache.mkdir()
        run_scenario("full disk", [*MOUNT_FULL_DISK, cache, *launcher], NUMBA_CACHE_DIR=str(cache))
    for path in (install, site_directory, site_directory.parent):
        path.chmod(0o755)
    libraries = site_directory.rename(install / "libraries")
    for path in (install, libraries):
        path.chmod(0o555)
    run_scenario("PYTHONPATH", launcher, PYTHONPATH=str(libraries), HOME="/")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true", help="also run on a private Ray cluster")
    include_ray = parser.parse_args().ray
    with tempfile.TemporaryDirectory() as directory_name:
        os.chmod(directory_name, 0o755)
        run_scenarios(Path(directory_name), include_ray)
