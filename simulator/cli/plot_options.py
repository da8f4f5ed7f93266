"""The figure flags that `run`, `sweep`, `cost` and `report` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from simulator.cli import options
from simulator.errors import InputError

Command = Callable[..., None]
_LAYOUT_FLAGS = {
    "x": "The x axis: a resource such as bits or seconds, a metric or a setting.",
    "y": "The y axis: a metric or a resource.",
    "by": "The setting that selects the colour.",
    "facet": "The setting whose values get a panel each.",
}


def add_layout_flags(command: Command) -> Command:
    """Add --x, --y, --by and --facet. `command` gets them as the dictionary `layout`."""

    @functools.wraps(command)
    def collect_layout(**arguments: Any) -> None:
        layout = {name: value for name in _LAYOUT_FLAGS if (value := arguments.pop(name))}
        command(layout=layout, **arguments)

    decorated: Command = collect_layout
    for name, help_text in reversed(_LAYOUT_FLAGS.items()):
        decorated = click.option(f"--{name}", metavar="NAME[,NAME]", help=help_text)(decorated)
    return decorated


def add_plot_flags(command: Command) -> Command:
    """Add --plot and the layout flags, and validate them before `command` starts."""

    @functools.wraps(command)
    def check_plot_flags(**arguments: Any) -> None:
        if arguments["plot"] is not None:
            from simulator.figures.export import check_figure_path

            check_figure_path(arguments["plot"])
        elif arguments["layout"]:
            flag = next(iter(arguments["layout"]))
            raise InputError(f"--{flag} describes a figure, so it requires --plot FILE.")
        command(**arguments)

    add_path = click.option("--plot", type=options.PATH, help="Draw a figure: .png, .svg or .pdf.")
    return add_path(add_layout_flags(check_plot_flags))
