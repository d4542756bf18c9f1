"""Flags that several commands share."""

import math
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from click.core import ParameterSource

from boxcar.build.settings import (
    BackendSettings,
    BuildSettings,
    HeadKeys,
    OptionSettings,
    ReadingSettings,
    ServingSettings,
)
from boxcar.cli.output import start_logging
from boxcar.cli.sections import Sections, flags_of
from boxcar.core.contract import MIN_TILE_SIDE
from boxcar.core.errors import needs_extra
from boxcar.core.local_paths import local_path
from boxcar.core.settings import Declaration, Settings, types_in

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def settings_flags(
    group: type[Settings], parameter: str, only: Collection[str] | None = None
) -> Decorator:
    """Adds a flag for each setting of the group. The command gets them checked, as `parameter`."""
    keys = [key for key in group.model_fields if only is None or key in only]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_settings(**flags: Any) -> Any:
            given = {key: flags.pop(f"{parameter}_{key}") for key in keys}
            settings = group.of({key: value for key, value in given.items() if value != ()})
            return command(**flags, **{parameter: settings})

        options = (_option(group, key, f"{parameter}_{key}") for key in keys)
        return together(*options)(with_settings)

    return decorate


def _option(group: type[Settings], key: str, destination: str) -> Decorator:
    """A setting's click option. Its value stays text, and is None unless it is given."""
    field, name = group.model_fields[key], group.flag_for(key)
    style, types = Declaration.of(field), types_in(field.annotation)
    choices = [word for each in types if get_origin(each) is Literal for word in get_args(each)]
    text = click.types.StringParamType()
    text.envvar_list_splitter = style.separator  # type: ignore[misc]
    return click.option(
        f"{name}/--no-{name.removeprefix('--')}" if style.has_negative else name,
        destination,
        envvar=variable_for(name),
        default=None,
        metavar=f"[{'|'.join(choices)}]" if choices else style.metavar,
        help=f"{field.description}  [default: {style.default_text}]"
        if style.default_text
        else field.description,
        is_flag=bool in types,
        type=bool if bool in types else text,
        multiple=get_origin(field.annotation) is tuple,
    )


def is_typed(parameter: str) -> bool:
    """Whether the running command got this parameter on its line, and not from a variable."""
    source = click.get_current_context().get_parameter_source(parameter)
    return source is ParameterSource.COMMANDLINE


def variable_for(flag: str) -> str:
    return "BOXCAR_" + flag.removeprefix("--").upper().replace("-", "_")


def option_with_variable(flag: str, help: str, **attributes: Any) -> Decorator:
    """A flag that belongs to no group, and that its `BOXCAR_` variable can set too."""
    return click.option(flag, envvar=variable_for(flag), help=help, **attributes)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def positive(text: str) -> float:
    number = float(text)
    if not 0 < number < math.inf:
        raise ValueError(f"{text} is not a number above 0.")
    return number


def output_path(text: str) -> Path:
    """Checks an output's path before the work starts, so that no work is lost."""
    path = local_path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{text} is not a file in a folder that exists.")
    return path


def output_folder(text: str) -> Path:
    if (path := local_path(text)).is_file():
        raise ValueError(f"{text} is a file. Name a folder.")
    return path


def _plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError("name a .png, .svg or .pdf file.")
    with needs_extra("plot"):
        import matplotlib  # noqa: F401
    return output_path(text)


plot_flag = click.option(
    "--plot", type=_plot_path, metavar="FILE", help="Draw it: PNG, SVG or PDF."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def _start_logging_early(_context: object, _option: object, log_format: str) -> str:
    """Starts logging as the flags are parsed, so that an error in one has this format too."""
    start_logging(log_format)
    return log_format


log_format_flag = option_with_variable(
    "--log-format",
    "JSON is one object on each line.",
    type=choice("text", "json"),
    default="text",
    callback=_start_logging_early,
)
model_argument = click.argument("model", required=False, envvar="BOXCAR_MODEL")
tile_flag = click.option(
    "--tile", type=click.IntRange(MIN_TILE_SIDE), metavar="N", help="Also detect in N-pixel tiles."
)
concurrency_flag = click.option(
    "--concurrency",
    type=click.IntRange(1, 1024),
    default=16,
    show_default=True,
    metavar="N",
    help="Requests in flight.",
)

READING_SECTIONS: Sections = {
    "A model that looks at the whole image": ["--task", *flags_of(HeadKeys)],
    "How the model is fed and read": flags_of(ReadingSettings),
}
BUILD_SECTIONS: Sections = {
    "What runs the model": [*flags_of(BackendSettings), "--gpu"],
    **READING_SECTIONS,
    "Default options of a request": flags_of(OptionSettings),
    "Batching and limits": [*flags_of(ServingSettings), "--reset"],
}
option_flags = settings_flags(OptionSettings, "options")
reading_flags = settings_flags(BuildSettings, "settings", only=ReadingSettings.model_fields)
