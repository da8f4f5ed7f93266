"""The base of tasks in which each player holds one vector of d numbers."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.core.task import Metrics, Task, View
from simulator.errors import RunError
from simulator.limits import MAX_DOMAIN_SIZE, require_memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Large enough to amortise Python's overhead, and small enough to stay in the processor's cache.
BLOCK_COORDINATES = 2**17
# The peak of a run with one player per block: data, code buffers, partial sums and the score.
_BYTES_PER_COORDINATE = 100
_MAX_PLOTTED_COORDINATES = 2000


class VectorView(View):
    """The public settings of a task on vectors."""

    d: int
    eps: float
    delta: float


class VectorTask(Task):
    """Players hold `vector`. The answer is d numbers, and `truth.mean` is the exact answer."""

    headline: ClassVar[str]
    caches_data: ClassVar[bool] = False

    d: int | None = setting(1, "number of coordinates", least=1, most=MAX_DOMAIN_SIZE)
    eps: float = setting(0.01, "allowed error", above=0)
    delta: float = setting(0.05, "allowed probability of a larger error", above=0, most=0.5)

    @property
    def dimension(self) -> int:
        return self.d or 1

    def require_vector_memory(self) -> None:
        require_memory(
            _BYTES_PER_COORDINATE * self.dimension, f"A run with d={self.dimension:,}", "Lower d=."
        )

    def block_size(self) -> int:
        return self.compute_block_size(BLOCK_COORDINATES // self.dimension)

    def get_player_sample_count(self) -> int:
        return self.dimension

    def succeeded(self, metrics: Metrics) -> bool:
        return bool(metrics[self.headline] <= self.eps)

    def output(self, truth: Any, answer: Any) -> Array:
        expected = f"Expected a vector of d={self.dimension} numbers"
        try:
            estimate = np.atleast_1d(np.asarray(answer, np.float64))
        except (TypeError, ValueError):
            raise RunError(f"{expected}; got a {type(answer).__name__}.") from None
        if estimate.shape != (self.dimension,):
            raise RunError(f"{expected}; got shape {estimate.shape}.")
        return estimate

    def compute_squared_error(self, truth: Any, answer: Any) -> float:
        errors = self.output(truth, answer) - truth.mean
        return float(errors @ errors)

    def describe(self, truth: Any, output: Array) -> list[str]:
        def format_vector(vector: Array) -> str:
            return "  ".join(
                [*(f"{value:>9.4g}" for value in vector[:5]), *["…"] * (len(vector) > 5)]
            )

        return [f"estimate  {format_vector(output)}", f"truth     {format_vector(truth.mean)}"]

    def plot(self, figure: "Figure", truth: Any, output: Array) -> bool:
        axes, stride = figure.subplots(), -(-self.dimension // _MAX_PLOTTED_COORDINATES)
        axes.plot(truth.mean[::stride], output[::stride], "o", markersize=2.5, label="coordinates")
        axes.axline((truth.mean[0],) * 2, slope=1, color="0.3", linewidth=1, label="no error")
        title = f"{self.headline} {self.score(truth, output)[self.headline]:.3g}"
        title += f", one coordinate in {stride:,}" if stride > 1 else ""
        axes.set(xlabel="true mean", ylabel="estimate", title=title)
        figure.legend(loc="outside lower center", ncols=2)
        return True
