"""Records what a project's own code finds with a trained file, as export.py does for its exports.

Usage: published.py IMAGES OUTPUT CASE MODEL

  scrfd     MODEL is an SCRFD export; it needs the package insightface.
  picodet   MODEL is an undecoded PicoDet export; it needs paddleocr 2.10's files, and scipy.
  mmdeploy  MODEL is a YOLOv8-style export, which is given MMDeploy's outputs and pipeline.json;
            it needs mmdeploy-runtime, and so Python 3.11 or older.
"""

import importlib.metadata
import json
import runpy
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnx.parser

CONFIDENCE, IOU = 0.2, 0.7
_IMAGES = 40
_SIDE = 416

Rows = list[list[Any]]
Oracle = Callable[[Any], Rows]
"""From a BGR image to its detections."""


def scrfd(model: Path) -> Oracle:
    from insightface.model_zoo.scrfd import SCRFD

    detector = SCRFD(str(model))
    detector.prepare(-1, input_size=(640, 640), det_thresh=CONFIDENCE, nms_thresh=IOU)

    def oracle(bgr: Any) -> Rows:
        boxes, landmarks = detector.detect(bgr)
        rows = [["0", row[4], *row[:4]] for row in boxes.tolist()]
        if landmarks is None:
            return rows
        points = np.insert(landmarks.clip(0, bgr.shape[1::-1]), 2, 1, axis=2).tolist()
        return [[*row, each] for row, each in zip(rows, points, strict=True)]

    return oracle


def picodet(model: Path) -> Oracle:
    import onnxruntime

    # By its path, because importing the package would import all of PaddlePaddle.
    code = "paddleocr/ppocr/postprocess/picodet_postprocess.py"
    module = runpy.run_path(str(importlib.metadata.distribution("paddleocr").locate_file(code)))
    session = onnxruntime.InferenceSession(model)
    (names := model.with_name("ids.txt")).write_text("\n".join(map(str, range(1000))))
    decode = module["PicoDetPostProcess"](names, score_threshold=CONFIDENCE, nms_threshold=IOU)
    # For page layouts it also drops boxes that lie within others.
    decode.__call__.__globals__["calculate_containment"] = lambda boxes, _: np.zeros(len(boxes))
    (port,) = session.get_inputs()

    def oracle(bgr: Any) -> Rows:
        rgb = cv2.resize(bgr, port.shape[:1:-1])[..., ::-1] / 255
        planes = ((rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None]
        outputs = session.run(None, {port.name: planes.astype(np.float32)})
        half = len(outputs) // 2
        found = decode(bgr, planes, {"boxes": outputs[:half], "boxes_num": outputs[half:]})
        return [[each["label"], float(each["score"]), *each["bbox"].tolist()] for each in found]

    return oracle


def mmdeploy(model: Path) -> Oracle:
    from mmdeploy_runtime import Detector

    _end_in_dets(model)
    transforms = [
        {"type": "LoadImageFromFile"},
        {"type": "Resize", "keep_ratio": True, "size": [_SIDE, _SIDE]},
        {"type": "Pad", "size": [_SIDE, _SIDE], "pad_val": {"img": [114] * 3}},
        {"type": "Normalize", "to_rgb": True, "mean": [0] * 3, "std": [255] * 3},
        {"type": "DefaultFormatBundle"},
        {
            "type": "Collect",
            "keys": ["img"],
            "meta_keys": ["ori_shape", "img_shape", "scale_factor"],
        },
    ]
    steps: list[dict[str, Any]] = [
        {"module": "Transform", "input": ["img"], "transforms": transforms},
        {"module": "Net", "input": ["step0"], "input_map": {"img": "images"}, "is_batched": False},
        {"module": "mmdet", "input": ["step0", "step1"], "component": "ResizeBBox"},
    ]
    steps[-1]["params"] = {"score_thr": CONFIDENCE}
    tasks = [
        {"type": "Task", "name": f"step{number}", "output": [f"step{number}"], **step}
        for number, step in enumerate(steps)
    ]
    pipeline = {"pipeline": {"input": ["img"], "output": ["step2"], "tasks": tasks}}
    model.with_name("pipeline.json").write_text(json.dumps(pipeline))
    entry = {"name": "step1", "net": model.name, "weights": "", "backend": "onnxruntime"}
    entry_details = {"precision": "FP32", "batch_size": 1, "dynamic_shape": True}
    deployment = {"version": "1.3.1", "task": "Detector", "models": [entry | entry_details]}
    model.with_name("deploy.json").write_text(json.dumps(deployment | {"customs": []}))
    detector = Detector(str(model.parent), "cpu")

    def oracle(bgr: Any) -> Rows:
        boxes, labels, _ = detector(bgr)
        return [[str(i), row[4], *row[:4]] for row, i in zip(boxes.tolist(), labels, strict=True)]

    return oracle


def _end_in_dets(path: Path) -> None:
    model = onnx.load(path)
    end = onnx.parser.parse_graph(f"""
        end (float[1, rows, anchors] {model.graph.output[0].name})
            => (float[1, N, 5] dets, int64[1, N] labels)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] four = {{4}},
         int64[1] rest = {{9999}}, int64[2] image_and_box = {{0, 2}}, float half = {{0.5}},
         int64[2] column = {{-1, 1}}, int64[3] one_image = {{1, -1, 5}},
         float[1] iou = {{{IOU}}}, float[1] least = {{0.01}}> {{
            centres = Slice({model.graph.output[0].name}, zero, two, one)
            sizes = Slice({model.graph.output[0].name}, two, four, one)
            classes = Slice({model.graph.output[0].name}, four, rest, one)
            reach = Mul(sizes, half)
            near = Sub(centres, reach)
            far = Add(centres, reach)
            sides = Concat<axis = 1>(near, far)
            corners = Transpose<perm = [0, 2, 1]>(sides)
            kept = NonMaxSuppression(corners, classes, rest, iou, least)
            places = Gather<axis = 1>(kept, image_and_box)
            kept_corners = GatherND(corners, places)
            kept_scores = GatherND(classes, kept)
            score_column = Reshape(kept_scores, column)
            table = Concat<axis = 1>(kept_corners, score_column)
            dets = Reshape(table, one_image)
            id_column = Gather<axis = 1>(kept, one)
            labels = Transpose(id_column)
        }}""")
    model.graph.node.extend(end.node)
    model.graph.initializer.extend(end.initializer)
    del model.graph.output[:], model.metadata_props[:]
    model.graph.output.extend(end.output)
    for dim, side in zip(
        model.graph.input[0].type.tensor_type.shape.dim, (1, 3, _SIDE, _SIDE), strict=True
    ):
        dim.dim_value = side
    onnx.save(model, path)


def main(image_folder: str, output: str, case: str, source: str) -> None:
    folder = Path(output, f"published-{case}").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    model = shutil.copyfile(source, folder / "model.onnx")
    oracle = {"scrfd": scrfd, "picodet": picodet, "mmdeploy": mmdeploy}[case](model)
    expected = {}
    for image in sorted(Path(image_folder).glob("*.jpg"))[:_IMAGES]:
        bgr = np.asarray(cv2.imread(str(image)))
        limits = bgr.shape[1::-1] * 2
        expected[str(image.resolve())] = [
            [*row[:2], *np.clip(row[2:6], 0, limits).tolist(), *row[6:]] for row in oracle(bgr)
        ]
    (folder / "expected.json").write_text(json.dumps(expected))
    print(f"{case}: {sum(map(len, expected.values()))} boxes")


if __name__ == "__main__":
    main(*sys.argv[1:])
