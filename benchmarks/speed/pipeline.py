"""Reading plates with a pipeline, against a client that crops and against a bare loop.

MODELS holds plate_detector.onnx and text_reader.onnx. The cropping client calls the same Triton: a
plain detector for the plates, and then the reader. That is either the export as it came, in a model
of the user's own, or the pipeline's own model, which users cannot reach.

The pipeline gains on the first because its built graph takes bytes, and gives a few rows in place
of a megabyte of scores. It loses to the loops because its last step decodes each image again.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path

import click
import cv2
import numpy as np

import boxcar
from benchmarks.fixtures.harness import Served, jpegs_in, spread
from benchmarks.fixtures.plates import write_pipeline
from benchmarks.peers.bare import bare_runtime
from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.status import supervised_status
from boxcar.client.wire.tensors import detections_in
from boxcar.core.arrays import Array
from boxcar.core.cores import usable_cores
from boxcar.core.geometry import Resize
from boxcar.measure.load import Send, over_http, run_load
from boxcar.vision.crops import straightened
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

_LINE = Resize("line", 320, 48, padding=128)
_READER = """\
import onnxruntime
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession({model!r}, options)

    def execute(self, requests):
        found = [self.session.run(None, {{"x": r.inputs()[0].as_numpy()}})[0] for r in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", each)]) for each in found]
"""
_READER_CONFIG = """\
backend: "python"
input {{ name: "x" data_type: TYPE_FP32 dims: [1, 3, 48, 320] }}
output {{ name: "y" data_type: TYPE_FP32 dims: [1, -1, -1] }}
instance_group {{ kind: KIND_CPU count: {cores} }}
"""

Read = Callable[[wire.HttpConnection, Array], object]


def _decoded(image: bytes) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB))


def _with_export(triton: Address, line: wire.HttpConnection, pixels: Array) -> object:
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1)[::-1], np.float32) / 127.5 - 1
    tensor = wire.RawTensor("x", "FP32", [1, *planes.shape], planes.tobytes())
    reply = line.send(wire.binary_request(triton, "reader", [tensor])).checked()
    return wire.output_tensors(reply)["y"].to_array().argmax(axis=2)


def _with_stage(triton: Address, line: wire.HttpConnection, pixels: Array) -> object:
    tensor = wire.RawTensor("pixels", "UINT8", [1, *pixels.shape], pixels.tobytes())
    return line.send(wire.binary_request(triton, "detect@text", [tensor])).checked()


@contextmanager
def _cropping(address: Address, images: list[bytes], read: Read) -> Iterator[Send]:
    def send(number: int) -> None:
        image = images[number % len(images)]
        reply = line.send(wire.image_request(address, "plates", image)).checked()
        points = detections_in(wire.output_tensors(reply)).keypoints
        if points is not None and len(points):
            picture = _decoded(image)
            for corners in points[..., :2]:
                read(line, fit(Picture.of(straightened(picture, corners).pixels), _LINE)[0])

    with closing(wire.HttpConnection(address)) as line:
        yield send


_runtime = cache(bare_runtime)


def _bare(models: Path, runtime: str, work: list[tuple[bytes, int]]) -> None:
    """Decodes each image, and runs the exports on tensors that are ready."""
    cv2.setNumThreads(1)
    find, read = (
        _runtime(runtime, f"{models}/{n}.onnx", 1) for n in ("plate_detector", "text_reader")
    )
    scene, line = np.ones((1, 3, 320, 320), np.float32), np.ones((1, 3, 48, 320), np.float32)
    for image, plates in work:
        _decoded(image)
        find(scene)
        for _ in range(plates):
            read(line)


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=7, show_default=True)
@click.option("--passes", default=2, show_default=True, help="Over the images, in a round.")
def main(models: Path, folder: Path, rounds: int, passes: int) -> None:
    images, cores = jpegs_in(folder) * passes, usable_cores()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(cores) as pool:
        pool.submit(int).result()  # its processes are forked before any thread starts
        root = Path(scratch, "models")
        boxcar.build(write_pipeline(Path(scratch, "p.yaml"), models, colour=False), root)
        boxcar.build(models / "plate_detector.onnx", root, name="plates")
        (root / "reader/1").mkdir(parents=True)
        (root / "reader/1/model.py").write_text(_READER.format(model=f"{models}/text_reader.onnx"))
        (root / "reader/config.pbtxt").write_text(_READER_CONFIG.format(cores=cores))
        with Served("--repository", root) as served, boxcar.Client(served.url) as client:
            triton = Address.parse((supervised_status(served.address) or {})["triton"]["url"])
            work = [(image, len(client.detect(image))) for image in images]

            def loop(runtime: str) -> None:
                shares = (work[n::cores] for n in range(cores))
                list(pool.map(partial(_bare, models, runtime), shares))

            def load(connect: Callable[[], object]) -> None:
                done = run_load(connect, 8 * cores, len(images))  # type: ignore[arg-type]
                assert not done.errors, done.errors[0]

            requests = [wire.image_request(served.address, "detect", image) for image in images]
            public = served.address
            ways = {
                "pipeline": partial(load, over_http(public, requests)),
                "client, the export": partial(
                    load, partial(_cropping, public, images, partial(_with_export, public))
                ),
                "client, our model": partial(
                    load, partial(_cropping, triton, images, partial(_with_stage, triton))
                ),
                **{
                    f"bare loop, {name}": partial(loop, name)
                    for name in ("onnxruntime", "openvino-static")
                },
            }
            rates: dict[str, list[float]] = {name: [] for name in ways}
            for _ in range(rounds + 1):
                for name, way in ways.items():
                    started = time.perf_counter()
                    way()
                    rates[name].append(len(images) / (time.perf_counter() - started))
    for name, (_, *own) in rates.items():  # the first round warms them
        ratios = [ours / theirs for ours, theirs in zip(rates["pipeline"][1:], own, strict=True)]
        click.echo(f"{name:28}{spread(own, 1)} images a second; the pipeline is {spread(ratios)}")


if __name__ == "__main__":
    main()
