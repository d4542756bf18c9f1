"""A program written against a release keeps working: its surface is a subset of today's."""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SNAPSHOT = set((HERE / "surface-69e3617.txt").read_text().splitlines())
# The release's streams fail on PyAV 19, and then it does not report this one.
NEEDS_A_FRAME = "metric boxcar_stream_lag_seconds by stream"


@pytest.fixture
def surface_of(tiny_model, photo, video):
    def facts(install):
        command = [install.python, HERE / "surface.py", tiny_model, photo, video]
        return set(subprocess.check_output(command, text=True).splitlines())

    return facts


def requirements(facts):
    return {fact for fact in facts if fact.startswith("requires ")}


def subject(requirement):
    """The command or the function."""
    return requirement.partition("(")[0] if "(" in requirement else requirement.rpartition(" ")[0]


def test_the_snapshot_is_the_releases(released, surface_of):
    assert surface_of(released) | {NEEDS_A_FRAME} == SNAPSHOT


def test_nothing_is_gone_and_nothing_more_is_required(today, surface_of):
    now = surface_of(today)
    assert SNAPSHOT - requirements(SNAPSHOT) - now == set()

    def was_released(requirement):
        name = subject(requirement).removeprefix("requires ")
        return any(fact.startswith((f"{name}(", f"flag {name} ")) for fact in SNAPSHOT)

    assert set(filter(was_released, requirements(now))) - SNAPSHOT == set()
