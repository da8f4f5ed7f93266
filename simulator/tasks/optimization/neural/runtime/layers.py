"""The layers of the built-in networks."""

import torch
from torch import Tensor, nn

from simulator.errors import InputError
from simulator.tasks.optimization.neural.architecture import Shape

_KERNEL_SIDE = 5
# The last axis of an image holds its channels if it is at most this long and the first is longer.
_MAX_CHANNELS = 4


class Standardize(nn.Module):
    """(inputs − means)/scales. The statistics are agreed in set-up, and are not trained."""

    means: Tensor
    scales: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(shape))
        self.register_buffer("scales", torch.ones(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.means) / self.scales


class Destandardize(Standardize):
    """The inverse, which gives predictions the units of the target."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.scales + self.means


class MoveChannelsFirst(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.movedim(-1, 1)


def create_network(
    input_shape: Shape,
    output_count: int,
    is_numeric: bool,
    channels: Shape,
    hidden: Shape,
    dropout: float,
    batch_norm: bool,
) -> nn.Sequential:
    """Return a convolution for each of `channels`, then a dense layer for each of `hidden`."""
    if channels:
        layers, width = _create_convolutions(input_shape, channels, batch_norm)
    else:
        layers, width = [Standardize(input_shape)], torch.Size(input_shape).numel()
    if len(input_shape) > 1:
        layers.append(nn.Flatten())
    for next_width in hidden:
        layers.append(nn.Linear(width, next_width))
        layers += [nn.BatchNorm1d(next_width), nn.ReLU()] if batch_norm else [nn.ReLU()]
        layers += [nn.Dropout(dropout)] if dropout else []
        width = next_width
    layers.append(nn.Linear(width, output_count))
    return nn.Sequential(*layers, *([Destandardize((1,))] if is_numeric else []))


def _create_convolutions(
    input_shape: Shape, channels: Shape, batch_norm: bool
) -> tuple[list[nn.Module], int]:
    """Return the layers, and the number of their outputs."""
    layers: list[nn.Module]
    if input_shape[-1] <= _MAX_CHANNELS < input_shape[0]:
        *sides, channel_count = input_shape
        layers = [Standardize((1, 1, channel_count)), MoveChannelsFirst()]
    else:
        channel_count, *sides = input_shape
        layers = [Standardize((channel_count, 1, 1))]
    reduction = 2 ** len(channels)
    if min(sides) < reduction:
        raise InputError(
            f"model=cnn with {len(channels)} convolutions needs images of at least {reduction}×"
            f"{reduction}; got {sides[0]}×{sides[1]}. Give fewer model.channels, or use model=mlp."
        )
    is_padded = min(sides) - (_KERNEL_SIDE - 1) * (reduction - 1) < 2 * reduction
    padding = _KERNEL_SIDE // 2 if is_padded else 0
    for next_count in channels:
        layers.append(nn.Conv2d(channel_count, next_count, _KERNEL_SIDE, padding=padding))
        layers += [nn.BatchNorm2d(next_count)] if batch_norm else []
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
        channel_count = next_count
        sides = [(side + 2 * padding - _KERNEL_SIDE + 1) // 2 for side in sides]
    return layers, channel_count * sides[0] * sides[1]
