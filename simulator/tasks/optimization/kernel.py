"""The compiled gradient and local steps of the built-in losses, for a block in one call."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from simulator.arrays import Array, jit_compile, jit_compile_sums

# GRAM ignores the targets, which makes the gradient the product AᵀAx/N.
SQUARED, LOGISTIC, SOFTMAX, GRAM = range(4)
# Rows that are scored together, and are still in the cache when their slopes are added up.
_CHUNK_ROWS = 32
_CACHE_LINE = 8  # In float64s.
_ONE = np.uint64(1)

# (entries, columns, offsets, targets). The first three are a CSR matrix, whose entries are all 1 if
# none is given. With no offsets, `entries` is a flat dense matrix.
RowStorage = tuple[Array, Array, Array, Array]


def _prefetch_intrinsic(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        builder.call(prefetch, [address, word(0), word(2), word(1)])  # Read, to level 2, data.

    return types.void(array, index), emit


_prefetch = extending.intrinsic(_prefetch_intrinsic)


@jit_compile_sums
def _convert_to_slopes(kind: int, scores: Array, targets: Array, rows: Array, count: int) -> None:
    for position in range(count):
        target = targets[rows[position]]
        if kind == SQUARED:
            scores[0, position] -= target
        elif kind == LOGISTIC:
            scores[0, position] = -target / (1.0 + np.exp(target * scores[0, position]))
        elif kind == SOFTMAX:
            max_score, total = scores[0, position], 0.0
            for output in range(len(scores)):
                max_score = max(max_score, scores[output, position])
            for output in range(len(scores)):
                scores[output, position] = np.exp(scores[output, position] - max_score)
                total += scores[output, position]
            for output in range(len(scores)):
                scores[output, position] = scores[output, position] / total - (output == target)


@jit_compile_sums
def _score_dense(entries: Array, rows: Array, count: int, model: Array, scores: Array) -> None:
    # Four rows at a time, so that their loads from memory overlap.
    width = np.uint64(len(model) - 1)
    for position in range(0, count, 4):
        a, b, c, d = rows[position], rows[position + 1], rows[position + 2], rows[position + 3]
        first = second = third = fourth = model[width]
        for column in range(width):
            first += entries[a * width + column] * model[column]
            second += entries[b * width + column] * model[column]
            third += entries[c * width + column] * model[column]
            fourth += entries[d * width + column] * model[column]
        scores[position], scores[position + 1], scores[position + 2], scores[position + 3] = (
            first,
            second,
            third,
            fourth,
        )


@jit_compile_sums
def _add_dense(
    entries: Array, rows: Array, count: int, slopes: Array, total: Array, next_rows: Array
) -> None:
    width = np.uint64(len(total) - 1)
    for position in range(0, count, 4):
        a, b, c, d = rows[position], rows[position + 1], rows[position + 2], rows[position + 3]
        # Random rows wait on memory, so the next batch is fetched during this arithmetic.
        for next_position in range(position, min(position + 4, len(next_rows))):
            for offset in range(0, len(total) - 1, _CACHE_LINE):
                _prefetch(entries, next_rows[next_position] * (len(total) - 1) + offset)
        first, second, third, fourth = (
            slopes[position],
            slopes[position + 1],
            slopes[position + 2],
            slopes[position + 3],
        )
        for column in range(width):
            total[column] += (
                first * entries[a * width + column]
                + second * entries[b * width + column]
                + third * entries[c * width + column]
                + fourth * entries[d * width + column]
            )


@jit_compile
def _score_sparse(
    entries: Array,
    columns: Array,
    offsets: Array,
    rows: Array,
    count: int,
    model: Array,
    scores: Array,
) -> None:
    ones = len(entries) == 0
    for position in range(count):
        # Two sums, so that each addition need not wait for the one before.
        entry, end = offsets[rows[position]], offsets[rows[position] + _ONE]
        even, odd = model[-1], 0.0
        while entry + _ONE < end:
            even += (1.0 if ones else entries[entry]) * model[columns[entry]]
            odd += (1.0 if ones else entries[entry + _ONE]) * model[columns[entry + _ONE]]
            entry += _ONE + _ONE
        if entry < end:
            even += (1.0 if ones else entries[entry]) * model[columns[entry]]
        scores[position] = even + odd


@jit_compile
def _add_sparse(
    entries: Array,
    columns: Array,
    offsets: Array,
    rows: Array,
    count: int,
    slopes: Array,
    total: Array,
) -> None:
    ones = len(entries) == 0
    for position in range(count):
        slope = slopes[position]
        for entry in range(offsets[rows[position]], offsets[rows[position] + _ONE]):
            total[columns[entry]] += slope if ones else slope * entries[entry]


@jit_compile_sums
def convert_models(models: Array, means: Array, scales: Array) -> None:
    """Convert each row in place from the coordinates of a basis to raw units."""
    for row in range(len(models)):
        shift = 0.0
        for column in range(len(means)):
            models[row, column] /= scales[column]
            shift += models[row, column] * means[column]
        models[row, -1] -= shift


@jit_compile_sums
def convert_gradients(gradients: Array, means: Array, scales: Array) -> None:
    """Convert each row in place from raw units to the coordinates of a basis."""
    for row in range(len(gradients)):
        last = gradients[row, -1]
        for column in range(len(means)):
            centred = gradients[row, column] - last * means[column]
            gradients[row, column] = centred / scales[column]


@jit_compile
def _add_mean_gradient(
    kind: int,
    storage: RowStorage,
    start: int,
    size: int,
    batch: Array,
    model: Array,
    l2: float,
    out: Array,
    buffers: tuple[Array, Array, Array],
) -> bool:
    """Add one player's gradient to `out`. Return False if an index of `batch` is out of range.

    The player has `size` rows from `start`, and uses those in `batch`, or all if it is empty.
    `model` and `out` have a row per output. The last of `buffers` holds the rows to prefetch.
    """
    entries, columns, offsets, targets = storage
    scores, rows, next_rows = buffers
    outputs, width, is_dense = len(out), np.uint64(out.shape[1] - 1), len(offsets) == 0
    row_count = min(size, len(batch)) if len(batch) else size
    row_weight = 1 / max(row_count, 1)
    for first in range(0, row_count, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, row_count - first)
        padded_count = min(count + 3, _CHUNK_ROWS)  # The last row repeats, up to a multiple of 4.
        for position in range(padded_count):
            row_index = first + min(position, count - 1)
            row_index = batch[row_index] if len(batch) else row_index
            if not 0 <= row_index < size:
                return False
            rows[position] = start + row_index
        for output in range(outputs):
            if is_dense:
                _score_dense(entries, rows, count, model[output], scores[output])
            else:
                _score_sparse(entries, columns, offsets, rows, count, model[output], scores[output])
        _convert_to_slopes(kind, scores, targets, rows, count)
        for output in range(outputs):
            total, slopes = out[output], scores[output]
            for position in range(padded_count):
                slopes[position] = slopes[position] * row_weight if position < count else 0.0
                total[width] += slopes[position]
            if is_dense:
                _add_dense(entries, rows, count, slopes, total, next_rows)
            else:
                _add_sparse(entries, columns, offsets, rows, count, slopes, total)
    if row_count and l2:
        for output in range(outputs):
            for column in range(width):
                out[output, column] += l2 * model[output, column]
    return True


@jit_compile
def _create_buffers(outputs: int, batch_size: int) -> tuple[Array, Array, Array]:
    scores, rows = np.empty((outputs, _CHUNK_ROWS)), np.empty(_CHUNK_ROWS, np.uint64)
    return scores, rows, np.zeros(min(_CHUNK_ROWS, batch_size), np.int64)


@jit_compile
def accumulate_mean_gradients(
    kind: int,
    storage: RowStorage,
    starts: Array,
    sizes: Array,
    batch_rows: Array,
    models: Array,
    l2: float,
    out: Array,
) -> bool:
    """Add each player's gradient to `out[player]`. Return False if an index is out of range.

    A player has `sizes[player]` rows from `starts[player]`, and uses those in
    `batch_rows[player]`, or all if that is empty. `models` has an entry per player or one for all.
    """
    buffers = _create_buffers(out.shape[1], batch_rows.shape[1])
    next_rows = buffers[2]
    for player in range(len(out)):
        next_player = min(player + 1, len(out) - 1)
        for position in range(len(next_rows)):
            next_rows[position] = starts[next_player] + batch_rows[next_player, position]
        model, batch = models[player if len(models) > 1 else 0], batch_rows[player]
        if not _add_mean_gradient(
            kind, storage, starts[player], sizes[player], batch, model, l2, out[player], buffers
        ):
            return False
    return True


@jit_compile
def run_gradient_steps(
    kind: int,
    storage: RowStorage,
    starts: Array,
    sizes: Array,
    batch_rows: Array,
    models: Array,
    l2: float,
    out: Array,
    basis: tuple[Array, Array],
    rule: tuple[float, float, Array],
) -> bool:
    """Write y − x to `out[player]`, after a step y ← y − γ(g + c + ρ(y − x)) for each batch.

    All of one player's steps run together, while its rows are in the cache. The arguments are those
    of `accumulate_mean_gradients`, except that `batch_rows` has a leading axis of steps. `basis` is
    (means, scales), empty for raw units. `rule` is (γ, ρ, c), and c has a row per player or none.
    """
    (means, scales), (step, proximal, corrections) = basis, rule
    step_count, player_count, batch_size = batch_rows.shape
    buffers = _create_buffers(out.shape[1], batch_size)
    next_rows, raw, gradient = buffers[2], np.empty_like(out[0]), np.empty_like(out[0])
    flat_raw, direction = raw.reshape(-1), gradient.reshape(-1)
    for player in range(player_count):
        x, y = models[player if len(models) > 1 else 0].reshape(-1), out[player].reshape(-1)
        for index in range(len(y)):
            y[index] = x[index]
        for step_index in range(step_count):
            is_last = step_index + 1 == step_count
            next_player = min(player + is_last, player_count - 1)
            next_step = 0 if is_last else step_index + 1
            for position in range(len(next_rows)):
                next_row = batch_rows[next_step, next_player, position]
                next_rows[position] = starts[next_player] + next_row
            for index in range(len(y)):
                flat_raw[index], direction[index] = y[index], 0.0
            if len(means):
                convert_models(raw, means, scales)
            batch = batch_rows[step_index, player]
            if not _add_mean_gradient(
                kind, storage, starts[player], sizes[player], batch, raw, l2, gradient, buffers
            ):
                return False
            if len(means):
                convert_gradients(gradient, means, scales)
            if len(corrections):
                for index in range(len(y)):
                    direction[index] += corrections[player, index]
            if proximal:
                for index in range(len(y)):
                    direction[index] += proximal * (y[index] - x[index])
            for index in range(len(y)):
                y[index] -= step * direction[index]
        for index in range(len(y)):
            y[index] -= x[index]
    return True
