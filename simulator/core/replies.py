"""The referee's inbox: decoded messages as a stream, so memory need not grow with players."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import concatenate
from simulator.core import aggregates
from simulator.core.batch import Batch, NotAnArray
from simulator.core.reducer import MergeTree, Reducer, require_plain_data
from simulator.errors import RunError


class ReplyStream:
    """The state of one exchange that `Replies` shares with the executor.

    Attributes:
        batches: Runs the exchange, and yields the replies that the referee decodes.
        tree: While it is set, a transport may add replies to it directly instead.
        reply_count: The number of replies so far, of either kind.
    """

    def __init__(self, block_size: int) -> None:
        self.block_size = block_size
        self.batches: Iterator[Batch] = iter(())
        self.tree: MergeTree | None = None
        self.reply_count = 0


class Replies(NotAnArray):
    """The replies of one exchange. They can be read once, unless `stored` is called first.

    Iterating gives one `Batch` per block. The other methods each make that one pass. `weights`
    has an entry for every player of the run, whether or not it was asked.

    >>> def decide(self, task, inbox: Replies):
    ...     return inbox.counts(task.n) / inbox.count

    Attributes:
        sent: The referee's message as the players decoded it; a batch if it was sent with `each=`.
        note: Adds a text to `Result.notes`, as `players.note` does.
    """

    _usage_hint: ClassVar[str] = (
        "The replies are a stream, not an array: use inbox.values() for an array of the messages, "
        "or inbox.counts(size), inbox.sum(), inbox.mean() and inbox.count"
    )

    def __init__(
        self,
        stream: ReplyStream,
        sent: Any,
        count: int | None,
        make_empty_batch: Callable[[], Batch],
        note: Callable[[str], None],
    ) -> None:
        self.sent, self.note = sent, note
        self._stream, self._count, self._make_empty_batch = stream, count, make_empty_batch
        self._pending: deque[Batch] = deque()
        self._is_started = self._is_stored = False

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        if self._is_stored:
            yield from self._pending
            return
        if self._is_started:
            raise RunError("Replies can be read once. To read them again, call .stored() first")
        self._is_started = True
        while self._pending or self._receive_batch():
            yield self._pending.popleft()

    def _receive_batch(self) -> bool:
        batch = next(self._stream.batches, None)
        if batch is not None:
            self._pending.append(batch)
        return batch is not None

    def receive_all(self) -> None:
        """Receive and count every outstanding reply."""
        while self._receive_batch():
            pass

    def stored(self) -> Self:
        """Hold all the replies in memory, so that they can be read any number of times."""
        if self._is_started:
            raise RunError("Call .stored() before the replies are read")
        self.receive_all()
        self._is_stored = True
        return self

    @property
    def count(self) -> int:
        """The number of replies. With dropout, reading it before the pass buffers them all."""
        if self._count is None:
            self.receive_all()
        return self._stream.reply_count if self._count is None else self._count

    def collect(self) -> Batch:
        """Return all replies as one batch."""
        batches = list(iter(self)) or [self._make_empty_batch()]
        index, values = concatenate([(batch.index, batch.values) for batch in batches])
        return Batch(index, values, batches[0]._coins)

    def values(self) -> Any:
        """Return all decoded messages, one row each, in player order."""
        return self.collect().values

    def reduce(self, reducer: Reducer) -> Any:
        """Aggregate the replies. On a cluster they are decoded and reduced beside the players.

        Args:
            reducer: An instance of a subclass of `Reducer`.

        Returns:
            The partial result of all replies; `reducer.initialize()` if there are none.
        """
        if not isinstance(reducer, Reducer):
            raise RunError(f"reduce() takes an instance of a Reducer subclass; got {reducer!r}")
        stream, tree = self._stream, MergeTree(reducer)
        stream.tree = tree
        try:
            for batch in self:
                tree.add_batch(int(batch.index[0]) // stream.block_size, batch)
        finally:
            stream.tree = None
        if (root := tree.compute_root()) is None:
            return reducer.initialize()
        require_plain_data(root.value, reducer)
        return root.value

    def counts(self, size: int, key: Callable[[Batch], Array] | None = None) -> Array:
        """Compute a histogram.

        Args:
            size: The number of bins. Every counted value must be in 0 … size − 1.
            key: Maps a batch to the integers to count. By default, its values.

        Returns:
            How often each of 0 … size − 1 occurs.
        """
        return np.asarray(self.reduce(aggregates.Counts(size, key)))

    def sum(self, weights: Array | None = None) -> Any:
        """Sum the messages.

        Args:
            weights: One weight for every player of the run. By default, 1.

        Returns:
            Σ weight·message; a tuple of such sums if the code is a `Record`.
        """
        return self._reduce_with_shape(aggregates.WeightedSum(weights))[0]

    def mean(
        self,
        weights: Array | None = None,
        *,
        by: Callable[[Array], Array] | None = None,
        groups: int = 0,
    ) -> Any:
        """Average the messages of the players that replied.

        Args:
            weights: One weight for every player of the run. By default, 1.
            by: Maps player indices to group indices 0, 1, ….
            groups: The minimum number of groups in the result.

        Returns:
            The weighted mean, or 0 if the total weight is 0. With `by`, one row per group.
        """
        if by is not None:
            weights = None if weights is None else np.asarray(weights, np.float64)
            totals = self._reduce_with_shape(aggregates.GroupSums(weights, by))
            return aggregates.compute_group_means(totals, groups)
        total, weight = self._reduce_with_shape(aggregates.WeightedSum(weights))
        return aggregates.map_fields(lambda field: field / (weight or 1), total)

    def _reduce_with_shape(self, reducer: Reducer) -> Any:
        """Reduce the replies, or an empty batch if there are none, so that shapes are known."""
        result = self.reduce(reducer)
        return result if self.count else reducer.accumulate(result, self._make_empty_batch())
