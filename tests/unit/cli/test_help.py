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
