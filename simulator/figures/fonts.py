"""Fallback fonts for characters that a label's own font lacks, such as CJK."""

import functools
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def add_fallback_fonts(figure: Figure) -> None:
    """Append installed font families to each text of `figure` that has missing glyphs."""
    for axes in figure.axes:  # Matplotlib formats tick labels only on demand.
        axes.get_xticklabels()
        axes.get_yticklabels()
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            if missing := _find_missing_characters(font, frozenset(text.get_text())):
                families = [*text.get_fontfamily(), *_find_families(missing)]
                text.set_fontfamily(list(dict.fromkeys(families)))


def _find_missing_characters(font: FT2Font, characters: frozenset[str]) -> frozenset[str]:
    return frozenset(c for c in characters if c.isprintable() and not font.get_char_index(ord(c)))


def _find_families(characters: frozenset[str]) -> Iterator[str]:
    """Register installed fonts until `characters` are covered, and yield their family names."""
    for path in _list_font_paths():
        try:
            font = font_manager.get_font(path)
        except (OSError, RuntimeError):  # FreeType cannot load bitmap-only or damaged files.
            continue
        missing = _find_missing_characters(font, characters)
        if font.scalable and missing != characters:
            if all(entry.fname != path for entry in font_manager.fontManager.ttflist):
                font_manager.fontManager.addfont(path)
            yield font.family_name
            characters = missing
        if not characters:
            return


@functools.cache
def _list_font_paths() -> list[str]:
    """List installed fonts, regular sans-serif first.

    Matplotlib's own list is cached on disk, and omits fonts installed since it was first imported.
    """
    return sorted(
        font_manager.findSystemFonts(),
        key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path),
    )
