"""The package versions that must be equal on all nodes for one seed to give one result."""

import functools
from importlib import metadata

from simulator.errors import InputError


@functools.cache
def get_package_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("bittally", "numpy", "scipy", "numba")}


def require_equal_versions(node_versions: dict[str, str], driver_versions: dict[str, str]) -> None:
    if node_versions != driver_versions:
        raise InputError(
            f"A node has {_format_versions(node_versions)}, and this program has "
            f"{_format_versions(driver_versions)}. Install the same versions on every node."
        )


def _format_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
