"""`bittally list`."""

import dataclasses
import inspect
import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from simulator.cli import options, output
from simulator.errors import InputError, format_suggestion
from simulator.formatting import format_text_table

if TYPE_CHECKING:
    from simulator.config.settings import Field, Settings


@click.command("list")
@click.argument("name", required=False)
@options.json
def list_names(name: str | None, as_json: bool) -> None:
    """List what is installed, or explain one name.

    NAME is a protocol, a task or a part, installed or as FILE.py:Class.
    """
    with output.display_progress():
        text, document = _format_overview() if name is None else _format_details(_find_class(name))
    output.print_result(text, lambda: document, as_json)


def _get_summary(cls: type) -> str:
    return (inspect.getdoc(cls) or "").split("\n\n")[0].replace("\n", " ").strip()


def _format_overview() -> tuple[str, dict[str, Any]]:
    from simulator.config import registry

    document: dict[str, dict[str, str]] = {}
    for kind in registry.get_kinds():
        for name in registry.get_names(kind):
            try:
                summary = _get_summary(registry.load_class(kind, name))
            except InputError as error:  # One broken plug-in must not hide the rest.
                summary = str(error).splitlines()[0]
            document.setdefault(f"{kind}s", {})[name] = summary
    tables = [
        format_text_table([title, ""], list(rows.items())) for title, rows in document.items()
    ]
    return "\n\n".join([*tables, "`bittally list NAME` shows the settings of one."]), document


def _find_class(name: str) -> "type[Settings]":
    from simulator.config import registry
    from simulator.config.settings import Settings

    kinds = [kind for kind in registry.get_kinds() if name.lower() in registry.get_names(kind)]
    if not kinds and not registry.is_file_reference(name):
        known = [known for kind in registry.get_kinds() for known in registry.get_names(kind)]
        raise InputError(f"Unknown name {name!r}. {format_suggestion(name, known)}")
    cls = registry.load_class(kinds[0] if kinds else "protocol", name)
    if not (isinstance(cls, type) and issubclass(cls, Settings)):
        raise InputError(f"{name} is not a protocol, a task or a part.")
    return cls


def _format_details(cls: "type[Settings]") -> tuple[str, dict[str, Any]]:
    from simulator.config.setting_keys import SettingKeys
    from simulator.core.protocol import Protocol
    from simulator.experiment import get_setting_classes

    groups = get_setting_classes(cls) if issubclass(cls, Protocol) else [cls]
    defaults = cls.defaults if issubclass(cls, Protocol) else {}
    text = [(inspect.getdoc(cls) or "").strip()]
    settings: dict[str, Any] = {}
    titles = ("settings", "of the task", "of the run", "of the network")
    for title, group, keys in zip(titles, groups, SettingKeys(groups).keys, strict=False):
        rows = [_format_row(key, group.fields()[name], defaults) for name, key in keys.items()]
        settings |= {
            name: {"default": default, "meaning": meaning} for name, default, meaning in rows
        }
        text += [format_text_table([title, "default", "meaning"], rows)] if rows else []
    return "\n\n".join(filter(None, text)), {"description": text[0], "settings": settings}


def _format_row(key: str, field: "Field", defaults: Mapping[str, Any]) -> tuple[str, str, str]:
    from simulator.config import registry
    from simulator.config.settings import Part
    from simulator.experiment import format_setting_value

    default = defaults.get(key, field.default)
    default = default.get_name() if isinstance(default, Part) else default
    default_text = "required" if default is dataclasses.MISSING else format_setting_value(default)
    literals = [o for o in field.options if typing.get_origin(o) is typing.Literal]
    choices = [str(choice) for literal in literals for choice in typing.get_args(literal)]
    choices += registry.get_names(field.part.kind) if field.part else []
    choices_text = f" [{', '.join(choices)}]" if choices else ""
    return key, default_text, (field.meaning.text + choices_text).strip()
