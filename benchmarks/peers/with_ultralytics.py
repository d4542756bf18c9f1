"""Ultralytics on an ONNX file or its OpenVINO export, in process or behind LitServe.

It runs in its own environment.
Usage: with_ultralytics MODEL SIZE THREADS CONFIDENCE [PORT WORKERS MAX_BATCH]
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ.update(
    YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", ORT_DISABLE_TELEMETRY="1"
)

import cv2
import numpy as np

from benchmarks.peers.jobs import IOU, MAX_DETECTIONS, Rows, answer_jobs
from benchmarks.peers.lit_server import serve


def predictor(model: str, size: int, threads: int, confidence: float) -> Callable[..., Any]:
    """`predict`, with its settings."""
    import onnxruntime
    import ultralytics

    # Ultralytics has no setting for threads, and workers that each take every core are slower.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession
    onnxruntime.InferenceSession = lambda path, *_, **rest: session(path, options, **rest)
    if Path(model).is_dir():
        _limit_openvino(threads)
    detector = ultralytics.YOLO(model, task="detect" if Path(model).is_dir() else _task_of(model))
    # Left alone, it runs a dynamic export at 640, whatever size that was made for.
    settings = {"imgsz": size, "iou": IOU, "max_det": MAX_DETECTIONS, "rect": True}
    if detector.task == "segment":
        settings["retina_masks"] = True  # in the image's own pixels, as boxcar's are
    return partial(detector.predict, conf=confidence, **settings)


def _limit_openvino(threads: int) -> None:
    import openvino

    compile_model = openvino.Core.compile_model
    own = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    openvino.Core.compile_model = lambda core, model, device_name, config: compile_model(
        core, model, device_name, config | own
    )


def load(
    model: str, size: int, threads: int, confidence: float
) -> Callable[[list[bytes]], list[Rows]]:
    import torch

    predict = predictor(model, size, threads, confidence)

    def detect(images: list[bytes]) -> list[Rows]:
        torch.set_num_threads(1)  # Ultralytics raises it when it first predicts
        pixels = [cv2.imdecode(np.frombuffer(i, np.uint8), cv2.IMREAD_COLOR) for i in images]
        return [_rows_of(result) for result in predict(pixels)]

    return detect


def _task_of(model: str) -> str:
    import onnx

    metadata = {each.key: each.value for each in onnx.load(model).metadata_props}
    return metadata.get("task", "detect")


def _rows_of(result: Any) -> list[list[Any]]:
    rows: list[list[Any]] = result.boxes.data.tolist()
    if result.masks is not None:
        from pycocotools import mask

        for row, pixels in zip(rows, result.masks.data.numpy(), strict=True):
            by_columns = cv2.transpose(pixels).T  # several times faster than numpy's copy
            row.append(mask.encode(by_columns)["counts"].decode())
    return rows


def main(model: str, size: str, threads: str, confidence: str, *served: str) -> None:
    arguments = (model, int(size), int(threads), float(confidence))
    if served:
        serve(partial(load, *arguments), *map(int, served))
        return

    def load_for_one() -> Callable[[bytes], Rows]:
        detect = load(*arguments)
        return lambda image: detect([image])[0]

    answer_jobs(load_for_one)


if __name__ == "__main__":
    main(*sys.argv[1:])
