"""The `Reducer` interface, and the order in which partial results are merged."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from simulator.core.batch import Batch
from simulator.errors import RunError

_PLAIN_SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})


class Reducer:
    """An aggregate of the replies that is computed block by block, for `Replies.reduce`.

    On a cluster a copy of the reducer runs beside the players of each block, so that the referee
    receives partial results instead of messages. Its attributes may hold anything that the referee
    knows, such as weights by player, and its methods must not modify them. A partial result is
    plain data: numbers, strings, arrays, and tuples, lists, sets or dictionaries of them.

    >>> from simulator import Survey, codes, run
    >>> class Maximum(Reducer):
    ...     def initialize(self):
    ...         return 0
    ...
    ...     def accumulate(self, partial, batch):
    ...         return max(partial, int(batch.values.max()))
    ...
    ...     def merge(self, left, right):
    ...         return max(left, right)
    >>> class UniformUpToMaximum(Survey):
    ...     def code(self, task):
    ...         return codes.Below(task.n)
    ...
    ...     def message(self, task, player):
    ...         return player.sample
    ...
    ...     def decide(self, task, inbox):
    ...         size = inbox.reduce(Maximum()) + 1
    ...         return (np.arange(task.n) < size) / size
    >>> run(UniformUpToMaximum, n=4, source="uniform", players=1000).output
    array([0.25, 0.25, 0.25, 0.25])

    Attributes:
        exact: Whether the result is the same for any order and grouping of the blocks, as for
            integer counts but not for floating-point sums. A process then accumulates all its
            blocks into one partial result. Otherwise each block has its own, and they are merged
            pairwise in an order that depends only on the block indices.
    """

    exact: ClassVar[bool] = False

    def initialize(self) -> Any:
        """Return a new partial result of no replies."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize(self)")

    def accumulate(self, partial: Any, batch: Batch) -> Any:
        """Add one block's replies to a partial result.

        Args:
            partial: The partial result, which may be modified in place.
            batch: At least one reply, with `index`, read-only `values` and `public` coins.

        Returns:
            The new partial result.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define accumulate(self, partial, batch)"
        )

    def merge(self, left: Any, right: Any) -> Any:
        """Combine two partial results. By default they are added, field by field for tuples.

        Args:
            left: The partial result of some blocks, which may be modified in place.
            right: That of other blocks. Unless `exact` is true, they directly follow the former.

        Returns:
            The partial result of both.
        """
        if isinstance(left, tuple):
            return tuple(Reducer.merge(self, *fields) for fields in zip(left, right, strict=True))
        return left + right

    def estimate_element_count(self) -> int:
        """Return the size of a partial result, if it may exceed that of an actor's messages.

        If an actor has fewer players than this, it sends their messages instead.
        """
        return 0


class PartialResult(NamedTuple):
    """The partial result of the replies from the blocks `start` … `stop` − 1."""

    start: int
    stop: int
    value: Any


class MergeTree:
    """Merges partial results as the nodes of one binary tree over the block indices.

    The children of a node are the two halves of an aligned range of 2^k blocks, and a block
    without replies is left out. Any process can therefore merge the subtrees whose blocks it
    holds, and the root is the same however the blocks are distributed. At most one node per level
    is held at a time.

    Attributes:
        nodes: The subtrees that are not yet merged, in block order.
    """

    def __init__(self, reducer: Reducer) -> None:
        self.reducer = reducer
        self.nodes: list[PartialResult] = []

    def add_batch(self, block: int, batch: Batch) -> None:
        """Add the replies of a block that follows all those added so far."""
        reducer, nodes = self.reducer, self.nodes
        if reducer.exact and nodes:
            start, _, value = nodes[-1]
            nodes[-1] = PartialResult(start, block + 1, reducer.accumulate(value, batch))
        else:
            value = reducer.accumulate(reducer.initialize(), batch)
            self.add_partial_result(PartialResult(block, block + 1, value))

    def add_partial_result(self, node: PartialResult) -> None:
        """Add a subtree that follows all those added so far."""
        nodes = self.nodes
        # The highest bit in which two block indices differ is the level of their common ancestor.
        while len(nodes) > 1 and nodes[-2].start ^ nodes[-1].start < nodes[-1].start ^ node.start:
            self._merge_last_nodes()
        nodes.append(node)
        if self.reducer.exact and len(nodes) > 1:
            self._merge_last_nodes()

    def _merge_last_nodes(self) -> None:
        right, left = self.nodes.pop(), self.nodes.pop()
        value = self.reducer.merge(left.value, right.value)
        self.nodes.append(PartialResult(left.start, right.stop, value))

    def compute_root(self) -> PartialResult | None:
        """Merge all nodes; None if there are none."""
        while len(self.nodes) > 1:
            self._merge_last_nodes()
        return self.nodes[0] if self.nodes else None


def require_plain_data(value: Any, reducer: Reducer) -> None:
    """Raise `RunError` unless `value` is restored unchanged from a recovery log."""
    value_type = type(value)
    if value_type in (tuple, list, set, dict):
        for item in value.items() if value_type is dict else value:
            require_plain_data(item, reducer)
    elif value_type not in _PLAIN_SCALAR_TYPES and not (
        isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
    ):
        raise RunError(
            f"A partial result of {type(reducer).__name__} holds a {value_type.__name__}. Use "
            "numbers, strings, numeric arrays, and tuples, lists, sets or dictionaries of them"
        )
