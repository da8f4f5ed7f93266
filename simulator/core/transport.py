"""The interface through which an engine connects the referee to the players and the oracle."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from simulator.arrays import Array
from simulator.core.frames import Reply, Request
from simulator.core.ledger import LedgerDelta
from simulator.core.reducer import MergeTree

# A long exchange is split into requests, and a checkpoint can be saved between any two.
BLOCKS_PER_REQUEST = 256


class Reduction(NamedTuple):
    """An exchange whose replies the referee reads through a reducer.

    Attributes:
        tree: The reducer, with the partial results so far.
        asked_count: The number of players asked in the exchange.
        report_progress: Takes a number of further players whose blocks have been processed.
    """

    tree: MergeTree
    asked_count: int
    report_progress: Callable[[int], None]


class RequestPlan(NamedTuple):
    """The maximum size of a request, and whether it is answered by `Transport.reduce_replies`."""

    block_count: int
    is_reduced: bool = False


class Transport:
    """An engine's connection. By default it returns every frame, and the referee decodes them."""

    def plan_request(self, reduction: Reduction | None) -> RequestPlan:
        """Plan the next request. It may be reduced only if `reduction` is given."""
        return RequestPlan(BLOCKS_PER_REQUEST)

    def fetch_replies(self, request: Request) -> Iterator[Reply]:
        """Yield a reply for each call of the request, in order."""
        raise NotImplementedError

    def reduce_replies(self, request: Request, reduction: Reduction, is_last: bool) -> LedgerDelta:
        """Add the replies to `reduction.tree`, and return their counts.

        Args:
            is_last: Whether the request is the last of its exchange.
        """
        raise NotImplementedError

    def query(self, kind: str, arguments: tuple[Any, ...]) -> bool:
        """Return the oracle's answer."""
        raise NotImplementedError

    def query_each(self, kind: str, arguments: tuple[Array, ...]) -> Array:
        """Return the oracle's answer for each row of the arrays `arguments`."""
        rows = zip(*(argument.tolist() for argument in arguments), strict=True)
        return np.array([self.query(kind, row) for row in rows], bool)

    def create_snapshot(self) -> dict[int, bytes]:
        """Return the state of all players."""
        raise NotImplementedError
