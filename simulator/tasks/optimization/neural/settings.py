"""The task's settings for a network, and how the data and the module resolve them."""

import math
from functools import partial
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import Settings, setting
from simulator.errors import InputError
from simulator.limits import require_memory
from simulator.tasks.optimization.neural.architecture import Architecture, Shape
from simulator.tasks.optimization.neural.models import Model, require_torch
from simulator.tasks.optimization.neural.objective import Device, NetworkObjective
from simulator.tasks.optimization.objectives import (
    LinearLoss,
    Logistic,
    Objective,
    Softmax,
    Squared,
)


class NetworkSettings(Settings):
    """Selects a network in place of the linear model."""

    model: Model | None = setting(
        None, "mlp, cnn or a PyTorch module as FILE.py:Class; by default a linear model"
    )
    input_shape: tuple[int, ...] = setting(
        (), "shape in which model= gets a row, such as 3+32+32; by default detected", secret=True
    )
    device: Device = setting("cpu", "where the players of model= compute", secret=True)
    batch_players: bool | None = setting(
        None, "train a block's networks together with vmap; by default on cuda", secret=True
    )
    curve_rows: int = setting(
        2000, "training rows, and test rows, that score model= in each round", least=1, secret=True
    )
    architecture: Any = setting(None, "the `Architecture` of model=", secret=True, listed=False)

    @property
    def _is_batched(self) -> bool:
        return self.device == "cuda" if self.batch_players is None else self.batch_players

    def _reject_network_settings(self) -> None:
        for name, field in NetworkSettings.fields().items():
            if (value := getattr(self, name)) != field.default:
                raise InputError(f"{name}={value} applies only to a network. Add model=mlp.")

    def _inspect_model(self, row_shape: Shape, output_count: int, is_numeric: bool) -> Architecture:
        require_torch()
        from simulator.tasks.optimization.neural.runtime.inspection import inspect_model

        assert self.model is not None
        features, shape = math.prod(row_shape), self.input_shape
        if shape and (math.prod(shape) != features or min(shape) < 1):
            raise InputError(
                f"input_shape={'+'.join(map(str, shape))} must have the {features:,} elements of "
                "a row."
            )
        shapes = [shape] if shape else self.model.list_input_shapes(row_shape)
        create = partial(self.model.create_module, output_count=output_count, is_numeric=is_numeric)
        return inspect_model(self.model.get_name(), create, shapes, self.model.standardizes)

    def _select_module_loss(self, row_shape: Shape, targets: Array) -> Objective | None:
        """Return the loss that the outputs of a user's module imply, if it fixes their number."""
        if self.model is None or not self.model.has_fixed_outputs:
            return None
        if self._inspect_model(row_shape, 1, False).output_count > 1:
            return Softmax()
        return Logistic() if len(np.unique(targets)) == 2 else Squared()

    def _resolve_architecture(
        self, row_shape: Shape, loss: Objective, classes: Array
    ) -> Architecture | None:
        if self.model is None:
            self._reject_network_settings()
            return None
        if not isinstance(loss, LinearLoss):
            raise InputError(
                f"loss={loss.get_name()} defines its own model, so it cannot score model=. Use "
                "squared, logistic, softmax or a subclass of LinearLoss."
            )
        expected_count = len(classes) if loss.labels == "classes" else 1
        architecture = self._inspect_model(row_shape, expected_count, loss.labels == "numbers")
        count = architecture.output_count
        if count != expected_count and not (
            loss.labels == "classes" and _are_indices(classes, count)
        ):
            raise InputError(
                f"model={self.model.get_name()} has {count:,} outputs, but loss={loss.get_name()} "
                f"needs {expected_count:,} for this target."
            )
        if architecture.final_activation and type(loss) in (Logistic, Softmax):
            raise InputError(
                f"model={self.model.get_name()} ends in {architecture.final_activation}, but "
                f"loss={loss.get_name()} takes logits. Remove that activation from forward."
            )
        return architecture

    def _get_output_classes(self, classes: Array) -> Array:
        """Return the class of each output. With spare outputs, a label is an output's index."""
        has_spare_outputs = self.architecture and self.architecture.output_count > len(classes) > 1
        return np.arange(float(self.architecture.output_count)) if has_spare_outputs else classes

    def _convert_features(self, features: Any) -> Array:
        """Return the dense float32 matrix that a network reads."""
        row_count, column_count = features.shape
        require_memory(
            8 * row_count * column_count,
            f"For model=, a dense copy of {row_count:,} rows and {column_count:,} features",
            "Use fewer rows or features, or a linear model.",
        )
        features = features.astype(np.float32)
        features = features if isinstance(features, np.ndarray) else features.toarray()
        if self.architecture.has_integer_inputs and (features % 1).any():
            raise InputError("model= takes only integer inputs, but the features have fractions.")
        return np.asarray(features)

    def _create_network_objective(self, loss: Objective, seed: int) -> NetworkObjective:
        assert self.model is not None and isinstance(loss, LinearLoss)
        return NetworkObjective(
            model=self.model,
            score_loss=loss,
            architecture=self.architecture,
            initial_seed=seed,
            device=self.device,
            is_batched=self._is_batched,
        )


def _are_indices(classes: Array, count: int) -> bool:
    return classes.dtype.kind in "fi" and bool(np.isin(classes, np.arange(count)).all())
