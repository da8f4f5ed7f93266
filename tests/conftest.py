import json
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from simulator import Coins
from simulator.cli.main import execute

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

COMMAND = [sys.executable, "-c", "from simulator.cli.main import main; main()"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send each file to one xdist worker, so that its fixtures are built once.

    The Ray tests form one group, so that they never run two clusters in different workers.
    """
    for item in items:
        group = "ray" if item.get_closest_marker("ray") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_addoption(parser):
    parser.addoption(
        "--base-seed", type=int, default=0, help="shift every seed, and run the statistical tests"
    )


def pytest_configure(config):
    """Shift the seeds of this process, to show that no statistical test depends on its own."""
    if not (base_seed := config.getoption("--base-seed")):
        return
    config.option.markexpr = config.option.markexpr or "statistical"
    from_seed, default_rng = Coins.from_seed, np.random.default_rng
    offset = base_seed * 10**6
    Coins.from_seed = staticmethod(lambda seed, *labels: from_seed(seed + offset, *labels))
    np.random.default_rng = lambda seed=None: default_rng(
        seed + offset if isinstance(seed, int) else seed
    )


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            execute(line.split() if isinstance(line, str) else line)
        return Finished(stopped.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def spawn(tmp_path):
    """Starts the command in a process and session of its own, in an empty folder."""
    started = []

    def start(line, **environment):
        started.append(
            subprocess.Popen(
                [*COMMAND, *line.split()],
                cwd=tmp_path,
                env=os.environ | environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate(timeout=120)
