"""The rule that a protocol's messages are as private as its setting `privacy` declares.

The level is that of local differential privacy, given the player's index and the public coins.
Sampling gives only a lower bound on it, so a pass is evidence and not a proof.
"""

import itertools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from simulator.audit.distinguishers import iterate_fields
from simulator.audit.message_sampler import MessageSampler, Schedule
from simulator.audit.privacy_search import FALSE_ALARM_PROBABILITY, LevelBound, LevelSearch
from simulator.audit.recording import Recording, record_run
from simulator.audit.report import Status
from simulator.codes.batches import Ragged, concatenate, get_batch_size
from simulator.core.error_context import wrap_user_errors
from simulator.core.protocol import Protocol
from simulator.core.selection import PlayerSelection
from simulator.engines.base import Job, limit_blas_threads
from simulator.errors import BittallyError
from simulator.runs.variants import generate_variants

_PLAYER_COUNT, _MAX_EXCHANGE_COUNT = 8, 64
# Without `get_privacy_inputs`, the inputs are those of this many players in this many data sets.
_DEALT_PLAYER_COUNT, _DEALT_DATA_SET_COUNT = 64, 6
# A work unit takes about a nanosecond. The costs of a draw: fixed, for each bit, for each number
# in its input or its decoded message, and for a call of a step that is not vectorized.
_WORK_BUDGET, _BATCH_WORK = 2e9, 2e7
_DRAW_WORK, _BIT_WORK, _ELEMENT_WORK, _CALL_WORK = 250, 6, 15, 4000
_MIN_DRAW_COUNT, _PILOT_DRAW_COUNT = 2000, 64
# A step that is far slower than these costs gets fewer draws, so that it takes at most this long.
_MAX_CPU_SECONDS = 5.0
# The test has little power if it can measure less than this multiple of the declared level, or if
# its bound is less than that fraction of it.
_MIN_MEASURABLE_RATIO, _MIN_BOUND_RATIO = 1.25, 0.5


@dataclass
class _AudienceRecording(Recording):
    audiences: list[PlayerSelection] = field(default_factory=list)

    def observe_exchange(
        self, round_index: int, step: str, audience: PlayerSelection, is_per_player: bool
    ) -> None:
        super().observe_exchange(round_index, step, audience, is_per_player)
        self.audiences.append(audience)


def get_declared_level(protocol: Protocol) -> float | None:
    """Return the protocol's `privacy`, or None if it makes no claim."""
    level = getattr(protocol, "privacy", None)
    return float(level) if isinstance(level, Real) and not isinstance(level, bool) else None


def examine_privacy(job: Job, level: float) -> tuple[Status, str]:
    """Return the status and the detail of the finding for the declared `level`."""
    context = job.run_context
    recording = _AudienceRecording(max_event_count=_MAX_EXCHANGE_COUNT)
    record_run(job, recording)
    steps = [context.steps[record.step] for record in recording.exchanges]
    if (
        recording.outcome is None
        or any(step.down is not None or step.keep for step in steps)
        or (len(steps) > 1 and context.conditions.channel == "blackboard")
    ):
        return "WARNING", (
            f"privacy={level:g} was not tested: the rule covers runs of at most "
            f"{_MAX_EXCHANGE_COUNT} exchanges, without a downlink, keep=True or a blackboard."
        )
    generator = context.derive_coins("privacy").generator("search")
    if not (schedules := _select_schedules(recording, generator)):
        return "ok", "no player sends a message"
    try:
        with wrap_user_errors(type(context.protocol).__name__), limit_blas_threads():
            inputs = _collect_inputs(job)
            if (input_count := get_batch_size(next(iter(inputs.values())))) < 2:
                return "ok", "a player has only one possible input"
            sampler = MessageSampler(context, inputs)
            call_count = sum(not (step.vectorized or context.protocol.vectorized) for step in steps)
            sizes = _plan_draws(sampler, schedules, inputs, call_count)
            if verdict := _examine_noise_source(sampler, schedules, level, sizes[1]):
                return verdict
            search = LevelSearch(sampler, schedules, input_count, *sizes)
            bound = search.compute_bound(generator)
    except BittallyError as error:
        return "WARNING", f"privacy={level:g} was not tested, as a step failed on an input: {error}"
    if bound.level > level:
        return "FAILED", _describe_leak(bound, level, inputs)
    summary = (
        f"no leak above privacy={level:g} was found, which is evidence and not a proof. The level "
        f"is at least {bound.level:.2f}, from {bound.draw_count:,} messages for each of the best "
        f"pair of {search.examined_input_count:,} inputs and {len(schedules)} players"
    )
    if bound.max_level < _MIN_MEASURABLE_RATIO * level:
        return "WARNING", (
            f"{summary}. That many cannot show a level above {bound.max_level:.1f}, so the test "
            "has little power: check with a lower privacy too."
        )
    if bound.level < _MIN_BOUND_RATIO * level:
        return "WARNING", (
            f"{summary}. Either the protocol is more private than it declares, or the test has "
            "little power: check with a smaller n or d too."
        )
    return "ok", summary


def _select_schedules(
    recording: _AudienceRecording, generator: np.random.Generator
) -> dict[int, Schedule]:
    """Return the exchanges of the first and last players that are asked, and of random others."""
    audiences = [
        range(a.selector.start, a.selector.stop) if isinstance(a.selector, slice) else a.selector
        for a in recording.audiences
    ]
    if not (nonempty := [audience for audience in audiences if len(audience)]):
        return {}
    players = [nonempty[0][0], nonempty[-1][-1]]
    for audience in itertools.islice(itertools.cycle(nonempty), _PLAYER_COUNT - 2):
        players.append(audience[generator.integers(len(audience))])
    exchanges = list(enumerate(zip(recording.exchanges, audiences, strict=True), 1))
    return {
        player: [(number, record.step) for number, (record, who) in exchanges if player in who]
        for player in map(int, players)
    }


def _collect_inputs(job: Job) -> Mapping[str, Any]:
    """Return the task's `get_privacy_inputs`, or else the data of players in several data sets."""
    index = job.run_context.get_player_indices(0)[:_DEALT_PLAYER_COUNT]

    def deal_inputs(job: Job) -> Mapping[str, Any]:
        return job.task.deal(
            job.truth, index, job.run_context.derive_coins("data").for_players(index)
        )

    dealt = [deal_inputs(job)]
    if get_inputs := getattr(job.task, "get_privacy_inputs", None):
        inputs: Mapping[str, Any] = get_inputs(job.run_context.derive_coins("privacy"))
        if inputs.keys() == dealt[0].keys():  # Otherwise a subclass has overridden `deal`.
            return inputs
    variants = itertools.islice(generate_variants(job), _DEALT_DATA_SET_COUNT - 1)
    dealt += [deal_inputs(variant.job) for variant in variants]
    return {name: concatenate([columns[name] for columns in dealt]) for name in dealt[0]}


def _count_elements(batch: Any) -> float:
    """Return the mean count of numbers in a row of `batch`."""
    fields = iterate_fields(batch)
    return sum(f.counts.mean() if isinstance(f, Ragged) else f.shape[1] for f in fields)


def _plan_draws(
    sampler: MessageSampler,
    schedules: Mapping[int, Schedule],
    inputs: Mapping[str, Any],
    call_count: int,
) -> tuple[int, int]:
    """Return the number of draws in the search and in one batch, from the cost of pilot draws."""
    player = max(schedules, key=lambda player: len(schedules[player]))

    def draw_pilot(count: int) -> tuple[float, float]:
        """Return the work of one draw, and the CPU time of all."""
        start_time = time.thread_time()
        rows, coins = np.arange(count) % 2, sampler.reserve_coins(count)
        messages = sampler.draw_messages(player, schedules[player], rows, coins, coins)
        element_count = _count_elements((messages.decoded, *inputs.values()))
        seconds = time.thread_time() - start_time
        # A call on arrays costs several times as much as one on scalars.
        call_work = call_count * _CALL_WORK * min(5, element_count / 3)
        work = _DRAW_WORK + _BIT_WORK * messages.lengths.max() + _ELEMENT_WORK * element_count
        return work + call_work, seconds

    work, _ = draw_pilot(2)  # This may include compilation.
    batch_size = max(2, int(_BATCH_WORK / work))
    pilot_count = min(batch_size, _PILOT_DRAW_COUNT)
    if (seconds := draw_pilot(pilot_count)[1]) < 0.01:
        pilot_count = min(batch_size, _PILOT_DRAW_COUNT**2)
        seconds = draw_pilot(pilot_count)[1]
    draw_count = _WORK_BUDGET / work
    if (excess := draw_count * seconds / pilot_count / _MAX_CPU_SECONDS) > 1:
        draw_count /= 2 ** math.ceil(math.log2(excess))
    return max(_MIN_DRAW_COUNT, int(draw_count)), batch_size


def _examine_noise_source(
    sampler: MessageSampler, schedules: Mapping[int, Schedule], level: float, batch_size: int
) -> tuple[Status, str] | None:
    """Return a verdict if rows with equal inputs and coins send different messages.

    A vectorized step can draw a value per row from `task.coins`, which the search takes as private.
    """
    player, schedule = next(iter(schedules.items()))
    zeros = np.zeros(min(batch_size, _PILOT_DRAW_COUNT**2), np.int64)
    fixed, varied = (
        sampler.draw_messages(player, schedule, zeros, zeros, private).hashes
        for private in (zeros, sampler.reserve_coins(len(zeros)))
    )
    if (fixed == fixed[0]).all():
        return None
    if (fixed == varied).all():
        return "FAILED", (
            "The noise in the messages does not depend on player.private. The referee knows "
            f"task.coins, so noise drawn from them gives no privacy={level:g}."
        )
    return "WARNING", (
        f"privacy={level:g} was not tested, as the messages vary when the input, player.private "
        "and player.public are fixed. Draw all noise from player.private."
    )


def _describe_leak(bound: LevelBound, level: float, inputs: Mapping[str, Any]) -> str:
    name, column = next(iter(inputs.items()))

    def describe_input(row: int) -> str:
        if not isinstance(column, np.ndarray):
            return f"candidate input {row}"
        text = np.array2string(column[row], precision=3, threshold=6, edgeitems=2)
        return f"{name}={' '.join(text.split())}"

    comparison = bound.comparison
    return (
        f"The level is at least {bound.level:.2f}, above privacy={level:g}, with confidence "
        f"{1 - FALSE_ALARM_PROBABILITY:.2%}. Given its public coins, player {comparison.player:,} "
        f"sent a message from one set, defined by its {bound.feature}, {bound.first_count:,} times "
        f"with {describe_input(comparison.first_row)} and {bound.second_count:,} times with "
        f"{describe_input(comparison.second_row)}, in {bound.draw_count:,} draws each. Noise must "
        "come from player.private, and must cover every bit that depends on the input."
    )
