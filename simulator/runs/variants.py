"""Variants of a trial: the same public settings and coins, with other data."""

import dataclasses
import hashlib
import itertools
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import take
from simulator.config import registry
from simulator.core.error_context import wrap_user_errors
from simulator.core.frames import pack
from simulator.core.task import Task
from simulator.engines.base import Job
from simulator.errors import BittallyError
from simulator.randomness import PlayerCoins
from simulator.tasks.data_source import DataSource
from simulator.tasks.optimization import Optimization
from simulator.tasks.optimization.adversary import Adversary
from simulator.tasks.optimization.variants import generate_problem_variants, overwrite_other_shards
from simulator.tasks.sampling import Sampling
from simulator.tasks.sources import Dirichlet
from simulator.tasks.testing import HypothesisTesting

# A schedule that depends on one fair bit of the data is equal on all with probability 2⁻¹⁶.
MIN_VARIANT_COUNT = 16
_MAX_SYNTHETIC_FEATURES = 1000
_NULL_VARIANT_COUNT = 3
_RESEEDED = "another seed"


@dataclass(frozen=True)
class Variant:
    """A job on other data.

    Attributes:
        leaked_names: The entries of the public view that this variant's task would have changed.
            They are computed from secret settings. `job` keeps the original view.
    """

    name: str
    job: Job
    leaked_names: tuple[str, ...] = ()


class _ResampledTask:
    """Assigns each player the data of a random player among the first `fraction` of its block."""

    def __init__(self, task: Task, fraction: float) -> None:
        self._task, self._fraction = task, fraction

    def __reduce__(self) -> tuple[Any, ...]:
        return _ResampledTask, (self._task, self._fraction)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)

    def deal(self, truth: Any, index: Array, coins: PlayerCoins) -> dict[str, Any]:
        rows = coins.integers("resample", max(1, int(self._fraction * len(index))))
        player_data = self._task.deal(truth, index, coins)
        # The adversary column marks the attackers. It follows from the index, and is not data.
        return {
            name: column if isinstance(column, Adversary) else take(column, rows)
            for name, column in player_data.items()
        }


def generate_variants(job: Job) -> Iterator[Variant]:
    """Yield at least `MIN_VARIANT_COUNT` variants, lazily, starting with a very different one."""
    task, coins = job.task, job.run_context.derive_coins("variants")
    variant_ids = itertools.count(1)

    def build_variant(name: str, task: Any, truth: Any = None) -> Variant:
        run_context = dataclasses.replace(job.run_context, data_variant=next(variant_ids))
        if truth is None:
            with wrap_user_errors(f"{type(task).__name__}.draw"):
                truth = task.draw(run_context.derive_coins("truth"))
        return Variant(name, Job(run_context, task, truth))

    def generate_distinct_variants() -> Iterator[Variant]:
        if isinstance(task, Optimization):
            for name, problem in generate_problem_variants(job.truth, coins):
                yield build_variant(name, task, problem)
        if isinstance(task, Sampling):
            for name, truth in task.generate_site_variants(job.truth, coins):
                yield build_variant(name, task, truth)
        for name, changes in _generate_setting_changes(task):
            try:
                other_task = _change_secret_settings(task, job.run_context.public, changes)
                changed = _find_changed_entries(job.run_context.public, other_task.public())
                # Another size makes another experiment, in which the messages would not fit.
                if not any(isinstance(job.run_context.public[key], int) for key in changed):
                    variant = build_variant(name, other_task)
                    yield dataclasses.replace(variant, leaked_names=changed)
            except BittallyError:
                continue  # This source does not exist for these public settings.
        yield build_variant("resampled players", _ResampledTask(task, 1.0))
        yield build_variant("identical players", _ResampledTask(task, 0.0))

    distinct = generate_distinct_variants()
    yield next(distinct)
    yield build_variant(_RESEEDED, task)
    count = 2
    for variant in distinct:
        count += 1
        yield variant
    for number in range(count, MIN_VARIANT_COUNT):
        # For data that no seed changes, such as a sorted file, only resampling gives new data.
        if number % 2:
            yield build_variant("resampled players", _ResampledTask(task, 1.0))
        else:
            yield build_variant(_RESEEDED, task)


def remove_other_data(job: Job, select_players: Callable[[Array], Array]) -> Job:
    """Return `job` without the data that selected players could reach through their own.

    A shard is a view of all players' rows. Attackers are given access to those by design.
    """
    if not isinstance(job.task, Optimization) or job.task.byzantine:
        return job
    is_kept = select_players(np.arange(job.run_context.view.players))
    return dataclasses.replace(job, truth=overwrite_other_shards(job.truth, is_kept))


def has_equal_data(job: Job, other: Job) -> bool:
    """Whether the first block of players holds the same data in both jobs."""
    return _hash_first_block(job) == _hash_first_block(other)


def _hash_first_block(job: Job) -> bytes:
    import cloudpickle

    index = job.run_context.get_player_indices(0)
    player_data = job.task.deal(
        job.truth, index, job.run_context.derive_coins("data").for_players(index)
    )
    return hashlib.sha256(cloudpickle.dumps(player_data)).digest()


def _generate_setting_changes(task: Task) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield other values for the secret settings that select the data."""
    if isinstance(task, Optimization):
        if task.shape[0] <= _MAX_SYNTHETIC_FEATURES:
            yield "data=synthetic", {"data": "synthetic", "features": task.shape[0]}
        return
    if isinstance(task, Sampling):
        if task.split_by is not None:
            return  # A generated source has no sites.
        for name, support_size in (("a point mass", 0.1), ("a sparse distribution", 4)):
            concentration = max(1e-9, support_size / task.size)
            yield name, {"source": Dirichlet(concentration=concentration)}
    public = task.public()
    for name, field in task.fields().items():
        if name in public or not field.meaning.listed:
            continue
        value = getattr(task, name)
        options: list[Any] = []
        if field.part is not None and issubclass(field.part, DataSource):
            options = registry.get_names(field.part.kind)
        elif typing.get_origin(field.hint) is Literal:
            options = [option for option in typing.get_args(field.hint) if option != value]
        elif isinstance(value, float):
            options = [value / 2, value * 2, -value] if value else [0.5]
        yield from ((f"{name}={option}", {name: option}) for option in options)
    if isinstance(task, HypothesisTesting):
        # Only the null changes the answer for a far source, and each draw may be a false alarm.
        yield from [("the null hypothesis", {"source": "reference"})] * _NULL_VARIANT_COUNT


def _change_secret_settings(task: Task, public: Mapping[str, Any], changes: dict[str, Any]) -> Task:
    """Return `task` with `changes`, its public settings pinned, and a file's options reset."""
    values = {}
    for name, field in task.fields().items():
        if field.part is not None:
            continue
        if name in public:
            values[name] = public[name]
        elif field.meaning.listed and field.default is not dataclasses.MISSING:
            values[name] = field.default
    with wrap_user_errors(type(task).__name__):
        return task.replace(**values | changes).settled()


def _find_changed_entries(public: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the names whose values differ. None marks an entry that does not apply to a source."""
    return tuple(
        name
        for name, value in public.items()
        if value is not None
        and other.get(name) is not None
        and value is not other[name]
        and pack(value) != pack(other[name])
    )
