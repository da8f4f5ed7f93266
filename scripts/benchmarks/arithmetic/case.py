"""A protocol's workload, and the NumPy reference that does its arithmetic without messages."""

from collections.abc import Callable
from dataclasses import dataclass

from simulator import Result


@dataclass(frozen=True)
class Case:
    """The workload of one protocol.

    Attributes:
        create_settings: Maps a scale to settings whose work is proportional to it. At scale 1 a
            run takes tens of milliseconds.
        run_reference: Repeats the arithmetic of a finished run with its own random draws, and
            returns its value of `metric`. It reads the run's settings, step size and round count.
        metric: The metric of the run, or "output", that the reference must reproduce.
        relative_tolerance, absolute_tolerance: The allowed difference, as in `math.isclose`.
    """

    create_settings: Callable[[float], dict]
    run_reference: Callable[[Result], float | str]
    metric: str
    relative_tolerance: float = 0.0
    absolute_tolerance: float = 0.0
