"""Where a graph is quantised, as NNCF places it, and the same graph with only some of that."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from boxcar.core.arrays import Array
from boxcar.core.contract import PIXELS
from boxcar.core.errors import ModelError, needs_extra
from boxcar.families.graph import Graph, attributes_of, constants_of
from boxcar.repository.half import HEAVY, network_of
from boxcar.repository.int8.rounding import ConvInputs
from boxcar.repository.surgery import drop_unused
from boxcar.repository.trial import Session, one_line
from boxcar.steps.runtimes import import_openvino

# These pass 8-bit values on as they are, so NNCF puts the quantiser before them.
_MOVING = {"Concat", "Split", "Slice", "MaxPool", "Resize", "Reshape", "Transpose", "Identity"}
_MOVING |= {"Flatten", "Squeeze", "Unsqueeze", "Pad", "Gather", "Expand", "Tile", "ReduceMax"}


@dataclass
class _Quantiser:
    scale: Array
    zero: Array
    axis: int
    readers: list[tuple[str, int]] = field(default_factory=list)
    """A node's name, and which of its inputs."""
    values: Array | None = None
    """Of a weight."""


class Placement:
    """A site is one quantised activation. A layer runs in INT8 if all the sites it reads are on."""

    def __init__(
        self, model: onnx.ModelProto, images: Sequence[Array], for_gpu: bool, full_range: bool
    ) -> None:
        """Weights keep to 7 bits without `full_range`, as sums overflow on CPUs without VNNI."""
        self._model, self._for_gpu = model, for_gpu
        self._activations: list[_Quantiser] = []
        self._weights: dict[str, _Quantiser] = {}
        self._sites_of: dict[str, set[int]] = {}
        self._bias_shifts: dict[str, Array] = {}
        self._read(_placed_by_nncf(model, images, for_gpu, full_range))
        if not self._weights:
            raise ModelError("it has no layer that can be quantised. Leave out --precision int8.")
        self._round_weights(images, 127 if full_range else 63)

    @property
    def sites(self) -> range:
        return range(len(self._activations))

    def layers(self, sites: Collection[int]) -> set[str]:
        """Those that run in INT8."""
        return {name for name, own in self._sites_of.items() if own and own.issubset(sites)}

    def layers_reading(self, sites: Collection[int]) -> set[str]:
        return {name for name, own in self._sites_of.items() if own.intersection(sites)}

    def graph(self, sites: Collection[int], layers: set[str] | None = None) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        nodes, constants = list(model.graph.node), constants_of(self._model.graph)
        model.graph.ClearField("node")
        g, layers = Graph(model, "boxcar/int8"), layers or self.layers(sites)
        inputs = {reader: site for site in sites for reader in self._activations[site].readers}
        made: dict[int, str] = {}
        for node in nodes:
            for index, name in enumerate(node.input):
                if (site := inputs.get((node.name, index))) is not None:
                    made[site] = made.get(site) or self._pair(g, name, self._activations[site])
                    node.input[index] = made[site]
            if node.name in layers:
                weight = self._weights[node.name]
                index = weight.readers[0][1]
                node.input[index] = self._pair(g, node.input[index], weight)
                if (shift := self._bias_shifts.get(node.name)) is not None:
                    bias = numpy_helper.to_array(constants[node.input[2]]) if node.input[2:] else 0
                    node.input[2:] = [g.constant(shift + bias)]
            model.graph.node.append(node)
        drop_unused(model.graph)
        return model

    def _pair(self, g: Graph, tensor: str, quantiser: _Quantiser) -> str:
        grid = (g.constant(quantiser.scale), g.constant(quantiser.zero))
        axis = {"axis": quantiser.axis} if quantiser.scale.ndim else {}
        if quantiser.values is not None:
            if not self._for_gpu:
                return g.op("DequantizeLinear", quantiser.values, *grid, **axis)
            # TensorRT wants float weights, which it quantises itself; these lie on its grid.
            along = np.moveaxis(quantiser.values, quantiser.axis if axis else -1, -1)
            exact = np.moveaxis(along * quantiser.scale, -1, quantiser.axis if axis else -1)
            tensor = g.constant(np.ascontiguousarray(exact, np.float32))
        return g.op(
            "DequantizeLinear", g.op("QuantizeLinear", tensor, *grid, **axis), *grid, **axis
        )

    def _read(self, quantised: onnx.ModelProto) -> None:
        constants = constants_of(quantised.graph)
        by_output: dict[str, _Quantiser] = {}
        upstream: dict[str, set[int]] = {}
        for node in quantised.graph.node:
            if node.op_type == "DequantizeLinear":
                values, scale, zero = (
                    numpy_helper.to_array(constants[name]) if name in constants else None
                    for name in node.input
                )
                assert scale is not None and zero is not None
                if values is None:
                    scale, zero = (_signed if self._for_gpu else _unsigned)(scale, zero)
                found = _Quantiser(scale, zero, attributes_of(node).get("axis", 1), values=values)
                by_output[node.output[0]] = found
                if values is None:
                    upstream[node.output[0]] = {len(self._activations)}
                    self._activations.append(found)
                continue
            sites = {site for name in node.input for site in upstream.get(name, ())}
            if node.op_type in _MOVING:
                upstream |= dict.fromkeys(node.output, sites)
            for index, name in enumerate(node.input):
                if quantiser := by_output.get(name):
                    quantiser.readers.append((node.name, index))
                    if quantiser.values is not None and node.op_type in HEAVY:
                        self._weights[node.name] = replace(quantiser, readers=[(node.name, index)])
                        self._sites_of[node.name] = sites

    def _round_weights(self, images: Sequence[Array], limit: int) -> None:
        constants = constants_of(self._model.graph)
        convs = [
            node
            for node in self._model.graph.node
            if node.op_type == "Conv" and node.name in self._weights
            if all(name in constants for name in node.input[1:])
            if len(constants[node.input[1]].dims) == 4
        ]
        if not convs:
            return
        seen = {c.name: ConvInputs(c, tuple(constants[c.input[1]].dims[2:])) for c in convs}
        opened = onnx.ModelProto()
        opened.CopyFrom(self._model)
        opened.graph.ClearField("output")
        inputs = dict.fromkeys(conv.input[0] for conv in convs)
        opened.graph.output.extend(map(helper.make_empty_tensor_value_info, inputs))
        session = Session(opened)
        for pixels in images:
            features = session.run({PIXELS: pixels}, np.float32)
            for conv in convs:
                seen[conv.name].add(features[conv.input[0]][0])
        for conv in convs:
            weight, exact = (
                self._weights[conv.name],
                numpy_helper.to_array(constants[conv.input[1]]),
            )
            weight.values, shift = seen.pop(conv.name).round(exact, weight.scale, limit)
            self._bias_shifts[conv.name] = shift


def _unsigned(scale: Array, zero: Array) -> tuple[Array, Array]:
    """The same grid. Where signed and unsigned meet, OpenVINO falls back to float."""
    return scale, np.asarray(zero.astype(int) - np.iinfo(zero.dtype).min, np.uint8)


def _signed(scale: Array, zero: Array) -> tuple[Array, Array]:
    """TensorRT takes only symmetric activations, with one scale for all channels."""
    reach = scale * (np.iinfo(zero.dtype).max - zero.astype(int))
    return np.asarray(reach.max() / 127, np.float32), np.zeros((), np.int8)


def _placed_by_nncf(
    model: onnx.ModelProto, images: Sequence[Array], for_gpu: bool, full_range: bool
) -> onnx.ModelProto:
    nncf = import_nncf()
    advanced = nncf.quantization.advanced_parameters
    network = network_of(model.graph)
    # The input's scaling and the boxes' arithmetic need more than 8 bits, and cost little.
    outside = [node.name for index, node in enumerate(model.graph.node) if index not in network]
    parameters = advanced.AdvancedQuantizationParameters(
        overflow_fix=advanced.OverflowFix("disable" if full_range else "enable"),
        disable_bias_correction=True,
        weights_quantization_params=advanced.QuantizationParameters(narrow_range=True),
    )
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            quantised: onnx.ModelProto = nncf.quantize(
                model,
                nncf.Dataset([{PIXELS: pixels} for pixels in images]),
                preset=nncf.QuantizationPreset("performance" if for_gpu else "mixed"),
                subset_size=len(images),
                ignored_scope=nncf.IgnoredScope(names=outside, validate=False),
                advanced_parameters=parameters,
            )
    except Exception as error:  # NNCF's errors share no narrower base
        raise ModelError(f"NNCF cannot quantise it: {one_line(error)}") from error
    return quantised


def import_nncf() -> Any:
    os.environ.setdefault("NNCF_CI", "1")  # it would report usage over the network
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needs_extra("int8"):
        import_openvino()
        import nncf
        import nncf.quantization.advanced_parameters

    nncf.set_log_level(logging.ERROR)
    return nncf
