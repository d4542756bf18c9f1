"""`boxcar inspect`."""

from dataclasses import asdict
from typing import Any

import click

from boxcar.build.settings import BuildSettings
from boxcar.cli.flags import json_flag, model_argument, reading_flags
from boxcar.cli.output import print_json, print_table, start_logging
from boxcar.core.errors import needs_extra

_SHOWN_LABELS = 5


@click.command("inspect")
@model_argument
@reading_flags
@json_flag
def inspect_command(model: str | None, as_json: bool, **settings: Any) -> None:
    """Say what boxcar takes an ONNX file to be, and why."""
    start_logging()
    checked = BuildSettings.of(settings)
    with needs_extra("build"):
        from boxcar.build.inspection import inspect_model
    found = inspect_model(model, checked)
    if as_json:
        print_json(asdict(found))
        return

    names = ", ".join(found.labels[:_SHOWN_LABELS]) + ", ..." * (len(found.labels) > _SHOWN_LABELS)
    named = f"from {found.labels_from}: {names}" if names else "unnamed; pass --labels"
    sections = {
        "file": [found.file],
        "family": [found.family],
        "because": found.evidence,
        "input": [found.input, f"{found.resize} to {found.width}x{found.height}"],
        "classes": [f"{found.classes or 'an unknown number'}, {named}"],
        "once built": found.changes,
        "TensorRT": [f"stopped by {each}" for each in found.tensorrt_obstacles]
        or ["every operator is supported"],
    }
    rows = [
        ("" if index else title, line)
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    ]
    print_table(rows, text_columns=2)
