"""The style of all figures, and the contexts that draw them. No global state is changed."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.figures.export import FilePath, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can distinguish, with grey for yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#000000")
# For more series. Black is reserved for lower bounds.
_SERIES_COLORS = (*COLOURS[:-1], "#332288", "#999933", "#882255", "#8C510A", "#AA44DD")
MARKERS = "osD^vP*h<>"
_STYLE: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.markersize": 4.5,
}


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, which Matplotlib would parse as mathtext delimiters."""
    return str(text).replace("$", r"\$")


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and marker of the series at `index`."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def get_colors(count: int) -> Sequence[str]:
    """Return `count` distinct colours."""
    from matplotlib.colors import hsv_to_rgb, to_hex

    if count <= len(_SERIES_COLORS):
        return _SERIES_COLORS[:count]
    hues = (0.58 + np.arange(count) / count) % 1
    return [
        to_hex(tuple(hsv_to_rgb((h, 0.9, 0.55 if i % 2 else 0.85)))) for i, h in enumerate(hues)
    ]


@contextlib.contextmanager
def create_figure(
    path: FilePath | None = None, size: tuple[float, float] = (6.4, 4.2)
) -> "Iterator[Figure]":
    """Yield a new figure of `size` inches, and save it on exit if `path` is given."""
    import matplotlib
    from matplotlib.rcsetup import cycler

    from simulator.figures.notebook import NotebookFigure

    with matplotlib.rc_context(_STYLE | {"axes.prop_cycle": cycler(color=COLOURS)}):
        figure = NotebookFigure(figsize=size, layout="constrained")
        with _finish_figure(figure, path):
            yield figure


@contextlib.contextmanager
def use_axes(axes: "Axes", path: FilePath | None = None) -> "Iterator[Figure]":
    """Yield the figure of `axes` in the caller's style, and save it on exit if `path` is given."""
    figure: Any = axes.figure.figure  # The root figure, also for an Axes of a SubFigure.
    with _finish_figure(figure, path):
        yield figure


@contextlib.contextmanager
def _finish_figure(figure: "Figure", path: FilePath | None) -> Iterator[None]:
    from simulator.figures.fonts import add_fallback_fonts

    yield
    add_fallback_fonts(figure)
    if path is not None:
        save_figure(figure, path)
