"""Second stages of a few operators, which go by a crop's colours, and pipelines of them."""

import json

import numpy as np
import onnx_ir as ir

import boxcar
from boxcar.build.pipelines.file import PipelineFile
from boxcar.core.detections import detections_from
from boxcar.core.manifest import Manifest
from boxcar.repository.store import Repository
from boxcar.steps.postprocess import Postprocessor
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime
from boxcar.steps.second_stages import SecondStages
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

from tests.support.project import CPU
from tests.support.scenes import NAMES
from tests.support.tiny_graph import TinyGraph

SHARPNESS = 4
PLAIN = {"resize": "stretch", "channel_order": "rgb", "mean": 0, "std": 1}


def classifier(path, last=None, batch=1, classes=3):
    """Its logits are the mean of each channel, times SHARPNESS."""
    m = TinyGraph(batch=batch, size=(16, 16))
    means = m.g.op(
        "Reshape", m.g.op("GlobalAveragePool", m.image), [m.batch if batch == 1 else 0, 3]
    )
    logits = m.g.op("MatMul", means, SHARPNESS * np.eye(3, classes, dtype=np.float32))
    return m.save(path, output=m.g.op(last, logits) if last else logits)


def embedding(path):
    """The mean of each channel in each quarter."""
    m = TinyGraph(batch="batch", size=(16, 16))
    quarters = m.g.op("AveragePool", m.image, kernel_shape=[8, 8], strides=[8, 8])
    return m.save(path, output=m.g.op("Reshape", quarters, [0, 12]))


def reader(path, order=(0, 2, 1), softmax=True, blank_last=False, characters="R\nG\nB"):
    """Reads a stripe of pure red, green or blue as R, G or B. Anything else is blank."""
    m = TinyGraph(batch="batch", size=(64, 8))
    letters = np.fliplr(2 * np.eye(3) - 1)  # it is fed BGR from -1 to 1, as PaddleOCR's are
    mix, bias = np.vstack([np.zeros(3), letters]), np.array([2.5, 0, 0, 0])
    mix, bias = (np.roll(each, -blank_last, axis=0).astype(np.float32) * 8 for each in (mix, bias))
    kernel = np.broadcast_to(mix[..., None, None] / 32, (4, 3, 8, 4)).copy()
    logits = m.flat(m.g.op("Conv", m.image, kernel, bias, strides=[8, 4]), 4)
    table = m.g.op("Softmax", logits, axis=1) if softmax else logits
    metadata = {"character": characters} if characters else {}
    return m.save(path, metadata, output=m.g.op("Transpose", table, perm=list(order)))


def slot_reader(path, form="BTC", padding=0):
    """Reads four stripes as R, G or B, each in a slot of its own. Any other colour is padding."""
    m = TinyGraph(batch="batch", size=(64, 8))
    mix, bias = np.insert(2 * np.eye(3) - 1, padding, 0, 0), np.eye(4)[padding] / 2
    kernel = np.broadcast_to(mix[..., None, None] / 4, (4, 3, 8, 16)).astype(np.float32)
    logits = m.flat(m.g.op("Conv", m.image, kernel, np.float32(bias * 32), strides=[8, 16]), 4)
    table = m.turned(m.g.op("Softmax", logits, axis=1))
    if form == "ids":
        ids = m.g.op("ArgMax", table, axis=2, keepdims=0)
        ids.name, ids.dtype = "ids", ir.DataType.INT64
        m.model.graph.outputs.append(ids)
        return m.save(path, scores=m.g.reduce("Max", table, 2))
    shapes = {"BTC": [0, 4, 4], "flat": [0, 16], "B1TC": [0, 1, 4, 4]}
    return m.save(path, output=m.g.op("Reshape", table, shapes[form]))


def regressor(path, weights=((60,), (0,), (0,)), bias=(30,)):
    """Gives sums of the channels' means. By default, 30 for black and 90 for red."""
    m = TinyGraph(batch="batch", size=(16, 16))
    means = m.g.op("Flatten", m.g.op("GlobalAveragePool", m.image))
    return m.save(path, output=m.g.op("Gemm", means, np.float32(weights), np.float32(bias)))


def ending_in(path, last):
    """`last` makes the outputs from the builder and the logits. Those are -4 to 4 by channel."""
    m = TinyGraph(size=(16, 16))
    means = m.g.op("Flatten", m.g.op("GlobalAveragePool", m.image))
    logits = m.g.op("Gemm", means, 8 * np.eye(3, dtype=np.float32), np.float32([-4] * 3))
    outputs = last(m.g, logits)
    if (ids := outputs.pop("ids", None)) is not None:
        ids.name, ids.dtype = "ids", ir.DataType.INT64
        m.model.graph.outputs.append(ids)
    return m.save(path, **outputs)


def two_heads(path):
    """The logits of `classifier`, the mean of each channel, and the first of those."""
    m = TinyGraph(batch="batch", size=(16, 16))
    means = m.g.op("Flatten", m.g.op("GlobalAveragePool", m.image))
    logits = m.g.op("MatMul", means, SHARPNESS * np.eye(3, dtype=np.float32))
    return m.save(path, logits=logits, means=means, red=m.g.slice(means, 0, 1))


def stripes(text, width=64):
    """A picture that `reader` reads. A space is a grey gap."""
    colours = [np.eye(3)["RGB".index(c)] * 255 if c != " " else [128] * 3 for c in text]
    return np.array(colours, np.uint8).repeat(width // len(text), 0)[None].repeat(8, 0)


def usual_entries(folder):
    return {
        "colour": {
            "model": classifier(folder / "c.onnx"),
            "task": "classify",
            "labels": NAMES,
            **PLAIN,
        },
        "text": {"model": reader(folder / "r.onnx"), "task": "read"},
        "vector": {"model": embedding(folder / "e.onnx"), "task": "embed", "mean": 0, "std": 1},
    }


def write_pipeline(file, model, then, **keys):
    file.write_text(json.dumps({"model": model, **keys, "then": then}, default=str, indent=1))
    return file


def probabilities(crop):
    """What `classifier` says of a crop."""
    raised = np.exp(SHARPNESS * crop.mean(axis=(0, 1)) / 255)
    return raised / raised.sum()


class InProcess:
    """Builds a pipeline, and runs its graphs and its steps' code with no server."""

    def __init__(self, file):
        store = Repository(boxcar.build(file, file.with_suffix(".models"), **CPU))
        name = PipelineFile.read(file).settings.name
        version = store.require(name)
        self.manifest: Manifest = store.manifest(name, version)
        graphs = {None: store.graph(name, version), **store.stage_graphs(name, version)}
        self._runtimes = {key: OnnxRuntime(graph, 1) for key, graph in graphs.items()}
        self.stages, self.crops = SecondStages(self.manifest, self._run), []

    def __call__(self, picture, **more):
        manifest, pixels = self.manifest, np.asarray(picture)
        fitted, geometry = fit(Picture.of(pixels), manifest.resize)
        postprocess = Postprocessor(manifest.task, manifest.nms, manifest.labels)
        first = postprocess(next(self._run(None, [fitted])), geometry, manifest.defaults)
        return self.stages(detections_from(first, ""), lambda: pixels, **more)

    def _run(self, key, inputs):
        for pixels in inputs:
            self.crops += [key] * bool(key)
            yield self._runtimes[key].candidates(pixels[None], 0.01)


class OnCrops(InProcess):
    """A pipeline with these entries, for crops that are cut already."""

    def __init__(self, folder, first, **then):
        super().__init__(write_pipeline(folder / "on_crops.yaml", first, then))

    def __call__(self, crop):
        """Each entry's text and score, or its numbers."""
        size = crop.shape[1::-1]
        ids, labels = np.zeros(1, np.int32), np.array(self.manifest.labels[:1], object)
        whole = boxcar.Detections(np.float32([[0, 0, *size]]), np.float32([1]), ids, labels, size)
        said = self.stages(whole, lambda: crop).attributes.items()
        return {k: v[0] if scores is None else (v[0], scores[0]) for k, (v, scores) in said}
