"""The settings of a file's dialect, and sources for which `source=` also takes the user's data."""

import os
from collections.abc import Sized
from typing import Any, NoReturn, Self

from simulator.config import registry
from simulator.config.settings import Part, Settings, setting
from simulator.errors import InputError, format_suggestion
from simulator.files.paths import get_bundled_name


class ReadSettings(Settings):
    """Settings that replace detection when a text file is read."""

    header: bool | None = setting(
        None, "whether the file's first row names its columns; by default detected", secret=True
    )
    separator: str = setting(
        "", "one character, or tab, space, comma or semicolon; by default detected", secret=True
    )
    encoding: str = setting(
        "", "a Python codec name; by default UTF-8, UTF-16 or Windows-1252", secret=True
    )

    def get_read_options(self) -> dict[str, Any]:
        """Return the keyword arguments for the loaders of `simulator.files`."""
        return {
            "header": self.header,
            "separator": self.separator,
            "encoding": self.encoding,
            "prefix": "source." if isinstance(self, DataSource) else "",
        }


class DataSource(Part):
    """A part that is selected by name, or else created from the user's data by `from_data`."""

    @classmethod
    def from_data(cls, data: Any) -> Self:
        """Return the source that reads this path or object."""
        raise NotImplementedError

    @classmethod
    def from_name(cls, value: Any) -> Self:
        if isinstance(value, str):
            installed = registry.get_names(cls.kind)
            if {value, value.lower()} & {*installed} or registry.is_file_reference(value):
                return super().from_name(value)
            if not (get_bundled_name(value) or os.path.exists(os.path.expanduser(value))):
                cls._raise_unknown_source(value, installed)
        elif isinstance(value, type) or not isinstance(value, os.PathLike | Sized):
            return super().from_name(value)
        is_path = isinstance(value, str | os.PathLike)
        return cls.from_data(os.path.expanduser(value) if is_path else value)

    @classmethod
    def _raise_unknown_source(cls, name: str, installed: list[str]) -> NoReturn:
        if name.lower() == "worst":
            raise InputError(
                "source=worst is only for `bittally cost`, which tries several sources. "
                f"A run needs one: {', '.join(installed)} or a file."
            )
        raise InputError(
            f"{name!r} is neither a source nor a file. {format_suggestion(name, installed)}"
        )
