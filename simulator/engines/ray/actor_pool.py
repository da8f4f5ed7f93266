"""The referee actor and the player actors of an engine, distributed over a cluster's nodes."""

import itertools
import math
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from simulator.engines.ray.channels import ActorLostError, get_results
from simulator.engines.ray.cluster import get_cpu_node_ids
from simulator.engines.ray.player_actor import PlayerActor
from simulator.engines.ray.referee_actor import RefereeActor
from simulator.engines.ray.versions import get_package_versions, require_equal_versions
from simulator.errors import InputError, RunError

# Longer than Ray takes to declare an unresponsive node dead.
_START_TIMEOUT_SECONDS = 180.0


def _get_gpu_node_ids() -> list[str]:
    """Return the node ID of each GPU, alternating between the nodes."""
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    gpus = [(i, n["NodeID"]) for n in nodes for i in range(int(n["Resources"].get("GPU", 0)))]
    if not gpus:
        raise InputError(
            "This run needs a GPU, but the Ray cluster has none. See `ray status`, and start "
            "the nodes that have one with `ray start --num-gpus`."
        )
    return [node_id for _, node_id in sorted(gpus)]


class ActorPool:
    """One referee actor and some player actors, which are reused across runs.

    Args:
        player_actor_count: By default one for each GPU.
        uses_gpus: Whether the player actors share the cluster's GPUs evenly.
    """

    def __init__(self, player_actor_count: int | None, uses_gpus: bool = False) -> None:
        self.uses_gpus = uses_gpus
        gpu_count = len(_get_gpu_node_ids()) if uses_gpus else 0
        player_actor_count = player_actor_count or gpu_count
        self._actors: list[Any] = [None] * (1 + player_actor_count)
        self._classes: list[Any] = [ray.remote(RefereeActor)]
        self._classes += [ray.remote(PlayerActor)] * player_actor_count
        self._is_closed = False

    @property
    def player_actor_count(self) -> int:
        return len(self._actors) - 1

    @property
    def referee_actor(self) -> Any:
        return self._actors[0]

    @property
    def player_actors(self) -> list[Any]:
        return self._actors[1:]

    def start_missing_actors(self) -> None:
        """Start each actor that is missing, and check the package versions of all."""
        self._require_open()
        if None not in self._actors:
            return
        # The referee runs on the driver's node, since the driver polls it.
        driver_node_id = ray.get_runtime_context().get_node_id()
        candidates = _get_gpu_node_ids() if self.uses_gpus else get_cpu_node_ids()
        candidates = candidates or [driver_node_id]
        node_ids = itertools.chain([driver_node_id], itertools.cycle(candidates))
        # Rounded down, since Ray counts resources in units of 10⁻⁴.
        gpu_share = 10**4 // math.ceil(self.player_actor_count / len(candidates)) / 10**4
        for index, (actor_class, node_id) in enumerate(zip(self._classes, node_ids, strict=False)):
            if self._actors[index] is None:
                # With num_cpus=1, actors in excess of the cores would never be scheduled.
                self._actors[index] = actor_class.options(
                    num_cpus=0,
                    num_gpus=gpu_share if self.uses_gpus and index else 0,
                    enable_task_events=False,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
                ).remote()
        for versions in self.wait_for_calls([a.get_versions.remote() for a in self._actors]):
            require_equal_versions(versions, get_package_versions())

    def wait_for_calls(self, references: list[Any]) -> Any:
        """The results of calls to the actors that run no protocol step."""
        self._require_open()
        try:
            return get_results(references, _START_TIMEOUT_SECONDS)
        except ray.exceptions.GetTimeoutError:
            raise RunError(
                f"Ray's actors did not respond in {_START_TIMEOUT_SECONDS:g} s. See `ray status`."
            ) from None

    def remove_dead_actors(self) -> None:
        """Remove the actors that do not respond, so that `start_missing_actors` replaces them."""
        self._require_open()
        pings = [actor.get_versions.remote() for actor in self._actors]
        for index, ping in enumerate(pings):
            try:
                get_results(ping, _START_TIMEOUT_SECONDS)
            except (ActorLostError, ray.exceptions.GetTimeoutError):
                ray.kill(self._actors[index])
                self._actors[index] = None

    def remove_all_actors(self) -> None:
        self._kill_actors()
        self._actors = [None] * len(self._actors)

    def close(self) -> None:
        """Kill the actors and disable recovery, so that a run in another thread fails."""
        self._is_closed = True
        self._kill_actors()

    def _kill_actors(self) -> None:
        for actor in self._actors:
            if actor is not None and ray.is_initialized():
                ray.kill(actor)

    def _require_open(self) -> None:
        # A Ray call on a disconnected driver would start a cluster with Ray's public defaults.
        if self._is_closed or not ray.is_initialized():
            raise RunError("The RayEngine's `with` block ended before this run finished.")
