"""OWL-ViT and OWLv2 as two ONNX graphs, written from their weights without torch.

transformers has one graph, which takes the text with each image. Here the image's graph stops
before the text comes in, so images with different phrases can share a batch.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from boxcar.build.layer_writer import EPSILON, LayerWriter, empty_model
from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.families.detectors.owl import BOXES, EMBEDDINGS, SCALE, SHIFT
from boxcar.graph.builder import GraphBuilder
from boxcar.steps.text_encoder import MAX_TOKENS_KEY, TOKEN_IDS

# What transformers takes where config.json is silent.
_IMAGE_HEADS, _TEXT_HEADS, _ACTIVATION = 12, 8, "quick_gelu"
_MASKED = -1e9


def image_graph(weights: Mapping[str, Array], config: Mapping[str, Any]) -> ir.Model:
    name = f"{config['model_type']}.vision_model"
    kernel = weights[f"{name}.embeddings.patch_embedding.weight"]
    positions = weights[f"{name}.embeddings.position_embedding.weight"]
    patches, (width, _, patch, _) = len(positions) - 1, kernel.shape
    grid = math.isqrt(patches)
    image = ir.val("pixel_values", ir.DataType.FLOAT, ["batch", 3, grid * patch, grid * patch])
    model = empty_model("owl", image)
    g = GraphBuilder(model, "owl")
    layers = _Encoder(g, weights, width, _IMAGE_HEADS, config.get("vision_config") or {})

    x = g.op("Conv", image, kernel, strides=[patch] * 2)
    x = g.op("Transpose", g.op("Reshape", x, [0, width, patches]), perm=[0, 2, 1])
    # The class token is a first row of zeros, and its value is added with the positions.
    positions = positions.copy()
    positions[0] += weights[f"{name}.embeddings.class_embedding"]
    x = g.op("Add", g.op("Pad", x, [0, 1, 0, 0, 0, 0]), positions)
    x = layers.encoder(layers.norm(x, f"{name}.pre_layernorm"), name)
    x = layers.norm(x, f"{name}.post_layernorm")
    x = layers.norm(g.op("Mul", g.slice(x, 1, axis=1), g.slice(x, 0, 1, axis=1)), "layer_norm")

    hidden = x
    for layer in ("box_head.dense0", "box_head.dense1"):
        hidden = layers.gelu(layers.linear(hidden, layer))
    boxes = g.op("Add", layers.linear(hidden, "box_head.dense2"), _patches_as_logits(grid))
    scale = g.op("Add", g.op("Elu", layers.linear(x, "class_head.logit_scale")), 1.0)
    length = len(weights["class_head.dense0.bias"])
    g.output(g.op("Sigmoid", boxes), BOXES, ["batch", patches, 4])
    g.output(layers.linear(x, "class_head.dense0"), EMBEDDINGS, ["batch", patches, length])
    g.output(layers.linear(x, "class_head.logit_shift"), SHIFT, ["batch", patches, 1])
    g.output(scale, SCALE, ["batch", patches, 1])
    return model


def text_graph(weights: Mapping[str, Array], config: Mapping[str, Any]) -> ir.Model:
    name = f"{config['model_type']}.text_model"
    positions = weights[f"{name}.embeddings.position_embedding.weight"]
    projection = weights[f"{config['model_type']}.text_projection.weight"]
    longest, width = positions.shape
    ids = ir.val(TOKEN_IDS, ir.DataType.INT64, ["phrases", "tokens"])
    model = empty_model("owl_text", ids)
    model.metadata_props[MAX_TOKENS_KEY] = str(longest)
    g = GraphBuilder(model, "owl_text")
    layers = _Encoder(g, weights, width, _TEXT_HEADS, config.get("text_config") or {})

    x = g.op("Gather", weights[f"{name}.embeddings.token_embedding.weight"], ids)
    x = g.op("Add", x, g.op("Slice", positions, [0], g.sides(ids, 1)))
    later_tokens = np.triu(np.full((longest, longest), _MASKED, np.float32), 1)
    x = layers.encoder(x, name, g.op("Slice", later_tokens, [0, 0], g.sides(ids, 1, 1)))
    # The token that ends a phrase has the highest id, and stands for all of it.
    x = g.op("GatherND", x, g.op("ArgMax", ids, axis=1), batch_dims=1)
    x = layers.norm(x, f"{name}.final_layer_norm")
    x = g.op("MatMul", x, np.ascontiguousarray(projection.T))
    g.output(g.op("LpNormalization", x), "text_embeds", ["phrases", len(projection)])
    return model


class _Encoder(LayerWriter):
    """CLIP's transformer, which reads both the image and the text."""

    def __init__(
        self,
        g: GraphBuilder,
        weights: Mapping[str, Array],
        width: int,
        usual_heads: int,
        config: Mapping[str, Any],
    ) -> None:
        heads = config.get("num_attention_heads", usual_heads)
        super().__init__(g, weights, width, heads, config.get("layer_norm_eps", EPSILON))
        activations = {"quick_gelu": self.quick_gelu, "gelu": self.gelu}
        if (activation := config.get("hidden_act", _ACTIVATION)) not in activations:
            raise ModelError(
                f"its hidden_act is {activation}, and boxcar has only {' and '.join(activations)}."
            )
        self._activate = activations[activation]
        self._layers = config.get("num_hidden_layers")

    def encoder(self, x: Value, name: str, mask: Value | None = None) -> Value:
        layers = self.numbered(f"{name}.encoder.layers")
        if self._layers not in (None, len(layers)):
            raise KeyError(f"{name}.encoder.layers.{len(layers)}")
        for layer in layers:
            y = self.norm(x, f"{layer}.layer_norm1")
            x = self.g.op("Add", x, self.attention(f"{layer}.self_attn", y, y, y, mask))
            y = self.linear(self.norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
            x = self.g.op("Add", x, self.linear(self._activate(y), f"{layer}.mlp.fc2"))
        return x

    def quick_gelu(self, x: Value) -> Value:
        return self.g.op("Mul", x, self.g.op("Sigmoid", self.g.op("Mul", x, 1.702)))

    def gelu(self, x: Value) -> Value:
        g = self.g
        gate = g.op("Add", g.op("Erf", g.op("Div", x, math.sqrt(2))), 1.0)
        return g.op("Mul", g.op("Mul", x, gate), 0.5)


def _patches_as_logits(grid: int) -> Array:
    """The box that each patch starts from: one of its own size, at its bottom right corner."""
    down, across = (np.indices((grid, grid)).reshape(2, -1) + 1) / grid
    boxes = np.column_stack([across, down, np.full((grid**2, 2), 1 / grid)])
    return np.asarray(np.log(boxes + 1e-4) - np.log1p(1e-4 - boxes), np.float32)
