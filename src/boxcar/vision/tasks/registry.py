"""The tasks that boxcar knows. A pipeline's answer can hold the shapes of several."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from boxcar.core.contract import BOX_COLUMNS, LEFT_OUT, OUTPUTS, PARENTS, SCORES_SUFFIX, TensorSpec
from boxcar.core.detections import Detections, columns_of
from boxcar.core.manifest import Manifest
from boxcar.vision.tasks.boxes import Boxes
from boxcar.vision.tasks.oriented import Oriented
from boxcar.vision.tasks.pose import Pose
from boxcar.vision.tasks.segment import Segment
from boxcar.vision.tasks.task import Task
from boxcar.vision.tasks.vector import Vector

# Boxes come last, because they match every result.
TASKS: dict[str, Task] = {
    task.name: task for task in (Segment(), Pose(), Oriented(), Vector(), Boxes())
}
BY_OUTPUT = {spec.name: task for task in TASKS.values() for spec in task.extra_outputs(BOX_COLUMNS)}


def tasks_of(detections: Detections) -> list[Task]:
    """The tasks whose shapes these detections hold. It is only boxes if they hold no other."""
    *shapes, boxes = (task for task in TASKS.values() if task.describes(detections))
    return shapes or [boxes]


def task_of(detections: Detections) -> Task:
    return tasks_of(detections)[0]


def moved(detections: Detections, left: int, top: int, size: tuple[int, int]) -> Detections:
    """A crop's detections, as those of the image that it is from."""
    before, changes = columns_of(detections), dict[str, Any]()
    for task in tasks_of(detections):
        after = columns_of(task.moved(detections, left, top, size))
        changes |= {name: each for name, each in after.items() if each is not before[name]}
    return replace(detections, size=size, **changes)


def with_shapes(detections: Detections, outputs: Iterable[TensorSpec]) -> Detections:
    """Gives one detector's objects every shape among a pipeline's outputs."""
    for output in outputs:
        if output.name in BY_OUTPUT:
            detections = BY_OUTPUT[output.name].with_shape(detections, output)
    return detections


def outputs_of(manifest: Manifest) -> list[TensorSpec]:
    """What a detector or a pipeline returns."""
    shapes = list(TASKS[manifest.task].extra_outputs(manifest.columns))
    own = [TensorSpec(LEFT_OUT, "BOOL", (-1,))] if manifest.then else []
    for stage in (manifest.whole_image,) if manifest.whole_image else manifest.then:
        model = manifest if manifest.whole_image else manifest.then_models[stage.model]
        if stage.gives == "objects":
            shapes += TASKS[model.task].extra_outputs(model.columns)
            own.append(TensorSpec(PARENTS, "INT32", (-1,)))
        elif stage.gives == "vector":
            own.append(TensorSpec(stage.key, "FP32", (-1, model.heads[stage.key].length)))
        else:
            own.append(TensorSpec(stage.key, "STRING", (-1,)))
            own.append(TensorSpec(stage.key + SCORES_SUFFIX, "FP32", (-1,)))
    # Of two with keypoints, the one with more comes later, and stays.
    return list({spec.name: spec for spec in (*OUTPUTS, *sorted(shapes), *own)}.values())
