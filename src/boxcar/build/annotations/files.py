"""Reading annotations in whichever format they are."""

from collections.abc import Sequence
from pathlib import Path

from boxcar.build.annotations.coco_file import read_coco
from boxcar.build.annotations.dataset import Dataset
from boxcar.build.annotations.yolo_labels import read_yolo


def read_annotations(
    annotations: Path, images: Path, names: Path | None, model_labels: Sequence[str]
) -> Dataset:
    if annotations.is_dir() or annotations.suffix.lower() in (".yaml", ".yml", ".txt", ".names"):
        return read_yolo(annotations, images, names, model_labels)
    return read_coco(annotations, images)
