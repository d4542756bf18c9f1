"""The checkout, and what to do when a test's surroundings lack something."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FREE = {"http_port": 0, "grpc_port": 0, "metrics_port": 0}
RELEASE, CHANGED_SINCE_THE_RELEASE = "1ac4220", ["read-plates"]
"""The last release, and its recipes whose commands now differ."""
CPU = {"backend": "onnxruntime", "device": "cpu"}


def missing(reason):
    """Skips the test, but fails it in CI, which installs all that the tests need."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def replaced(text, old, new):
    """Fails where there is nothing to replace, as the test would then check nothing."""
    assert old in text, f"{old!r} is not there"
    return text.replace(old, new)


def replace_in(path, old, new):
    path.write_text(replaced(path.read_text(), old, new))


def contents(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def thorough(*values):
    """One case of a test that the quick run leaves out, as others beside it are much alike."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def half_thorough(cases):
    """Leaves every other case out of the quick run."""
    return [thorough(*case) if number % 2 == 0 else case for number, case in enumerate(cases)]
