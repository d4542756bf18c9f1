"""What `--help` says."""

import re

import click
import pytest

from boxcar import cli

COMMANDS = {name: cli.boxcar.get_command(None, name) for name in cli.boxcar.list_commands(None)}


def options_of(command):
    return [each for each in command.params if isinstance(each, click.Option)]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_says_what_it_does(name):
    texts = {each.opts[0]: each.help or "" for each in options_of(COMMANDS[name])}
    assert [flag for flag, text in texts.items() if "." not in text.partition("[")[0]] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_it_names_only_flags_that_the_command_has(name):
    options = options_of(COMMANDS[name])
    texts = " ".join([COMMANDS[name].help, *(each.help for each in options)])
    own = {flag for each in options for flag in (*each.opts, *each.secondary_opts)}
    assert set(re.findall(r"--[a-z][\w-]*", texts)) <= own


def test_no_summary_is_cut_off():
    listed = cli.boxcar.get_help(click.Context(cli.boxcar, terminal_width=78))
    assert "..." not in listed.partition("Commands:")[2]


@pytest.mark.parametrize(
    "name", [name for name in COMMANDS if len(COMMANDS[name].params) > 20] + ["promote"]
)
def test_many_flags_are_listed_once_each_in_short_sections(name):
    command = COMMANDS[name]
    text = command.get_help(click.Context(command, info_name=name))
    titled = re.findall(r"^(\w.*):\n((?:  .*\n?)+)", text, re.MULTILINE)
    sections = {title: re.findall(r"^  (--[\w-]+)", lines, re.MULTILINE) for title, lines in titled}
    listed = [flag for flags in sections.values() for flag in flags]
    assert sorted(listed) == sorted(["--help", *(each.opts[0] for each in options_of(command))])
    assert next(iter(sections)) == "Common options" and len(sections["Common options"]) <= 8
    assert max(map(len, sections.values())) <= 15 and len(sections["Other options"]) <= 3
