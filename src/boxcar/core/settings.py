"""The base of all settings, whether they come from flags, keyword arguments, files or requests."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from boxcar.core.errors import BoxcarError, SettingError, flag, nearest
from boxcar.core.options import parameter_text
from boxcar.core.passwords import shown
from boxcar.core.sizes import bytes_in

Group = TypeVar("Group", bound="Settings")

REQUIRED: Any = ...
"""The default of a setting that must be given."""
_MAX_LISTED_KEYS = 20


@dataclass(frozen=True)
class Declaration:
    """What `setting` records beyond pydantic's own field."""

    expects: str | None = None
    metavar: str | None = None
    default_text: str | None = None
    has_negative: bool = False
    separator: str | None = None

    @classmethod
    def of(cls, field: FieldInfo) -> Declaration:
        return field.json_schema_extra if isinstance(field.json_schema_extra, cls) else cls()

    def __call__(self, schema: dict[str, Any]) -> None:
        """pydantic calls this to complete the setting's JSON Schema."""
        if self.expects:
            schema["description"] += f" It must be {self.expects}."


def setting(
    help: str,
    metavar: str | None = None,
    default: Any = None,
    *,
    expects: str | None = None,
    default_text: object = None,
    has_negative: bool = False,
    separator: str | None = None,
    is_secret: bool = False,
    **limits: Any,
) -> Any:
    """Declares a setting.

    - `expects` describes its values in errors, where pydantic's own rule would be unclear.
    - `default_text` describes a default that is chosen later.
    - `has_negative` adds the flag `--no-NAME`.
    - `separator` splits a repeatable flag's variable, in place of white space.
    - `is_secret` keeps the value out of errors and of `repr`.
    """
    described = default if default_text is None else default_text
    is_described = described not in (None, "", ()) and not isinstance(described, bool)
    text = str(described) if is_described else None
    extra = Declaration(expects, metavar, text, has_negative, separator)
    return Field(default, description=help, repr=not is_secret, json_schema_extra=extra, **limits)


def _as_text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else parameter_text(value)


def _checked_key(key: str) -> str:
    if not re.fullmatch(r"[!-~]+", key.strip()):
        raise ValueError("use ASCII letters, digits and signs, without spaces.")
    return key.strip()


Text = Annotated[str, BeforeValidator(_as_text)]
"""A path, a number, a list or a mapping, written as it would be on the command line."""
ByteCount = Annotated[int, BeforeValidator(lambda value: bytes_in(str(value)))]
Key = Annotated[str, AfterValidator(_checked_key)]
ANY_CASE = BeforeValidator(lambda value: str(value).lower())
NO_BOOLEAN = BeforeValidator(str)
"""For a number in YAML or JSON, where pydantic would take `true` for 1."""


class Settings(BaseModel):
    """A frozen group of settings, which may hold further groups.

    Each field is declared once, with `setting`. That gives its flag and `BOXCAR_` variable, its
    key in a file, its JSON Schema and its error messages. `of` checks what a user gave, and raises
    a `SettingError` whose `keys` lead to the setting at fault. `yaml_file.Place` turns those into
    a line.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls: type[Group], given: Any, context: Any = None) -> Group:
        """Checks the settings. `context` goes to their validators."""
        try:
            return cls.model_validate(given, context=context)
        except ValidationError as error:
            # A misspelt key comes first, as it explains a setting that is missing.
            unknown = [each for each in error.errors() if each["type"] == "extra_forbidden"]
            raise _error_for((unknown or error.errors())[0], cls) from None

    @classmethod
    def name_of(cls, keys: Sequence[str]) -> str:
        """How messages name the setting that the keys lead to, or the whole group for no keys."""
        return cls.flag_for(keys[0]) if keys else "boxcar"

    @classmethod
    def flag_for(cls, key: str) -> str:
        return flag(key)

    @classmethod
    def fields_by_key(cls) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    def given(self) -> dict[str, Any]:
        """The settings that were given, without those that took their default."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def updated(self: Group, **changes: Any) -> Group:
        return self.of(self.given() | changes)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A setting that is None takes its default."""
        if not isinstance(given, Mapping):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


def types_in(annotation: Any) -> list[Any]:
    """A type, and all the types that it is made of."""
    return [annotation, *(each for part in get_args(annotation) for each in types_in(part))]


class _Location(NamedTuple):
    """Where in a group of settings one of pydantic's errors lies."""

    keys: list[str]
    """They lead to the setting, and not into its value."""
    field: FieldInfo | None
    """The setting's own field. It is None if the keys end at a whole group, such as one zone."""
    group: type[Settings]
    """The innermost group that the keys reach."""
    group_keys: list[str]


def _locate(loc: Sequence[int | str], top: type[Settings]) -> _Location:
    found, rest = _Location([], None, top, []), list(map(str, loc))
    while rest and (field := found.group.fields_by_key().get(rest[0])):
        keys = [*found.keys, rest.pop(0)]
        types = (each for each in types_in(field.annotation) if get_origin(each) is None)
        group = next((t for t in types if isinstance(t, type) and issubclass(t, Settings)), None)
        if group is None:
            return found._replace(keys=keys, field=field)
        if rest and get_origin(field.annotation) is dict:  # groups by name, such as zones
            keys, field = [*keys, rest.pop(0)], None
        found = _Location(keys, field, group, keys)
    return found


def _error_for(fault: ErrorDetails, top: type[Settings]) -> SettingError:
    """Words the error afresh, as pydantic's own message could quote a password."""
    keys, field, group, group_keys = _locate(fault["loc"], top)
    name, group_name, known = top.name_of(keys), top.name_of(group_keys), group.fields_by_key()
    expects = field and Declaration.of(field).expects
    cause = fault.get("ctx", {}).get("error")
    is_shown = fault["input"] is not None and (field is None or field.repr)
    value = f", not {shown(fault['input'])}" if is_shown else ""

    if fault["type"] == "extra_forbidden":
        key = str(fault["loc"][-1])
        keys = [*keys, key]
        message = f"{shown(key)} is not a setting of {group_name}. "
        message += f"The nearest is {nearest(key, known)}."
        if len(known) <= _MAX_LISTED_KEYS:
            message += f" Its settings are {', '.join(known)}."
    elif fault["type"] == "missing" and len(keys) == len(fault["loc"]):
        fix = f"Give {expects}." if expects else "Add it."
        message = f"{top.name_of(keys[:-1])} has no {keys[-1]}. {fix}"
    elif isinstance(cause, BoxcarError):  # its message names the setting itself
        keys = [*keys, *cause.keys]
        message = f"{group_name}: {cause}" if group_keys else str(cause)
    elif isinstance(cause, ValueError):
        message = f"{name}: {cause}"
    elif expects:
        message = f"{name} must be {expects}{value}."
    elif fault["type"] == "model_type":
        required = [key for key, each in known.items() if each.is_required()]
        message = f"{name} takes settings, like {{{[*required, *known][0]}: ...}}{value}."
    elif fault["type"] == "too_short":
        message = f"{name} is empty. Give it a value."
    else:
        rule = fault["msg"].replace("Input should", "must").partition(", unable")[0]
        message = f"{name} {rule}{value}. {(field and field.description) or ''}".rstrip()
    return SettingError(message, *keys)
