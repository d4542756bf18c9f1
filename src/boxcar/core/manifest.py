"""What a built detector is, stored beside each of its steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from boxcar.core.contract import BOX_COLUMNS, BOXES_TASK, stage_name, step_name
from boxcar.core.errors import ModelError
from boxcar.core.files import write_atomically
from boxcar.core.geometry import Resize
from boxcar.core.options import Options
from boxcar.core.phrases import Phrases
from boxcar.core.second_stage import Head, SecondStage

FORMAT_VERSION = 4
MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
PLAN_FILE = "model.plan"  # the name that Triton's TensorRT backend loads by default
LOCK_FILE = "instances.lock"  # beside the graph, for the detector's processes to lock
ENGINE_FOLDER = "engine"  # beside a served graph, with a folder for each kind of GPU

Migration = Callable[[dict[str, Any], int], dict[str, Any]]
"""Converts a stored manifest of the given format version to the current format."""
Device = Literal["cpu", "gpu"]
Precision = Literal["fp32", "fp16", "bf16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


@dataclass(frozen=True)
class Limits:
    """The largest image that a detector accepts."""

    max_image_bytes: int = 64 * 2**20
    max_pixels: int = 128_000_000


@dataclass(frozen=True)
class Batching:
    """A detector's batch size, its steps' instances, and the bounds of its queue."""

    max_batch: int
    instances: int
    preprocess_instances: int
    postprocess_instances: int
    max_queue_delay_ms: float = 0
    max_queue: int = 128
    max_queue_bytes: int = 2**30


@dataclass(frozen=True)
class Manifest:
    """Everything about one built version of a detector, apart from its graph.

    The build writes it as `manifest.json`. The steps read it when they load, and the server writes
    Triton's configs from it. A pipeline's manifest holds one more for each second stage's model.
    The fields are the file's keys, so they cannot be renamed.
    """

    name: str
    family: str
    fingerprint: str
    """A hash of all that the build depended on. If it is the same, nothing needs building."""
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
    graph_sha256: str
    trt_accelerator: bool = False
    precision: Precision = "fp32"
    agreement: float | None = None
    """How well an INT8 or BF16 build's detections agree with float's, if that was measured."""
    task: str = BOXES_TASK
    columns: int = BOX_COLUMNS
    """The number of values in a row of candidates."""
    prototypes: tuple[int, int, int] | None = None
    """A segmentation model's number of prototypes, and their height and width at the full size."""
    candidate_limit: int | None = None
    """The most candidates that the graph gives, if an image can have more."""
    whole_in_tensorrt: bool = False
    """Whether TensorRT is known to take every operator of the graph."""
    built_by: str | None = None
    """The boxcar that made its graph, if that is known."""
    then: tuple[SecondStage, ...] = ()
    """A pipeline's second stages, each after its parent."""
    then_models: dict[str, Manifest] = field(default_factory=dict)
    """Their models, by key. Stages that are heads of one model have it under the first's key."""
    heads: dict[str, Head] = field(default_factory=dict)
    """For a model that finds no objects, where each of its stages' answers lie, by key."""
    whole_image: SecondStage | None = None
    """If such a model is served by itself, the stage that it is. `labels` are then its row's."""
    text_encoder_sha256: str | None = None
    """Set for a detector with text prompts, whose `labels` are then its default `Phrases`."""

    def with_phrases(self, phrases: Sequence[str]) -> Manifest:
        """The manifest with other default phrases. Without text prompts, it stays as it is."""
        if not self.text_encoder_sha256 or phrases == self.labels:
            return self
        then = tuple(stage.renumbered(self.labels, phrases) for stage in self.then)
        defaults = self.defaults.renumbered(self.labels, phrases)
        return replace(self, labels=Phrases(phrases), then=then, defaults=defaults)

    @property
    def served_task(self) -> str:
        """The task that users see. `task` says only how the graph's rows are compared."""
        return self.whole_image.task if self.whole_image else self.task

    @property
    def reads_in_parts(self) -> bool:
        """Whether it is a CTC reader that is served by itself."""
        return bool(self.whole_image and self.heads[self.whole_image.key].ctc_steps)

    @property
    def every_label(self) -> tuple[str, ...]:
        """The name of each class id in its answers, with those of a pipeline's other detectors."""
        return (*self.labels, *(label for stage in self.then for label in stage.labels))

    def graphs(self) -> dict[str, Manifest]:
        """The manifest of each of its graphs, by the name of the Triton model that runs it."""
        stages = {stage_name(self.name, key): each for key, each in self.then_models.items()}
        named = {name: replace(each, name=name) for name, each in stages.items()}
        return {step_name(self.name, "detector"): self} | named

    @property
    def prototype_strides(self) -> tuple[float, float] | None:
        """The width and height of a prototype's cell, in the input's pixels."""
        if self.prototypes is None:
            return None
        return self.resize.width / self.prototypes[2], self.resize.height / self.prototypes[1]

    def write(self, directory: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        text = json.dumps(stored, indent=2, ensure_ascii=False)
        write_atomically(directory / MANIFEST_FILE, text + "\n", durable=False)

    @classmethod
    def read(cls, directory: Path, migrate: Migration | None = None) -> Manifest:
        """Reads the manifest in a folder. An older format needs `migrate`, which no step does."""
        path = directory / MANIFEST_FILE
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("format_version")
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has format {version}, from a newer boxcar. Upgrade boxcar to use it."
                )
            return cls._of(migrate(stored, version) if migrate else stored)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(
                f"{path} is missing or damaged ({error}). Run `boxcar build` again."
            ) from error

    @classmethod
    def _of(cls, stored: dict[str, Any]) -> Manifest:
        nested: dict[str, Any] = {
            "resize": Resize.of(stored["resize"]),
            "batching": Batching(**stored["batching"]),
            "limits": Limits(**stored["limits"]),
            "defaults": Options.of(stored["defaults"]),
            "labels": (Phrases if stored.get("text_encoder_sha256") else tuple)(stored["labels"]),
            "prototypes": tuple(stored.get("prototypes") or ()) or None,
            "then": tuple(map(SecondStage.of, stored.get("then", ()))),
            "then_models": {k: cls._of(each) for k, each in stored.get("then_models", {}).items()},
            "heads": {key: Head(**each) for key, each in stored.get("heads", {}).items()},
        }
        if stage := stored.get("whole_image"):
            nested["whole_image"] = SecondStage.of(stage)
        return cls(**stored | nested)
