"""Where a graph is quantised, as NNCF places it, and the same graph with only some of that."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from boxcar.compiler.int8.nncf_placement import placed_by_nncf
from boxcar.compiler.int8.rounding import ConvInputs
from boxcar.compiler.network import HEAVY
from boxcar.core.arrays import Array
from boxcar.core.contract import PIXELS
from boxcar.core.errors import ModelError
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import attributes_of, constant_of, constant_operands, operands_of, source_of
from boxcar.graph.session import Session
from boxcar.graph.tidy import tidy

# These pass 8-bit values on as they are, so NNCF puts the quantiser before them.
_MOVING = {"Concat", "Split", "Slice", "MaxPool", "Resize", "Reshape", "Transpose", "Identity"}
_MOVING |= {"Flatten", "Squeeze", "Unsqueeze", "Pad", "Gather", "Expand", "Tile", "ReduceMax"}


@dataclass
class _Quantiser:
    """One Q/DQ pair that NNCF placed, on an activation or on a weight."""

    scale: Array
    zero: Array
    axis: int
    readers: list[tuple[str, int]] = field(default_factory=list)
    """Each node that reads it, by name, with the index of that input."""
    values: Array | None = None
    """The tensor's values, if it is a weight."""


class Placement:
    """The quantisers that NNCF would give a graph, from which partly quantised graphs are made.

    A site is one quantised activation. A layer runs in INT8 if all the sites that it reads are
    quantised. Calibration and the rounding of weights happen once, in the constructor. `quantise`
    then calls `graph` with many sets of sites, to find those that must stay in float.
    """

    def __init__(
        self,
        model: ir.Model,
        images: Sequence[Array],
        for_gpu: bool,
        full_range: bool,
        in_float: Collection[ir.Node] = (),
    ) -> None:
        """Weights keep to 7 bits without `full_range`, as sums overflow on CPUs without VNNI."""
        self._model, self._for_gpu = model, for_gpu
        self._activations: list[_Quantiser] = []
        self._weights: dict[str, _Quantiser] = {}
        self._sites_of: dict[str, set[int]] = {}
        self._bias_shifts: dict[str, Array] = {}
        self._read(placed_by_nncf(model, images, for_gpu, full_range, in_float))
        if not self._weights:
            raise ModelError("it has no layer that can be quantised. Leave out --precision int8.")
        self._round_weights(images)

    @property
    def sites(self) -> range:
        return range(len(self._activations))

    def layers(self, sites: Collection[int]) -> set[str]:
        """The names of the layers that run in INT8 when these sites are quantised."""
        return {name for name, own in self._sites_of.items() if own and own.issubset(sites)}

    def layers_reading(self, sites: Collection[int]) -> set[str]:
        return {name for name, own in self._sites_of.items() if own.intersection(sites)}

    def graph(self, sites: Collection[int], layers: set[str] | None = None) -> ir.Model:
        model = self._model.clone()
        g, layers = GraphBuilder(model, "boxcar/int8"), layers or self.layers(sites)
        nodes = {node.name: node for node in model.graph}
        for site in sites:
            quantiser, pair = self._activations[site], None
            for name, index in quantiser.readers:
                if name in nodes:
                    pair = pair or self._pair(g, nodes[name].inputs[index], quantiser)
                    nodes[name].replace_input_with(index, pair)
        for name in sorted(layers):
            node, weight = nodes[name], self._weights[name]
            index = weight.readers[0][1]
            node.replace_input_with(index, self._pair(g, node.inputs[index], weight))
            if (shift := self._bias_shifts.get(name)) is not None:
                node.resize_inputs(3)
                bias = constant_of(node.inputs[2])
                node.replace_input_with(2, g.constant(shift if bias is None else shift + bias))
        return tidy(model)

    def _pair(self, g: GraphBuilder, tensor: Value | None, quantiser: _Quantiser) -> Value:
        grid = (g.constant(quantiser.scale), g.constant(quantiser.zero))
        axis = {"axis": quantiser.axis} if quantiser.scale.ndim else {}
        if quantiser.values is not None:
            if not self._for_gpu:
                return g.op("DequantizeLinear", quantiser.values, *grid, **axis)
            # TensorRT wants float weights, which it quantises itself; these lie on its grid.
            along = np.moveaxis(quantiser.values, quantiser.axis if axis else -1, -1)
            exact = np.moveaxis(along * quantiser.scale, -1, quantiser.axis if axis else -1)
            tensor = g.constant(np.ascontiguousarray(exact, np.float32))
        quantised = g.op("QuantizeLinear", tensor, *grid, **axis)
        return g.op("DequantizeLinear", quantised, *grid, **axis)

    def _read(self, quantised: ir.Model) -> None:
        by_output: dict[Value | None, _Quantiser] = {}
        upstream: dict[Value, set[int]] = {}
        for node in quantised.graph:
            name = str(node.name)
            if node.op_type == "DequantizeLinear":
                by_output[node.outputs[0]] = found = self._quantiser_of(node)
                if found.values is None:
                    upstream[node.outputs[0]] = {len(self._activations)}
                    self._activations.append(found)
                continue
            sites = {site for value in operands_of(node) for site in upstream.get(value, ())}
            if node.op_type in _MOVING:
                upstream |= dict.fromkeys(node.outputs, sites)
            for index, value in enumerate(node.inputs):
                if quantiser := by_output.get(value):
                    quantiser.readers.append((name, index))
                    if quantiser.values is not None and node.op_type in HEAVY:
                        self._weights[name] = replace(quantiser, readers=[(name, index)])
                        self._sites_of[name] = sites

    def _quantiser_of(self, dequantise: ir.Node) -> _Quantiser:
        values, scale, zero = map(constant_of, dequantise.inputs)
        assert scale is not None and zero is not None
        if values is None:
            scale, zero = (_signed if self._for_gpu else _unsigned)(scale, zero)
        return _Quantiser(scale, zero, attributes_of(dequantise).get("axis", 1), values=values)

    def _round_weights(self, images: Sequence[Array]) -> None:
        kernels = {}
        for node in self._model.graph:
            if node.op_type == "Conv" and node.name in self._weights:
                weights = constant_operands(node)
                if weights and weights[0].ndim == 4:
                    kernels[node] = weights[0]
        if not kernels:
            return
        seen = {
            conv: ConvInputs(attributes_of(conv), kernel.shape[2:])
            for conv, kernel in kernels.items()
        }
        session = Session.of_tensors(self._model, (str(source_of(each).name) for each in kernels))
        for pixels in images:
            features = session.run({PIXELS: pixels}, np.float32)
            for conv in kernels:
                seen[conv].add(features[str(source_of(conv).name)][0])
        for conv, kernel in kernels.items():
            weight = self._weights[str(conv.name)]
            assert weight.values is not None
            # NNCF's own range, as it leaves depthwise layers 8 bits where the others get 7.
            limit = int(np.abs(weight.values).max())
            weight.values, shift = seen.pop(conv).round(kernel, weight.scale, limit)
            self._bias_shifts[str(conv.name)] = shift


def _unsigned(scale: Array, zero: Array) -> tuple[Array, Array]:
    """The same quantisation as unsigned. OpenVINO uses float where signed and unsigned meet."""
    return scale, np.asarray(zero.astype(int) - np.iinfo(zero.dtype).min, np.uint8)


def _signed(scale: Array, zero: Array) -> tuple[Array, Array]:
    """A symmetric quantisation with one scale for all channels. TensorRT takes no other."""
    reach = scale * (np.iinfo(zero.dtype).max - zero.astype(int))
    return np.asarray(reach.max() / 127, np.float32), np.zeros((), np.int8)
