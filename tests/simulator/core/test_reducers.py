"""Reducers give one result, however the blocks are distributed and the requests are split."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator import Protocol, Reducer, RunError, WeightedSum, codes, configure, exchange
from simulator.core.ledger import LedgerDelta
from simulator.core.local_reduction import LocalReducer
from simulator.core.placement import BlockPlacement
from simulator.core.session import run_session
from simulator.core.transport import RequestPlan
from simulator.engines.in_process import DirectTransport
from simulator.engines.monitor import Monitor


class Parentheses(Reducer):
    """Writes out the order of the merges."""

    def initialize(self):
        return ""

    def accumulate(self, partial, batch):
        return "+".join(map(str, batch.values))

    def merge(self, left, right):
        return f"({left} {right})"


class DistributedTransport(DirectTransport):
    """Reduces as `process_count` actors would, in requests of `request_size` blocks."""

    def __init__(self, job, process_count, request_size):
        super().__init__(job)
        self.context, self.request_size = job.run_context, request_size
        self.placement = BlockPlacement(
            self.context.block_count, self.context.block_size, process_count
        )
        self.partial_result_count = 0

    def plan_request(self, reduction):
        return RequestPlan(self.request_size, reduction is not None)

    def reduce_replies(self, request, reduction, is_last):
        blocks = range(request.calls[0].block, request.calls[-1].block + 1)
        delta, nodes = LedgerDelta.for_players(self.context.view.players), []
        for process in range(self.placement.process_count):
            calls = [c for c in request.calls if self.placement.get_process(c.block) == process]
            local = LocalReducer(self.context, self.runtime, self.placement)
            list(
                local.reduce_request(request._replace(calls=calls), reduction.tree.reducer, blocks)
            )
            nodes += local.pop_partial_results()
            delta.add_delta(local.delta)
        self.partial_result_count += len(nodes)
        for node in sorted(nodes, key=lambda node: node.start):
            reduction.tree.add_partial_result(node)
        return delta


def create_job(read_replies, who=None, code=None, **settings):
    """Each player sends its index, and the answer is `read_replies(replies)`."""

    class SendIndex(Protocol):
        task, vectorized = "learning", True

        @exchange(up=code or codes.EliasGamma(least=0), droppable=True)
        def report(self, task, player):
            return player.index

        def referee(self, task, players):
            return read_replies(players.ask(self.report, who=who))

    return configure(SendIndex, n=2, **settings).create_job()


def run_job(job, transport=None):
    return run_session(job.run_context, transport or DirectTransport(job), Monitor())


def reduce_parentheses(replies):
    return replies.reduce(Parentheses()), replies.count


@pytest.mark.parametrize(
    ("who", "expected"),
    [
        (range(7), "(((0 1) (2 3)) ((4 5) 6))"),
        ([1, 2, 3, 6], "((1 (2 3)) 6)"),
        ([3, 4, 5], "(3 (4 5))"),
        ([], ""),
    ],
)
def test_blocks_merge_pairwise_by_index(who, expected):
    job = create_job(reduce_parentheses, who, players=7, blocks=7)
    assert run_job(job).answer == (expected, len(who))


@given(
    st.integers(1, 150),
    st.integers(1, 150),
    st.integers(1, 9),
    st.sampled_from([1, 5, 256]),
    st.sampled_from([0, 0.6]),
    st.sampled_from([None, codes.UInt(8)]),
)
def test_result_and_ledger_do_not_depend_on_placement(
    players, blocks, process_count, request_size, dropout, code
):
    job = create_job(reduce_parentheses, code=code, players=players, blocks=blocks, dropout=dropout)
    expected = run_job(job)
    actual = run_job(job, DistributedTransport(job, process_count, request_size))
    assert actual.answer == expected.answer
    assert actual.ledger.exchanges.tolist() == expected.ledger.exchanges.tolist()
    assert actual.ledger.up_by_player.tolist() == expected.ledger.up_by_player.tolist()


@pytest.mark.parametrize(
    ("read_replies", "blocks", "expected_count"),
    [
        (lambda replies: replies.sum(), 32, 2),
        (lambda replies: replies.sum(), 128, 8),
        (lambda replies: replies.counts(128), 128, 2),
    ],
)
def test_process_sends_one_partial_result_per_segment(read_replies, blocks, expected_count):
    job = create_job(read_replies, players=128, blocks=blocks)
    transport = DistributedTransport(job, 2, 256)
    assert np.array_equal(run_job(job, transport).answer, run_job(job).answer)
    assert transport.partial_result_count == expected_count


@given(st.integers(1, 300), st.sampled_from([1, 10**5, 2**18, 2**21]), st.integers(1, 20))
def test_placement_is_a_balanced_partition(block_count, block_size, process_count):
    placement = BlockPlacement(block_count, block_size, process_count)
    process_by_block = {}
    for process in range(placement.process_count):
        for segment in placement.iterate_segments(process):
            assert {placement.get_segment(block) for block in segment} == {segment}
            process_by_block |= dict.fromkeys(segment, process)
    assert process_by_block == {b: placement.get_process(b) for b in range(block_count)}
    counts = Counter(process_by_block.values())
    assert counts == {p: placement.count_blocks(p) for p in range(placement.process_count)}
    assert max(counts.values()) - min(counts.values()) <= 1


def test_weighted_sum_keeps_float32():
    code = codes.Mapped(codes.UInt(8), lambda v: v, lambda v: np.float32(np.stack([v, 2 * v], 1)))
    reducer = WeightedSum(np.arange(6) / 2)
    job = create_job(lambda replies: replies.reduce(reducer), code=code, players=6, blocks=3)
    total, weight = run_job(job).answer
    assert (total.tolist(), total.dtype, weight) == ([27.5, 55], np.float32, 7.5)


def test_group_means_cover_sparse_and_absent_groups():
    def compute_means(replies):
        return replies.mean([1, 1, 3, 1, 0, 2], by=lambda index: index % 2 * 4, groups=6)

    means = run_job(create_job(compute_means, players=6, blocks=3)).answer
    assert means.tolist() == [6 / 4, 0, 0, 0, 14 / 4, 0]


def test_stored_replies_reduce_repeatedly():
    def reduce_twice(replies):
        return replies.stored().reduce(Parentheses()), replies.sum()

    assert run_job(create_job(reduce_twice, players=4, blocks=4)).answer == ("((0 1) (2 3))", 6)


class CountsInCounter(Reducer):
    def initialize(self):
        return Counter()

    def accumulate(self, partial, batch):
        return partial + Counter(batch.values.tolist())


@pytest.mark.parametrize(
    ("reducer", "message"),
    [
        (CountsInCounter(), "partial result of CountsInCounter holds a Counter"),
        (Parentheses, "takes an instance of a Reducer subclass"),
        (Reducer(), r"Reducer must define initialize\(self\)"),
    ],
)
def test_invalid_reducer_is_rejected(reducer, message):
    with pytest.raises(RunError, match=message):
        run_job(create_job(lambda replies: replies.reduce(reducer), players=4))
