"""The values of `model=`: built-in networks, and adapters for users' modules."""

import copy
import importlib.util
import inspect
import math
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from simulator.config import registry
from simulator.config.settings import Part, setting
from simulator.errors import InputError
from simulator.tasks.optimization.neural.architecture import Shape

if TYPE_CHECKING:
    from torch import nn


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            "model= needs PyTorch, which is not installed. Run `pip install torch`, or install "
            "bittally with its extra `torch`."
        )


class Model(Part):
    """Creates a PyTorch module that maps a batch of rows to a batch of scores."""

    kind: ClassVar[str] = "model"
    # Its module has standardising layers, whose means and scales set-up must find.
    standardizes: ClassVar[bool] = False

    @classmethod
    def from_name(cls, value: Any) -> Self:
        """Also accept an `nn.Module`, its class, or `file.py:Class` for that class."""
        if isinstance(value, str) and registry.is_file_reference(value):
            require_torch()
            value = registry.load_class(cls.kind, value)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.jit.ScriptModule):
            raise InputError("model= takes no TorchScript module. Pass the original nn.Module.")
        if torch and isinstance(value, torch.nn.Module):
            from simulator.tasks.optimization.neural.runtime.inspection import copy_module

            return cast(Self, ModuleInstance(module=copy_module(value)))
        if torch and isinstance(value, type) and issubclass(value, torch.nn.Module):
            return cast(Self, ModuleClass(module_class=value))
        if isinstance(value, str | cls) or (isinstance(value, type) and issubclass(value, cls)):
            return super().from_name(value)
        raise InputError(
            f"model must be {', '.join(registry.get_names(cls.kind))}, a subclass of "
            f"torch.nn.Module or an instance of one; got {value!r:.80}."
        )

    @property
    def has_fixed_outputs(self) -> bool:
        """Whether `create_module` ignores `output_count`, so that the module selects the loss."""
        return False

    def list_input_shapes(self, row_shape: Shape) -> list[Shape]:
        """Return the shapes in which to offer the module a row. It gets the first that it takes."""
        features = math.prod(row_shape)
        shapes = [row_shape, *[(1, *row_shape)] * (len(row_shape) == 2), (features,)]
        if len(row_shape) == 1:
            side, color_side = math.isqrt(features), math.isqrt(features // 3)
            shapes += [(1, side, side), (side, side), (3, color_side, color_side), (1, features)]
        return [shape for shape in dict.fromkeys(shapes) if math.prod(shape) == features]

    def create_module(self, input_shape: Shape, output_count: int, is_numeric: bool) -> "nn.Module":
        """Return a new module, initialised with PyTorch's global generator.

        Args:
            input_shape: The shape of one row.
            output_count: The number of scores per row.
            is_numeric: The target is a quantity, and not a class.
        """
        raise NotImplementedError(f"{type(self).__name__} must define create_module")


class _BuiltInModel(Model):
    standardizes = True

    hidden: tuple[int, ...] = setting((200, 200), "widths of the hidden layers, joined by +")
    dropout: float = setting(0.0, "dropout probability after a hidden layer", least=0, below=1)
    batch_norm: bool = setting(False, "add batch normalisation before each ReLU")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.flatten_values().items():
            if isinstance(value, tuple) and min(value, default=1) < 1:
                raise InputError(f"model.{name} must hold integers of at least 1; got {value}.")


class MLP(_BuiltInModel):
    """A multilayer perceptron with ReLU, on standardised features."""

    def list_input_shapes(self, row_shape: Shape) -> list[Shape]:
        return [(math.prod(row_shape),)]

    def create_module(self, input_shape: Shape, output_count: int, is_numeric: bool) -> "nn.Module":
        from simulator.tasks.optimization.neural.runtime.layers import create_network

        return create_network(
            input_shape, output_count, is_numeric, (), self.hidden, self.dropout, self.batch_norm
        )


class CNN(_BuiltInModel):
    """5×5 convolutions, each with ReLU and 2×2 max pooling, then a perceptron.

    It standardises each channel of an image. Small images are padded with zeros.
    """

    hidden: tuple[int, ...] = (128,)
    channels: tuple[int, ...] = setting((16, 32), "channels of the convolutions, joined by +")

    def list_input_shapes(self, row_shape: Shape) -> list[Shape]:
        if len(row_shape) == 1 and (side := math.isqrt(row_shape[0])) ** 2 == row_shape[0]:
            return [(1, side, side)]
        if len(row_shape) not in (2, 3):
            raise InputError(
                f"model=cnn needs images, but a row has the shape {row_shape}. Give "
                "input_shape=CHANNELS+HEIGHT+WIDTH, or use model=mlp."
            )
        return [(1, *row_shape)[-3:]]

    def create_module(self, input_shape: Shape, output_count: int, is_numeric: bool) -> "nn.Module":
        from simulator.tasks.optimization.neural.runtime.layers import create_network

        if len(input_shape) != 3 or not self.channels:
            raise InputError(
                "model=cnn needs input_shape=CHANNELS+HEIGHT+WIDTH and at least one of "
                f"model.channels; got {input_shape} and {self.channels}."
            )
        settings = self.channels, self.hidden, self.dropout, self.batch_norm
        return create_network(input_shape, output_count, is_numeric, *settings)


class ModuleClass(Model):
    """A user's subclass of `nn.Module`. It gets `features` and `outputs` if it takes them."""

    module_class: Any = setting(None, "the class", listed=False)

    @property
    def has_fixed_outputs(self) -> bool:
        return "outputs" not in inspect.signature(self.module_class).parameters

    def create_module(self, input_shape: Shape, output_count: int, is_numeric: bool) -> "nn.Module":
        signature = inspect.signature(self.module_class)
        available = {"features": math.prod(input_shape), "outputs": output_count}
        arguments = {name: v for name, v in available.items() if name in signature.parameters}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"model={self.get_name()} cannot be created: {error}. Its constructor gets only "
                "features and outputs, so give other parameters defaults, or pass an instance."
            ) from None
        return cast("nn.Module", self.module_class(**arguments))

    def get_name(self) -> str:
        return registry.get_class_name(self.kind, self.module_class)

    def get_referenced_classes(self) -> list[type]:
        return [self.module_class]


class ModuleInstance(Model):
    """A private copy of a user's module. Training starts from its weights."""

    module: Any = setting(None, "the copy", listed=False)

    @property
    def has_fixed_outputs(self) -> bool:
        return True

    def create_module(self, input_shape: Shape, output_count: int, is_numeric: bool) -> "nn.Module":
        return cast("nn.Module", copy.deepcopy(self.module))

    def get_name(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
        """A digest of the structure and the weights, in the form used for in-memory data."""
        from simulator.tasks.optimization.neural.runtime.inspection import compute_module_digest

        return f"<{type(self.module).__name__} {compute_module_digest(self.module)[:16]}>"

    def get_referenced_classes(self) -> list[type]:
        classes = dict.fromkeys(type(module) for module in self.module.modules())
        return [cls for cls in classes if not cls.__module__.startswith("torch.")]
