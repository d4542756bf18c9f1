"""DETR with a ResNet backbone as an ONNX graph, written from its weights without torch.

The graph has the contract of a transformers export, with dynamic batch, height and width.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from boxcar.build.layer_writer import LayerWriter, empty_model
from boxcar.core.arrays import Array
from boxcar.graph.builder import GraphBuilder

WRITER_VERSION = 1  # names the cached file; raise it when the graph changes

_BACKBONE = "model.backbone.conv_encoder.model"


def detr_graph(weights: Mapping[str, Array], config: Mapping[str, Any]) -> ir.Model:
    queries, classes = config["num_queries"], len(weights["class_labels_classifier.bias"])
    image = ir.val("pixel_values", ir.DataType.FLOAT, ["batch", 3, "height", "width"])
    model = empty_model("detr", image)
    g = GraphBuilder(model, "detr")
    writer = _Writer(g, weights, config["d_model"], config["encoder_attention_heads"])
    logits, boxes = writer.write(image)
    g.output(logits, "logits", ["batch", queries, classes])
    g.output(boxes, "pred_boxes", ["batch", queries, 4])
    return model


class _Writer(LayerWriter):
    """Writes DETR's layers."""

    def write(self, image: Value) -> tuple[Value, Value]:
        """Returns the logits and the boxes."""
        g = self.g
        features = g.op("Conv", self._resnet(image), *self.pair("model.input_projection"))
        positions = self._positions(features)
        tokens = g.op("Transpose", g.op("Reshape", features, [0, 0, -1]), perm=[0, 2, 1])
        decoded = self._decoder(self._encoder(tokens, positions), positions)
        logits = self.linear(decoded, "class_labels_classifier")
        *hidden, last = self.numbered("bbox_predictor.layers")
        for layer in hidden:
            decoded = g.op("Relu", self.linear(decoded, layer))
        return logits, g.op("Sigmoid", self.linear(decoded, last))

    def _resnet(self, x: Value) -> Value:
        g = self.g
        x = g.op("Relu", self._conv(x, f"{_BACKBONE}.conv1", f"{_BACKBONE}.bn1", stride=2))
        x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            for index, block in enumerate(self.numbered(f"{_BACKBONE}.layer{stage}")):
                stride = 2 if stage > 1 and index == 0 else 1
                y = g.op("Relu", self._conv(x, f"{block}.conv1", f"{block}.bn1"))
                y = g.op("Relu", self._conv(y, f"{block}.conv2", f"{block}.bn2", stride))
                y = self._conv(y, f"{block}.conv3", f"{block}.bn3")
                if index == 0:
                    x = self._conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
                x = g.op("Relu", g.op("Add", y, x))
        return x

    def _conv(self, x: Value, conv: str, norm: str, stride: int = 1) -> Value:
        """A convolution with its batch norm folded in."""
        gain, shift = self.pair(norm)
        gain = gain / np.sqrt(self.weights[f"{norm}.running_var"] + np.float32(self.epsilon))
        kernel = self.weights[f"{conv}.weight"] * gain[:, None, None, None]
        bias = shift - self.weights[f"{norm}.running_mean"] * gain
        padding = kernel.shape[-1] // 2
        return self.g.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=[padding] * 4)

    def _positions(self, features: Value) -> Value:
        """The sine encoding of each cell: half the channels for its row, half for its column."""
        g, half = self.g, self.width // 2
        channels = np.arange(half)
        frequencies = (2 * math.pi / 10_000 ** (channels // 2 * 2 / half)).astype(np.float32)
        phases = (channels % 2 * math.pi / 2).astype(np.float32)  # odd channels are cosines
        grid = g.concat(g.sides(features, 2, 3), [half])
        halves = []
        for axis, others in ((2, (1, 2)), (3, (0, 2))):
            length = g.sides(features, axis)
            along = g.op("Div", g.op("Add", g.count_to(length), 1.0), g.to_float(length))
            angles = g.op("Add", g.op("Mul", g.unsqueeze(along, *others), frequencies), phases)
            halves.append(g.op("Expand", g.op("Sin", angles), grid))
        return g.op("Reshape", g.concat(*halves), [1, -1, self.width])

    def _encoder(self, x: Value, positions: Value) -> Value:
        for layer in self.numbered("model.encoder.layers"):
            placed = self.g.op("Add", x, positions)
            x = self._attend(x, f"{layer}.self_attn", placed, placed, x)
            x = self._feed_forward(x, layer)
        return x

    def _decoder(self, memory: Value, positions: Value) -> Value:
        g = self.g
        embeddings = self.weights["model.query_position_embeddings.weight"]
        queries = g.constant(embeddings)
        keys = g.op("Add", memory, positions)
        x = g.op("Expand", 0.0, g.concat(g.sides(memory, 0), list(embeddings.shape)))
        for layer in self.numbered("model.decoder.layers"):
            placed = g.op("Add", x, queries)
            x = self._attend(x, f"{layer}.self_attn", placed, placed, x)
            x = self._attend(x, f"{layer}.encoder_attn", g.op("Add", x, queries), keys, memory)
            x = self._feed_forward(x, layer)
        return self.norm(x, "model.decoder.layernorm")

    def _attend(self, x: Value, name: str, queries: Value, keys: Value, values: Value) -> Value:
        g, update = self.g, self.attention(name, queries, keys, values)
        return self.norm(g.op("Add", x, update), f"{name}_layer_norm")

    def _feed_forward(self, x: Value, layer: str) -> Value:
        hidden = self.g.op("Relu", self.linear(x, f"{layer}.fc1"))
        update = self.linear(hidden, f"{layer}.fc2")
        return self.norm(self.g.op("Add", x, update), f"{layer}.final_layer_norm")
