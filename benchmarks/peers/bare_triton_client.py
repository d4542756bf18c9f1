"""What a bare detector's client has to do: letterbox, batch, decode and suppress.

Usage: bare_triton_client HOST:PORT MAX_BATCH CONFIDENCE MANIFEST_FOLDER
"""

import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import cv2
import numpy as np
import tritonclient.http as triton

from benchmarks.peers.jobs import IOU, MAX_DETECTIONS, Rows, answer_jobs
from boxcar.core.arrays import Array
from boxcar.core.manifest import Manifest
from boxcar.vision.nms import suppress
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

_SENDERS = 2  # one batch travels while the other is computed


class BatchingClient:
    """Detects for many threads, and sends their images of one shape as a batch."""

    def __init__(self, address: str, max_batch: str, confidence: str, folder: str) -> None:
        cv2.setNumThreads(1)
        self._max_batch, self._confidence = int(max_batch), float(confidence)
        self._resize = Manifest.read(Path(folder)).resize
        self._waiting: list[tuple[Array, Future[Array]]] = []
        self._arrival = threading.Condition()
        for _ in range(_SENDERS):
            threading.Thread(target=self._send_batches, args=(address,), daemon=True).start()

    def __call__(self, image: bytes) -> Rows:
        rgb = np.asarray(
            cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8
        )
        pixels, geometry = fit(Picture(rgb, rgb.shape[1], rgb.shape[0]), self._resize)
        answer: Future[Array] = Future()
        with self._arrival:
            self._waiting.append((pixels, answer))
            self._arrival.notify()
        output = answer.result()
        found = output[:, output[4:].max(axis=0) >= self._confidence].T
        centres, halves, scores = found[:, :2], found[:, 2:4] / 2, found[:, 4:]
        rows = np.c_[centres - halves, centres + halves, scores.max(axis=1), scores.argmax(axis=1)]
        kept = suppress(rows[np.argsort(-rows[:, 4])].tolist(), IOU, across_classes=False)
        return [[*geometry.to_image(*row[:4]), *row[4:]] for row in kept[:MAX_DETECTIONS]]

    def _send_batches(self, address: str) -> None:
        client = triton.InferenceServerClient(address)
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting)
                shape = self._waiting[0][0].shape
                batch = [each for each in self._waiting if each[0].shape == shape]
                taken = {id(each) for each in batch[: self._max_batch]}
                self._waiting = [each for each in self._waiting if id(each) not in taken]
            images, answers = zip(*batch[: self._max_batch], strict=True)
            planes = np.empty((len(images), 3, *shape[:2]), np.float32)
            for pixels, into in zip(images, planes, strict=True):
                np.multiply(pixels.transpose(2, 0, 1), np.float32(1 / 255), out=into)
            port = triton.InferInput("images", planes.shape, "FP32").set_data_from_numpy(planes)
            outputs = client.infer("bare", [port]).as_numpy("output")
            for answer, output in zip(answers, outputs, strict=True):
                answer.set_result(output)


if __name__ == "__main__":
    answer_jobs(lambda: BatchingClient(*sys.argv[1:]))
