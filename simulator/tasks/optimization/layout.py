"""The tensors that a flat model vector consists of."""

import itertools
import math
from typing import TypeAlias

from simulator.arrays import Array

Layout: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and shape of each tensor, in the order of the flat vector. Tensors are row-major."""


def get_tensor_slices(layout: Layout) -> list[slice]:
    """Return the range of each tensor in the flat vector.

    >>> get_tensor_slices((("weight", (2, 3)), ("bias", (2,))))
    [slice(0, 6, None), slice(6, 8, None)]

    Args:
        layout: Usually `task.layout`.

    Returns:
        One slice per tensor.
    """
    offsets = itertools.accumulate((math.prod(shape) for _, shape in layout), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(offsets)]


def split_tensors(layout: Layout, vectors: Array) -> dict[str, Array]:
    """Return views of the tensors in flat vectors.

    >>> import numpy as np
    >>> split_tensors((("weight", (2, 3)), ("bias", (2,))), np.arange(8))["bias"]
    array([6, 7])

    Args:
        layout: Usually `task.layout`.
        vectors: One vector of d numbers, or a row per player.

    Returns:
        The tensors by name. Each keeps the leading axes of `vectors`.
    """
    return {
        name: vectors[..., columns].reshape(*vectors.shape[:-1], *shape)
        for (name, shape), columns in zip(layout, get_tensor_slices(layout), strict=True)
    }
