"""Graphs of a few operators with each family's contract, whose right answers are known.

Each finds squares of pure red, green or blue that fill a 32-pixel cell of its 128-pixel input,
and scores a cell by how far one channel stands above the other two. A wrong channel order, mean,
std, resize or decoding therefore changes its label, score or box.
"""

from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from boxcar.graph.builder import GraphBuilder

from tests.support.scenes import NAMES

SIDE, CELL = 128, 32
IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
UNIT = ((0, 0, 0), (255, 255, 255))


class TinyGraph:
    def __init__(self, image="images", batch=1, size=(SIDE, SIDE), opset=13, classes=3):
        self.batch, self.size, self.classes = batch, size, classes
        sides = size[::-1] if size else ("height", "width")
        self.image = ir.val(image, ir.DataType.FLOAT, [batch, 3, *sides])
        graph = ir.Graph([self.image], [], nodes=[], opset_imports={"": opset}, name="tiny")
        self.model = ir.Model(graph, ir_version=8)
        self.g = GraphBuilder(self.model, "tiny")

    def level(self, stride, normal=UNIT, bgr=False):
        """Scores [B, C, cells], and each cell's column and row [B, 2, cells]."""
        g = self.g
        mean, std = (np.array(values, np.float32) / 255 for values in normal)
        mix = np.zeros((self.classes, 3), np.float32)
        mix[:3] = (2 * np.eye(3) - 1)[: self.classes, :: -1 if bgr else 1] * (stride == CELL)
        kernel = (
            np.broadcast_to((mix * std)[..., None, None], (*mix.shape, stride, stride)) / stride**2
        )
        excess = g.op(
            "Conv", self.image, kernel.astype(np.float32), mix @ mean, strides=[stride] * 2
        )
        scores = g.op(
            "Clip", g.op("Abs", g.op("Max", excess, g.op("Mul", excess, 0.05))), 1e-4, 0.9999
        )
        ones = g.op("Add", g.op("Mul", g.slice(scores, 0, 1, axis=1), 0.0), 1.0)
        grid = g.concat(*(g.op("CumSum", ones, axis, exclusive=1) for axis in (3, 2)), axis=1)
        return self.flat(scores, self.classes), self.flat(grid, 2)

    def flat(self, tensor, channels):
        first = self.batch if isinstance(self.batch, int) else 0  # as exporters bake it in
        return self.g.op("Reshape", tensor, [first, channels, -1])

    def cells(self, strides, **normalising):
        """Boxes as centres and sizes in pixels [B, cells, 4], and scores [B, cells, C]."""
        g, boxes, scores = self.g, [], []
        for stride in strides:
            level, grid = self.level(stride, **normalising)
            centres = g.op("Mul", g.op("Add", grid, 0.5), float(stride))
            boxes.append(g.concat(centres, self.filled(grid, float(stride)), axis=1))
            scores.append(level)
        return tuple(self.turned(g.concat(*parts)) for parts in (boxes, scores))

    def filled(self, like, value):
        return self.g.op("Add", self.g.op("Mul", like, 0.0), value)

    def turned(self, tensor):
        return self.g.op("Transpose", tensor, perm=[0, 2, 1])

    def corners(self, boxes):
        g = self.g
        half = g.op("Mul", g.slice(boxes, 2, 4), 0.5)
        return g.concat(
            g.op("Sub", g.slice(boxes, 0, 2), half), g.op("Add", g.slice(boxes, 0, 2), half)
        )

    def best(self, scores):
        """The best score and its class, each [B, cells, 1]."""
        g = self.g
        return g.unsqueeze(g.reduce_max(scores, 2), 2), g.to_float(g.op("ArgMax", scores, axis=2))

    def logits(self, scores):
        return self.g.op("Log", self.g.op("Div", scores, self.g.op("Sub", 1.0, scores)))

    def add_input(self, name, *dims):
        port = ir.val(name, ir.DataType.INT64, [self.batch, *dims])
        self.model.graph.inputs.append(port)
        return self.g.to_float(port)

    def save(self, path, metadata=None, **outputs):
        for name, tensor in outputs.items():
            self.g.output(tensor, name)
        self.model.metadata_props.update(metadata or {})
        onnx.save(onnx.shape_inference.infer_shapes(ir.to_proto(self.model)), path)
        return path


def ultralytics(path, names=NAMES, batch="batch", size=None, **settings):
    m = TinyGraph(batch=batch, size=size, **{"classes": len(names or NAMES)} | settings)
    metadata = {"task": "detect", "imgsz": f"[{SIDE}, {SIDE}]"}
    if names:
        metadata["names"] = str(dict(enumerate(names)))
    return m.save(path, metadata, output0=m.turned(m.g.concat(*m.cells((8, 16, 32)))))


def outlier_layers(path, harmful):
    """Four more layers before the head. The `harmful` ones carry a channel that swamps 8 bits."""
    m = TinyGraph(batch="batch", size=None)
    kernel, bias = np.eye(4, 3, dtype=np.float32)[..., None, None], np.zeros(4, np.float32)
    for layer in range(4):
        bias = np.float32([0, 0, 0, 1000 * (layer in harmful)])
        m.image = m.g.op("Relu", m.g.op("Conv", m.image, kernel, bias))
        kernel = np.diag(np.float32([1, 1, 1, 0]))[..., None, None]
    m.image = m.g.op("Conv", m.image, kernel[:3])
    metadata = {
        "task": "detect",
        "imgsz": f"[{SIDE}, {SIDE}]",
        "names": str(dict(enumerate(NAMES))),
    }
    return m.save(path, metadata, output0=m.turned(m.g.concat(*m.cells((8, 16, 32)))))


def yolov8_shaped(path, joined_head=False):
    """Random weights in YOLOv8's patterns: a split, an upsampling, and branches for boxes alone.

    With `joined_head`, boxes and scores are joined and then split again, as real exports have it.
    """
    m, random = TinyGraph(batch="batch", size=None), np.random.default_rng(0)
    g = m.g

    def conv(tensor, inputs, outputs, side=1, stride=1, gain=1.0):
        kernel = random.normal(0, gain / (inputs**0.5 * side), (outputs, inputs, side, side))
        weights = (kernel.astype(np.float32), random.normal(0, 0.1, outputs).astype(np.float32))
        pads = [side // 2 * (stride == 1)] * 4
        return g.op("Conv", tensor, *weights, strides=[stride] * 2, pads=pads)

    def layer(*arguments):
        summed = conv(*arguments, gain=2)
        return g.op("Mul", summed, g.op("Sigmoid", summed))

    p3, p4, p5 = (layer(m.image, 3, 8, stride, stride) for stride in (8, 16, 32))
    enlarged = g.op("Resize", p5, None, [1.0, 1.0, 2.0, 2.0], mode="nearest")
    p4 = layer(g.concat(enlarged, p4, axis=1), 16, 8)
    left, right = g.op_with_outputs("Split", 2, p3, axis=1)
    p3 = g.concat(left, layer(right, 4, 4, 3), axis=1)
    levels = []
    for features, stride in zip((p3, p4, p5), (8, 16, 32), strict=True):
        offsets = m.flat(conv(layer(layer(features, 8, 6, 3), 6, 6, 3), 6, 4), 4)
        centres = g.op("Mul", g.op("Add", m.level(stride)[1], 0.5), float(stride))
        plain = g.concat(centres, m.filled(centres, 2.0 * stride), axis=1)
        logits = g.op("Sub", m.flat(conv(features, 8, 3), 3), 1.0)
        if joined_head:
            joined = g.concat(offsets, logits, axis=1)
            offsets, logits = g.op_with_outputs("Split", 2, joined, [4, 3], axis=1)
        scores = g.op("Sigmoid", logits)
        levels.append((g.op("Add", plain, g.op("Mul", g.op("Tanh", offsets), 6.0)), scores))
    output = g.concat(*(g.concat(*parts) for parts in zip(*levels, strict=True)), axis=1)
    return m.save(path, {"task": "detect", "imgsz": f"[{SIDE}, {SIDE}]"}, output0=output)


def ultralytics_end2end(path):
    m = TinyGraph()
    boxes, scores = m.cells([CELL])
    return m.save(path, output0=m.g.concat(m.corners(boxes), *m.best(scores)))


def ultralytics_rtdetr(path, ranked=True):
    m = TinyGraph()
    boxes, scores = m.cells([CELL])
    rest = m.best(scores) if ranked else [scores]
    return m.save(path, output0=m.g.concat(m.g.op("Div", boxes, float(SIDE)), *rest))


def yolov5(path, per_cell=3, classes=3):
    m = TinyGraph(classes=classes)
    boxes, scores = m.cells([stride for stride in (8, 16, 32) for _ in range(per_cell)])
    objectness = m.best(scores)[0]
    return m.save(path, output0=m.g.concat(boxes, objectness, m.g.op("Div", scores, objectness)))


def yolov7_end2end(path, threshold=0.005):
    m = TinyGraph(batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL])
    score, class_id = m.best(scores)
    image = g.op("CumSum", m.filled(score, 1.0), 0, exclusive=1)
    rows = g.op("Reshape", g.concat(image, m.corners(boxes), class_id, score), [-1, 7])
    found = g.op("NonZero", g.op("Greater", g.op("Gather", rows, 6, axis=1), threshold))
    return m.save(path, output=g.op("Gather", rows, g.op("Gather", found, 0)))


def yolov7_with_nms(path):
    """With the NonMaxSuppression operator, as YOLOv7's own exporter writes it."""
    m = TinyGraph(batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL])
    boxes, scores = m.corners(boxes), m.turned(scores)
    kept = g.op("NonMaxSuppression", boxes, scores, [100], [0.5], [0.005])
    image, class_id = (g.slice(g.to_float(kept), column, column + 1) for column in (0, 1))
    box = g.op("GatherND", boxes, g.op("Gather", kept, [0, 2], axis=1))
    score = g.unsqueeze(g.op("GatherND", scores, kept), 1)
    return m.save(path, output=g.concat(image, box, class_id, score))


def yolox(path):
    m = TinyGraph(opset=11)
    g, levels = m.g, []
    for stride in (8, 16, 32):
        scores, grid = m.level(stride, ((0, 0, 0), (1, 1, 1)), bgr=True)
        root = g.op("Sqrt", g.unsqueeze(g.reduce_max(scores, 1), 1))
        parts = (m.filled(grid, 0.5), m.filled(grid, 0.0), root, g.op("Div", scores, root))
        levels.append(g.concat(*parts, axis=1))
    return m.save(path, output=m.turned(g.concat(*levels)))


def rtdetr(path):
    m = TinyGraph(batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL])
    sizes = g.unsqueeze(g.op("Tile", m.add_input("orig_target_sizes", 2), [1, 2]), 1)
    score, class_id = (g.op("Reshape", each, [0, -1]) for each in m.best(scores))
    boxes = g.op("Mul", g.op("Div", m.corners(boxes), float(SIDE)), sizes)
    return m.save(path, labels=class_id, boxes=boxes, scores=score)


def transformers_rtdetr(path):
    m = TinyGraph("pixel_values", batch="batch", opset=18)
    boxes, scores = m.cells([CELL])
    path.with_name("config.json").write_text('{"model_type": "rt_detr"}')
    return m.save(path, logits=m.logits(scores), pred_boxes=m.g.op("Div", boxes, float(SIDE)))


def rfdetr(path):
    m = TinyGraph("input")
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    return m.save(path, dets=m.g.op("Div", boxes, float(SIDE)), labels=m.logits(scores))


def detr(path):
    m = TinyGraph("pixel_values", batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    mask = g.op("ReduceMin", m.add_input("pixel_mask", SIDE, SIDE), axes=[1, 2])
    scores = g.op("Mul", scores, mask)
    nothing = g.op("Max", g.op("Sub", 1.0, g.op("ReduceSum", scores, [2])), 1e-4)
    logits = g.op("Add", g.op("Log", g.concat(scores, nothing)), 5.0)
    return m.save(path, logits=logits, pred_boxes=g.op("Div", boxes, float(SIDE)))


FAMILY_MODELS = {
    "ultralytics": ultralytics,
    "ultralytics-end2end": ultralytics_end2end,
    "ultralytics-rtdetr": ultralytics_rtdetr,
    "ultralytics-rtdetr older": partial(ultralytics_rtdetr, ranked=False),
    "yolov5": yolov5,
    "yolov7-end2end": yolov7_end2end,
    "yolox": yolox,
    "rtdetr": rtdetr,
    "transformers-rtdetr": transformers_rtdetr,
    "rfdetr": rfdetr,
    "detr": detr,
}
