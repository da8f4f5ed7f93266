"""The Ray task that runs a batch of trials."""

from collections.abc import Callable
from typing import Any

import ray

from simulator.engines.ray.versions import get_package_versions, require_equal_versions


@ray.remote
def call_function(
    driver_versions: dict[str, str], function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    require_equal_versions(get_package_versions(), driver_versions)
    return function(*arguments)
