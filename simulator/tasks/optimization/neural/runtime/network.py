"""One module per process, into which each player's model is loaded in turn."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from simulator.arrays import Array, make_read_only_view
from simulator.tasks.optimization.layout import Layout, get_tensor_slices
from simulator.tasks.optimization.neural.architecture import Architecture
from simulator.tasks.optimization.neural.runtime import inspection
from simulator.tasks.optimization.neural.runtime.global_state import isolate_torch
from simulator.tasks.optimization.objectives import LinearLoss, Logistic, Softmax, Squared
from simulator.tasks.optimization.shard import TrainingData

# More rows than this are processed in chunks, which bounds the memory of activations.
MAX_CHUNK_ROWS = 1024
_CPU_SCORING_ROWS = 128  # The activations of so many rows stay in the cache.
# By exact type, the loss of each row, given scores of shape (rows, outputs) and targets.
_ROW_LOSSES: dict[type, Callable[[Tensor, Tensor], Tensor]] = {
    Softmax: lambda scores, targets: functional.cross_entropy(scores, targets, reduction="none"),
    Logistic: lambda scores, targets: functional.softplus(-targets * scores[:, 0]),
    Squared: lambda scores, targets: 0.5 * (scores[:, 0] - targets) ** 2,
}


def split_vector(layout: Layout, vectors: Tensor) -> list[Tensor]:
    """Return views of the tensors of `layout`, each with the leading axes of `vectors`."""
    return [
        vectors[..., columns].view((*vectors.shape[:-1], *shape))
        for (_, shape), columns in zip(layout, get_tensor_slices(layout), strict=True)
    ]


def join_tensors(tensors: Sequence[Tensor]) -> Array:
    """Return the elements of `tensors` as one float32 vector."""
    parts = [tensor.detach().reshape(-1).float().cpu() for tensor in tensors]
    return torch.cat([torch.zeros(0), *parts]).numpy()


def create_initial_module(
    create_module: Callable[[], nn.Module], architecture: Architecture, seed: int
) -> nn.Module:
    """Return the module before training, on the CPU. Equal seeds give equal modules."""
    shape = architecture.input_shape
    with isolate_torch(seed=seed):
        module = create_module().float()
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            module.eval()(inspection.create_probe_inputs(shape, architecture.has_integer_inputs))
    return module


class Network:
    """A module with its loss, on a device. Call its methods inside `isolate_torch`.

    Attributes:
        parameters: The trainable tensors, in the order of the layout.
        loss_factor: 1/scale² of a standardised target, and otherwise 1.
    """

    def __init__(
        self, module: nn.Module, loss: LinearLoss, architecture: Architecture, device: torch.device
    ) -> None:
        self.module, self.loss = module.to(device), loss
        self.architecture, self.device = architecture, device
        if architecture.supports_channels_last and device.type == "cpu":
            inspection.convert_to_channels_last(module)
        for layer in module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # The same gradient, as the dense tensor that is sent.
        self.parameters: list[Tensor] = list(inspection.get_trainable_parameters(module).values())
        self.initial_parameters = make_read_only_view(join_tensors(self.parameters))
        self.initial_buffers = make_read_only_view(join_tensors(self.get_buffers()))
        self.loss_factor = 1.0
        self._batch_norms = [
            layer
            for layer in module.modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        ]
        self._device_rows: weakref.WeakKeyDictionary[TrainingData, tuple[Tensor, Tensor]]
        self._device_rows = weakref.WeakKeyDictionary()

    def convert_array(self, array: Array) -> Tensor:
        """Return a float32 copy on the device."""
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def allocate_vectors(self, count: int) -> Array:
        """Return uninitialised rows of d numbers on the host, pinned for transfers from a GPU."""
        shape = count, self.architecture.d
        if self.device.type == "cpu":
            return np.empty(shape, np.float32)
        return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True).numpy()

    def get_buffers(self) -> list[Tensor]:
        """Return the buffers that change. They are looked up, since `forward` may replace them."""
        return [self.module.get_buffer(name) for name, _ in self.architecture.buffer_layout]

    def load_parameters(self, tensors: Sequence[Tensor]) -> None:
        with torch.no_grad():
            torch._foreach_copy_(self.parameters, list(tensors))

    def convert_buffers(self, vectors: Array) -> list[Tensor]:
        """Return the buffers in `vectors` as new tensors of the module's own types."""
        tensors = split_vector(self.architecture.buffer_layout, self.convert_array(vectors))
        return [
            (tensor if buffer.is_floating_point() else tensor.round()).to(buffer.dtype).contiguous()
            for tensor, buffer in zip(tensors, self.get_buffers(), strict=True)
        ]

    def load_buffers(self, vector: Array) -> None:
        if vector.size:
            for buffer, values in zip(
                self.get_buffers(), self.convert_buffers(vector), strict=True
            ):
                buffer.detach().copy_(values)

    def load_statistics(self, statistics: Array) -> None:
        """Set the standardising layers to a row of means and a row of scales."""
        start = 0
        for layer in inspection.get_standardizing_layers(self.module) if statistics.size else ():
            stop = start + layer.means.numel()
            for buffer, values in zip((layer.means, layer.scales), statistics, strict=True):
                buffer.copy_(self.convert_array(values[start:stop]).view_as(buffer))
            start = stop
        self.loss_factor = self.architecture.compute_loss_factor(statistics)

    def load_model(self, x: Array, buffers: Array, statistics: Array) -> None:
        self.load_parameters(split_vector(self.architecture.layout, self.convert_array(x)))
        self.load_buffers(buffers)
        self.load_statistics(statistics)

    def set_mode(self, is_training: bool, row_count: int) -> None:
        """Select the mode. One row has no variance, so batch norm then uses its running values."""
        self.module.train(is_training)
        for layer in self._batch_norms if row_count == 1 else ():
            layer.training = False

    def gather_rows(self, pool: TrainingData, rows: Array) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets at the indices `rows`, with its leading axes."""
        if self.device.type == "cpu":
            features, targets = map(torch.from_numpy, (pool.features[rows], pool.targets[rows]))
        else:
            if pool not in self._device_rows:
                self._device_rows[pool] = tuple(
                    map(self.convert_array, (pool.features, pool.targets))
                )  # type: ignore[assignment]
            index = torch.tensor(rows, device=self.device)
            features, targets = (tensor[index] for tensor in self._device_rows[pool])
        is_classes = self.loss.labels == "classes"
        return self._shape_inputs(features), targets.long() if is_classes else targets.float()

    def _shape_inputs(self, features: Tensor) -> Tensor:
        inputs = features.view(*features.shape[:-1], *self.architecture.input_shape)
        return inputs.long() if self.architecture.has_integer_inputs else inputs

    def compute_row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return a value per target whose gradient is that of the row's loss."""
        scores, targets = outputs.reshape(targets.numel(), -1), targets.reshape(-1)
        if compute_losses := _ROW_LOSSES.get(type(self.loss)):
            return compute_losses(scores, targets)
        # A user's loss is written in NumPy, so its slopes enter as constants.
        arrays = scores.detach().cpu().double().numpy(), targets.cpu().double().numpy()
        slopes = self.loss.slopes(self._drop_score_axis(arrays[0]), arrays[1])
        return (scores * self.convert_array(slopes).view_as(scores)).sum(dim=1)

    def _drop_score_axis(self, scores: Array) -> Array:
        return scores if self.loss.labels == "classes" else scores[:, 0]

    def compute_gradients(
        self, inputs: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> list[Tensor]:
        """Return the gradient of the mean loss, or of the sum with a row's `weights`."""
        if len(inputs) > MAX_CHUNK_ROWS and weights is None:
            return self._accumulate_gradients(inputs, targets)
        if weights is None:
            weights = torch.full((len(inputs),), 1 / len(inputs), device=self.device)
        losses = self.compute_row_losses(self.module(inputs), targets)
        return differentiate_losses(losses, self.parameters, self.loss_factor * weights)

    def _accumulate_gradients(self, inputs: Tensor, targets: Tensor) -> list[Tensor]:
        totals = [torch.zeros_like(parameter) for parameter in self.parameters]
        chunk_count = -(-len(inputs) // MAX_CHUNK_ROWS)
        for chunk in zip(*(t.tensor_split(chunk_count) for t in (inputs, targets)), strict=True):
            gradients = self.compute_gradients(*chunk)
            torch._foreach_add_(totals, gradients, alpha=len(chunk[0]) / len(inputs))
        return totals

    def compute_scores(self, features: Array) -> Array:
        """Return the float64 outputs in evaluation mode, in the shape that `loss` takes."""
        self.module.eval()
        chunk_rows = _CPU_SCORING_ROWS if self.device.type == "cpu" else 4 * MAX_CHUNK_ROWS
        with torch.no_grad():
            outputs = [
                self.module(self._shape_inputs(self.convert_array(features[i : i + chunk_rows])))
                for i in range(0, len(features), chunk_rows)
            ]
        scores = torch.cat([o.reshape(-1, self.architecture.output_count) for o in outputs])
        return self._drop_score_axis(scores.cpu().double().numpy())


def differentiate_losses(
    losses: Tensor, parameters: Sequence[Tensor], weights: Tensor
) -> list[Tensor]:
    """Return the gradient of `weights @ losses`, which is 0 for an unused parameter."""
    return list(torch.autograd.grad(losses, parameters, weights, materialize_grads=True))
