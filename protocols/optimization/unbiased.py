"""The variance of the compressor of a method that needs an unbiased one."""

from protocols.optimization.compressors import Float64
from protocols.optimization.first_order_settings import FirstOrderSettings
from simulator import InputError
from simulator.tasks.optimization import OptimizationView


def get_variance(method: FirstOrderSettings, task: OptimizationView) -> float:
    """Return ω of the method's compressor, or 0 for floats. Raise `InputError` if it is biased."""
    if isinstance(method.compressor, Float64):
        return 0.0
    if (variance := method.get_compressor(task).variance(task.d)) is None:
        raise InputError(
            f"{method.get_name()} needs an unbiased compressor, such as rand-k, qsgd or natural; "
            f"got compressor={method.compressor.get_name()}. For a biased one, use ef21."
        )
    return variance
