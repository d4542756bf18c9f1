"""The tasks that boxcar knows."""

from boxcar.core.detections import Detections
from boxcar.vision.tasks.boxes import Boxes
from boxcar.vision.tasks.oriented import Oriented
from boxcar.vision.tasks.pose import Pose
from boxcar.vision.tasks.segment import Segment
from boxcar.vision.tasks.task import Task

# Boxes come last, because they match every result.
TASKS: dict[str, Task] = {task.name: task for task in (Segment(), Pose(), Oriented(), Boxes())}


def task_of(detections: Detections) -> Task:
    return next(task for task in TASKS.values() if task.describes(detections))
