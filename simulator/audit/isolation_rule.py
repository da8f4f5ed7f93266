"""The rule that a message follows from its player's own data, coins and downlink.

The recorded requests are sent to the players again, with no referee running: first to all, then
to subsets, whose steps see no other player. No message may change.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.audit.comparison import are_batches_close
from simulator.audit.coverage import Window
from simulator.audit.recording import read_requests
from simulator.audit.shared_state import StateAccesses, monitor_state
from simulator.codes.batches import take
from simulator.core.frames import Request
from simulator.core.hooks import EncodedBatch, Hooks
from simulator.core.link import History
from simulator.core.player_runtime import PlayerRuntime, Snapshot
from simulator.engines.base import Job
from simulator.errors import RunError
from simulator.runs.variants import remove_other_data

Selector = Callable[[Array], Array]
# By exchange and block: the players that replied, and their decoded messages with their lengths.
Messages = dict[tuple[int, int], tuple[Array, Any]]


@dataclass
class _RecordedWindow:
    """Consecutive requests, each with the kept links after it, and the state before the first."""

    snapshot: Snapshot
    requests: list[tuple[Request, Any]] = field(default_factory=list)


@dataclass
class _MessageCollector(Hooks):
    block_size: int
    is_enabled: bool = True
    messages: Messages = field(default_factory=dict)

    def observe_encoding(self, batch: EncodedBatch) -> None:
        if self.is_enabled:
            self.messages[_get_key(batch, self.block_size)] = batch.index, _decode_rows(batch)


@dataclass
class _SubsetComparer(Hooks):
    block_size: int
    expected: Messages
    get_block_mask: Callable[[int], Array]

    def select_replying(self, index: Array) -> Array:
        if not len(index):
            return np.zeros(0, bool)
        mask = self.get_block_mask(int(index[0]) // self.block_size)
        return np.asarray(mask[index % self.block_size])

    def observe_encoding(self, batch: EncodedBatch) -> None:
        all_players, messages = self.expected[_get_key(batch, self.block_size)]
        expected = take(messages, np.searchsorted(all_players, batch.index))
        actual = _decode_rows(batch)
        if are_batches_close(expected, actual):
            return
        slices = (slice(row, row + 1) for row in range(len(batch.index)))
        changed = (s for s in slices if not are_batches_close(take(expected, s), take(actual, s)))
        raise RunError(
            f"The message of player {batch.index[next(changed, slice(None))][0]} changes when "
            "other players are left out. It must not depend on other rows of the block, on "
            "statistics of the block, or on memory that players share"
        )


def _get_key(batch: EncodedBatch, block_size: int) -> tuple[int, int]:
    return batch.exchange_number, int(batch.index[0]) // block_size


def _decode_rows(batch: EncodedBatch) -> tuple[Any, Array]:
    values, lengths = batch.decode()
    return values, np.broadcast_to(lengths, len(batch.index))


def verify_isolation(
    load_job: Callable[[], Job], log_path: Path, windows: Sequence[Window], accesses: StateAccesses
) -> None:
    """Raise `RunError` at the first message that changes.

    Args:
        load_job: Returns the job with freshly imported user code, so that no module variable or
            class attribute carries data from one replay into the next.
        windows: The rounds in which subsets are replayed. All players are replayed up to the last.
        accesses: Receives the variables that are accessed in the replay of all players.
    """
    job = load_job()
    collector = _MessageCollector(job.run_context.block_size)
    protocol = job.run_context.protocol
    with monitor_state(protocol, protocol.get_declared_steps(), accesses):
        recorded_windows = _replay_all_players(job, collector, log_path, windows)
    for select_players in _generate_selectors(job):
        job = remove_other_data(load_job(), select_players)
        _replay_subset(job, select_players, collector.messages, recorded_windows)


def _replay_subset(
    job: Job, select_players: Selector, expected: Messages, windows: list[_RecordedWindow]
) -> None:
    @functools.cache
    def get_block_mask(block: int) -> Array:
        return select_players(job.run_context.get_player_indices(block))

    comparer = _SubsetComparer(job.run_context.block_size, expected, get_block_mask)
    for window in windows:
        history = History()
        runtime = _create_runtime(job, comparer, history)
        runtime.restore_snapshot(window.snapshot)
        for request, stored_messages in window.requests:
            calls = [call for call in request.calls if get_block_mask(call.block).any()]
            list(runtime.handle_request(request._replace(calls=calls)))
            # A block's downlink is one stream, whose code may use absent players' replies.
            history.stored_messages = _copy_kept_links(stored_messages)


def _replay_all_players(
    job: Job, collector: _MessageCollector, log_path: Path, windows: Sequence[Window]
) -> list[_RecordedWindow]:
    history, round_index = History(), 1
    runtime = _create_runtime(job, collector, history)
    recorded: dict[Window, _RecordedWindow] = {}
    for request, replies in read_requests(log_path):
        round_index = request.round or round_index
        if round_index > windows[-1][1]:
            break
        window = next((w for w in windows if w[0] <= round_index <= w[1]), None)
        if window is not None and window not in recorded:
            recorded[window] = _RecordedWindow(runtime.create_snapshot())
        collector.is_enabled = window is not None
        for expected, actual in zip(replies, runtime.handle_request(request), strict=True):
            if (expected.payload, expected.bits) != (actual.payload, actual.bits):
                raise RunError(
                    f"In round {request.round:,}, players send other messages in a process with "
                    "no referee and no earlier run. Something reaches them uncounted, such as a "
                    "global, a class attribute or an environment variable."
                )
        if window is not None:
            recorded[window].requests.append((request, _copy_kept_links(history.stored_messages)))
    return list(recorded.values())


def _create_runtime(job: Job, hooks: Hooks, history: History) -> PlayerRuntime:
    return PlayerRuntime(
        dataclasses.replace(job.run_context, hooks=hooks), job.task, job.truth, history
    )


def _copy_kept_links(stored_messages: Any) -> Any:
    return {block: dict(links) for block, links in stored_messages.items()}


def _generate_selectors(job: Job) -> Iterator[Selector]:
    """Yield two halves that cover all players, then a few players alone."""
    run_context = job.run_context
    coins, player_count = (
        run_context.derive_coins("isolation").fork(run_context.data_variant),
        run_context.view.players,
    )

    def is_in_first_half(index: Array) -> Array:
        # Players 2i and 2i + 1 are always separated, and any other pair with probability 1/2.
        return np.asarray(coins.for_players(index // 2).integers("half", 2) == index % 2)

    yield is_in_first_half
    yield lambda index: ~is_in_first_half(index)
    random_player = int(coins.generator("player").integers(player_count))
    single_players = (
        {random_player} if run_context.data_variant else {0, random_player, player_count - 1}
    )
    for player in sorted(single_players):
        yield functools.partial(np.equal, player)
