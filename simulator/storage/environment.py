"""The versions and CPU properties that determine floating-point rounding."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata

from simulator import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn")


@cache
def get_environment() -> dict[str, str]:
    """The environment record of this process."""
    import numpy as np
    import scipy.linalg  # noqa: F401 - loads SciPy's BLAS, so that threadpoolctl reports it
    from llvmlite.binding import get_host_cpu_name
    from threadpoolctl import threadpool_info

    blas_libraries = {
        " ".join(
            str(pool[key]) for key in ("internal_api", "version", "architecture") if key in pool
        )
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    simd_extensions = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", ())
    return {
        "bittally": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in _LIBRARIES},
        "system": " ".join([platform.system(), *platform.libc_ver()]).strip(),
        "cpu": f"{platform.machine()} {get_host_cpu_name()}",
        "simd": " ".join(simd_extensions),
        "blas": ", ".join(sorted(blas_libraries)),
    }


def describe_environment_change(recorded: Mapping[str, str]) -> str | None:
    """How this process differs from a stored environment record; None if it does not."""
    if set(recorded) == {"bittally"}:
        return f"bittally {recorded['bittally']} did not record its library versions and CPU"
    current = get_environment()
    changes = [
        f"{name} was {value!r} and is {current.get(name)!r}"
        for name, value in recorded.items()
        if current.get(name) != value
    ]
    return "; ".join(changes) or None
