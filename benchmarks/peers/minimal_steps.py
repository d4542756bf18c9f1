"""The least that an ensemble of three Python steps can do with boxcar's tensors.

It has no options, limits, checks or metrics, and takes only JPEG. Its detector costs nothing.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import triton_python_backend_utils as pb_utils

Tensors = dict[str, Any]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        cv2.setNumThreads(1)
        folder = Path(args["model_repository"], args["model_version"])
        self._settings = json.loads((folder / "settings.json").read_text())
        self._candidates = np.array(self._settings["candidates"][0], np.float32)
        self._step = getattr(self, args["model_name"].rpartition("_")[2])

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[Any]:
        given = ({t.name(): t.as_numpy()[0] for t in each.inputs()} for each in requests)
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor(k, v[None]) for k, v in answer.items()])
            for answer in map(self._step, given)
        ]

    def preprocess(self, given: Tensors) -> Tensors:
        image: Any = cv2.imdecode(np.frombuffer(given["image"][0], np.uint8), cv2.IMREAD_COLOR_RGB)
        (height, width), side = image.shape[:2], self._settings["side"]
        scale = side / max(height, width)
        size = round(width * scale), round(height * scale)
        image = image if size == (width, height) else cv2.resize(image, size)
        x, y = ((side - each) % self._settings["stride"] for each in size)
        borders = (y // 2, y - y // 2, x // 2, x - x // 2)
        pixels = cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, value=(114,) * 3)
        geometry = np.array([scale, scale, x // 2, y // 2, width, height])
        return {"pixels": pixels, "geometry": geometry}

    def detector(self, given: Tensors) -> Tensors:
        return {"candidates": self._candidates}

    def postprocess(self, given: Tensors) -> Tensors:
        rows, geometry = given["candidates"], given["geometry"]
        rows = rows[rows[:, 4] >= 0.25]
        sized: Any = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
        ids = rows[:, 5].astype(np.int32)
        kept = list(cv2.dnn.NMSBoxesBatched(sized, rows[:, 4], ids, 0, 0.7))
        boxes = (rows[kept, :4] - np.tile(geometry[2:4], 2)) / geometry[0]
        return {
            "boxes": boxes.clip(0, np.tile(geometry[4:], 2)).astype(np.float32),
            "scores": rows[kept, 4],
            "class_ids": ids[kept],
            "labels": np.array([self._settings["labels"][each] for each in ids[kept]], object),
            "size": geometry[4:].astype(np.int32),
        }
