"""What a built detector is, stored beside each of its steps."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from boxcar.core.contract import BOX_COLUMNS, BOXES_TASK
from boxcar.core.errors import ModelError
from boxcar.core.files import write_atomically
from boxcar.core.geometry import Resize
from boxcar.core.options import Options

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
ENGINE_FOLDER = "engine"  # beside a served graph, for what was made of it for one GPU

Device = Literal["cpu", "gpu"]
Precision = Literal["fp32", "fp16", "bf16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


@dataclass(frozen=True)
class Limits:
    max_image_bytes: int = 64 * 2**20
    max_pixels: int = 128_000_000


@dataclass(frozen=True)
class Batching:
    max_batch: int
    instances: int
    preprocess_instances: int
    postprocess_instances: int
    max_queue_delay_ms: float = 0
    max_queue: int = 128
    max_queue_bytes: int = 2**30


@dataclass(frozen=True)
class Manifest:
    name: str
    family: str
    fingerprint: str
    """Of everything the build depended on; an equal one means nothing needs building."""
    backend: str
    device: Device
    resize: Resize
    candidates: int
    """The rows that the detector gives for an input of the full size."""
    nms: bool
    batching: Batching
    limits: Limits
    defaults: Options
    labels: tuple[str, ...]
    trt_accelerator: bool = False
    precision: Precision = "fp32"
    agreement: float | None = None
    """Of an INT8 or BF16 build's detections with float's, where that was measured."""
    task: str = BOXES_TASK
    columns: int = BOX_COLUMNS
    """In a row of candidates."""
    graph_sha256: str | None = None
    candidate_limit: int | None = None
    """The most candidates that the graph gives, if an image can have more."""
    whole_in_tensorrt: bool = False
    """Whether TensorRT is known to take every operator of the graph."""
    built_by: str | None = None
    """The boxcar that made its graph. Releases before format 3 did not say."""

    def write(self, directory: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        text = json.dumps(stored, indent=2, ensure_ascii=False)
        write_atomically(directory / MANIFEST_FILE, text + "\n", durable=False)

    @classmethod
    def read(cls, directory: Path) -> Manifest:
        path = directory / MANIFEST_FILE
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("format_version")
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has format {version}, from a newer boxcar. Upgrade boxcar to use it."
                )
            stored = migrate(stored, version)
            nested: dict[str, Any] = {
                "resize": Resize(**stored["resize"]),
                "batching": Batching(**stored["batching"]),
                "limits": Limits(**stored["limits"]),
                "defaults": Options.of(stored["defaults"]),
                "labels": tuple(stored["labels"]),
            }
            return cls(**stored | nested)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(
                f"{path} is missing or damaged ({error}). Run `boxcar build` again."
            ) from error


def migrate(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """A stored manifest in today's format. Fields that it lacks then take their defaults."""
    if version < 2:  # whatever ran on TensorRT was in FP16
        on_tensorrt = stored.get("trt_accelerator") or stored["backend"] == "tensorrt"
        stored = {"precision": "fp16" if on_tensorrt else "fp32"} | stored
    if version < 3:  # every graph kept its best 1,000 candidates
        is_cut = stored["nms"] and stored["candidates"] >= 1000
        stored = {"candidate_limit": 1000 if is_cut else None} | stored
        stored.pop("timed", None)
    return stored
