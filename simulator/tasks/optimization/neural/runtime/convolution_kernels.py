"""A convolution with ReLU and 2×2 max pooling, and its gradient, compiled for the CPU.

Only one in four outputs of the convolution passes the pooling, and about half of those the ReLU,
so the backward pass visits only them. Activations have the shape (rows, channels, height, width).
Filters have the shape (filters, side · side · channels), so that a patch is a few contiguous runs.
"""

import numpy as np

from simulator.arrays import Array, jit_compile


@jit_compile
def _fill_patches(image: Array, side: int, padding: int, padded: Array, patches: Array) -> None:
    """Write each position's patch to a row of `patches`, by way of a channels-last `padded`."""
    channel_count, height, width = image.shape
    for row in range(height):
        for column in range(width):
            for channel in range(channel_count):
                padded[row + padding, column + padding, channel] = image[channel, row, column]
    source, target = padded.reshape(-1), patches.reshape(-1)
    run_length, target_index = np.uint64(side * channel_count), np.uint64(0)
    for row in range(padded.shape[0] - side + 1):
        for column in range(padded.shape[1] - side + 1):
            for offset in range(side):
                start = np.uint64(((row + offset) * padded.shape[1] + column) * channel_count)
                for index in range(run_length):
                    target[target_index + index] = source[start + index]
                target_index += run_length


@jit_compile
def _create_buffers(inputs: Array, side: int, padding: int) -> tuple[Array, Array, int]:
    """Return a padded image of zeros, a matrix for its patches, and the convolution's width."""
    _, channel_count, height, width = inputs.shape
    padded = np.zeros((height + 2 * padding, width + 2 * padding, channel_count), np.float32)
    output_width = padded.shape[1] - side + 1
    position_count = (padded.shape[0] - side + 1) * output_width
    patches = np.empty((position_count, side * side * channel_count), np.float32)
    return padded, patches, output_width


@jit_compile
def convolve_and_pool(
    inputs: Array,
    filters: Array,
    biases: Array,
    side: int,
    padding: int,
    outputs: Array,
    positions: Array,
) -> None:
    """Write the activations to `outputs`, and the position of each maximum to `positions`."""
    padded, patches, width = _create_buffers(inputs, side, padding)
    responses = np.empty((len(patches), len(filters)), np.float32)
    for image in range(len(inputs)):
        _fill_patches(inputs[image], side, padding, padded, patches)
        np.dot(patches, filters.T, responses)
        for row in range(outputs.shape[2]):
            for column in range(outputs.shape[3]):
                top = 2 * (row * width + column)
                a, b = responses[top], responses[top + 1]
                c, d = responses[top + width], responses[top + width + 1]
                for channel in range(len(filters)):
                    # The first maximum wins a tie, as in PyTorch.
                    upper, lower = max(a[channel], b[channel]), max(c[channel], d[channel])
                    upper_offset = np.int32(b[channel] > a[channel])
                    lower_offset = np.int32(d[channel] > c[channel]) + width
                    offset = upper_offset + (lower > upper) * (lower_offset - upper_offset)
                    activation = max(max(upper, lower) + biases[channel], np.float32(0))
                    outputs[image, channel, row, column] = activation
                    positions[image, channel, row, column] = top + offset


@jit_compile
def backpropagate_convolution(
    inputs: Array,
    filters: Array,
    side: int,
    padding: int,
    positions: Array,
    slopes: Array,
    filter_gradients: Array,
    input_slopes: Array,
) -> None:
    """Add to `filter_gradients`, and write `input_slopes` unless it is empty.

    `slopes` is the derivative of the loss in the outputs, and is 0 where the ReLU is inactive.
    """
    padded, patches, width = _create_buffers(inputs, side, padding)
    _, channel_count, height, input_width = inputs.shape
    padded_slopes = np.empty_like(padded)
    flat_slopes, run_length = padded_slopes.reshape(-1), np.uint64(side * channel_count)
    active_indices = np.empty(slopes[0, 0].size + 1, np.int64)
    for image in range(len(inputs)):
        _fill_patches(inputs[image], side, padding, padded, patches)
        flat_slopes[:] = 0
        for channel in range(len(filters)):
            channel_slopes = slopes[image, channel].reshape(-1)
            channel_positions = positions[image, channel].reshape(-1)
            active_count = 0
            for index in range(len(channel_slopes)):  # Without a branch, which would be random.
                active_indices[active_count] = index
                active_count += channel_slopes[index] != 0
            for index in active_indices[:active_count]:
                slope, position = channel_slopes[index], channel_positions[index]
                for element in range(patches.shape[1]):
                    filter_gradients[channel, element] += slope * patches[position, element]
                for offset in range(side if input_slopes.size else 0):
                    corner = (position // width + offset) * padded.shape[1] + position % width
                    start, first = np.uint64(corner * channel_count), np.uint64(offset) * run_length
                    for element in range(run_length):
                        flat_slopes[start + element] += slope * filters[channel, first + element]
        for channel in range(channel_count if input_slopes.size else 0):
            for row in range(height):
                for column in range(input_width):
                    value = padded_slopes[row + padding, column + padding, channel]
                    input_slopes[image, channel, row, column] = value
