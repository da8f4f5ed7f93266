"""The largest inputs bittally accepts. Anything larger is rejected before work starts."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from simulator.errors import InputError

MAX_PLAYERS = 10**12
MAX_DOMAIN_SIZE = 10**8
MAX_SAMPLES_PER_PLAYER = 10**8
# One message, or one block's messages in one exchange: 500 MB.
MAX_FRAME_BITS = 4 * 10**9
# Above this many players the ledger keeps totals per exchange only.
MAX_PLAYERS_WITH_TOTALS = 10**6
# Arguments of `run`, `sweep` and `cost`, which a setting therefore cannot be called.
FLAG_NAMES = (
    "seed",
    "trial",
    "trials",
    "jobs",
    "out",
    "transcript",
    "checkpoint",
    "max_players",
    "over",
    "tune",
    "tune_by",
)
RESERVED_NAMES = (*FLAG_NAMES, "engine", "cluster", "curve", "progress")

# Smaller allocations are not checked, so that small runs neither import psutil nor read /proc.
_MIN_CHECKED_BYTES = 2**26
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def require_memory(byte_count: float, description: str, hint: str) -> None:
    """Reject an allocation that cannot fit in the memory that this process may use.

    The limit is the lowest of physical memory, RLIMIT_AS and the cgroup limit, less what this
    process already uses. Other processes are ignored, so the result does not depend on load.

    >>> require_memory(8 * 1000 * 10, "Data with rows=1,000 and features=10", "Lower rows=.")

    Args:
        byte_count: The estimated peak of what the work has yet to allocate.
        description: The subject of the error message, with the settings that determine the size.
        hint: A sentence that names the settings to change.

    Raises:
        InputError: If `byte_count` exceeds the limit. The message gives both.
    """
    if byte_count < _MIN_CHECKED_BYTES:
        return
    remaining_bytes, limit_bytes, limit_name = min(
        (limit - used, limit, name) for name, limit, used in _get_memory_limits()
    )
    if byte_count > remaining_bytes:
        raise InputError(
            f"{description} needs about {_format_bytes(byte_count)} of memory, but {limit_name} is "
            f"{_format_bytes(limit_bytes)}, of which {_format_bytes(max(remaining_bytes, 0))} "
            f"is left. {hint}"
        )


def _get_memory_limits() -> Iterator[tuple[str, int, int]]:
    """(name, limit in bytes, bytes of it that this process uses) for each limit that applies."""
    import psutil

    usage = psutil.Process().memory_info()
    yield "physical memory", psutil.virtual_memory().total, usage.rss
    if sys.platform == "linux":  # Windows has no RLIMIT_AS, and macOS does not enforce it.
        import resource

        soft_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if soft_limit != resource.RLIM_INFINITY:
            yield "the address space limit (ulimit -v)", soft_limit, usage.vms
        for limit in _read_cgroup_limits():
            yield "the cgroup memory limit", limit, usage.rss


def _read_cgroup_limits() -> list[int]:
    """The limits of this process's cgroup and its ancestors, in cgroup v1 and v2."""
    files: list[Path] = []
    with contextlib.suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_FILE.read_text("utf-8").splitlines():
            _, controllers, group_name = line.split(":", 2)
            group = PurePosixPath(group_name.lstrip("/"))
            for ancestor in (group, *group.parents):
                if not controllers:
                    files.append(_CGROUP_ROOT / ancestor / "memory.max")
                elif "memory" in controllers.split(","):
                    files.append(_CGROUP_ROOT / "memory" / ancestor / "memory.limit_in_bytes")
    limits = []
    for file in files:
        # A container does not see every ancestor, and v2 writes "max" for no limit.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(file.read_bytes()))
    return limits


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.0f} MB"
