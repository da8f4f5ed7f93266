"""Backpropagation without autograd, for an `nn.Sequential` of convolutions and dense layers.

A layer reads its weights from views of the flat model, and adds its gradient to views of another
vector. That may be the model itself, in which case a step allocates no gradient.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.linalg.blas import sgemm
from torch import nn

from simulator.arrays import Array
from simulator.tasks.optimization.neural.architecture import Architecture, Shape
from simulator.tasks.optimization.neural.runtime import convolution_kernels as kernels
from simulator.tasks.optimization.neural.runtime.layers import Destandardize, Standardize

WeightAndBias = tuple[Array, Array]
# By exact type, since a subclass may compute something else. A reshape has no symbol.
_SYMBOLS: dict[type, str] = dict.fromkeys([nn.Flatten, nn.Unflatten, nn.Identity], "") | {
    Standardize: "S",
    nn.Conv2d: "C",
    nn.ReLU: "R",
    nn.MaxPool2d: "P",
    nn.Linear: "L",
    Destandardize: "D",
}
_SUPPORTED_SEQUENCE = re.compile("S?(CRP|CPR)*(LR?)*LD?")


@dataclass(frozen=True)
class DenseLayer:
    has_relu: bool

    def compute_outputs(self, tensors: WeightAndBias, inputs: Array) -> tuple[Array, Any]:
        """Return a row of outputs for each row of `inputs`, and what `propagate_slopes` needs."""
        outputs = sgemm(1.0, tensors[0].T, inputs.T, trans_a=True).T
        outputs += tensors[1]
        return np.maximum(outputs, 0, out=outputs) if self.has_relu else outputs, inputs

    def propagate_slopes(
        self,
        tensors: WeightAndBias,
        saved: Any,
        slopes: Array,
        totals: WeightAndBias,
        is_first: bool,
    ) -> Array:
        """Add the gradient to `totals`, and return the slopes of the inputs unless `is_first`."""
        input_slopes = slopes if is_first else sgemm(1.0, tensors[0].T, slopes.T).T
        sgemm(1.0, saved.T, slopes.T, 1.0, totals[0].T, trans_b=True, overwrite_c=True)
        np.add(totals[1], slopes.sum(axis=0), out=totals[1])
        return input_slopes


@dataclass(frozen=True)
class ConvolutionLayer:
    """A convolution with ReLU and 2×2 max pooling. Its methods are as in `DenseLayer`."""

    input_shape: Shape
    padding: int
    has_relu: bool = True

    def compute_outputs(self, tensors: WeightAndBias, inputs: Array) -> tuple[Array, Any]:
        (weight, bias), side = tensors, tensors[0].shape[-1]
        images = inputs.reshape(len(inputs), *self.input_shape)
        filters = weight.transpose(0, 2, 3, 1).copy().reshape(len(weight), -1)
        sides = [(length + 2 * self.padding - side + 1) // 2 for length in self.input_shape[1:]]
        outputs = np.empty((len(images), len(weight), *sides), np.float32)
        positions = np.empty(outputs.shape, np.uint32)
        arguments = side, self.padding, outputs, positions
        kernels.convolve_and_pool(images, filters, bias.copy(), *arguments)
        return outputs.reshape(len(images), -1), (images, filters, positions)

    def propagate_slopes(
        self,
        tensors: WeightAndBias,
        saved: Any,
        slopes: Array,
        totals: WeightAndBias,
        is_first: bool,
    ) -> Array:
        (images, filters, positions), side = saved, tensors[0].shape[-1]
        slopes, gradients = slopes.reshape(positions.shape), np.zeros_like(filters)
        input_slopes = np.empty_like(images[:0] if is_first else images)
        kernels.backpropagate_convolution(
            images, filters, side, self.padding, positions, slopes, gradients, input_slopes
        )
        gradients = gradients.reshape(len(filters), side, side, -1).transpose(0, 3, 1, 2)
        np.add(totals[0], gradients, out=totals[0])
        np.add(totals[1], slopes.sum(axis=(0, 2, 3)), out=totals[1])
        return np.reshape(input_slopes, (-1, images[0].size))


FusedLayer = DenseLayer | ConvolutionLayer


def find_fused_layers(module: nn.Module, architecture: Architecture) -> list[FusedLayer] | None:
    """Return layers that compute exactly what `module` does, or None if there are none."""
    layers = _flatten_sequence(module)
    if any(map(_has_hooks, module.modules())) or not all(map(_is_supported, layers)):
        return None
    symbols = [_SYMBOLS[type(layer)] for layer in layers]
    # The layout differs if a tensor is frozen, tied, missing, or registered again after pruning.
    tensor_names = [name.rpartition(".")[2] for name, _ in architecture.layout]
    is_plain = tensor_names == ["weight", "bias"] * (symbols.count("C") + symbols.count("L"))
    if "S" in symbols[1:] or not (is_plain and _SUPPORTED_SEQUENCE.fullmatch("".join(symbols))):
        return None
    fused_layers: list[FusedLayer] = []
    rows = torch.zeros(2, *architecture.input_shape, dtype=torch.float32)
    for index, layer in enumerate(layers):
        rank = {"L": 2, "C": 4, "P": 4}.get(symbols[index], rows.ndim)
        is_reshaped = symbols[index] == "P" and "" in symbols[index - 2 : index]
        if rows.ndim != rank or len(rows) != 2 or is_reshaped:
            return None
        if isinstance(layer, nn.Conv2d):
            fused_layers.append(ConvolutionLayer(tuple(rows.shape[1:]), int(layer.padding[0])))
        elif isinstance(layer, nn.Linear):
            fused_layers.append(DenseLayer("".join(symbols[index:]).startswith("LR")))
        rows = layer(rows)
    return fused_layers


def _flatten_sequence(module: nn.Module) -> list[nn.Module]:
    if type(module) is not nn.Sequential:
        return [module]
    return [layer for child in module for layer in _flatten_sequence(child)]


def _has_hooks(module: nn.Module) -> bool:
    return any(
        name == "forward" or (name.endswith("_hooks") and v) for name, v in vars(module).items()
    )


def _is_supported(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        is_square = len(set(layer.kernel_size)) == len(set(layer.padding)) == 1
        options = layer.stride, layer.dilation, layer.groups, layer.padding_mode
        if not is_square or options != ((1, 1), (1, 1), 1, "zeros"):
            return False
    if isinstance(layer, nn.MaxPool2d):
        lengths = layer.kernel_size, layer.stride, layer.padding, layer.dilation
        if layer.ceil_mode or any(
            np.any(np.not_equal(*p)) for p in zip(lengths, (2, 2, 0, 1), strict=True)
        ):
            return False
    return type(layer) in _SYMBOLS
