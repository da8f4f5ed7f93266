"""Player state, which persists between rounds: one array per declared name and block."""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.errors import RunError
from simulator.limits import require_memory

_NUMERIC_TYPES = (np.ndarray, np.generic, int, float)


def _allocate_rows(initial_value: Any, row_count: int) -> Array:
    if not isinstance(initial_value, _NUMERIC_TYPES):
        return np.fromiter((copy.deepcopy(initial_value) for _ in range(row_count)), object)
    initial_value = np.asarray(initial_value)
    rows = np.zeros((row_count, *initial_value.shape), initial_value.dtype)
    if initial_value.any():  # Pages of zeros take no physical memory until they are written.
        rows[...] = initial_value
    return rows


def _estimate_row_bytes(initial_value: Any) -> int:
    if isinstance(initial_value, _NUMERIC_TYPES):
        return np.asarray(initial_value).nbytes
    is_shared = copy.deepcopy(initial_value) is initial_value  # Such as None or a string.
    return np.dtype(object).itemsize + (0 if is_shared else sys.getsizeof(initial_value))


def _assign_rows(name: str, array: Array, selector: Any, value: Any) -> None:
    if array.dtype != object and not np.can_cast(np.asarray(value).dtype, array.dtype, "same_kind"):
        raise RunError(
            f"state.{name} holds {array.dtype} and cannot take {np.asarray(value).dtype}. "
            "Declare it with an initial value of that type, such as 0.0"
        )
    array[selector] = value


class StateStore:
    """The state of the blocks in one process. An array is allocated at its first use.

    Args:
        initial_values: The result of `Protocol.state`.
        player_count: The number of players in the run.
        block_size: The number of players in each block but the last.
    """

    def __init__(
        self, initial_values: Mapping[str, Any], player_count: int, block_size: int
    ) -> None:
        self.initial_values = initial_values
        self._player_count, self._block_size = player_count, block_size
        self._blocks: dict[int, dict[str, Array]] = {}

    def require_memory(self, row_count: int) -> None:
        """Raise `InputError` unless the state of `row_count` players fits in this process."""
        total_bytes = row_count * sum(map(_estimate_row_bytes, self.initial_values.values()))
        restored_bytes = sum(a.nbytes for arrays in self._blocks.values() for a in arrays.values())
        require_memory(
            total_bytes - restored_bytes,
            f"Player state ({', '.join(self.initial_values)}) for {row_count:,} players in one "
            "process",
            "Lower players= or the size of the state, or spread the players over more machines.",
        )

    def get_array(self, block: int, name: str) -> Array:
        """Return a block's rows of `name`, and allocate them if necessary."""
        arrays = self._blocks.setdefault(block, {})
        if name not in arrays:
            arrays[name] = _allocate_rows(self.initial_values[name], self._count_rows(block))
        return arrays[name]

    def add_to_totals(self, block: int, name: str, totals: Array) -> None:
        """Add to an array of the whole block. It is saved with the declared state."""
        arrays = self._blocks.setdefault(block, {})
        arrays[name] = arrays[name] + totals if name in arrays else totals

    def _count_rows(self, block: int) -> int:
        return min(self._block_size, self._player_count - block * self._block_size)

    def get_arrays(self, name: str) -> dict[int, Array]:
        """Return the rows of `name` by block, for the blocks that have used it."""
        return {block: arrays[name] for block, arrays in self._blocks.items() if name in arrays}

    def export_blocks(self) -> dict[int, dict[str, Any]]:
        """Return the state by block as plain data, with lists in place of object arrays."""
        return {
            block: {name: list(a) if a.dtype == object else a for name, a in arrays.items()}
            for block, arrays in self._blocks.items()
        }

    def import_block(self, block: int, plain: Mapping[str, Any]) -> None:
        """Replace a block's state by one from `export_blocks`."""
        self._blocks[block] = {
            name: np.fromiter(rows, object, len(rows)) if isinstance(rows, list) else rows
            for name, rows in plain.items()
        }


class BlockState:
    """`player.state` in a vectorized step: the given rows of a block, or all if `rows` is None."""

    def __init__(self, store: StateStore, block: int, rows: Array | None) -> None:
        vars(self).update(_store=store, _block=block, _rows=rows, _accessed={})

    def __getattr__(self, name: str) -> Any:
        if name not in self._accessed:
            if name not in self._store.initial_values:
                raise AttributeError(
                    f"state.{name} is not declared. Give its initial value in the protocol's "
                    f"state method: def state(self, task): return {{{name!r}: 0.0}}"
                )
            array = self._store.get_array(self._block, name)
            self._accessed[name] = array if self._rows is None else array[self._rows]
        return self._accessed[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not (array := getattr(self, name)):
            _assign_rows(name, array, ..., value)

    def commit_changes(self) -> None:
        """Copy a subset of rows back to the store, after the step has succeeded."""
        if self._rows is not None:
            for name, array in self._accessed.items():
                self._store.get_array(self._block, name)[self._rows] = array


class PlayerState:
    """One row, or a slice of rows, of a block's state. Assignments write through to the block.

    >>> from types import SimpleNamespace
    >>> block_state = SimpleNamespace(total=np.zeros(3))
    >>> PlayerState(block_state, lambda: 1).total = 5.0
    >>> block_state.total
    array([0., 5., 0.])

    Args:
        block_state: `player.state` of a vectorized step.
        get_row: Returns the row or slice. It is called at each access.
    """

    def __init__(self, block_state: Any, get_row: Callable[[], int | slice]) -> None:
        vars(self).update(_block_state=block_state, _get_row=get_row)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._block_state, name)[self._get_row()]

    def __setattr__(self, name: str, value: Any) -> None:
        _assign_rows(name, getattr(self._block_state, name), self._get_row(), value)
