"""RetinaFace as its authors describe it, with nothing from boxcar."""

import cv2
import numpy as np
import onnxruntime

SIDE, CONFIDENCE, IOU = 640, 0.2, 0.7
SIZES = {8: (16, 32), 16: (64, 128), 32: (256, 512)}


class RetinaFace:
    def __init__(self, model):
        self._session = onnxruntime.InferenceSession(model)

    def rows(self, path):
        """Rows of the class id, score, corners and landmarks, in the image's pixels."""
        image = cv2.imread(str(path))
        scale = SIDE / max(image.shape[:2])
        height, width = (int(side * scale) for side in image.shape[:2])
        canvas = np.zeros((height + -height % 32, width + -width % 32, 3), np.float32)
        canvas[:height, :width] = cv2.resize(image, (width, height))
        planes = (canvas - np.float32([104, 117, 123])).transpose(2, 0, 1)
        offsets, shares, marks = (
            each[0] for each in self._session.run(None, {"input": planes[None]})
        )
        priors = np.array(
            [
                ((x + 0.5) * step, (y + 0.5) * step, size)
                for step, sizes in SIZES.items()
                for y in range(canvas.shape[0] // step)
                for x in range(canvas.shape[1] // step)
                for size in sizes
            ]
        )
        places, sizes = np.hsplit(priors / scale, [2])
        extents = sizes * np.exp(0.2 * offsets[:, 2:])
        corners = places + 0.1 * sizes * offsets[:, :2] - extents / 2
        points = places[:, None] + 0.1 * sizes[:, None] * marks.reshape(-1, 5, 2)
        kept = cv2.dnn.NMSBoxes(np.hstack([corners, extents]), shares[:, 1], CONFIDENCE, IOU)
        limit = image.shape[1::-1]
        boxes = np.hstack([corners, corners + extents]).clip(0, limit * 2)
        return [[0, shares[at, 1], *boxes[at], points[at].clip(0, limit)] for at in kept]
