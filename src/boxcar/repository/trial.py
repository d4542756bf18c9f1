"""Running a graph at build time, on pictures made for the purpose."""

from collections.abc import Mapping

import cv2
import numpy as np
import onnx
from numpy.typing import DTypeLike

from boxcar.core.arrays import Array, Pixels
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ModelError
from boxcar.repository.model_file import serialised
from boxcar.steps.runtimes import onnxruntime_session


class RunError(ModelError):
    """The runtime refused the graph, or these inputs."""


class Session:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = serialised(model)
        try:
            self._session = onnxruntime_session(graph, usable_cores())
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise RunError(f"ONNX Runtime cannot load it: {one_line(error)}") from error

    def run(self, feed: Mapping[str, Array], kind: DTypeLike = np.float64) -> dict[str, Array]:
        try:
            values = self._session.run(None, dict(feed))
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run it: {one_line(error)}") from error
        names = (output.name for output in self._session.get_outputs())
        return {
            name: value.astype(kind, copy=False)
            for name, value in zip(names, values, strict=True)
            if isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
        }


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[-300:]


def trial_picture(width: int, height: int, seed: int) -> Pixels:
    """Coloured shapes over soft noise, so that scores differ from place to place."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (12, 12, 3), dtype=np.uint8)
    picture = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(12):
        centre = random.integers((width, height)).tolist()
        radii = random.integers(2, 4 + min(width, height) // 5, 2).tolist()
        cv2.ellipse(picture, centre, radii, 0, 0, 360, random.integers(0, 256, 3).tolist(), -1)
    return np.asarray(picture, np.uint8)
