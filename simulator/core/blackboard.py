"""The blackboard. It keeps every message of a run, so it stores them compactly."""

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from simulator.arrays import Array, get_index_range
from simulator.codes.batches import make_read_only
from simulator.core.histogram import count_values


class Post(NamedTuple):
    """One block's decoded messages on the blackboard.

    >>> Post("message", np.array([0, 1]), np.array([5, 7])).values
    array([5, 7])

    Attributes:
        step: The name of the step that sent them.
        index: The indices of the senders.
        values: A batch with one row per sender.
    """

    step: str
    index: Array  # type: ignore[assignment]  # Shadows tuple.index.
    values: Any


class StoredPost(NamedTuple):
    """A post as plain data."""

    step: str
    players: Array | tuple[int, int]  # (first index, count) if they are consecutive.
    values: Any
    is_narrowed: bool  # The values are int64, stored in a narrower dtype.

    @classmethod
    def from_batch(cls, step: str, index: Array, values: Any) -> "StoredPost":
        players = (int(index[0]), len(index)) if index[-1] - index[0] < len(index) else index
        if not (isinstance(values, np.ndarray) and values.dtype == np.int64):
            return cls(step, players, values, False)
        # Viewed as uint64, a negative value is at least 2**63, so the dtype stays 64 bits wide.
        narrow_dtype = np.min_scalar_type(values.view(np.uint64).max(initial=0))
        return cls(step, players, values.astype(narrow_dtype), True)

    def to_post(self) -> Post:
        index = get_index_range(*self.players) if isinstance(self.players, tuple) else self.players
        values = self.values.astype(np.int64) if self.is_narrowed else self.values
        return Post(self.step, make_read_only(index), make_read_only(values))


class Board(Sequence[Post]):
    """The `Post`s of earlier exchanges, in order: `player.board` and `link.board`.

    >>> board = Board([StoredPost.from_batch("message", np.arange(3), np.array([2, 0, 2]))])
    >>> board[0].step, board.counts(3)
    ('message', array([1, 0, 2]))
    """

    def __init__(self, posts: Sequence[StoredPost]) -> None:
        self._posts = tuple(posts)

    def __len__(self) -> int:
        return len(self._posts)

    @overload
    def __getitem__(self, position: int) -> Post: ...

    @overload
    def __getitem__(self, position: slice) -> "Board": ...

    def __getitem__(self, position: int | slice) -> "Post | Board":
        return (
            Board(self._posts[position])
            if isinstance(position, slice)
            else self._posts[position].to_post()
        )

    def counts(self, size: int) -> Array:
        """Return how often each of 0 … size − 1 occurs among the values of all posts."""
        return count_values((post.values for post in self._posts), size)
