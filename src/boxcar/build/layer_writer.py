"""Writing a transformer's layers as ONNX, from weights that transformers saved."""

from collections.abc import Mapping
from itertools import count, takewhile

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.graph.builder import GraphBuilder

EPSILON = 1e-5


def empty_model(name: str, given: Value) -> ir.Model:
    graph = ir.Graph([given], [], nodes=[], opset_imports={"": 17}, name=name)
    return ir.Model(graph, ir_version=8, producer_name="boxcar")


class LayerWriter:
    """Appends layers to a graph. Each is named as its weights are in transformers."""

    def __init__(
        self,
        g: GraphBuilder,
        weights: Mapping[str, Array],
        width: int,
        heads: int,
        epsilon: float = EPSILON,
    ) -> None:
        self.g, self.weights = g, weights
        self.width, self.heads, self.epsilon = width, heads, epsilon

    def attention(
        self, name: str, queries: Value, keys: Value, values: Value, mask: Value | None = None
    ) -> Value:
        """`mask` is added to the affinities."""
        g, head = self.g, self.width // self.heads

        def by_head(tensor: Value, projection: str, order: list[int], scale: float = 1) -> Value:
            projected = self.linear(tensor, f"{name}.{projection}_proj", scale)
            return g.op(
                "Transpose", g.op("Reshape", projected, [0, 0, self.heads, head]), perm=order
            )

        affinity = g.op(
            "MatMul",
            by_head(queries, "q", [0, 2, 1, 3], head**-0.5),
            by_head(keys, "k", [0, 2, 3, 1]),
        )
        if mask is not None:
            affinity = g.op("Add", affinity, mask)
        mixed = g.op(
            "MatMul", g.op("Softmax", affinity, axis=-1), by_head(values, "v", [0, 2, 1, 3])
        )
        merged = g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, self.width])
        return self.linear(merged, f"{name}.out_proj")

    def linear(self, x: Value, name: str, scale: float = 1) -> Value:
        weight, bias = (values * np.float32(scale) for values in self.pair(name))
        return self.g.op("Add", self.g.op("MatMul", x, np.ascontiguousarray(weight.T)), bias)

    def norm(self, x: Value, name: str) -> Value:
        return self.g.op("LayerNormalization", x, *self.pair(name), epsilon=self.epsilon)

    def pair(self, name: str) -> tuple[Array, Array]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def numbered(self, prefix: str) -> list[str]:
        """`prefix.0`, `prefix.1` and so on, as far as there are weights for them."""
        names = (f"{prefix}.{index}" for index in count())
        return list(takewhile(lambda n: any(k.startswith(f"{n}.") for k in self.weights), names))
