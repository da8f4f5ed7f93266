"""A figure that notebooks display without pyplot or `%matplotlib inline`."""

from matplotlib.figure import Figure

from simulator.figures.export import render_figure


class NotebookFigure(Figure):
    """A Matplotlib figure with IPython's PNG display hook."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", dpi=110)
