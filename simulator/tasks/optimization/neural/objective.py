"""A network and its loss, as an objective of one flat vector."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.errors import InputError, RunError
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.neural.architecture import Architecture
from simulator.tasks.optimization.neural.models import Model
from simulator.tasks.optimization.objectives import Features, LinearLoss, Objective

if TYPE_CHECKING:
    from torch import nn

    from simulator.tasks.optimization.neural.runtime.looped import LoopedTrainer
    from simulator.tasks.optimization.neural.runtime.network import Network

Device = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Standardization(Basis):
    """The means and scales in a built-in network's standardising layers. They end an answer."""

    def get_statistics(self) -> Array:
        """Return a row of means and a row of scales."""
        assert self.means is not None
        return np.array(np.broadcast_arrays(self.means, self.scales), np.float32)

    def to_raw_units(self, model: Array) -> Array:
        return np.concatenate([model, self.get_statistics().ravel()])


class NetworkObjective(Objective):
    """The objective of one trial. Its `x` is an answer: see `split_answer`.

    The module is created on first use in each process, and is never serialised.
    """

    model: Model = setting(None, "creates the module")  # type: ignore[assignment]
    score_loss: LinearLoss = setting(None, "the loss of its outputs")  # type: ignore[assignment]
    architecture: Architecture = setting(None, "its shapes")  # type: ignore[assignment]
    initial_seed: int = setting(0, "the seed of its initial weights")
    device: Device = setting("cpu", "where the players compute")
    is_batched: bool = setting(False, "whether they compute together")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    @property
    def labels(self) -> Literal["numbers", "signs", "classes"]:  # type: ignore[override]
        return self.score_loss.labels

    def create_module(self) -> "nn.Module":
        from simulator.tasks.optimization.neural.runtime.network import create_initial_module

        shape, output_count = self.architecture.input_shape, self.architecture.output_count
        create = partial(self.model.create_module, shape, output_count, self.labels == "numbers")
        return create_initial_module(create, self.architecture, self.initial_seed)

    @cached_property
    def network(self) -> "Network":
        """The module of this process. A driver with no GPU scores on the CPU."""
        import torch

        from simulator.tasks.optimization.neural.runtime.global_state import isolate_torch
        from simulator.tasks.optimization.neural.runtime.network import Network

        device = torch.device(
            "cuda" if self.device == "cuda" and torch.cuda.is_available() else "cpu"
        )
        with isolate_torch():
            return Network(self.create_module(), self.score_loss, self.architecture, device)

    @cached_property
    def trainer(self) -> "LoopedTrainer":
        from simulator.tasks.optimization.neural.runtime.batched import BatchedTrainer
        from simulator.tasks.optimization.neural.runtime.fused import create_player_trainer

        if self.network.device.type != self.device:
            raise InputError(
                "device=cuda needs a GPU and a CUDA build of PyTorch, but "
                "torch.cuda.is_available() is false. Use device=cpu."
            )
        return (BatchedTrainer if self.is_batched else create_player_trainer)(self.network)

    @property
    def falls_back_to_loop(self) -> bool:
        """Whether the players should compute together, but the module cannot be batched."""
        from simulator.tasks.optimization.neural.runtime.batched import BatchedTrainer

        return self.is_batched and not BatchedTrainer(self.network).is_batchable

    def start(self, features: int, classes: int) -> Array:
        return self.network.initial_parameters

    @property
    def identity_statistics(self) -> Array:
        """The means and scales that change nothing."""
        return Standardization(np.zeros(self.architecture.standardized_count)).get_statistics()

    def split_answer(self, answer: Array) -> tuple[Array, Array, Array]:
        """Return an answer's parameters, buffers and statistics. It may omit the statistics."""
        d, stop = self.architecture.d, self.architecture.d + self.architecture.buffer_count
        if answer.shape not in ((stop,), (stop + 2 * self.architecture.standardized_count,)):
            raise RunError(
                f"A model has {d} parameters and {stop - d} buffer values; got {answer.shape}."
            )
        statistics = answer[stop:].reshape(2, -1) if len(answer) > stop else None
        return (
            answer[:d],
            answer[d:stop],
            self.identity_statistics if statistics is None else statistics,
        )

    def compute_scores(self, x: Array, features: Features) -> Array:
        """Return the module's outputs in evaluation mode."""
        from simulator.tasks.optimization.neural.runtime.global_state import isolate_torch

        with isolate_torch(self.network.device):
            self.network.load_model(*self.split_answer(x))
            return self.network.compute_scores(features)

    def loss(self, x: Array, features: Features, targets: Array) -> float:
        return float(self.score_loss.values(self.compute_scores(x, features), targets).mean())

    def predict(self, x: Array, features: Features) -> Array | None:
        return self.score_loss.predict_labels(self.compute_scores(x, features))

    def create_state_dict(self, answer: Array) -> dict[str, Array]:
        """Return the module's `state_dict` for an answer, as arrays."""
        self.network.load_model(*self.split_answer(answer))
        tensors = self.network.module.state_dict()
        return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in tensors.items()}
