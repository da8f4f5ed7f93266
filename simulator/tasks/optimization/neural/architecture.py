"""What is known of a network without PyTorch: the shapes of its inputs, outputs and tensors."""

import math
from dataclasses import dataclass

from simulator.arrays import Array
from simulator.tasks.optimization.layout import Layout

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    """The result of inspecting a module on random inputs.

    Attributes:
        input_shape: The shape in which the module takes one row.
        has_integer_inputs: It takes int64 inputs, as an embedding does.
        output_count: The number of scores per row.
        final_activation: The sigmoid or softmax that makes the scores probabilities, or None.
        layout: The trainable parameters. Tied ones appear once.
        buffer_layout: The buffers that change in training.
        input_statistics_shape: That of the means of a built-in model's standardising layer, which
            broadcasts to `input_shape`; None for a module that takes the rows unchanged.
        standardizes_target: A built-in model also scales its output to a numeric target.
        supports_channels_last: It has convolutions, and runs in that faster memory format.
    """

    input_shape: Shape
    has_integer_inputs: bool
    output_count: int
    final_activation: str | None
    layout: Layout
    buffer_layout: Layout
    input_statistics_shape: Shape | None
    standardizes_target: bool
    supports_channels_last: bool

    @property
    def d(self) -> int:
        return sum(math.prod(shape) for _, shape in self.layout)

    @property
    def buffer_count(self) -> int:
        return sum(math.prod(shape) for _, shape in self.buffer_layout)

    @property
    def standardized_count(self) -> int:
        """The number of means, and of scales: those of the inputs, then that of the target."""
        shape = self.input_statistics_shape
        return 0 if shape is None else math.prod(shape) + self.standardizes_target

    def compute_loss_factor(self, statistics: Array) -> float:
        """Return 1/scale² of a standardised target, and otherwise 1, given means and scales."""
        return float(statistics[1, -1]) ** -2 if self.standardizes_target else 1.0
