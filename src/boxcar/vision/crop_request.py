"""The request that sends one frame's crops to a pipeline's second stages.

It is a line of JSON, and then the RGB pixels of some patches of the frame. The JSON lists all the
frame's objects, because a part that is found in one crop may belong to a neighbour.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcar.core import rle
from boxcar.core.arrays import Array, Pixels
from boxcar.core.detections import Detections
from boxcar.core.errors import RequestError
from boxcar.core.geometry import Bounds
from boxcar.core.manifest import Limits, Manifest
from boxcar.core.phrases import phrases_in
from boxcar.core.second_stage import SecondStage
from boxcar.vision.crops import bounds_of
from boxcar.vision.tasks.registry import TASKS

_MAX_OBJECTS = 20_000
_FACE_REACH = 0.5  # how far an aligned face reaches past its box, as a share of the box


class CropRequest(NamedTuple):
    """A frame's objects, and which of them each second stage is to run on."""

    objects: Detections
    due: Mapping[str, Sequence[int]]
    """By the key of each outermost stage, the rows that it is to run on."""
    phrases: Sequence[str] = ()
    """What a detector with text prompts was asked for. Class ids go on from these."""

    def encode(self, frame: Pixels, stages: Sequence[SecondStage]) -> bytes:
        objects = self.objects
        reach = 0.02 + sum(map(_reach_of, stages))
        patches = self._bounds(reach)
        around = Bounds(*np.min(patches, 0)[:2].tolist(), *np.max(patches, 0)[2:].tolist())
        if sum(math.prod(each.size) for each in patches) >= math.prod(around.size):
            patches = [around]
        columns = ("boxes", "scores", "labels", "masks", "keypoints", "corners")
        head = {k: each.tolist() for k in columns if (each := getattr(objects, k)) is not None}
        head |= {"size": objects.size, "due": self.due, "patches": patches}
        head |= {"phrases": self.phrases} if self.phrases else {}
        pixels = (np.ascontiguousarray(each.cut(frame)).data for each in patches)
        return b"".join([json.dumps(head).encode(), b"\n", *pixels])

    @classmethod
    def decode(cls, payload: bytes, manifest: Manifest) -> tuple[CropRequest, Pixels]:
        """The request, and its frame, which is black outside the patches."""
        try:
            start = payload.index(b"\n") + 1
            head = json.loads(payload[:start])
            phrases = phrases_in(json.dumps(head.get("phrases", [])))
            objects = _objects_in(head, manifest.with_phrases(phrases))
            due = {key: np.arange(len(objects))[rows].tolist() for key, rows in head["due"].items()}
            request = cls(objects, due, phrases)
            patches = np.array(head["patches"], np.int64).reshape(-1, 4)
            for needed in request._bounds(0):  # else a few bytes could ask for a huge crop
                covers = (patches[:, :2] <= needed[:2]) & (patches[:, 2:] >= needed[2:])
                if not covers.all(axis=1).any():
                    raise ValueError("an object lies outside the patches")
            frame = np.zeros((*objects.size[::-1], 3), np.uint8)
            for patch in patches.tolist():
                place = Bounds(*patch).cut(frame)
                place[:] = np.frombuffer(payload, np.uint8, place.size, start).reshape(place.shape)
                start += place.size
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ):
            raise RequestError(
                "These are not a frame's crops. Send an image to the pipeline by its own name."
            ) from None
        return request, frame

    def _bounds(self, reach: float) -> list[Bounds]:
        """The part of the frame around each object that is due."""
        rows = sorted({row for own in self.due.values() for row in own})
        objects = self.objects[rows]
        points = np.hstack([objects.boxes.reshape(-1, 2, 2), *_points_of(objects)])
        boxes = np.hstack([points.min(axis=1), points.max(axis=1)])
        return [bounds_of(box, objects.size, reach) for box in boxes]


def _reach_of(stage: SecondStage) -> float:
    """How far a stage's crop may reach past an object's box, as a share of the box."""
    reach = 2 * stage.margin  # twice, as the margin of a rotated object reaches further
    return reach + _FACE_REACH if stage.crop == "face" else reach


def _points_of(objects: Detections) -> Iterator[Array]:
    if objects.corners is not None:
        yield objects.corners
    if (points := objects.keypoints) is not None:  # those that an object lacks are zeros
        yield np.where(points[..., 2:] > 0, points[..., :2], objects.boxes[:, None, :2])


def _objects_in(head: Mapping[str, Any], manifest: Manifest) -> Detections:
    """The request's objects. Classes are matched by name, as ids may differ between versions."""
    width, height = map(int, head["size"])
    labels = np.array([str(each) for each in head["labels"]], object)
    most = max(manifest.limits.max_pixels, Limits.max_pixels)
    if not (min(width, height) > 0 and width * height <= most and len(labels) <= _MAX_OBJECTS):
        raise ValueError("it is too large")
    ids = {label: class_id for class_id, label in reversed(list(enumerate(manifest.labels)))}
    shapes: dict[str, Any] = {}
    for name, _, dims in TASKS[manifest.task].extra_outputs(manifest.columns):
        if name != "masks":
            # A pipeline's answers have as many keypoints as any of its detectors gives.
            own = [each[: dims[1]] for each in head[name]]
            shapes[name] = _numbers(own, len(labels), *dims[1:])
        elif name in head:
            shapes[name] = np.array(head[name], object).reshape(len(labels))
            for mask in shapes[name]:
                rle.edges_of(mask)  # raises for text that is not a mask
    return Detections(
        _numbers(head["boxes"], len(labels), 4),
        _numbers(head["scores"], len(labels)),
        np.array([ids.get(label, -1) for label in labels], np.int32),
        labels,
        (width, height),
        **shapes,
    )


def _numbers(values: Any, *shape: int) -> Array:
    numbers = np.array(values, np.float64).reshape(shape)
    if not (abs(numbers) < 2**24).all():
        raise ValueError("a number is out of range")
    return numbers.astype(np.float32)
