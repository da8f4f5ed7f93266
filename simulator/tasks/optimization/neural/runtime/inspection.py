"""Finds a module's input shape, outputs, parameters and changing buffers by running it."""

import copy
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simulator.errors import InputError
from simulator.storage.fingerprints import compute_value_digest
from simulator.tasks.optimization.layout import Layout
from simulator.tasks.optimization.neural.architecture import Architecture, Shape
from simulator.tasks.optimization.neural.runtime.global_state import isolate_torch
from simulator.tasks.optimization.neural.runtime.layers import Destandardize, Standardize

# Not 1 or 3, which a convolution would accept as the channels of an unbatched image.
_PROBE_ROWS = 7
# How PyTorch's operators, and checks in users' modules, reject an input.
MODULE_ERRORS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)
# The names of autograd nodes without their suffix, such as "Backward0".
_RESHAPE_NODES = {"View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Select", "Clone"}
_PROBABILITY_NODES = {"Sigmoid", "LogSigmoid", "Softmax"}


def create_probe_inputs(input_shape: Shape, is_integer: bool) -> Tensor:
    shape = (_PROBE_ROWS, *input_shape)
    return torch.randint(2, shape) if is_integer else torch.randn(shape)


def get_trainable_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def get_standardizing_layers(module: nn.Module) -> list[Standardize]:
    """Return those of a built-in network: for the inputs, and then perhaps for the target."""
    return [layer for layer in module.modules() if isinstance(layer, Standardize)]


def inspect_model(
    name: str,
    create_module: Callable[[Shape], nn.Module],
    input_shapes: Sequence[Shape],
    standardizes: bool,
) -> Architecture:
    """Return the architecture for the first of `input_shapes` that the module accepts.

    Args:
        name: The value of `model=`, for error messages.
        standardizes: As in `Model`.

    Raises:
        InputError: If it accepts none, or has nothing to train.
    """
    failures = []
    with isolate_torch():
        for is_integer in (False, True):
            for shape in input_shapes:
                module = create_module(shape).float()
                inputs = create_probe_inputs(shape, is_integer)
                try:
                    score_count = _count_scores(module.eval()(inputs))
                except MODULE_ERRORS as error:
                    failures.append(f"\n  {shape}: {str(error).strip()[:200]}")
                else:
                    return _describe_module(name, module, inputs, score_count, standardizes)
    raise InputError(
        f"model={name} does not map a batch of {_PROBE_ROWS} rows to their scores, "
        "with a row in any of these shapes. Change the module, or give input_shape=."
        + "".join(failures[: len(input_shapes)])
    )


def _count_scores(outputs: Any) -> int:
    if not isinstance(outputs, Tensor):
        raise TypeError(f"forward returns a {type(outputs).__name__}, not a tensor")
    if outputs.ndim not in (1, 2) or len(outputs) != _PROBE_ROWS:
        raise ValueError(f"forward returns the shape {tuple(outputs.shape)}, not (rows, outputs)")
    return outputs.numel() // _PROBE_ROWS


def _find_final_activation(outputs: Tensor) -> str | None:
    """Return the name of the sigmoid or softmax that produced `outputs`, ignoring reshapes."""
    node = outputs.grad_fn
    while node is not None:
        name = node.name().partition("Backward")[0]
        if name not in _RESHAPE_NODES:
            return name if name in _PROBABILITY_NODES else None
        node = node.next_functions[0][0]
    return None


def _describe_module(
    model_name: str, module: nn.Module, inputs: Tensor, score_count: int, standardizes: bool
) -> Architecture:
    if not (parameters := get_trainable_parameters(module)):
        raise InputError(f"model={model_name} has no parameter with requires_grad=True.")
    final_activation = _find_final_activation(module.eval()(inputs))
    initial = {name: (buffer.clone(), buffer._version) for name, buffer in module.named_buffers()}
    module.train()(inputs)
    # The version also counts a write that leaves the values unchanged on these inputs.
    changed_buffers = [
        (name, buffer)
        for name, buffer in module.named_buffers()
        if name in initial
        and (buffer._version > initial[name][1] or not torch.equal(buffer, initial[name][0]))
    ]
    # A trained built-in network that is passed as a module keeps its statistics.
    layers = get_standardizing_layers(module) if standardizes else []
    return Architecture(
        input_shape=tuple(inputs.shape[1:]),
        has_integer_inputs=not inputs.is_floating_point(),
        output_count=score_count,
        final_activation=final_activation,
        layout=_get_layout(parameters.items()),
        buffer_layout=_get_layout(changed_buffers),
        input_statistics_shape=tuple(layers[0].means.shape) if layers else None,
        standardizes_target=any(isinstance(layer, Destandardize) for layer in layers),
        supports_channels_last=_supports_channels_last(module, inputs),
    )


def _get_layout(tensors: Iterable[tuple[str, Tensor]]) -> Layout:
    return tuple((name, tuple(tensor.shape)) for name, tensor in tensors)


def _supports_channels_last(module: nn.Module, inputs: Tensor) -> bool:
    """Convert `module` and run it. One that calls `view` on a convolution's output fails."""
    if not any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return False
    try:
        convert_to_channels_last(module)(inputs).sum().backward()
    except MODULE_ERRORS:
        return False
    return True


def convert_to_channels_last(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def copy_module(module: nn.Module) -> nn.Module:
    """Return a deep copy on the CPU.

    Pruning and `weight_norm` store computed tensors as attributes, which `deepcopy` rejects unless
    they are detached.
    """
    detached_tensors = {
        id(value): value.detach().cpu().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, detached_tensors).cpu()


def compute_module_digest(module: nn.Module) -> str:
    """Return a hash of the layers, their attributes and their tensors. Copies have equal hashes."""
    tensor_names: dict[int, str] = {}
    description: list[Any] = []
    for path, layer in module.named_modules(remove_duplicate=False):
        attributes = {
            name: value
            for name, value in vars(layer).items()
            if name not in ("training", "_modules", "_parameters", "_buffers") and value is not None
        }
        description += [path, type(layer).__qualname__]
        for name, value in (attributes | layer._parameters | layer._buffers).items():
            if isinstance(value, Tensor):  # The first name of a tensor identifies its ties.
                description.append(tensor_names.setdefault(id(value), f"{path}.{name}"))
            description.append([name, _describe_value(value)])
    return compute_value_digest(description)


def _describe_value(value: Any) -> Any:
    if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        return [value.requires_grad, value.detach().cpu().float().numpy()]
    if isinstance(value, dict | list | tuple):  # The keys of a dictionary of hooks are counters.
        return [_describe_value(v) for v in (value.values() if isinstance(value, dict) else value)]
    if code := getattr(value, "__code__", None):
        cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        return [code.co_code, code.co_names, _format_value(code.co_consts), _format_value(cells)]
    return (
        value
        if hasattr(value, "__array__") and not isinstance(value, Tensor)
        else _format_value(value)
    )


def _format_value(value: Any) -> str:
    """Return `repr(value)` without memory addresses."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(sorted(value) if isinstance(value, set) else value))
