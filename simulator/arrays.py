"""Array types, and the one way this package compiles an inner loop."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""A NumPy array of any shape and dtype, for annotations such as `index: Array`."""
_Function = TypeVar("_Function", bound=Callable[..., Any])


def jit_compile(function: _Function) -> _Function:
    """Compile with Numba in strict IEEE arithmetic, and cache the result on disk where possible.

    The cache is invalidated when the function, a function that it calls or a global constant that
    it reads changes.

    >>> jit_compile(lambda x: 2 * x)(21)
    42

    Args:
        function: A function that Numba's nopython mode supports.

    Returns:
        A function that compiles `function` at its first call with each combination of types.
    """
    return _compile_function(function, fastmath=False)


def jit_compile_sums(function: _Function) -> _Function:
    """Like `jit_compile`, but sums may be reordered to use SIMD. One CPU type gives one result."""
    return _compile_function(function, fastmath={"reassoc", "contract"})


def _compile_function(function: _Function, fastmath: bool | set[str]) -> _Function:
    import numba

    from simulator.config.jit_cache import enable_disk_cache

    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    enable_disk_cache(dispatcher)
    return cast(_Function, dispatcher)


def make_read_only_view(array: Array) -> Array:
    """A view of the array that cannot be written through."""
    view = array.view()
    view.flags.writeable = False
    return view


@lru_cache(maxsize=2)  # Both ends of a link request the same block's indices in turn.
def get_index_range(first: int, count: int) -> Array:
    """first, first + 1, …, read-only."""
    # Adding to a stored range takes a third of the time of making a new one.
    return make_read_only_view(first + _get_index_range(count.bit_length())[:count])


@lru_cache(maxsize=4)
def _get_index_range(bit_count: int) -> Array:
    return np.arange(2**bit_count - 1)
