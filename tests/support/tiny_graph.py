"""The parts that the tiny models are made of."""

import numpy as np
import onnx
import onnx_ir as ir

from boxcar.graph.builder import GraphBuilder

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
        return g.unsqueeze(g.reduce("Max", scores, 2), 2), g.to_float(
            g.op("ArgMax", scores, axis=2)
        )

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
