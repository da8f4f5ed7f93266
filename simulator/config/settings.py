"""Typed, read-only settings: the base of protocols, tasks and their parts."""

import dataclasses
import inspect
import math
import os
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

from simulator.config import registry
from simulator.errors import InputError, RunError, format_suggestion
from simulator.limits import RESERVED_NAMES

_Value = TypeVar("_Value")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class FieldMetadata:
    """What `setting` records about a field."""

    text: str = ""
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    secret: bool = False
    listed: bool = True

    def check_range(self, name: str, value: float) -> None:
        for relation, bound, is_violated in (
            ("at least", self.least, self.least is not None and value < self.least),
            ("above", self.above, self.above is not None and value <= self.above),
            ("at most", self.most, self.most is not None and value > self.most),
            ("below", self.below, self.below is not None and value >= self.below),
        ):
            if is_violated:
                raise InputError(f"{name} must be {relation} {bound:,}; got {value:,}.")


def setting(
    default: _Value,
    meaning: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    secret: bool = False,
    listed: bool = True,
) -> _Value:
    """Declare a setting with help text and a range. `step: float = 0.1` declares one without.

    >>> class Options(Settings):
    ...     step: float = setting(0.5, "step size", above=0)
    >>> Options(step=0)
    Traceback (most recent call last):
    simulator.errors.InputError: step must be above 0; got 0.0.

    Args:
        default: The default value.
        meaning: The help text that `bittally list` shows.
        least: An inclusive lower bound.
        above: An exclusive lower bound.
        most: An inclusive upper bound.
        below: An exclusive upper bound.
        secret: Omit a task's setting from the view that protocols receive.
        listed: If false, only code can set the field, and the command line does not show it.

    Returns:
        A dataclass field, which type checkers see as the type of `default`.
    """
    metadata = FieldMetadata(meaning, least, above, most, below, secret, listed)
    return dataclasses.field(default=default, metadata={"meaning": metadata})


@dataclasses.dataclass(frozen=True)
class Field:
    """One declared setting."""

    name: str
    hint: Any
    default: Any
    meaning: FieldMetadata

    @property
    def options(self) -> tuple[Any, ...]:
        is_union = typing.get_origin(self.hint) in (typing.Union, types.UnionType)
        return typing.get_args(self.hint) if is_union else (self.hint,)

    @property
    def part(self) -> "type[Part] | None":
        """The kind of part that this setting holds, if it holds one."""
        kinds = [o for o in self.options if isinstance(o, type) and issubclass(o, Part)]
        return kinds[0] if kinds else None

    def is_axis(self, value: Any) -> bool:
        """Whether `value` stands for several values of this setting, each to be tried.

        A list or a range always does. A tuple or a one-dimensional array does unless the setting
        can take it whole, as data or as a tuple. For a setting that is either a count or data,
        it does if it holds only positive integers.
        """
        if isinstance(value, list | range):
            return True
        if not isinstance(value, tuple) and getattr(value, "ndim", None) != 1:
            return False
        sequence_options = [
            option
            for option in self.options
            if option not in (int, float, bool, str, type(None))
            and typing.get_origin(option) is not Literal
        ]
        if sequence_options and int in self.options:
            return all(isinstance(item, Real) and not item < 1 and item % 1 == 0 for item in value)
        return not sequence_options

    def convert(self, value: Any) -> Any:
        """Convert a value or command-line text to the declared type, and check its range."""
        if type(None) in self.options and value is None:
            return None
        failure = None
        for option in self.options:
            try:
                converted = _convert_value(self.name, option, value)
            except InputError as error:
                failure = failure or error
                continue
            if isinstance(converted, int | float):
                self.meaning.check_range(self.name, converted)
            return converted
        assert failure is not None
        raise failure


def _convert_value(name: str, hint: Any, value: Any) -> Any:
    if typing.get_origin(hint) is Literal:
        choices = {str(choice): choice for choice in typing.get_args(hint)}
        if str(value).lower() not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
        return choices[str(value).lower()]
    if typing.get_origin(hint) is tuple:
        items = (value.split("+") if value else []) if isinstance(value, str) else value
        items = items if hasattr(items, "__iter__") else [items]
        return tuple(_convert_value(name, typing.get_args(hint)[0], item) for item in items)
    if hint is type(None):
        if str(value).lower() not in ("auto", "none"):
            raise InputError(f"{name} cannot be {value!r}.")
        return None
    if hint is bool:
        if str(value).lower() not in _BOOLEANS:
            raise InputError(f"{name} must be true or false; got {value!r}.")
        return _BOOLEANS[str(value).lower()]
    if hint in (int, float):
        return _parse_number(name, hint, value)
    if isinstance(hint, type) and issubclass(hint, Part):
        return hint.from_name(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return str(value) if hint is str else value


def _parse_number(name: str, kind: type, value: Any) -> int | float:
    try:
        exact = Decimal(str(value))
    except InvalidOperation:
        exact = Decimal("NaN")
    if not exact.is_finite() or not math.isfinite(exact):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    if kind is int and exact != exact.to_integral_value():
        raise InputError(f"{name} must be an integer; got {value!r}.")
    return int(exact) if kind is int else float(exact)


class ReadOnlySettingsError(RunError, dataclasses.FrozenInstanceError):
    """Code assigned to an attribute of a protocol, a task or a part."""


def _reject_assignment(self: Any, name: str, value: Any) -> None:
    raise ReadOnlySettingsError(
        f"{type(self).__name__} is read-only, so it cannot assign self.{name}: declare a "
        f"setting in the class body, as in `{name}: {_format_type(value)} = ...`, and keep values "
        "that change in the referee's local variables or in player.state."
    )


def _format_type(value: Any) -> str:
    """The annotation to suggest for a setting with this default."""
    if isinstance(value, tuple | list):
        return f"tuple[{_format_type(value[0] if value else 0.0)}, ...]"
    return "float | None" if value is None else type(value).__name__


def _format_annotation_hint(cls: type, name: str, default: Any) -> str:
    return (
        f"{cls.__name__}.{name} needs a type annotation to be a setting: "
        f"write `{name}: {_format_type(default)} = ...`."
    )


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class Settings:
    """A frozen, keyword-only dataclass whose fields are converted and validated on creation.

    >>> class Options(Settings):
    ...     count: int = 1
    >>> Options(count="1e3").count
    1000
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _fields: ClassVar[dict[str, Field]]

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls)
        for name in annotations:
            hides_method = any(inspect.isroutine(getattr(b, name, None)) for b in cls.__bases__)
            if hides_method or name in RESERVED_NAMES:
                raise InputError(f"{cls.__name__}: the name {name!r} is taken; choose another.")
        inherited = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        for field in inherited:
            # A plain `step = 0.5` in a subclass is a new default, which a dataclass would ignore.
            value = vars(cls).get(field.name, field)
            if not isinstance(value, dataclasses.Field):
                annotations.setdefault(field.name, cls._get_base_hints()[field.name])
                setattr(cls, field.name, dataclasses.field(default=value, metadata=field.metadata))
        for name, value in vars(cls).items():
            if isinstance(value, dataclasses.Field) and name not in annotations:
                raise InputError(_format_annotation_hint(cls, name, value.default))
        cls.__annotations__ = annotations
        cls.__doc__ = cls.__doc__ or " "  # Otherwise dataclass computes a signature, slowly.
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
        cls.__setattr__ = _reject_assignment  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            object.__setattr__(self, name, field.convert(getattr(self, name)))

    @classmethod
    def _get_base_hints(cls) -> dict[str, Any]:
        bases = [base for base in reversed(cls.__bases__) if issubclass(base, Settings)]
        return {name: field.hint for base in bases for name, field in base.fields().items()}

    @classmethod
    def fields(cls) -> dict[str, Field]:
        """Return every declared setting, by name."""
        if "_fields" not in vars(cls):
            hints = typing.get_type_hints(cls)
            cls._fields = {
                f.name: Field(
                    f.name, hints[f.name], f.default, f.metadata.get("meaning", FieldMetadata())
                )
                for f in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
            }
        return cls._fields

    @classmethod
    def get_setting_names(cls) -> list[str]:
        """Return the names of the settings that a user may give."""
        return [name for name, field in cls.fields().items() if field.meaning.listed]

    @classmethod
    def explain_missing_annotation(cls, name: str) -> str:
        """Return a hint if `name` is an unannotated constant of the class; else ""."""
        is_annotated = any(name in inspect.get_annotations(base) for base in cls.__mro__)
        value = getattr(cls, name, dataclasses.MISSING)
        if is_annotated or not isinstance(value, int | float | str | tuple | list | None):
            return ""
        return _format_annotation_hint(cls, name, value)

    @classmethod
    def build(cls, given: Mapping[str, Any], base: Self | None = None, prefix: str = "") -> Self:
        """Create an instance from flat names, in which `part.name` sets a part's own setting.

        Settings that are not given keep their value in `base`, or else their default.
        """
        fields = cls.fields()
        values = {name: getattr(base, name) for name in fields} if base is not None else {}
        nested: dict[str, dict[str, Any]] = {}
        for key, value in given.items():
            name, dot, rest = key.partition(".")
            if name not in cls.get_setting_names():
                known = [prefix + known for known in cls.get_setting_names()]
                hint = cls.explain_missing_annotation(name) or format_suggestion(
                    prefix + name, known
                )
                raise InputError(f"Unknown setting {prefix + key!r}. {hint}")
            if dot:
                nested.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        for name, field in fields.items():
            if name not in values and field.default is dataclasses.MISSING:
                raise InputError(f"{cls.__name__} needs a value for {prefix + name}.")
        for name, inner in nested.items():
            part = fields[name].convert(values.get(name, fields[name].default))
            if not isinstance(part, Part):
                raise InputError(
                    f"{prefix}{name}.{next(iter(inner))} needs {name}= to name a part."
                )
            values[name] = part.build(inner, part, f"{prefix}{name}.")
        return cls(**values)

    def flatten_values(self) -> dict[str, Any]:
        """The inverse of `build`: every listed setting, with parts by name."""
        flat: dict[str, Any] = {}
        for name in self.get_setting_names():
            value = getattr(self, name)
            if isinstance(value, Part):
                flat[name] = value.get_name()
                flat |= {f"{name}.{key}": inner for key, inner in value.flatten_values().items()}
            else:
                flat[name] = value
        return flat

    def get_referenced_classes(self) -> list[type]:
        """Return the classes, other than those of parts, whose code these settings depend on."""
        return []

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the settings `changes`."""
        return dataclasses.replace(self, **changes)


class Part(Settings):
    """Settings that a user selects by name: an entry point or `file.py:Class`.

    Each kind of part sets `kind`; its entry points are in the group `bittally.<kind>s`.

    >>> from simulator import Protocol
    >>> Protocol.from_name("send-sample").get_name()
    'send-sample'
    """

    kind: ClassVar[str]

    def __class_getitem__(cls, type_arguments: Any) -> type[Self]:
        """Discard type arguments, as in `Survey[LearningView]`: only type checkers use them."""
        return cls

    @classmethod
    def find(cls, name: "str | type") -> type[Self]:
        """Return the class of this kind that `name` refers to."""
        part_class = registry.load_class(cls.kind, name) if isinstance(name, str) else name
        if not (isinstance(part_class, type) and issubclass(part_class, cls)):
            raise InputError(f"{name!r} is not a {cls.kind}: it must subclass {cls.__name__}.")
        return part_class

    @classmethod
    def from_name(cls, value: Any) -> Self:
        """Return an instance, given an instance, a class or a name."""
        return value if isinstance(value, cls) else cls.find(value).build({})

    def get_name(self) -> Any:
        """Return the name that `from_name` accepts for this part's class."""
        return registry.get_class_name(self.kind, type(self))
