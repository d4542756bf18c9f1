"""Serves each model that benchmarks/exporters made, and compares it with its exporter.

Each is recognised without flags. It is then served again with red and blue swapped, which must
fail the same comparison: otherwise the comparison proves nothing. To make the models:

\b
  python3 -m venv exporters && exporters/bin/pip install -r benchmarks/exporters/requirements.txt
  exporters/bin/python benchmarks/exporters/export.py COCO_IMAGES exports
  exporters/bin/python benchmarks/exporters/published.py COCO_IMAGES exports scrfd scrfd.onnx
"""

import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import onnx

import boxcar
from benchmarks.fixtures.matching import agreement, rows_of, shapes_agreement
from boxcar.build.inspection import inspect_model
from boxcar.build.settings import BuildSettings
from boxcar.core.contract import BOXES_TASK

_SHARE = 0.95
# These cannot reach that share: with random weights, their masks are noise or their scores tie.
_LOWER_SHARES = dict.fromkeys(
    ("yolo11n-seg-dynamic", "yolo11n-seg-nms", "yolo11n-obb-dynamic"), 0.75
)


def compare(model: Path, expected: dict[str, Any]) -> bool:
    found = inspect_model(model, BuildSettings())
    # Deep attention and half precision amplify rounding errors, so they get looser limits.
    loose = "detr" in found.family or "fp16" in model.parent.name
    limits = (0.05, 2) if loose else (0.01, 0.5)
    if found.family == "mmdeploy":
        limits = (0.01, 1.001)  # it clips boxes a pixel short of the edge
    with tempfile.TemporaryDirectory() as repository:
        # Random weights tie many scores at 1, and OpenVINO orders ties its own way.
        boxcar.build(model, repository, name="right", backend="onnxruntime")
        boxcar.build(model, repository, name="swapped", channel_order="bgr", backend="onnxruntime")
        with boxcar.serve(
            repository=repository, http_port=0, grpc_port=0, metrics_port=0
        ) as server:
            shares = []
            for name in ("right", "swapped"):
                with boxcar.Client(server.url, name) as client:
                    ours = {path: client.detect(path, confidence=0.2) for path in expected}
                if found.task == BOXES_TASK:
                    rows = {path: rows_of(each) for path, each in ours.items()}
                    shares.append(agreement(rows, expected, *limits))
                else:
                    shares.append(shapes_agreement(ours, expected, limits[0], max(1, limits[1])))
    (matched, total), (wrongly, wrong_total) = shares
    click.echo(
        f"{model.parent.name}: {found.family}, {'batches' if found.batches else 'unbatched'}; "
        f"{matched} of {total} match, and {wrongly} of {wrong_total} with colours swapped; "
        f"TensorRT: {', '.join(found.tensorrt_obstacles) or 'no obstacle'}"
    )
    share = _LOWER_SHARES.get(model.parent.name, _SHARE)
    return total > 0 and matched >= share * total and wrongly < share * wrong_total


def is_refused(model: Path) -> bool:
    """Whether the model is refused, both with its metadata and without."""
    bare = onnx.load(model)
    bare.ClearField("metadata_props")
    onnx.save(bare, model.with_name("bare.onnx"))
    for path in (model, model.with_name("bare.onnx")):
        try:
            found = inspect_model(path, BuildSettings())
        except boxcar.ModelError as error:
            click.echo(f"{model.parent.name}: {error}")
        else:
            click.echo(f"{model.parent.name}: {path.name} is taken for {found.family}")
            return False
    return True


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.argument("cases", nargs=-1)
def main(folder: Path, cases: tuple[str, ...]) -> None:
    logging.disable(logging.WARNING)
    failed = []
    for name in cases or sorted(path.parent.name for path in folder.glob("*/expected.json")):
        model, expected = folder / name / "model.onnx", folder / name / "expected.json"
        try:
            refused = name.startswith("refused")
            good = (
                is_refused(model) if refused else compare(model, json.loads(expected.read_text()))
            )
        except boxcar.BoxcarError as error:
            click.echo(f"{name}: {error}")
            good = False
        if not good:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
