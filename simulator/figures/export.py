"""Rendering figures to PNG, SVG and PDF."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

from simulator.errors import InputError
from simulator.storage.atomic_write import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
FilePath = str | os.PathLike[str]


def check_figure_path(path: FilePath | None) -> None:
    """Raise InputError if `path` has an unsupported suffix or its directory does not exist."""
    if path is None:
        return
    if _get_format(path) not in FORMATS:
        raise InputError(f"A figure's name must end in .png, .svg or .pdf; got {path}.")
    if not Path(path).parent.is_dir():
        raise InputError(f"Cannot write {path}: its directory does not exist.")


def render_figure(figure: "Figure", file_format: str, dpi: int = 200) -> bytes:
    import matplotlib

    buffer = io.BytesIO()
    # Journals reject the Type 3 fonts that Matplotlib embeds in a PDF by default.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=file_format, dpi=dpi)
    return buffer.getvalue()


def save_figure(figure: "Figure", path: FilePath) -> None:
    check_figure_path(path)
    write_atomically(Path(path), render_figure(figure, _get_format(path)))


def _get_format(path: FilePath) -> str:
    return Path(path).suffix.lower().removeprefix(".")
