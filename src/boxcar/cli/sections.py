"""`--help` in titled sections, for commands with many flags."""

from collections.abc import Iterable, Mapping
from typing import Any

import click

from boxcar.core.settings import Settings

Sections = Mapping[str, Iterable[str]]
"""Each title with its flags. A flag that several name is listed under the first of them."""
OTHERS = "Other options"


class SectionedCommand(click.Command):
    """A command whose `--help` lists its flags under titles, and the remaining ones last."""

    def __init__(self, *arguments: Any, sections: Sections, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        records = {each.opts[0]: each.get_help_record(ctx) for each in options}
        for title, flags in {**self.sections, OTHERS: list(records)}.items():
            if listed := [record for flag in flags if (record := records.pop(flag, None))]:
                with formatter.section(title):
                    formatter.write_dl(listed)


def flags_of(*groups: type[Settings]) -> list[str]:
    return [group.flag_for(key) for group in groups for key in group.model_fields]
