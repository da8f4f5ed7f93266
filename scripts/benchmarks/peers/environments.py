"""Run each peer in a virtual environment of its own, so that none is a dependency of bittally."""

import fcntl
import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


class PeerError(RuntimeError):
    """A peer could not be installed, isolated or run."""


@dataclass(frozen=True)
class Peer:
    script: str
    starts_ray: bool = False
    # Installed after the pins and without build isolation, because its setup.py imports them.
    source_package: str | None = None


PEERS = {
    "pure-ldp": Peer("pure_ldp_survey.py"),
    "fedjax": Peer("fedjax_sgd.py"),
    "pfl": Peer("pfl_sgd.py"),
    "srrcomp": Peer("srrcomp_eden.py", source_package="srrcomp==0.1.3"),
    "flower": Peer("flower_sgd.py", starts_ray=True),
}


def run_peer(name: str, *args: object, script: str = "", python: str | None = None) -> dict:
    """Run a peer's script and return its `rate`, `quality` and `version`.

    pure-ldp takes the number of players and epsilon; the others take the number of rounds.
    `script` replaces the peer's usual one, and `python` its environment.
    """
    if name not in PEERS:
        raise PeerError(f"There is no peer {name!r}. Choose from {', '.join(PEERS)}.")
    peer = PEERS[name]
    isolation = _get_loopback_prefix() if peer.starts_ray else []
    command = [
        *isolation,
        python or create_environment(name),
        HERE / (script or peer.script),
        *args,
    ]
    # Under /tmp whatever TMPDIR says, since Ray's socket paths must fit in 107 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        variables = (
            _create_private_ray_variables(Path(scratch)) if peer.starts_ray else dict(os.environ)
        )
        variables["PYTHONPATH"] = str(HERE.parent)
        output = _capture_output(command, f"{name} failed", env=variables, cwd=scratch)
    # Peers log to standard output too.
    results = [line for line in output.splitlines() if line.startswith('{"rate"')]
    if not results:
        raise PeerError(f"{name} printed no result:\n{output[-2000:]}")
    return json.loads(results[-1])


def create_environment(name: str) -> Path:
    """The Python of a peer's environment, which is built on first use and when its pins change."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache.absolute() / "bittally-peers" / name
    python = directory / "bin" / "python"
    pins, installed = HERE / "requirements" / f"{name}.txt", directory / "installed.txt"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # `venv --clear` would delete a concurrent install.
        if python.exists() and installed.exists() and installed.read_text() == pins.read_text():
            return python
        print(f"Installing {name} in {directory}", file=sys.stderr)
        failure = f"Could not install {name}"
        _capture_output([sys.executable, "-m", "venv", "--clear", directory], failure)
        _capture_output([python, "-m", "pip", "install", "--requirement", pins], failure)
        if package := PEERS[name].source_package:
            options = ["--no-build-isolation", "--no-deps"]
            _capture_output([python, "-m", "pip", "install", *options, package], failure)
        # Written last, so that an interrupted install is done again.
        installed.write_text(pins.read_text())
    return python


def _get_loopback_prefix() -> list[str]:
    """A command prefix that runs the rest in a new network namespace, with loopback alone."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = ["unshare", *as_root, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    _capture_output(
        [*prefix, "true"],
        "Refusing to let a peer start Ray without a loopback-only network namespace. That needs "
        "Linux, the programs unshare and ip, and either root or unprivileged user namespaces",
    )
    return prefix


def _create_private_ray_variables(scratch: Path) -> dict[str, str]:
    """Environment variables that turn off what Ray and Flower send out by default."""
    # Ray queries cloud metadata addresses unless it finds this file in the home folder.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "FLWR_"))
    }
    return inherited | {
        "HOME": str(scratch),
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds to loopback, on Linux too.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "BITTALLY_PEER_ISOLATED": "1",
    }


def _capture_output(command: list, failure: str, **options) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, **options)
    except OSError as error:
        raise PeerError(f"{failure}: {error}") from error
    if done.returncode:
        raise PeerError(f"{failure}.\n$ {shlex.join(words)}\n{done.stderr[-4000:]}")
    return done.stdout
