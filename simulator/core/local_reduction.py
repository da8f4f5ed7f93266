"""The part of the referee that runs beside the players: it decodes and reduces their frames."""

import copy
from collections.abc import Iterator

from simulator.core import uplink
from simulator.core.context import RunContext
from simulator.core.frames import Request
from simulator.core.ledger import LedgerDelta
from simulator.core.link import Exchange
from simulator.core.placement import BlockPlacement
from simulator.core.player_runtime import PlayerRuntime
from simulator.core.reducer import MergeTree, PartialResult, Reducer, require_plain_data
from simulator.errors import RunError


class ReducerPlacementError(RunError):
    """A reducer fails or modifies itself beside the players, so the referee must run it."""


def _find_subtree_stop(block: int, start: int, stop: int) -> int:
    """Return the end of the largest subtree that contains `block` and lies in start … stop − 1."""
    size = 1
    while start <= (parent_start := block - block % (2 * size)) <= stop - 2 * size:
        size *= 2
        block = parent_start
    return block + size


class LocalReducer:
    """Reduces the replies of one process's blocks, a request at a time.

    Attributes:
        delta: The counts of the current request so far.
    """

    def __init__(
        self, run_context: RunContext, runtime: PlayerRuntime, placement: BlockPlacement
    ) -> None:
        # A copy builds its own codes, so that the decoder shares none with the players.
        self._run_context = copy.copy(run_context)
        self._runtime, self._placement = runtime, placement
        self._trees: list[MergeTree] = []
        self.delta = LedgerDelta(None)

    def reduce_request(self, request: Request, reducer: Reducer, blocks: range) -> Iterator[None]:
        """Run, decode and reduce the calls of `request`, and yield after each.

        Args:
            blocks: The range that the request spans on all processes together. Subtrees that
                reach outside it are incomplete, and are therefore not merged here.
        """
        self._trees, self.delta = [], LedgerDelta.for_players(self._run_context.view.players)
        exchange, subtree_stop = None, -1
        for player_exchange, player_link, reply in self._runtime.run_calls(request):
            exchange = exchange or Exchange(
                self._run_context, player_exchange.history, request.exchange, player_exchange.step
            )
            link = player_link.copy_for_exchange(exchange)
            batch = uplink.decode_reply(exchange, request.round, link, reply, self.delta)
            if batch is not None:
                if reply.block >= subtree_stop:
                    self._trees.append(MergeTree(reducer))
                    subtree_stop = self._get_tree_stop(reducer, reply.block, blocks)
                try:
                    self._trees[-1].add_batch(reply.block, batch)
                except Exception as error:
                    raise ReducerPlacementError(f"The reducer failed: {error!r}") from None
            yield

    def _get_tree_stop(self, reducer: Reducer, block: int, blocks: range) -> int:
        if reducer.exact:
            return blocks.stop
        segment = self._placement.get_segment(block)
        start, stop = max(segment.start, blocks.start), min(segment.stop, blocks.stop)
        return _find_subtree_stop(block, start, stop)

    def pop_partial_results(self) -> list[PartialResult]:
        """Return the results of the request, in block order."""
        trees, self._trees, roots = self._trees, [], []
        try:
            for tree in trees:
                if (root := tree.compute_root()) is not None:
                    require_plain_data(root.value, tree.reducer)
                    roots.append(root)
        except Exception as error:
            raise ReducerPlacementError(f"The reducer failed: {error!r}") from None
        return roots
