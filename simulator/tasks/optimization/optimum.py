"""The reference optimum of a problem, solved once per process for the same rows and loss."""

import hashlib
from collections import OrderedDict
from dataclasses import replace

import numpy as np

from simulator.arrays import Array
from simulator.tasks.optimization.objectives import LinearLoss
from simulator.tasks.optimization.shard import Shard, TrainingData
from simulator.tasks.optimization.shards import solve_pooled_model

_CACHE_SIZE = 1024
_optima: OrderedDict[tuple[object, ...], float] = OrderedDict()


def compute_optimum(pool: TrainingData, row_numbers: Array) -> float:
    """Return the least objective on the rows of `pool`.

    The rows are put back in the order of the data set, given by `row_numbers`, so that the result
    is the same to the last bit for every split, whichever trial filled the cache.
    """
    if (np.diff(row_numbers) < 0).any():
        order = np.argsort(row_numbers)
        pool = replace(pool, features=pool.features[order], targets=pool.targets[order])
    objective = pool.objective
    if isinstance(objective, LinearLoss) and not isinstance(pool.features, np.ndarray):
        pool = _drop_empty_columns(pool)
    # A user's objective may read globals that change between runs, so its values are in the key.
    probe = pool.start + np.cos(np.arange(pool.d)) / pool.d
    probe_loss = objective.loss(probe, pool.features, pool.targets)
    key = type(objective), repr(objective), probe_loss, pool.l2, _hash_pool(pool)
    if key not in _optima:
        _optima[key] = Shard(pool, 0, len(pool.targets)).loss(solve_pooled_model(pool))
        if len(_optima) > _CACHE_SIZE:
            _optima.popitem(last=False)
    return _optima[key]


def _drop_empty_columns(pool: TrainingData) -> TrainingData:
    """Return a sparse linear problem with the same optimum and no more columns than values."""
    from scipy.sparse import csr_array

    features = pool.features
    columns, indices = np.unique(features.indices, return_inverse=True)
    shape = features.shape[0], len(columns)
    start = np.zeros(pool.d // (features.shape[1] + 1) * (len(columns) + 1))
    narrow = csr_array((features.data, indices, features.indptr), shape)
    return replace(pool, features=narrow, start=start)


def _hash_pool(pool: TrainingData) -> bytes:
    features = pool.features
    dense = isinstance(features, np.ndarray)
    arrays = [features] if dense else [features.data, features.indices, features.indptr]
    digest = hashlib.sha256(repr(features.shape).encode())
    for array in (*arrays, pool.targets, pool.start):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
