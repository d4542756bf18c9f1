"""Made-up objects, through a stream's real stages."""

from dataclasses import asdict

import numpy as np

from boxcar.client.description import Description
from boxcar.core.detections import Detections
from boxcar.core.geometry import Resize
from boxcar.core.options import Options
from boxcar.streams.pipeline import Pipeline, Thresholds
from boxcar.streams.sources.source import Source
from boxcar.streams.stream import Stream

LABELS = ["person", "car", "cell phone"]
RIGHT_HALF = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
USUAL = Thresholds({}, Options(confidence=0.25), floor=0)
EVERYWHERE = [[0, 0], [1, 0], [1, 1], [0, 1]]


def stream_of(**settings):
    return Stream.of({"id": "yard", "source": "rtsp://camera/main", **settings}, Source.of_network)


def description_of(version=1, side=64):
    served = {"build": None, "precision": None, "runs_on": None}
    input_size = {"resize": Resize("stretch", side, side), "at_once": 16}
    return Description(
        "any", asdict(Options()), 0, LABELS, version, task="detect", **served, **input_size
    )


def thing(x, y=0.5, label="person", score=0.9, side=0.2):
    """A square around this point."""
    return (x - side / 2, y - side / 2, x + side / 2, y + side / 2), label, score


def detections(things, size=(1000, 500)):
    boxes, labels, scores = zip(*things, strict=True) if things else ((), (), ())
    boxes = (np.reshape(boxes, (-1, 4)).clip(0, 1) * (2 * size)).astype(np.float32)
    ids = np.array([LABELS.index(label) for label in labels], np.int32)
    return Detections(boxes, np.array(scores, np.float32), ids, np.array(labels, object), size)


def pipeline_of(**settings):
    pipeline = Pipeline(stream_of(**settings))
    pipeline.use_labels(LABELS)
    return pipeline


def play(frames, fps=10, **settings):
    """Each frame is a list of things, or None if it is dropped. Returns the scenes."""
    pipeline = pipeline_of(**settings)
    given = [(n / fps, detections(things)) for n, things in enumerate(frames) if things is not None]
    return [pipeline(found, seconds, USUAL) for seconds, found in given]


def events_in(scenes):
    return [event for scene in scenes for event in scene.events]


def walk(start, end, frames, **more):
    return [[thing(x, **more)] for x in np.linspace(start, end, frames)]
