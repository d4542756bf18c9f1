"""What can be seen of an exported detector: its metadata, its ports and one trial run."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families.overrides import Overrides

SELECTING_OPERATORS = frozenset({"NonMaxSuppression", "NonZero"})
"""Operators that make the number of rows depend on the picture. It may then be 0."""

_ULTRALYTICS_TASKS = {task: task for task in ("detect", "segment", "pose", "classify")}
_ULTRALYTICS_TASKS["obb"] = "oriented"

STRIDE_SETS = (
    (8, 16, 32),
    (8, 16, 32, 64),
    (4, 8, 16, 32),
    (4, 8, 16, 32, 64),
    (16, 32),
    (8, 16, 32, 64, 128),
)
"""The strides of the levels that dense heads have."""


@dataclass(frozen=True)
class Port:
    """One of a graph's inputs."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | None, ...]
    """None for a dynamic axis."""


@dataclass(frozen=True)
class Export:
    """The facts about a model file from which its family is recognised.

    `Loaded` gathers them from the graph, the files beside it and one run on a trial picture.
    Families read them, and never see the graph itself.
    """

    metadata: Mapping[str, str]
    config: Mapping[str, Any]
    """A transformers `config.json` found beside the file, or nothing."""
    preprocessor: Mapping[str, Any]
    """A `preprocessor_config.json` found beside the file, or nothing."""
    pipeline: Mapping[str, Any]
    """MMDeploy's `pipeline.json` found beside the file, or nothing."""
    overrides: Overrides
    producer: str
    cut_nms: Mapping[str, Any] | None
    """The attributes of an NMS plugin that was cut off, so that its inputs are the outputs."""
    fixed_size: bool
    declared_lengths: frozenset[int]
    """The fixed lengths that the first output declares for its axes."""
    inner_size: tuple[int, int] | None
    """The width and height that the graph itself stretches its input to."""
    integer_outputs: frozenset[str]
    operators: frozenset[str]
    last_operators: Mapping[str, str]
    """For each output, the operator that computes its values."""
    first_kernel: int
    """The side of the first convolution's kernel, which in a vision transformer is the patch."""
    joined_parts: int
    """How many tensors are concatenated along axis 1 to make the first output."""
    inputs: tuple[str, ...]
    batch: int
    """How many copies of the picture a trial run has."""
    outputs: Mapping[str, Array]
    """The outputs of a trial run at `width` × `height`."""
    width: int
    height: int

    @property
    def task(self) -> str | None:
        """The task that the metadata names, by boxcar's name for it."""
        return _ULTRALYTICS_TASKS.get(self.metadata.get("task", ""))

    def literal(self, key: str) -> Any:
        return metadata_literal(self.metadata, key)

    def only_output(self, rank: int) -> str | None:
        """The name of the only output, if it has this rank.

        YOLOv5 and v7 may add feature maps of rank 5, which are not counted.
        """
        used = [name for name, values in self.outputs.items() if values.ndim != 5]
        return used[0] if len(used) == 1 and self.outputs[used[0]].ndim == rank else None

    def strides_for(self, cells: float) -> tuple[int, ...] | None:
        """The feature map strides that would give this many grid cells."""
        for strides in STRIDE_SETS:
            if cells == sum(
                math.ceil(self.width / s) * math.ceil(self.height / s) for s in strides
            ):
                return strides
        return None


def metadata_literal(metadata: Mapping[str, str], key: str) -> Any:
    """Parses a Python value that an exporter wrote with `str`. None if the key holds none."""
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def are_fractions(values: Array) -> bool:
    """Whether all lie from 0 to 1, allowing for rounding."""
    return bool(((values >= 0) & (values <= 1.001)).all())


def are_ids(values: Array) -> bool:
    """Whether all are whole numbers, and none is negative."""
    return bool(((values >= 0) & (values == values.round())).all())


def shape_text(values: Array) -> str:
    """A shape for a message. Its first axis is shown as the batch, unless it cannot be one."""
    first = "B" if values.shape[:1] == (1,) or values.ndim > 2 else "N"
    return f"[{', '.join([first, *map(str, values.shape[1:])][: values.ndim])}]"


def outputs_text(export: Export) -> str:
    return ", ".join(f"{name} {shape_text(values)}" for name, values in export.outputs.items())
