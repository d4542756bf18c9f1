"""Groups of settings. Each field is a flag, a `BOXCAR_` variable and a keyword argument."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from boxcar.core.errors import UsageError, flag, nearest, quoted
from boxcar.core.options import parameter_text
from boxcar.core.sizes import bytes_in

Group = TypeVar("Group", bound="Settings")


class FlagStyle(NamedTuple):
    """How a setting appears on the command line."""

    metavar: str | None
    default_text: str | None
    has_negative: bool
    """Whether `--no-NAME` exists too."""
    separator: str | None
    """What separates the values in a repeatable flag's variable. None is any white space."""


def setting(
    help: str,
    metavar: str | None = None,
    default: Any = None,
    *,
    default_text: object = None,
    has_negative: bool = False,
    separator: str | None = None,
    is_secret: bool = False,
    **limits: Any,
) -> Any:
    """Declares a field. `default_text` is for a default that is chosen later."""
    shown = default if default_text is None else default_text
    is_shown = shown not in (None, "", ()) and not isinstance(shown, bool)
    style = FlagStyle(metavar, str(shown) if is_shown else None, has_negative, separator)
    extra = style._asdict()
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


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls: type[Group], given: Mapping[str, Any]) -> Group:
        """Checks the settings, and ignores those that are None. A `UsageError` names the flag."""
        present = {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}
        try:
            return cls.model_validate(present)
        except ValidationError as error:
            raise UsageError(cls._message_for(error.errors()[0])) from None

    @classmethod
    def flag_for(cls, key: str) -> str:
        return flag(key)

    @classmethod
    def style_of(cls, key: str) -> FlagStyle:
        extra: Any = cls.model_fields[key].json_schema_extra
        return FlagStyle(**extra)

    def given(self) -> dict[str, Any]:
        """The settings that were given, without those that took their default."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def updated(self: Group, **changes: Any) -> Group:
        return self.of(self.given() | changes)

    @classmethod
    def _message_for(cls, fault: ErrorDetails) -> str:
        cause = fault.get("ctx", {}).get("error")
        if isinstance(cause, UsageError):
            return str(cause)
        key = str(fault["loc"][0])
        if key not in cls.model_fields:
            return (
                f"Unknown setting {quoted(key)}. The nearest is {nearest(key, cls.model_fields)}."
            )
        if cause:
            return f"{cls.flag_for(key)}: {cause}"
        field = cls.model_fields[key]
        rule = fault["msg"].replace("Input should", "must").partition(", unable")[0]
        value = f", not {quoted(fault['input'])}" if field.repr else ""
        return f"{cls.flag_for(key)} {rule}{value}. {field.description}"
