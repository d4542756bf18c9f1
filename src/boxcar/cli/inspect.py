"""`boxcar inspect`."""

from dataclasses import asdict
from pathlib import Path

import click

from boxcar.build.settings import BuildSettings
from boxcar.cli.flags import json_flag, model_argument, output_path, reading_flags
from boxcar.cli.output import print_json, print_table, start_logging
from boxcar.core.errors import UsageError, needs_extra

_SHOWN_LABELS = 5


def _picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp"):
        raise ValueError("name a .jpg, .png or .webp file.")
    return output_path(text)


@click.command("inspect")
@model_argument
@reading_flags
@click.option("--draw", type=_picture_path, metavar="FILE", help="Draw the first sample's boxes.")
@click.option("--write-contract", type=output_path, metavar="FILE", help="Draft a contract.")
@json_flag
def inspect_command(
    model: str | None,
    draw: Path | None,
    write_contract: Path | None,
    as_json: bool,
    settings: BuildSettings,
) -> None:
    """Say what boxcar takes an ONNX file to be, and why."""
    start_logging()
    with needs_extra("build"):
        from boxcar.build.inspection import inspect_model, write_draft
    if write_contract:
        if draw or settings.family or settings.contract:
            raise UsageError("--write-contract goes without --draw, --family and --contract.")
        write_draft(model, settings, write_contract)
        if as_json:
            print_json({"contract": str(write_contract)})
        else:
            click.echo(f"Wrote a draft to {write_contract}. Check it, and pass it as --contract.")
        return
    found = inspect_model(model, settings, draw)
    if as_json:
        print_json(asdict(found))
        return

    names = ", ".join(found.labels[:_SHOWN_LABELS]) + ", ..." * (len(found.labels) > _SHOWN_LABELS)
    named = f"from {found.labels_from}: {names}" if names else "unnamed; pass --labels"
    sections = {
        "file": [found.file],
        "family": [found.family],
        "task": [found.task],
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
    if found.recipes:
        click.echo()
        tried = [
            (each["input"], each["resize"], "chosen" * each["chosen"], f"{each['ap']:.1f}")
            for each in found.recipes
        ]
        print_table([("input", "resize", "", "AP"), *tried], text_columns=3)
