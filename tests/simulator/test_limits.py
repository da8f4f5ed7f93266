"""Work that cannot fit in memory is rejected with its estimate."""

import subprocess
import sys

import psutil
import pytest

from simulator import InputError, limits

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs cgroups and RLIMIT_AS")


@pytest.fixture
def set_cgroup_files(tmp_path, monkeypatch):
    def write_files(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(limits, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    return write_files


def test_allocation_above_physical_memory_is_rejected_with_estimate(set_cgroup_files):
    limits.require_memory(10**8, "Data", "Lower rows=.")
    with pytest.raises(InputError) as raised:
        limits.require_memory(8 * 10**15, "Data", "Lower rows=.")
    total = f"{psutil.virtual_memory().total / 1e9:,.1f} GB"
    assert str(raised.value).startswith(
        f"Data needs about 8,000,000.0 GB of memory, but physical memory is {total}"
    )
    assert str(raised.value).endswith("Lower rows=.")


@linux_only
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step\n", {"job/step/memory.max": "max\n", "job/memory.max": "500000000\n"}),
        ("0::/\n", {"memory.max": "500000000\n"}),
        ("4:memory:/docker/1\n0::/\n", {"memory/memory.limit_in_bytes": "500000000\n"}),
    ],
    ids=["v2 ancestor", "v2 container", "v1 container"],
)
def test_cgroup_limit_applies(set_cgroup_files, membership, files):
    set_cgroup_files(membership, files)
    with pytest.raises(InputError, match=r"about 600 MB .* cgroup memory limit is 500 MB"):
        limits.require_memory(6 * 10**8, "Data", "")


@linux_only
def test_address_space_limit_counts_what_is_already_mapped():
    script = (
        "import mmap, resource\n"
        "from simulator.limits import require_memory\n"
        "resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))\n"
        "require_memory(6e8, 'First', '')\n"
        "mapping = mmap.mmap(-1, 6 * 10**8)\n"
        "require_memory(6e8, 'Second', '')\n"
    )
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "Second needs about 600 MB of memory, but the address space limit" in stderr


@linux_only
@pytest.mark.parametrize(
    ("command", "estimate"),
    [
        ("send-sample n=1e8 players=10", "4.0 GB"),
        ("send-sample samples_per_player=1e8 players=10", "1.6 GB"),
        ("active-cones points=2e7", "960 MB"),
        ("gd data=synthetic rows=1e8 features=10", "30.4 GB"),
    ],
)
def test_oversized_run_is_rejected_with_estimate(cli, set_cgroup_files, command, estimate):
    set_cgroup_files("0::/\n", {"memory.max": "900000000\n"})
    finished = cli(f"run {command}")
    assert finished.status == 2
    assert f"needs about {estimate}" in finished.err
