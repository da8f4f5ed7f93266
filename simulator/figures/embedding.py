"""Running a `Task.plot` hook, which expects a whole figure, inside one existing Axes."""

from typing import TYPE_CHECKING, Any

from simulator.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure


class AxesFigureAdapter:
    """Acts as a Figure whose only subplot is `axes`.

    If the hook requests several subplots, a SubFigure replaces `axes` and receives all calls.
    """

    def __init__(self, axes: "Axes") -> None:
        self._axes = axes
        self._subfigure: SubFigure | None = None

    def __getattr__(self, name: str) -> Any:
        axes = self._axes
        axes_methods = {
            "gca": lambda: axes,
            "legend": lambda *entries, **options: axes.legend(*entries, fontsize="small"),
            "suptitle": axes.set_title,
            "supxlabel": axes.set_xlabel,
            "supylabel": axes.set_ylabel,
        }
        if self._subfigure is None and name in axes_methods:
            return axes_methods[name]
        return getattr(self._subfigure or axes.figure, name)

    def subplots(self, *shape: int, **options: Any) -> Any:
        if set(shape) <= {1} and not options:
            return self._axes
        return self._get_subfigure().subplots(*shape, **options)

    def add_subplot(self, *position: Any, **options: Any) -> Any:
        if position in ((), (111,), (1, 1, 1)) and not options:
            return self._axes
        return self._get_subfigure().add_subplot(*position, **options)

    def _get_subfigure(self) -> "SubFigure":
        if self._subfigure is None:
            if (area := self._axes.get_subplotspec()) is None:
                raise InputError("This plot has several panels, so ax must come from subplots().")
            self._subfigure = self._axes.figure.add_subfigure(area)
            self._axes.remove()
        return self._subfigure
