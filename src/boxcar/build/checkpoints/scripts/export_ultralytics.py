"""Exports an Ultralytics checkpoint, at the size that it was trained at."""

import shutil
import sys
from importlib.util import find_spec


def main(checkpoint: str, graph: str) -> None:
    from ultralytics import YOLO

    # Ultralytics writes beside the file that it loads, and goes by that file's name.
    model = YOLO(shutil.copyfile(checkpoint, "checkpoint.pt"))
    # With dynamic sides, a CPU computes no padding. RT-DETR and classifiers have none.
    is_padded = model.task != "classify" and type(model).__name__ != "RTDETR"
    can_simplify = all(map(find_spec, ("onnxslim", "onnxruntime")))
    shutil.move(model.export(format="onnx", dynamic=is_padded, simplify=can_simplify), graph)


if __name__ == "__main__":
    main(*sys.argv[1:])
